"""Fresh-seed fitness, which puts programs from different searches on one scale.

Each has its rate tuned on every task, and is trained on seeds that no search saw. There are no
penalties. As in a funnel, 0 is tuned AdamW and 1 is twice its speed.
"""

from statistics import fmean

import optevo
from optevo.training.contestant import ProgramContestant
from optevo.training.gain import measure_baseline
from optevo.training.setting import Setting
from optevo.training.trial import Purpose
from optevo.training.tuning import Tuner
from optevo.training.verdict import half_width

SEED = 1000


def fresh_gains(lab, programs, tasks):
    """For each program, its mean gain over the tasks."""
    by_task = yield [_on_task(lab, programs, task) for task in tasks]
    return list(map(fmean, zip(*by_task, strict=True)))


def _on_task(lab, programs, task):
    seeds = Purpose.VERDICT.seeds(SEED, 4)

    def tuner_of(program, count):
        tuning = Purpose.TUNING.seeds(SEED, count)
        return Tuner(ProgramContestant(program), task, tuning, lab.facts[task].steps, widest=True)

    def tuned_losses(program):
        tuner = tuner_of(program, 1)
        return (
            yield from tuner.losses((yield from tuner.rate_between(Setting(decay=None))), seeds)
        )

    adamw = tuner_of(optevo.load("adamw"), 3)
    setting = yield from adamw.tune((yield from adamw.scan(Setting())), 32)
    losses = yield list(map(tuned_losses, programs))
    baseline = yield from measure_baseline(
        lambda n: adamw.longer(n).losses(setting, seeds), losses, 4
    )
    return [fmean(baseline.gains(each)) for each in losses]


def interval(values):
    """The mean, with its 95% Student interval where there are several values."""
    if len(values) < 2:
        return f"{values[0]:+.2f}"
    return f"{fmean(values):+.2f} ±{half_width([values]):.2f}"
