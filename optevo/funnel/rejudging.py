"""Whether a recorded verdict holds for runs that were trained again with other rounding."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from optevo.configs.schema import Config
from optevo.funnel.judging import Judge
from optevo.store.funnel_records import FunnelRecord, RungRecord, Score, Standing
from optevo.training.gain import Baseline
from optevo.training.verdict import Effect, Verdict

Losses = Callable[[str, Score, list[int]], list[float] | None]
"""From a contestant's name, its score and the rung's seeds, to the new losses if there are any."""


@dataclass(frozen=True)
class Rejudged:
    """`holds` if the verdicts are the same, or each gain lies in the other's interval."""

    scale: int
    program: str
    recorded: Verdict
    replayed: Verdict
    holds: bool


def rejudged(funnels: Sequence[FunnelRecord], losses: Losses) -> Iterator[Rejudged]:
    for funnel in funnels:
        for rung in funnel.rungs:
            adamw = _again(rung.standings[0], rung, losses) or rung.standings[0].scores
            for standing in rung.standings:
                if scores := _again(standing, rung, losses):
                    yield _compared(standing, scores, adamw, rung, funnel.config)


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
