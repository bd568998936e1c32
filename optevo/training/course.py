"""The course of a trial, whichever library trains it: when to score, and what is divergence."""

import math
import time
from dataclasses import replace
from typing import Protocol

from optevo.training.result import Result
from optevo.training.trial import Trial

BLOCK = 16
"""Steps between checks for divergence. Their random numbers are drawn at once, which is faster."""
GROWTH_LIMIT = 2.0**24
"""Weights that have grown by this much leave no trace of their initial values in float32."""
JITTER = 1e-4


class Training(Protocol):
    """One run under way."""

    on_cpu: bool
    initial_loss: float
    """As `sample_loss` was before the first update."""

    def advance(self, stop: int) -> tuple[int, bool]:
        """Train until `stop` updates are made. Gives how many are, and whether all is well."""

    def score(self, *, test: bool = False) -> tuple[float, float] | None:
        """The loss and the metric, which may be NaN. None if there is no such split."""

    def sample_loss(self, *, jittered: bool = False) -> float:
        """On a small part of the validation split, perhaps with each weight moved by `JITTER`."""

    def distance(self) -> float:
        """The root mean square of how far the weights have moved."""

    def state(self) -> float | None:
        """The numbers that an outside optimizer stores for each weight."""


def result_of(training: Training, trial: Trial) -> Result:
    steps, points = trial.steps, max(trial.points, 1)
    marks = (
        [trial.probe]
        if trial.probe
        else sorted({steps * n // points for n in range(1, points + 1)})
    )
    seconds, curve = 0.0, []
    for mark in marks:
        wall, processor = time.perf_counter(), time.process_time()
        updates, healthy = training.advance(mark)
        wall, processor = time.perf_counter() - wall, time.process_time() - processor
        # On a CPU the lesser of wall and processor time is the wall time of an idle machine.
        seconds += min(wall, processor) if training.on_cpu else wall
        result = Result("diverged", steps=updates, seconds=seconds, state=training.state())
        if not healthy:
            return result
        if trial.probe:
            return _probed(training, result)
        loss, metric = training.score() or (math.nan, math.nan)
        curve.append((mark, loss))
    if not math.isfinite(loss) or not _is_trustworthy(training):
        return result
    result = replace(result, status="ok", loss=loss, metric=_or_none(metric))
    if trial.test and (tested := training.score(test=True)):
        result = replace(result, test_loss=tested[0], test_metric=_or_none(tested[1]))
    return replace(result, curve=tuple(curve)) if trial.points else result


def _probed(training: Training, diverged: Result) -> Result:
    if not math.isfinite(loss := training.sample_loss()):
        return diverged
    fall = (training.initial_loss - loss) / max(abs(training.initial_loss), 1e-30)
    return replace(diverged, status="ok", loss=loss, distance=training.distance(), fall=fall)


def _is_trustworthy(training: Training) -> bool:
    """Whether the loss stays put when each weight moves by a ten-thousandth.

    Equal weights of 50 make all of a small network's logits equal and so large that a common
    form of cross-entropy rounds to zero. No bound on the weights can rule that out.
    """
    loss, moved = training.sample_loss(), training.sample_loss(jittered=True)
    return abs(moved - loss) <= max(abs(training.initial_loss), abs(loss), 1e-3)


def _or_none(metric: float) -> float | None:
    return None if math.isnan(metric) else metric
