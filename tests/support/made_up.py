"""Training on a formula, so that a funnel's right result is known and takes no time to reach."""

import math
from random import Random

from optevo.dsl.parsing.parser import parse
from optevo.dsl.rewrite import SCALE
from optevo.dsl.tensors import Tensor
from optevo.proxy_tasks.catalog import TASKS
from optevo.proxy_tasks.facts import TaskFacts
from optevo.training.devices import last_kind
from optevo.training.result import Result
from optevo.training.trial import Trial
from optevo.workers.progress import Progress

BEST_RATE = 4e-3
EXAMPLES = 100
CONFIG = {"extends": "smoke", "funnel": {"rungs": {"1": {"tuning_seeds": 1, "longest": 4}}}}


def rate_of(trial):
    return trial.contestant.rule.lr * dict(trial.contestant.rule.constants).get(SCALE, 1)


def decay_of(trial):
    return (
        dict(trial.contestant.rule.constants).get("weight_decay", 0)
        * trial.contestant.rule.lr
        * trial.steps
    )


def rival(name, speed, until=1e9):
    """A program that learns `speed` times as fast as AdamW, and at half its pace past `until`.

    It reads neither constant, so no tuner changes them.
    """
    text = f"def train(w, g, m, lr=1e-3, *, speed={speed}, until={until}):\n"
    return parse(f"{text}    m = interp(g, m, 0.9)\n    return m * lr, m", name)


def loss_of(trial):
    constants = dict(trial.contestant.rule.constants)
    speed = constants.get("speed", 1) if trial.steps <= constants.get("until", 1e9) else 0.5
    if "b2" in constants and len(trial.contestant.rule.slots) == 1:  # Lion.
        speed = 0.7
    off = math.log2(rate_of(trial) / BEST_RATE)
    if off > 6 or not speed:
        return math.inf
    luck = Random(f"{trial.task} {trial.seed}").gauss(0, 0.02)
    luck += Random(f"{trial.task} {trial.seed} {speed}").gauss(0, 0.001)
    untuned = 0.02 * off**2 + 0.01 * abs(decay_of(trial) - 0.3)
    return (trial.steps * speed) ** -0.1 * (1 + untuned + luck)


class World(Progress):
    """Stands in for a worker's jobs, and keeps `events`: the lines said and the trials run."""

    def __init__(self):
        self.events, self.data, self.stop_after, self.loss_of = [], "data", math.inf, loss_of
        self.context, self.times = "made up", {}

    @property
    def trials(self):
        return [each for each in self.events if isinstance(each, Trial)]

    @property
    def where(self):
        return {"workers": 0, "progress": self}

    def say(self, line):
        self.events.append(line)

    def train(self, handle, trial):
        if len(self.trials) >= self.stop_after:
            raise KeyboardInterrupt
        self.events.append(trial)
        last_kind.set("made up")
        loss = self.loss_of(trial)
        if trial.timed:
            time = self.times.get(trial.contestant.name, 1.0)
            return Result("ok", times=(time * 0.99, time, time / 0.99))
        if loss == math.inf:
            return Result("diverged", steps=1, seconds=1e-3)
        if trial.probe:
            luck = Random(trial.contestant.identity).random()
            return Result("ok", loss, distance=rate_of(trial), fall=1 + luck)
        test = (loss + 1, 0.5) if trial.test else (None, None)
        return Result("ok", loss, 0.5, trial.steps, (), *test, seconds=trial.steps * 1e-3)

    def describe(self, handle, name, origin):
        task = TASKS[name]
        sizes = task.steps, task.batch_size, (Tensor.of_shape((25, 40)),), EXAMPLES, task.flops
        return TaskFacts(name, origin, *sizes, self.data, "code", "jax")
