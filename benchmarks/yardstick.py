"""Fresh-seed fitness, which puts programs from different searches on one scale.

Each has its rate tuned on every task, and is trained on seeds that no search saw. There are no
penalties. As in a search, 0 is tuned AdamW and 1 is what AdamW gives up in a run half as long.
"""

from dataclasses import replace
from statistics import fmean

import optevo
from optevo.proxy_tasks.catalog import TASKS
from optevo.training.gain import half_width
from optevo.training.setting import Setting
from optevo.training.trial import Purpose
from optevo.training.tuning import Tuner

SEED = 1000
FLOOR = -3
"""The gain on a task where a program diverges, or does as badly."""


def fresh_gains(lab, programs, tasks, tuning_seeds=1):
    """For each program, its mean gain over the tasks."""
    by_task = yield [_on_task(lab, programs, task, tuning_seeds) for task in tasks]
    return list(map(fmean, zip(*by_task, strict=True)))


def _on_task(lab, programs, task, tuning_seeds):
    seeds = Purpose.VERDICT.seeds(SEED, 4 if TASKS[task].scale < 2 else 2)

    def mean_loss(tuner, setting, steps):
        like = [replace(t, steps=steps) for t in lab.trials(tuner.program, [task], seeds)]
        return fmean(result.loss for result in (yield tuner.trials(setting, like)))

    def tuner_of(program, count):
        return Tuner(program, lab.trials(program, [task], Purpose.TUNING.seeds(SEED, count)))

    def tuned_loss(program):
        tuner = tuner_of(program, tuning_seeds)
        setting = yield from tuner.rate(Setting(decay=None), 2)
        setting = yield from tuner.rate(setting, 2**0.5, widenings=0)
        return (yield from mean_loss(tuner, setting, steps))

    steps, adamw = lab.facts[task].steps, tuner_of(optevo.load("adamw"), 3)
    setting = yield from adamw.tune(Setting(), wide=True, betas=True)
    full, half = yield [mean_loss(adamw, setting, each) for each in (steps, steps // 2)]
    losses = yield list(map(tuned_loss, programs))
    return [max((full - loss) / (half - full), FLOOR) for loss in losses]


def interval(values):
    """The mean, with its 95% Student interval where there are several values."""
    if len(values) < 2:
        return f"{values[0]:+.2f}"
    return f"{fmean(values):+.2f} ±{half_width([values]):.2f}"
