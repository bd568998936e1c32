"""From losses and step times to verdicts. A replay follows the same steps from the record."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, geometric_mean

from optevo.configs.schema import Config, Rung
from optevo.store.funnel_records import FunnelRecord, Lead, Score, Standing
from optevo.training.gain import Baseline
from optevo.training.verdict import Effect, Samples, effect, less


@dataclass(frozen=True)
class Judge:
    """Of one rung.

    Attributes:
        luck: A tuner cannot tell settings apart that differ by less than the noise of its own
            seeds' mean. So each interval counts that noise too.
    """

    baselines: Mapping[str, Baseline]
    margin: float
    luck: float

    @staticmethod
    def of(config: Config, rung: Rung, baselines: Mapping[str, Baseline]) -> "Judge":
        return Judge(baselines, config.funnel.margin, 1 / max(rung.tuning_seeds, 1))

    def standing(self, name: str, scores: Sequence[Score]) -> Standing:
        gains, costs = self._gains(scores), _costs(scores)
        bounds = [self.baselines[each.task].bound(each.losses) for each in scores]
        on_tasks = [
            replace(
                each,
                speedup=self._effect([gain]).speedup([bound]),
                time_speedup=self._effect([gain], [cost]).speedup([bound]),
            )
            for each, gain, cost, bound in zip(scores, gains, costs, bounds, strict=True)
        ]
        time = geometric_mean(2 ** fmean(each) for each in costs)
        in_steps, in_time = self._effect(gains), self._effect(gains, costs).speedup(bounds)
        return Standing(name, on_tasks, in_steps, in_steps.speedup(bounds), time, in_time)

    def with_leads(self, own: Standing, references: Sequence[Standing]) -> Standing:
        if not references:
            return own
        fewest = max(references, key=lambda each: each.effect.gain)
        fastest = max(references, key=lambda each: each.effect.gain - math.log2(each.time))
        gains, costs = self._gains(own.scores), less(_costs(own.scores), _costs(fastest.scores))
        in_steps = self._effect(less(gains, self._gains(fewest.scores))).speedup()
        in_time = self._effect(less(gains, self._gains(fastest.scores)), costs).speedup()
        return replace(own, lead=Lead(fewest.name, in_steps), time_lead=Lead(fastest.name, in_time))

    def lead(self, own: Standing, other: Standing) -> Effect:
        """In steps, and also where both are beyond anything that AdamW reached."""
        gains = ([self.baselines[s.task].gains(s.losses) for s in x.scores] for x in (own, other))
        return self._effect(less(next(gains), next(gains)))

    def _effect(self, gains: Samples, costs: Samples = ()) -> Effect:
        return effect(gains, self.margin, self.luck, costs)

    def _gains(self, scores: Sequence[Score]) -> list[list[float]]:
        return [
            _credited(self.baselines[s.task].on_first(len(s.results)), s.losses) for s in scores
        ]


def ranking(funnel: FunnelRecord) -> list[str]:
    """The candidates that have run: by rungs won, and then by their gain on their last."""
    candidates = (each.name for each in funnel.entrants if each.role == "candidate")
    effects = {name: [s.effect for _, s in funnel.standings(name)] for name in candidates}

    def merit(name: str) -> tuple[int, bool, float]:
        won, last = sum(each.verdict == "better" for each in effects[name]), effects[name][-1]
        # One that diverged on a seed is `worse`, even where its mean gain is the highest.
        return won, last.verdict != "worse", last.gain

    return sorted(filter(effects.get, effects), key=merit, reverse=True)


def _credited(baseline: Baseline, losses: Sequence[float]) -> list[float]:
    """At most one doubling beyond AdamW's longest run, and none if it had stopped improving."""
    gains = baseline.gains(losses)
    excess = max(fmean(gains or [0]) - baseline.most - (not baseline.stalls), 0)
    return [gain - excess for gain in gains]


def _costs(scores: Sequence[Score]) -> list[list[float]]:
    """AdamW itself is not timed."""
    return [[math.log2(time) for time in each.times or (1, 1)] for each in scores]
