"""Trains one child on a worker, and gives up as early as it safely can."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from optevo.configs.schema import Search
from optevo.dsl.program import Program
from optevo.proxy_tasks.tuning import rounded
from optevo.runtime.children import Assessment
from optevo.runtime.jobs import trainer_of
from optevo.search.baseline import Stage, penalty_of
from optevo.search.genome import with_rate

_PROBE_SHARE = 1 / 6


@dataclass(frozen=True)
class Assessor:
    """The same for a whole search. An assessment depends on its arguments and on nothing else."""

    stages: Sequence[Stage]
    handles: Mapping[str, str]
    framed: bool
    match_scale: bool
    probe: bool
    hurdle: float
    length_penalty: float
    cost_penalty: float

    @classmethod
    def of(cls, search: Search, stages: Sequence[Stage], handles: Mapping[str, str]) -> "Assessor":
        switches = search.tune_start, search.match_scale, search.probe, search.hurdle or math.inf
        return cls(stages, handles, *switches, search.length_penalty, search.cost_penalty)

    def assess(self, program: Program, parent: Assessment | None, match: bool) -> Assessment:
        """`parent` was trained to the end. With `match`, the child's scale may be set to its."""
        seen = Assessment("diverged", program.lr)
        if self.probe or self.match_scale:
            seen = self._probe(program, parent if match and self.match_scale else None)
            if seen.distance is None:
                return seen
            program = with_rate(program, seen.lr) if self.framed else program
        penalty = penalty_of(program, self.length_penalty, self.cost_penalty)
        # The parent's own penalty is what its gains add up to, less its fitness.
        extra = penalty - (self._mean(parent.gains) - (parent.fitness or 0)) if parent else 0
        if parent and self.probe and _is_hopeless(seen, parent, no_cheaper=extra > -1e-9):
            return replace(seen, outcome="rejected")
        for count, stage in enumerate(self.stages, 1):
            result = trainer_of(self.handles[stage.task]).train(
                self._for(stage, program), stage.seed
            )
            if result.status != "ok":
                return seen
            seen = replace(seen, gains=(*seen.gains, stage.gain(result.loss)))
            # More runs leave less to chance, so each hurdle is higher than the last.
            behind = (sum(parent.gains[:count]) - sum(seen.gains)) / count + extra if parent else 0
            if count < len(self.stages) and behind > self.hurdle / count:
                return replace(seen, outcome="stopped")
        return replace(seen, outcome="ok", fitness=self._mean(seen.gains) - penalty)

    def _probe(self, program: Program, model: Assessment | None) -> Assessment:
        """Watch the first updates, at a rate that makes them as large as those of `model`."""
        stage = self.stages[0]
        trainer = trainer_of(self.handles[stage.task])
        updates = math.ceil(trainer.task.steps * _PROBE_SHARE)
        for attempt in range(4):
            distance, fall = trainer.glimpse(self._for(stage, program), stage.seed, updates)
            finite = math.isfinite(distance) and math.isfinite(fall)
            if not model or not model.distance or not distance or attempt == (3 if finite else 1):
                break
            factor = model.distance / distance if finite else 1e-4
            if abs(math.log(factor)) < 0.2 or not 1e-20 < program.lr * factor < 1e20:
                break
            program = with_rate(program, rounded(program.lr * factor, 2))
        seen = Assessment("diverged", program.lr)
        return replace(seen, distance=distance, fall=fall) if finite else seen

    def _for(self, stage: Stage, program: Program) -> Program:
        return (
            with_rate(program, program.lr * stage.rate, stage.stretch) if self.framed else program
        )

    def _mean(self, gains: Sequence[float]) -> float:
        return sum(gain * stage.weight for gain, stage in zip(gains, self.stages, strict=True))


def _is_hopeless(child: Assessment, parent: Assessment, *, no_cheaper: bool) -> bool:
    """It hardly descends, or it does just what its parent did and costs at least as much."""
    pairs = (child.distance or 0, parent.distance or 0), (child.fall or 0, parent.fall or 0)
    alike = all(math.isclose(*pair, rel_tol=1e-4) for pair in pairs)
    mine, theirs = pairs[1]
    return (alike and no_cheaper) or (theirs > 0 and mine < 0.5 * theirs)
