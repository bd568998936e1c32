"""Whether a recorded verdict holds for runs that were trained again with other rounding."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import stdev

from optevo.configs.schema import Config
from optevo.funnel.judging import Judge
from optevo.store.funnel_records import RungRecord, Score, Standing
from optevo.training.gain import Baseline
from optevo.training.verdict import Effect, Verdict

Losses = Callable[[str, Score, list[int]], list[float] | None]
"""From a contestant's name, its score and the rung's seeds, to the new losses if there are any."""


@dataclass(frozen=True)
class Rejudged:
    """It `holds` if the losses are near, and the verdicts are the same or only just differ."""

    scale: int
    program: str
    recorded: Verdict
    replayed: Verdict
    holds: bool


def rejudged(rungs: Sequence[tuple[RungRecord, Config]], losses: Losses) -> Iterator[Rejudged]:
    for rung, config in rungs:
        adamw = _again(rung.standings[0], rung, losses) or rung.standings[0].scores
        for standing in rung.all_standings:
            if scores := _again(standing, rung, losses):
                found = _compared(standing, scores, adamw, rung, config)
                yield replace(
                    found, holds=found.holds and all(map(_is_near, standing.scores, scores))
                )


def _is_near(old: Score, new: Score) -> bool:
    """Whether the mean loss is within the noise of the seeds, unless one of them diverged."""
    if not math.isfinite(old.loss):
        return True
    noise = stdev(old.losses) if old.losses[1:] else 0.02 * abs(old.loss)
    return abs(new.loss - old.loss) <= max(3 * noise, 0.01 * abs(old.loss))


def _again(standing: Standing, rung: RungRecord, losses: Losses) -> list[Score]:
    scores = []
    for score in standing.scores:
        if (found := losses(standing.name, score, rung.seeds)) is None:
            return []
        results = [replace(old, loss=new) for old, new in zip(score.results, found, strict=True)]
        scores.append(replace(score, results=results))
    return scores


def _compared(
    standing: Standing, scores: list[Score], adamw: list[Score], rung: RungRecord, config: Config
) -> Rejudged:
    old = standing.effect
    if old.of_loss:  # Version 0.4.0's method is gone, so only the direction is checked.
        ahead = sum((a.loss - s.loss) / abs(a.loss) for a, s in zip(adamw, scores, strict=True))
        verdict: Verdict = (
            old.verdict if old.verdict == "undecided" else "better" if ahead > 0 else "worse"
        )
        return Rejudged(rung.scale, standing.name, old.verdict, verdict, verdict == old.verdict)
    baselines = {x.task: Baseline({**rung.baselines[x.task].losses, 0: x.losses}) for x in adamw}
    judge = Judge.of(config, config.funnel.rungs[str(rung.scale)], baselines)
    new = judge.standing(standing.name, scores).effect
    holds = new.verdict == old.verdict or (_within(new, old) and _within(old, new))
    return Rejudged(rung.scale, standing.name, old.verdict, new.verdict, holds)


def _within(one: Effect, other: Effect) -> bool:
    return other.low is not None and other.high is not None and other.low <= one.gain <= other.high
