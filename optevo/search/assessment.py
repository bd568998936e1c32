"""The trials that one child is given, which end as early as they safely can."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import geometric_mean

from optevo.configs.schema import Search
from optevo.dsl.program import WEIGHT_DECAY, Program
from optevo.search.fitness import gain_of, penalty_of
from optevo.search.genome import decay_of, with_rate
from optevo.store.search_records import Assessment, Term
from optevo.training.contestant import ProgramContestant
from optevo.training.procedure import Procedure
from optevo.training.setting import Setting, rounded
from optevo.training.trial import Trial
from optevo.training.tuning import Tuner

_PROBE_SHARE = 1 / 6
_WIDENINGS = 2


class _Framed(ProgramContestant):
    """The frame says what `lr` and decay do, so nothing need be proved to set them."""

    def with_setting(self, setting: Setting, steps: int) -> "_Framed":
        lr = self.rule.lr * setting.scale
        decay = rounded((setting.decay or 0) / lr / steps)
        return _Framed(replace(self.rule, lr=lr, constants=((WEIGHT_DECAY, decay),)))


@dataclass(frozen=True)
class Assessor:
    """The same for a whole search. An assessment depends on its arguments and on nothing else."""

    search: Search
    terms: Sequence[Term]

    def assess(
        self, program: Program, parent: Assessment | None, pace: Assessment | None, match: bool
    ) -> Procedure[Assessment]:
        """`parent` was trained to the end, and with `match` the child's scale may be set to its.

        `pace` is what the child must keep up with at the hurdles.
        """
        search = self.search
        seen = yield from self._probe(program, parent if match and search.match_scale else None)
        if seen.outcome == "diverged":
            return seen
        program = with_rate(program, seen.lr) if search.tune_start else program
        seen = replace(seen, rates=parent.rates if parent else {})
        if parent and search.probe:
            adds_nothing = did_the_same(seen, parent) and self._extra(program, parent) > -1e-9
            if adds_nothing or (seen.fall or 0) < (parent.fall or 0) / 2 > 0:
                return replace(seen, outcome="rejected")
        seen = yield from self._race(program, seen, pace)
        if not (search.retune and search.tune_start and parent) or seen.fitness is None:
            return seen
        is_ahead = seen.fitness > (parent.fitness or 0) + search.retune
        return (yield from self._retuned(program, seen)) if is_ahead else seen

    def _race(
        self, program: Program, seen: Assessment, pace: Assessment | None
    ) -> Procedure[Assessment]:
        for term in self.terms:
            if pace and self._has_fallen(program, seen.gains, pace):
                return replace(seen, outcome="stopped")
            rate = seen.rates.get(term.task, 1)
            [result] = yield [self._trial(term, program, rate)]
            if term.guard and gain_of(term, result.loss) < 0:  # It may only need another rate.
                rate = rounded((yield from self._best_rate(term, program, rate)))
                [tuned] = yield [self._trial(term, program, rate)]
                if tuned.loss < result.loss:
                    result, seen = tuned, replace(seen, rates=seen.rates | {term.task: rate})
            if result.status == "diverged":
                return replace(seen, outcome="diverged")
            seen = replace(seen, gains=(*seen.gains, gain_of(term, result.loss)))
        return replace(seen, fitness=self._mean(seen.gains) - self._penalty(program))

    def _has_fallen(self, program: Program, gains: Sequence[float], pace: Assessment) -> bool:
        """Whether its deficit, summed over the runs so far, is more than those left may make up."""
        rows = zip(self.terms, pace.gains, gains, strict=False)
        gaps = [(term, theirs - mine) for term, theirs, mine in rows]
        runs, planned = (sum(not t.guard for t in self.terms[:n]) for n in (len(gains), None))
        if not self.search.hurdle or runs in (0, planned):
            return False
        fixed = self._extra(program, pace) + sum(t.weight * gap for t, gap in gaps if t.guard)
        behind = fixed * runs + sum(gap for term, gap in gaps if not term.guard)
        return behind > self.search.hurdle * (planned - runs) / (planned - 1)

    def _retuned(self, program: Program, lucky: Assessment) -> Procedure[Assessment]:
        """Tune each task's rate, and measure again.

        Any change of rate draws a run's noise afresh, so the new fitness holds none of the luck
        that got the child here.
        """
        found: dict[str, float] = {}
        for term in self.terms:
            if term.task not in found:
                found[term.task] = rate = lucky.rates.get(term.task, 1)
                if not term.guard:
                    found[term.task] = yield from self._best_rate(term, program, rate)
        common = geometric_mean(found[task] for task in self.search.tasks)
        tuned = with_rate(program, rounded(program.lr * common, 2))
        rates = {task: rounded(rate * program.lr / tuned.lr) for task, rate in found.items()}
        seen = yield from self._probe(tuned, None)
        if seen.outcome == "ok":
            seen = yield from self._race(tuned, replace(seen, rates=rates), None)
        return seen if seen.outcome == "ok" else lucky

    def _probe(self, program: Program, model: Assessment | None) -> Procedure[Assessment]:
        """Watch the first updates, at a rate that makes them as large as those of `model`."""
        if not (self.search.probe or self.search.match_scale):
            return Assessment("ok", program.lr)
        term = self.terms[0]
        updates = math.ceil(term.steps * _PROBE_SHARE)
        for attempt in range(4):
            [seen] = yield [replace(self._trial(term, program, 1), probe=updates)]
            last = attempt == (3 if seen.status == "ok" else 1)
            if not model or not model.distance or seen.distance == 0 or last:
                break
            factor = model.distance / seen.distance if seen.distance else 1e-4
            if abs(math.log(factor)) < 0.2 or not 1e-20 < program.lr * factor < 1e20:
                break
            program = with_rate(program, rounded(program.lr * factor, 2))
        return Assessment(seen.status, program.lr, distance=seen.distance, fall=seen.fall)

    def _best_rate(self, term: Term, program: Program, start: float) -> Procedure[float]:
        tuner = Tuner(_Framed(program), term.task, [term.seed], term.steps)
        best = yield from tuner.rate_between(self._setting(term, program, start), _WIDENINGS)
        return best.scale / term.rate

    def _trial(self, term: Term, program: Program, rate: float) -> Trial:
        contestant = ProgramContestant(program)
        if self.search.tune_start:
            contestant = _Framed(program).with_setting(
                self._setting(term, program, rate), term.steps
            )
        return Trial(contestant, term.task, term.seed, term.steps)

    def _setting(self, term: Term, program: Program, rate: float) -> Setting:
        """A genome's decay is written for the first term's length."""
        return Setting(term.rate * rate, decay_of(program) * program.lr * self.terms[0].steps)

    def _mean(self, gains: Sequence[float]) -> float:
        return sum(gain * term.weight for gain, term in zip(gains, self.terms, strict=True))

    def _penalty(self, program: Program) -> float:
        return penalty_of(program, self.search.length_penalty, self.search.cost_penalty)

    def _extra(self, program: Program, other: Assessment) -> float:
        """Its penalty over another's, which is what that one's gains add up to less its fitness."""
        return self._penalty(program) - (self._mean(other.gains) - (other.fitness or 0))


def did_the_same(child: Assessment, parent: Assessment) -> bool:
    pairs = (child.distance, parent.distance), (child.fall, parent.fall)
    return all(math.isclose(mine or 0, theirs or 0, rel_tol=1e-4) for mine, theirs in pairs)
