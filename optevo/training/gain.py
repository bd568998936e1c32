"""Whether one program's losses are lower than another's, by more than chance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance
from typing import Literal

Verdict = Literal["better", "worse", "undecided"]
CONFIDENCE = 0.95


@dataclass(frozen=True)
class Effect:
    """A mean gain and its confidence interval, which one seed cannot give."""

    gain: float
    low: float | None
    high: float | None
    verdict: Verdict

    def __str__(self) -> str:
        if self.low is None or self.high is None:
            return f"{self.gain:+.2%}"
        return f"{self.gain:+.2%} [{self.low:+.2%}, {self.high:+.2%}]"


def gain(baseline: float, loss: float) -> float:
    """How much lower `loss` is, as a share of the larger of the two. Divergence counts as 1."""
    if baseline == loss:
        return 0.0
    if math.isinf(baseline) or math.isinf(loss):
        return math.copysign(1, baseline - loss)
    return (baseline - loss) / max(abs(baseline), abs(loss))


def effect(
    baseline: Sequence[Sequence[float]], losses: Sequence[Sequence[float]], margin: float = 0
) -> Effect:
    """From losses by task and then by seed, paired by both.

    The tasks are taken as given and the seeds as drawn at random, so the interval is Student's
    for a mean over strata, with Satterthwaite's degrees of freedom. A run in which the baseline
    diverged is left out, since beating it shows nothing. Diverging where it did not is `worse`.
    """
    pairs = [
        [pair for pair in zip(*task, strict=True) if math.isfinite(pair[0])]
        for task in zip(baseline, losses, strict=True)
    ]
    gains = [[gain(*pair) for pair in task] for task in pairs]
    mean = fmean(fmean(task or [0.0]) for task in gains)
    unsafe = any(math.isinf(loss) for task in pairs for _, loss in task)
    if min(map(len, gains)) < 2:
        return Effect(mean, None, None, "worse" if unsafe else "undecided")
    half = half_width(gains)
    verdict: Verdict = "undecided"
    if unsafe or mean + half < -margin:
        verdict = "worse"
    elif mean - half > margin:
        verdict = "better"
    return Effect(mean, mean - half, mean + half, verdict)


def half_width(gains: Sequence[Sequence[float]]) -> float:
    """Of the interval for a mean over strata, each of which has two values or more."""
    from scipy.special import stdtrit

    parts = [variance(each) / len(each) / len(gains) ** 2 for each in gains]
    if not (total := sum(parts)):
        return 0.0
    shares = zip(parts, gains, strict=True)
    freedom = 1 / sum((part / total) ** 2 / (len(each) - 1) for part, each in shares)
    return float(stdtrit(freedom, (1 + CONFIDENCE) / 2)) * math.sqrt(total)
