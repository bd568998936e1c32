"""Trains one child on a worker, and gives up as early as it safely can."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import geometric_mean

from optevo.configs.schema import Search
from optevo.dsl.program import Program
from optevo.search.baseline import Stage, penalty_of
from optevo.search.genome import with_rate
from optevo.store.children import Assessment
from optevo.training.contestant import ProgramContestant
from optevo.training.setting import rounded
from optevo.training.trial import Trial
from optevo.workers import jobs

_PROBE_SHARE = 1 / 6
_MOST_DOUBLINGS = 3


@dataclass(frozen=True)
class Assessor:
    """The same for a whole search. An assessment depends on its arguments and on nothing else."""

    search: Search
    stages: Sequence[Stage]
    handles: Mapping[str, str]

    def assess(
        self, program: Program, parent: Assessment | None, pace: Assessment | None, match: bool
    ) -> Assessment:
        """`parent` was trained to the end, and with `match` the child's scale may be set to its.

        `pace` is what the child must keep up with at the hurdles.
        """
        search = self.search
        seen = self._probe(program, parent if match and search.match_scale else None)
        if seen.outcome == "diverged":
            return seen
        program = with_rate(program, seen.lr) if search.tune_start else program
        seen = replace(seen, rates=parent.rates if parent else {})
        if parent and search.probe:
            twin, enough = is_twin(seen, parent), (parent.fall or 0) / 2
            is_cheaper = self._extra(program, parent) < -1e-9
            if (twin and not is_cheaper) or (enough > 0 and (seen.fall or 0) < enough):
                return replace(seen, outcome="rejected")
            if twin and search.guards:  # Whole runs on them would show a late difference.
                return self._race(program, seen, pace, inherited=parent.gains)
        seen = self._race(program, seen, pace)
        if not (search.retune and search.tune_start and parent) or seen.fitness is None:
            return seen
        is_ahead = seen.fitness > (parent.fitness or 0) + search.retune
        return self._retuned(program, seen) if is_ahead else seen

    def _race(
        self,
        program: Program,
        seen: Assessment,
        pace: Assessment | None,
        inherited: Sequence[float] = (),
    ) -> Assessment:
        """With `inherited` gains, only the guards are run."""
        for index, stage in enumerate(self.stages):
            if inherited and not stage.guard:
                seen = replace(seen, gains=(*seen.gains, inherited[index]))
                continue
            if pace and self._has_fallen(program, seen.gains, pace):
                return replace(seen, outcome="stopped")
            rate = seen.rates.get(stage.task, 1)
            loss = self._loss(stage, program, rate)
            if stage.guard and loss > stage.baseline:  # It may only need another rate there.
                rate = rounded(best_rate(partial(self._loss, stage, program), rate, loss))
                if (tuned := self._loss(stage, program, rate)) < loss:
                    loss, seen = tuned, replace(seen, rates=seen.rates | {stage.task: rate})
            if math.isinf(loss):
                return replace(seen, outcome="diverged")
            seen = replace(seen, gains=(*seen.gains, stage.gain(loss)))
        return replace(seen, fitness=self._mean(seen.gains) - self._penalty(program))

    def _has_fallen(self, program: Program, gains: Sequence[float], pace: Assessment) -> bool:
        """Whether its deficit, summed over the runs so far, is more than those left may make up."""
        gaps = [
            (s, theirs - mine)
            for s, theirs, mine in zip(self.stages, pace.gains, gains, strict=False)
        ]
        runs, planned = (sum(not s.guard for s in self.stages[:n]) for n in (len(gains), None))
        if not self.search.hurdle or runs in (0, planned):
            return False
        fixed = self._extra(program, pace) + sum(s.weight * gap for s, gap in gaps if s.guard)
        behind = fixed * runs + sum(gap for stage, gap in gaps if not stage.guard)
        return behind > self.search.hurdle * (planned - runs) / (planned - 1)

    def _retuned(self, program: Program, lucky: Assessment) -> Assessment:
        """Tune each task's rate, and measure again.

        Any change of rate draws a run's noise afresh, so the new fitness holds none of the luck
        that got the child here.
        """
        found: dict[str, float] = {}
        for stage, gain in zip(self.stages, lucky.gains, strict=True):
            if stage.task not in found:
                rate, loss = lucky.rates.get(stage.task, 1), stage.baseline - gain * stage.unit
                loss_at = partial(self._loss, stage, program)
                found[stage.task] = rate if stage.guard else best_rate(loss_at, rate, loss)
        common = geometric_mean(found[task] for task in self.search.tasks)
        tuned = with_rate(program, rounded(program.lr * common, 2))
        rates = {task: rounded(rate * program.lr / tuned.lr) for task, rate in found.items()}
        seen = self._probe(tuned, None)
        if seen.outcome == "ok":
            seen = self._race(tuned, replace(seen, rates=rates), None)
        return seen if seen.outcome == "ok" else lucky

    def _probe(self, program: Program, model: Assessment | None) -> Assessment:
        """Watch the first updates, at a rate that makes them as large as those of `model`."""
        if not (self.search.probe or self.search.match_scale):
            return Assessment("ok", program.lr)
        stage = self.stages[0]
        steps = jobs._task(self.handles[stage.task], None).steps
        updates = math.ceil(steps * _PROBE_SHARE)
        for attempt in range(4):
            trial = Trial(
                ProgramContestant(self._for(stage, program, 1)),
                stage.task,
                stage.seed,
                steps,
                probe=updates,
            )
            seen = jobs.train(self.handles[stage.task], trial)
            distance, fall = (math.nan if x is None else x for x in (seen.distance, seen.fall))
            finite = math.isfinite(distance) and math.isfinite(fall)
            if not model or not model.distance or not distance or attempt == (3 if finite else 1):
                break
            factor = model.distance / distance if finite else 1e-4
            if abs(math.log(factor)) < 0.2 or not 1e-20 < program.lr * factor < 1e20:
                break
            program = with_rate(program, rounded(program.lr * factor, 2))
        if not finite:
            return Assessment("diverged", program.lr)
        return Assessment("ok", program.lr, distance=distance, fall=fall)

    def _loss(self, stage: Stage, program: Program, rate: float) -> float:
        handle, contestant = (
            self.handles[stage.task],
            ProgramContestant(self._for(stage, program, rate)),
        )
        return jobs.train(
            handle, Trial(contestant, stage.task, stage.seed, jobs._task(handle, None).steps)
        ).loss

    def _for(self, stage: Stage, program: Program, rate: float) -> Program:
        if not self.search.tune_start:
            return program
        return with_rate(program, program.lr * stage.rate * rate, stage.stretch)

    def _mean(self, gains: Sequence[float]) -> float:
        return sum(gain * stage.weight for gain, stage in zip(gains, self.stages, strict=True))

    def _penalty(self, program: Program) -> float:
        return penalty_of(program, self.search.length_penalty, self.search.cost_penalty)

    def _extra(self, program: Program, other: Assessment) -> float:
        """Its penalty over another's, which is what that one's gains add up to less its fitness."""
        return self._penalty(program) - (self._mean(other.gains) - (other.fitness or 0))


def best_rate(loss_at: Callable[[float], float], start: float, known: float) -> float:
    """The vertex of a parabola through losses a factor of 2 apart. `known` is that at `start`."""
    losses, best = {0: known}, 0
    for _ in range(_MOST_DOUBLINGS):
        centre = best
        losses |= {n: loss_at(start * 2**n) for n in (centre - 1, centre + 1) if n not in losses}
        if (best := min(losses, key=losses.__getitem__)) == centre:
            low, here, high = (losses[centre + n] for n in (-1, 0, 1))
            bend = low - 2 * here + high
            return start * 2 ** (centre + ((low - high) / bend / 2 if 0 < bend < math.inf else 0))
    return start * 2.0**best


def is_twin(child: Assessment, parent: Assessment) -> bool:
    """Whether it did just what its parent did in the probe."""
    pairs = (child.distance, parent.distance), (child.fall, parent.fall)
    return all(math.isclose(mine or 0, theirs or 0, rel_tol=1e-4) for mine, theirs in pairs)
