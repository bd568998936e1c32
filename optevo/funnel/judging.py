"""From losses to verdicts. A replay follows the same steps from the recorded losses."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from statistics import fmean, geometric_mean

from optevo.store.funnel_records import FunnelRecord, Score, Standing
from optevo.training.gain import Baseline
from optevo.training.verdict import Effect, effect, lead

Baselines = Mapping[str, Baseline]


def standings(
    scores: Mapping[str, Sequence[Score]],
    baselines: Baselines,
    references: Collection[str],
    margin: float,
) -> list[Standing]:
    """`scores` has each contestant's by its name, and AdamW's first."""
    adamw = next(iter(scores.values()))
    found = [_standing(name, own, adamw, baselines, margin) for name, own in scores.items()]
    rivals = [each for each in found if each.name in references and each.effect.verdict == "better"]

    def beaten_by(own: Standing) -> tuple[str, ...]:
        ahead = (r for r in rivals if lead_of(r, own, baselines, margin).verdict == "better")
        return tuple(each.name for each in ahead)

    return [replace(each, beaten_by=beaten_by(each)) for each in found]


def lead_of(own: Standing, other: Standing, baselines: Baselines, margin: float) -> Effect:
    gains = ([baselines[s.task].gains(s.losses) for s in each.scores] for each in (own, other))
    return lead(next(gains), next(gains), margin)


def ranking(funnel: FunnelRecord) -> list[str]:
    """The candidates that have run: by rungs won, and then by their gain on their last."""
    candidates = (each.name for each in funnel.entrants if each.role == "candidate")
    effects = {name: [s.effect for _, s in funnel.standings(name)] for name in candidates}

    def merit(name: str) -> tuple[int, bool, float]:
        won, last = sum(each.verdict == "better" for each in effects[name]), effects[name][-1]
        # One that diverged on a seed is `worse`, even where its mean gain is the highest.
        return won, last.verdict != "worse", last.gain

    return sorted(filter(effects.get, effects), key=merit, reverse=True)


def _standing(
    name: str, own: Sequence[Score], adamw: Sequence[Score], baselines: Baselines, margin: float
) -> Standing:
    gains = [_credited(baselines[each.task], each.losses) for each in own]
    bounds = [baselines[each.task].bound(each.losses) for each in own]
    scores = [
        replace(each, speedup=effect([on_task]).speedup([bound]))
        for each, on_task, bound in zip(own, gains, bounds, strict=True)
    ]
    pairs = zip(own, adamw, strict=True)
    time = geometric_mean((a.step_seconds or 1e-9) / (b.step_seconds or 1e-9) for a, b in pairs)
    overall = effect(gains, margin)
    return Standing(name, scores, overall, overall.speedup(bounds), time)


def _credited(baseline: Baseline, losses: Sequence[float]) -> list[float]:
    """At most one doubling beyond AdamW's longest run, and none if it had stopped improving."""
    gains = baseline.gains(losses)
    excess = max(fmean(gains or [0]) - baseline.most - (not baseline.stalls), 0)
    return [gain - excess for gain in gains]
