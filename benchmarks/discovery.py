"""The default search against the paper's algorithm, the controls, and itself less one technique.

    python -m benchmarks.discovery FOLDER NAME... [--seeds N...] [--minutes M] [--at MINUTES...]

Each search is kept in FOLDER as NAME-SEED, and one that is there already is not run again. Then its
leaders at the given moments are put on one scale by `yardstick`, on tasks that it never saw.
"""

import argparse
import math
import sys
from contextlib import closing
from pathlib import Path
from statistics import fmean

from benchmarks.yardstick import fresh_gains, interval
from optevo.api.configuring import configure, resolve
from optevo.dsl.rewrite import proportional, tidy
from optevo.proxy_tasks.named import TaskSet
from optevo.search.driver import evolve
from optevo.search.objective import Objective
from optevo.store import children
from optevo.store.search_records import Race
from optevo.workers.lab import Lab
from optevo.workers.session import new_or_existing, session

DEFAULT = configure("default").search
UNSEEN = ["vit-10x", "lm-10x"]


def less(*mutations):
    return {"mutations": {k: v for k, v in DEFAULT.mutations.items() if k not in mutations}}


# The paper's algorithm gets the default's tuned start, objective, ops, tasks and limits on state.
SHARED = {"tasks", "seeds", "lengths", "guard_tasks", "objective", "timed_on", "warm_start"}
SHARED |= {"tune_start", "ops", "exclude_ops", "max_slots", "max_state"}
CHANGES = {
    "no-races": {"heat": False},
    "no-lynx": {"parts": [x for x in DEFAULT.parts if x != "lynx"]},
    "one-length": {"lengths": [1]},
    "blind": {"mutations": {"insert": 1, "delete": 1, "modify": 1}},
    "no-compound": less("rescale", "blend", "graft", "average"),
    "no-choice": less("choose", "lengthen"),
    "no-match-scale": {"match_scale": False},
    "no-probe": {"probe": False},
    "no-hurdle": {"hurdle": False},
    "no-retune": {"retune": False},
    "no-selective": {"selective": False},
    "no-guards": {"guard_tasks": []},
}
SEARCHES = {
    **{preset: (preset, {}) for preset in ("default", "unaided", "constants", "random")},
    "paper": ("paper", DEFAULT.model_dump(include=SHARED)),
    **{name: ("default", changes) for name, changes in CHANGES.items()},
}


def leaders(shared, name, seed, minutes):
    """Each leader of a search, with the second from which it led. All share their workers."""
    preset, changes = SEARCHES[name]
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
        evolve(lab, config)
        line = [(each.elapsed, each) for each in children.select(own, "WHERE champion")]
        for race in own.all(Race):
            seconds = min(race.elapsed, 60 * minutes)
            line.append((seconds, children.child(own, race.leaders[0].child)))
        return line


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", choices=SEARCHES)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--minutes", type=float, default=configure("default").budget.minutes)
    parser.add_argument("--at", nargs="+", type=float, default=[], help="besides a search's end")
    given = parser.parse_args()
    tasks = TaskSet()
    config = resolve(configure("default"), tasks)
    found = {}
    with session(config, tasks, new_or_existing(given.folder / "yardstick", config)) as lab:
        lab.prepare([*UNSEEN, *DEFAULT.timed_on])
        for seed in given.seeds:
            for name in given.names:
                line = leaders(lab, name, seed, given.minutes)
                for minutes in sorted({*given.at, given.minutes}):
                    best = [child for seconds, child in line if seconds <= 60 * minutes][-1]
                    found[name, minutes, seed] = tidy(proportional(best.program()))
        gains = lab.run(fresh_gains(lab, list(found.values()), UNSEEN), "yardstick")
        objective = Objective.of(DEFAULT, lab.facts)
    in_steps = dict(zip(found, gains, strict=True))
    report(in_steps, {key: in_steps[key] - math.log2(objective.cost(found[key])) for key in found})


def report(in_steps, in_time):
    print("search | minutes | gain in steps | in time | less the default's | by seed")
    for name, minutes in dict.fromkeys(key[:2] for key in in_time):
        keys = [key for key in in_time if key[:2] == (name, minutes)]
        pairs = [(key, ("default", *key[1:])) for key in keys if name != "default"]
        gaps = [in_time[key] - in_time[other] for key, other in pairs if other in in_time]
        cells = (
            f"{fmean(in_steps[key] for key in keys):+.2f}",
            interval([in_time[key] for key in keys]),
            interval(gaps) if gaps else "",
            " ".join(f"{in_time[key]:+.2f}" for key in keys),
        )
        print(name, f"{minutes:g}", *cells, sep=" | ")


if __name__ == "__main__":
    main()
