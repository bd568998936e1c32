"""Whether a gain is more than chance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance
from typing import Literal

from optevo.training.gain import LOWEST, Bound

Verdict = Literal["better", "worse", "undecided"]
CONFIDENCE = 0.95
_RESOLUTION, _MANY = 0.04, 1000
"""The standard deviation of gain that a tuner's finite steps leave on a task without noise."""


@dataclass(frozen=True)
class SpeedUp:
    """`bound` says that the true figure is higher, is lower, or could not be measured."""

    factor: float
    low: float | None = None
    high: float | None = None
    bound: Bound = ""
    verdict: Verdict = "undecided"

    def __str__(self) -> str:
        interval = f" [{self.low:.2f}, {self.high:.2f}]" if self.low and self.high else ""
        return f"{self.bound}{self.factor:.2f}x{interval}"


@dataclass(frozen=True)
class Effect:
    """A mean gain and its confidence interval, which one seed cannot give.

    Attributes:
        of_loss: Whether these are shares of the loss, as version 0.4.0 recorded them.
    """

    gain: float
    low: float | None
    high: float | None
    verdict: Verdict
    of_loss: bool = False

    def speedup(self, bounds: Sequence[Bound] = ()) -> SpeedUp:
        """`bounds` are those of the gains that this is the mean of."""
        kinds = sorted(set(bounds) - {""})
        low, high = (None if end is None else 2 ** min(end, 99) for end in (self.low, self.high))
        bound: Bound = "~" if len(kinds) > 1 else next(iter(kinds), "")
        return SpeedUp(2**self.gain, low, high, bound, self.verdict)

    def __str__(self) -> str:
        form = "+.2%" if self.of_loss else "+.2f"
        interval = "" if self.low is None else f" [{self.low:{form}}, {self.high:{form}}]"
        return f"{self.gain:{form}}{interval}{' of the loss' * self.of_loss}"


Samples = Sequence[Sequence[float]]
"""By task, and then by seed or turn."""


def effect(gains: Samples, margin: float = 0, luck: float = 0, costs: Samples = ()) -> Effect:
    """The mean of `gains`, less that of any `costs`. To diverge once is `worse`.

    Args:
        margin: A speed-up within this share of 1 decides nothing.
        luck: The variance that tuning adds, over that of one seed's gain. More seeds for the
            verdict do not shrink it. If 0, nothing was tuned.
        costs: The base-2 logarithm of a step's time over the baseline's.
    """
    mean = _mean(gains) - _mean(costs)
    unsafe = any(gain <= LOWEST for task in gains for gain in task)
    if min(map(len, [*gains, *costs])) < 2:
        return Effect(mean, None, None, "worse" if unsafe else "undecided")
    half, least = half_width(gains, luck, costs), math.log2(1 + margin)
    verdict: Verdict = "undecided"
    if unsafe or mean + half < -least:
        verdict = "worse"
    elif mean - half > least:
        verdict = "better"
    return Effect(mean, mean - half, mean + half, verdict)


def less(own: Samples, other: Samples) -> list[list[float]]:
    """One contestant's gains or costs over another's, on the seeds that both had."""
    tasks = (zip(*task, strict=False) for task in zip(own, other, strict=True))
    return [[mine - theirs for mine, theirs in task] for task in tasks]


def half_width(gains: Samples, luck: float = 0, costs: Samples = ()) -> float:
    """Student's, for a mean over strata, with Satterthwaite's degrees of freedom.

    The tasks are taken as given, and the seeds as drawn at random.
    """
    from scipy.special import stdtrit

    strata = [(each, luck) for each in gains] + [(each, 0) for each in costs]
    parts = [(variance(x) * (1 / len(x) + more), len(x) - 1) for x, more in strata]
    parts += [(_RESOLUTION**2, _MANY)] * len(gains) * bool(luck)
    if not (total := sum(part for part, _ in parts)):
        return 0.0
    freedom = 1 / sum((part / total) ** 2 / own for part, own in parts)
    return float(stdtrit(freedom, (1 + CONFIDENCE) / 2)) * math.sqrt(total) / len(gains)


def _mean(samples: Samples) -> float:
    return fmean([fmean(task or [0.0]) for task in samples] or [0.0])
