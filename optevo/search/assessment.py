"""The trials that one child is given, which end as early as they safely can."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from optevo.configs.schema import Search
from optevo.dsl.program import Program
from optevo.search.fitness import gain_of
from optevo.search.genome import with_rate
from optevo.search.objective import Objective
from optevo.store.search_records import Assessment, Term
from optevo.training.contestant import ProgramContestant
from optevo.training.procedure import Procedure
from optevo.training.setting import Setting, rounded
from optevo.training.trial import Trial
from optevo.training.tuning import Tuner

_PROBE_SHARE = 1 / 6
_WIDENINGS = 2
_SAME = 1e-3
"""Two rules whose gains are this close on every task are taken to be one."""


class _Framed(ProgramContestant):
    """The frame says what `lr` does, so nothing need be proved to set it.

    Its decay stays as it is at every rate and length, as for a user who tunes only the rate.
    """

    def with_setting(self, setting: Setting, steps: int) -> "_Framed":
        return _Framed(replace(self.rule, lr=self.rule.lr * setting.scale))


@dataclass(frozen=True)
class Assessor:
    """The same for a whole heat. An assessment depends on its arguments and on nothing else.

    Attributes:
        widest: Whether all trials use the interpreter that runs any program.
    """

    search: Search
    terms: Sequence[Term]
    objective: Objective
    widest: bool = False

    def assess(
        self, program: Program, parent: Assessment | None, pace: Assessment | None, match: bool
    ) -> Procedure[Assessment]:
        """`parent` was trained to the end, and with `match` the child's scale may be set to its.

        `pace` is what the child must keep up with at the hurdles.
        """
        search = self.search
        seen = yield from self.probe(program, parent if match and search.match_scale else None)
        if seen.outcome == "diverged":
            return seen
        program = with_rate(program, seen.lr) if search.tune_start else program
        seen = replace(seen, rates=parent.rates if parent else {})
        if parent and search.probe and (seen.fall or 0) < (parent.fall or 0) / 2 > 0:
            return replace(seen, outcome="rejected")
        penalty = self.objective.penalty(program)
        for term in self.terms:
            if pace and self._has_fallen(seen.gains, penalty - self._penalty(pace), pace):
                return replace(seen, outcome="stopped")
            if parent and search.probe and self._adds_nothing(seen.gains, penalty, parent):
                return replace(seen, outcome="rejected")
            if (seen := (yield from self.run(term, program, seen))).outcome == "diverged":
                return seen
        return self.finished(program, seen)

    def run(self, term: Term, program: Program, seen: Assessment) -> Procedure[Assessment]:
        """`seen` with one more gain."""
        rate = seen.rates.get(term.task, 1)
        [result] = yield [self.trial(term, program, rate)]
        if term.guard and gain_of(term, result.loss) < 0:  # It may only need another rate.
            rate = yield from self.best_rate([term], program, rate)
            [tuned] = yield [self.trial(term, program, rate)]
            if tuned.loss < result.loss:
                result, seen = tuned, replace(seen, rates=seen.rates | {term.task: rate})
        if result.status == "diverged":
            return replace(seen, outcome="diverged")
        return replace(seen, gains=(*seen.gains, gain_of(term, result.loss)))

    def finished(self, program: Program, seen: Assessment) -> Assessment:
        """Of a program that has a gain for each term."""
        gain, cost = self._mean(seen.gains), self.objective.cost(program)
        return replace(seen, fitness=gain - self.objective.penalty(program), gain=gain, cost=cost)

    def probe(self, program: Program, model: Assessment | None) -> Procedure[Assessment]:
        """Watch the first updates, at a rate that makes them as large as those of `model`."""
        if not (self.search.probe or self.search.match_scale):
            return Assessment("ok", program.lr)
        term = self.terms[0]
        updates = math.ceil(term.steps * _PROBE_SHARE)
        for attempt in range(4):
            [seen] = yield [replace(self.trial(term, program, 1), probe=updates)]
            last = attempt == (3 if seen.status == "ok" else 1)
            if not model or not model.distance or seen.distance == 0 or last:
                break
            factor = model.distance / seen.distance if seen.distance else 1e-4
            if abs(math.log(factor)) < 0.2 or not 1e-20 < program.lr * factor < 1e20:
                break
            program = with_rate(program, rounded(program.lr * factor, 2))
        return Assessment(seen.status, program.lr, distance=seen.distance, fall=seen.fall)

    def best_rate(self, terms: Sequence[Term], program: Program, start: float) -> Procedure[float]:
        """At the length of the first of one task's terms, on the seeds of all."""
        first, seeds = terms[0], [term.seed for term in terms]
        tuner = Tuner(_Framed(program), first.task, seeds, first.steps, widest=self.widest)
        best = yield from tuner.rate_between(Setting(first.rate * start), _WIDENINGS)
        return rounded(best.scale / first.rate)

    def trial(self, term: Term, program: Program, rate: float) -> Trial:
        contestant = _Framed(program).with_setting(Setting(term.rate * rate), term.steps)
        return Trial(contestant, term.task, term.seed, term.steps, widest=self.widest)

    def _has_fallen(self, gains: Sequence[float], extra: float, pace: Assessment) -> bool:
        """Whether its deficit, summed over the runs so far, is more than those left may make up."""
        rows = zip(self.terms, pace.gains, gains, strict=False)
        gaps = [(term, theirs - mine) for term, theirs, mine in rows]
        runs, planned = (sum(not t.guard for t in self.terms[:n]) for n in (len(gains), None))
        if not self.search.hurdle or runs in (0, planned):
            return False
        fixed = extra + sum(term.weight * gap for term, gap in gaps if term.guard)
        behind = fixed * runs + sum(gap for term, gap in gaps if not term.guard)
        return behind > self.search.hurdle * (planned - runs) / (planned - 1)

    def _adds_nothing(self, gains: Sequence[float], penalty: float, parent: Assessment) -> bool:
        """Whether it has done just as its parent on a run of each proxy, and is no cheaper."""
        if len(gains) != len(self.search.tasks) or penalty < self._penalty(parent) - 1e-9:
            return False
        return all(abs(x - y) < _SAME for x, y in zip(gains, parent.gains, strict=False))

    def _mean(self, gains: Sequence[float]) -> float:
        return sum(gain * term.weight for gain, term in zip(gains, self.terms, strict=True))

    def _penalty(self, other: Assessment) -> float:
        return self._mean(other.gains) - (other.fitness or 0)
