"""The default search against the paper's algorithm, the controls, and itself less one technique.

    python -m benchmarks.discovery FOLDER NAME... [--seeds N...] [--minutes M] [--at SECONDS...]

Each search is kept in FOLDER as NAME-SEED, and one that is there already is not run again. Then its
champions at the given moments are put on one scale by `yardstick`.
"""

import argparse
import sys
from contextlib import closing
from pathlib import Path
from statistics import fmean

from benchmarks.yardstick import fresh_gains, interval
from optevo.api.configuring import configure, resolve
from optevo.dsl.rewrite import proportional, tidy
from optevo.proxy_tasks.named import TaskSet
from optevo.search.driver import evolve
from optevo.search.fitness import terms_and_starts
from optevo.store import children
from optevo.store.search_records import SearchRecord
from optevo.workers.lab import Lab
from optevo.workers.session import new_or_existing, session

DEFAULT = configure("default").search


def less(*mutations):
    return {"mutations": {k: v for k, v in DEFAULT.mutations.items() if k not in mutations}}


# The paper's algorithm gets the default's tuned start, ops, tasks and limits on state.
SHARED = {"tasks", "seeds", "guard_tasks", "final_tasks", "warm_start"}
SHARED |= {"tune_start", "ops", "exclude_ops", "max_slots", "max_state"}
# The wait for a first `orthogonalize` is a lottery, which would drown any technique's effect in a
# short search. With fewer matrix ops to draw from it is brief, so the ablations start from this.
NARROW = {"ops": ["paper", "orthogonalize", "rms", "column_mean"]}
CHANGES = {
    "narrow": {},
    "blind": {"mutations": {"insert": 1, "delete": 1, "modify": 1}},
    "no-compound": less("rescale", "blend", "graft", "average"),
    "untuned-start": {"tune_start": False, "match_scale": False} | less("rate", "decay"),
    "no-match-scale": {"match_scale": False},
    "no-probe": {"probe": False},
    "no-hurdle": {"hurdle": False},
    "no-retune": {"retune": False},
    "no-selective": {"selective": False},
    "no-guards": {"guard_tasks": []},
    "no-penalties": {"length_penalty": 0, "cost_penalty": 0},
    "one-run": {"seeds": 1, "final_tasks": []},
}
SEARCHES = {
    **{preset: (preset, {}) for preset in ("default", "constants", "random")},
    "paper": ("paper", DEFAULT.model_dump(include=SHARED)),
    **{name: ("default", NARROW | changes) for name, changes in CHANGES.items()},
}


def searched(shared, name, seed, minutes):
    """A search's children, and its length in seconds. All share their workers and tuning runs."""
    preset, changes = SEARCHES[name]
    minutes = minutes or configure(preset).budget.minutes or 10
    overrides = {f"search.{key}": value for key, value in changes.items()}
    config = configure(preset, overrides | {"seed": seed, "budget": {"minutes": minutes}})
    config = resolve(config, shared.tasks)
    out = shared.store.folder.with_name(f"{name}-{seed}")
    with (
        new_or_existing(out, config) as own,
        closing(Lab(shared.pool, own, shared.tasks, shared.progress)) as lab,
    ):
        if own.run.config.search != config.search:
            sys.exit(f"{out} was made with other settings")
        if not own.one(SearchRecord):
            terms, starts = shared.run(terms_and_starts(config, shared.facts), "baseline")
            own.put(SearchRecord(False, shared.versions(), terms, starts))
        evolve(lab, config)
        return list(children.select(own)), round(60 * minutes)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", choices=SEARCHES)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--minutes", type=float, help="by default the preset's, or else 10")
    parser.add_argument("--at", nargs="+", type=int, default=[], help="besides a search's end")
    given = parser.parse_args()
    tasks = TaskSet()
    config = resolve(configure("default"), tasks)
    found = {}
    with session(config, tasks, new_or_existing(given.folder / "yardstick", config)) as lab:
        lab.prepare(DEFAULT.all_tasks)
        for seed in given.seeds:
            for name in given.names:
                (start, *later), end = searched(lab, name, seed, given.minutes)
                for seconds in sorted({t for t in (*given.at, end) if t <= end}):
                    so_far = [start, *(each for each in later if each.elapsed <= seconds)]
                    best = [each for each in so_far if each.champion][-1]
                    found[name, seconds, seed] = best, len(so_far)
        programs = [tidy(proportional(best.program())) for best, _ in found.values()]
        counted = [*DEFAULT.tasks, *DEFAULT.final_tasks]
        fitness = lab.run(fresh_gains(lab, programs, counted), "yardstick")
        # The regression guard has a cliff just above its best rate, which one seed may not show.
        guarded = lab.run(fresh_gains(lab, programs, DEFAULT.guards, 6), "yardstick")
    report(found, dict(zip(found, fitness, strict=True)), dict(zip(found, guarded, strict=True)))


def report(found, fitness, guarded):
    print("search | seconds | children | statements | guards | fitness | less narrow's | by seed")
    for name, seconds in dict.fromkeys(key[:2] for key in found):
        keys = [key for key in found if key[:2] == (name, seconds)]
        pairs = [(key, ("narrow", *key[1:])) for key in keys if name in CHANGES.keys() - {"narrow"}]
        gaps = [fitness[key] - fitness[other] for key, other in pairs if other in fitness]
        cells = (
            f"{fmean(found[key][1] for key in keys):,.0f}",
            f"{fmean(found[key][0].live for key in keys):.0f}",
            f"{fmean(guarded[key] for key in keys):+.2f}",
            interval([fitness[key] for key in keys]),
            interval(gaps) if gaps else "",
            " ".join(f"{fitness[key]:+.2f}" for key in keys),
        )
        print(name, seconds, *cells, sep=" | ")


if __name__ == "__main__":
    main()
