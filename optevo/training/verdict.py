"""Whether a gain is more than chance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance
from typing import Literal

from optevo.training.gain import LOWEST, Bound

Verdict = Literal["better", "worse", "undecided"]
CONFIDENCE = 0.95


@dataclass(frozen=True)
class SpeedUp:
    """`bound` says that the true figure is higher, is lower, or could not be measured."""

    factor: float
    low: float | None = None
    high: float | None = None
    bound: Bound = ""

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
        return SpeedUp(2**self.gain, low, high, "~" if len(kinds) > 1 else next(iter(kinds), ""))

    def __str__(self) -> str:
        form = "+.2%" if self.of_loss else "+.2f"
        interval = "" if self.low is None else f" [{self.low:{form}}, {self.high:{form}}]"
        return f"{self.gain:{form}}{interval}{' of the loss' * self.of_loss}"


def effect(gains: Sequence[Sequence[float]], margin: float = 0) -> Effect:
    """From gains by task and then by seed. A speed-up within `margin` of 1 decides nothing.

    The tasks are taken as given and the seeds as drawn at random, so the interval is Student's
    for a mean over strata, with Satterthwaite's degrees of freedom. To diverge once is `worse`.
    """
    mean = fmean(fmean(task or [0.0]) for task in gains)
    unsafe = any(gain <= LOWEST for task in gains for gain in task)
    if min(map(len, gains)) < 2:
        return Effect(mean, None, None, "worse" if unsafe else "undecided")
    half, least = half_width(gains), math.log2(1 + margin)
    verdict: Verdict = "undecided"
    if unsafe or mean + half < -least:
        verdict = "worse"
    elif mean - half > least:
        verdict = "better"
    return Effect(mean, mean - half, mean + half, verdict)


def lead(
    gains: Sequence[Sequence[float]], other: Sequence[Sequence[float]], margin: float = 0
) -> Effect:
    """The effect of one contestant over another, from their gains over the same baseline."""
    tasks = (zip(*task, strict=True) for task in zip(gains, other, strict=True))
    return effect([[mine - theirs for mine, theirs in task] for task in tasks], margin)


def half_width(gains: Sequence[Sequence[float]]) -> float:
    """Of the interval for a mean over strata, each of which has two values or more."""
    from scipy.special import stdtrit

    parts = [variance(each) / len(each) / len(gains) ** 2 for each in gains]
    if not (total := sum(parts)):
        return 0.0
    shares = zip(parts, gains, strict=True)
    freedom = 1 / sum((part / total) ** 2 / (len(each) - 1) for part, each in shares)
    return float(stdtrit(freedom, (1 + CONFIDENCE) / 2)) * math.sqrt(total)
