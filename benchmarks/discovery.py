"""The default search against the paper's algorithm, the controls, and itself less one technique.

    python benchmarks/discovery.py FOLDER NAME... [--seeds N...] [--minutes M]

Each search is kept in FOLDER as NAME-SEED, and one that is there already is not run again. Then
its champions at a few moments are put on one scale: each has its rate tuned on every proxy and is
trained on seeds that no search saw. That fresh-seed fitness has no penalties and no guard tasks.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev

from scipy.special import stdtrit

import optevo
from optevo.api import configure
from optevo.dsl.rewrite import proportional, tidy
from optevo.proxy_tasks.trial import Purpose
from optevo.proxy_tasks.tuning import Setting, Tuner
from optevo.runtime import children, settings, store
from optevo.runtime.session import new_or_existing, session
from optevo.runtime.tasks import TaskSet

DEFAULT = configure("default").search
YARDSTICK_SEED = 1000
SECONDS = (15, 30, 60, 150, 300, 600, 1200)


def less(*mutations):
    return {"mutations": {k: v for k, v in DEFAULT.mutations.items() if k not in mutations}}


# The paper's algorithm gets the default's tuned start, ops, tasks and limits on state.
SHARED = (
    "tasks seeds guard_tasks final_tasks warm_start tune_start ops exclude_ops max_slots max_state"
)
SEARCHES = {
    "default": ("default", {}),
    "paper": ("paper", DEFAULT.model_dump(include=set(SHARED.split()))),
    "constants": ("constants", {}),
    "random": ("random", {}),
    "blind": ("default", {"mutations": {"insert": 1, "delete": 1, "modify": 1}}),
    "no-rescale-blend": ("default", less("rescale", "blend")),
    "no-graft-average": ("default", less("graft", "average")),
    "untuned-start": (
        "default",
        {"tune_start": False, "match_scale": False} | less("rate", "decay"),
    ),
    "no-match-scale": ("default", {"match_scale": False}),
    "no-probe": ("default", {"probe": False}),
    "no-hurdle": ("default", {"hurdle": False}),
    "no-retune": ("default", {"retune": False}),
    "no-selective": ("default", {"selective": False}),
    "no-guards": ("default", {"guard_tasks": []}),
    "no-penalties": ("default", {"length_penalty": 0, "cost_penalty": 0}),
    "one-run": ("default", {"seeds": 1, "final_tasks": []}),
}


def champions(folder, name, seed, minutes):
    """The best program at each moment that the search reached."""
    preset, changes = SEARCHES[name]
    out = folder / f"{name}-{seed}"
    minutes = minutes or configure(preset).budget.minutes or 10
    overrides = {f"search.{key}": value for key, value in changes.items()}
    if not store.is_run(out):
        options = {"seed": seed, "minutes": minutes, "overrides": overrides, "funnel": False}
        optevo.run_search(preset, out, **options)
    elif optevo.Run(out).config.search != configure(preset, overrides).search:
        sys.exit(f"{out} was made with other settings")
    elif optevo.Run(out).totals.elapsed < 60 * minutes:
        optevo.resume(out, minutes=minutes, funnel=False)
    with store.reading(out) as opened:
        line = children.champions(opened)
    reached = (t for t in SECONDS if t <= 60 * minutes)
    return {t: [line[0], *(c for c in line if c.elapsed <= t)][-1].program() for t in reached}


def fresh_fitness(lab, programs):
    adamw = optevo.load("adamw")

    def tuned_loss(program, task):
        tuner = Tuner(program, lab.trials(program, [task], Purpose.TUNING.seeds(YARDSTICK_SEED, 1)))
        if program is adamw:
            tuner = Tuner(adamw, lab.trials(adamw, [task], Purpose.TUNING.seeds(YARDSTICK_SEED, 3)))
            setting = yield from tuner.tune(Setting(), wide=True, betas=True)
        else:
            setting = yield from tuner.rate(Setting(shrink=None), 2)
            setting = yield from tuner.rate(setting, 2**0.5, widenings=0)
        seeds = Purpose.VERDICT.seeds(YARDSTICK_SEED, 4 if task in DEFAULT.tasks else 2)
        trials = lab.trials(program, [task], seeds)
        runs = [trials, [replace(t, steps=t.steps // 2) for t in trials]][: 1 + (program is adamw)]
        losses = []
        for each in runs:
            losses.append(fmean(result.loss for result in (yield tuner.trials(setting, each))))
        return losses

    def on_task(task):
        (full, half), *others = yield [tuned_loss(each, task) for each in (adamw, *programs)]
        return [(full - loss) / (half - full) for (loss,) in others]

    lab.prepare(tasks := [*DEFAULT.tasks, *DEFAULT.final_tasks])
    return list(map(fmean, zip(*(yield list(map(on_task, tasks))), strict=True)))


def interval(values):
    """The mean over seeds, with its 95% Student interval where there are several."""
    if len(values) < 2:
        return f"{values[0]:+.2f}"
    half = stdtrit(len(values) - 1, 0.975) * stdev(values) / len(values) ** 0.5
    return f"{fmean(values):+.2f} ±{half:.2f}"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", choices=SEARCHES)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--minutes", type=float, help="by default the preset's, or else 10")
    given = parser.parse_args()
    found = {}
    for name in given.names:
        for seed in given.seeds:
            for seconds, program in champions(given.folder, name, seed, given.minutes).items():
                found[name, seconds, seed] = tidy(proportional(program))
    tasks = TaskSet()
    config = settings.resolve(configure("default"), tasks)
    with session(config, tasks, new_or_existing(given.folder / "yardstick", config)) as lab:
        fitness = lab.run(fresh_fitness(lab, list(found.values())), "yardstick")
    rows = {}
    for (name, seconds, _), value in zip(found, fitness, strict=True):
        rows.setdefault((name, seconds), []).append(value)
    for (name, seconds), values in rows.items():
        each = " ".join(f"{value:+.2f}" for value in values)
        print(f"{name:17} {seconds:5} s  {interval(values):12}  by seed: {each}")


if __name__ == "__main__":
    main()
