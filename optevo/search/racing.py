"""The race between two heats: the best programs so far are trained again, on fresh seeds.

A child's own fitness is what got it chosen, so it flatters. Only races count towards a rating.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any

from optevo.configs.schema import BASELINE, Config
from optevo.dsl.analysis.fingerprint import fingerprint
from optevo.dsl.analysis.prune import prune
from optevo.dsl.parsing.parser import restore
from optevo.dsl.program import Program
from optevo.search.assessment import Assessor
from optevo.search.evolution import Member
from optevo.store.search_records import Assessment, Leader, Race, Term
from optevo.training.contestant import ProgramContestant
from optevo.training.gain import Baseline
from optevo.training.procedure import Procedure
from optevo.training.trial import Purpose
from optevo.training.tuning import Tuner
from optevo.workers import jobs
from optevo.workers.lab import Lab

_DOUBT = 0.02
"""Most of the noise of one race's fitness. It shrinks with the root of the races run."""


@dataclass(frozen=True)
class Racecourse:
    """`terms` are those of a search's first heat, of which every race changes only the seeds."""

    lab: Lab
    config: Config
    terms: Sequence[Term]

    def race(
        self, ended: Assessor, entrants: Sequence[Member], proposed: int, *, closing: bool
    ) -> Race:
        """`ended` assessed the heat before. The race's `elapsed` is left to the caller."""
        assessor = replace(ended, terms=self._fresh_terms(proposed, ended.widest))
        field: dict[str, Member] = {}
        for each in entrants:
            field.setdefault(fingerprint(each.program), each)
        members, tasks = list(field.values()), list(dict.fromkeys(t.task for t in self.terms))
        work = []
        # In the first race nobody leads, and so all are far ahead.
        lead = max((each.fitness for each in members if each.races), default=-math.inf)
        for each in members:
            # A child has its parent's rates, which a large change may have left behind.
            is_far = not each.races and each.fitness > lead + (ended.search.retune or math.inf)
            begin = partial(_on_task, assessor, prune(each.program), each.assessment.rates)
            work += [partial(begin, task, retune=is_far) for task in tasks]
        results = iter(self._run(work))
        found = [_joined(assessor, e.program, {t: next(results) for t in tasks}) for e in members]
        leaders = sorted(_rated(members, found), key=_merit, reverse=True)
        return Race(proposed, 0.0, list(assessor.terms), leaders, closing)

    def _fresh_terms(self, proposed: int, widest: bool) -> list[Term]:
        adamw, tasks = restore(self.config.programs[BASELINE]), [t.task for t in self.terms]
        places = [tasks[:n].count(task) for n, task in enumerate(tasks)]
        seeds = Purpose.RACE.seeds(self.config.seed + 4099 * proposed, max(places) + 1)
        pairs = zip(self.terms, places, strict=True)
        return self._run([partial(_on_seed, term, adamw, seeds[n], widest) for term, n in pairs])

    def _run(self, work: Sequence[Callable[[], Procedure[Any]]]) -> list[Any]:
        return self.lab.gather([partial(jobs.run, self.lab.handles, x) for x in work], "run a race")


def _on_seed(term: Term, adamw: Program, seed: int, widest: bool) -> Procedure[Term]:
    assert term.adamw
    tuner = Tuner(ProgramContestant(adamw), term.task, [seed], term.steps, widest=widest)
    [loss] = yield from tuner.losses(term.adamw)
    luck = loss - term.baseline.losses[0][0] if math.isfinite(loss) else 0
    losses = {n: [each + luck] for n, [each] in term.baseline.losses.items()}
    return replace(term, seed=seed, baseline=Baseline(losses))


def _on_task(
    assessor: Assessor, program: Program, rates: Mapping[str, float], task: str, *, retune: bool
) -> Procedure[Assessment]:
    terms, rate = [term for term in assessor.terms if term.task == task], rates.get(task, 1.0)
    seen = Assessment("ok", program.lr)
    if task == assessor.terms[0].task:
        seen = yield from assessor.probe(program, None)
    if retune and assessor.search.tune_start and not terms[0].guard:
        rate = yield from assessor.best_rate(terms, program, rate)
    seen = replace(seen, rates={task: rate})
    for term in terms:
        seen = (yield from assessor.run(term, program, seen)) if seen.outcome == "ok" else seen
    return seen


def _joined(assessor: Assessor, program: Program, parts: dict[str, Assessment]) -> Assessment:
    first = parts[assessor.terms[0].task]
    if any(each.outcome != "ok" for each in parts.values()):
        return Assessment("diverged", first.lr)
    own = {task: iter(each.gains) for task, each in parts.items()}
    gains = tuple(next(own[term.task]) for term in assessor.terms)
    rates = {task: each.rates[task] for task, each in parts.items()}
    return assessor.finished(program, replace(first, gains=gains, rates=rates))


def _rated(field: Sequence[Member], found: Sequence[Assessment]) -> list[Leader]:
    """Each rating is the mean of a program's races, moved by what this race's seeds did to all."""
    pairs = list(zip(field, found, strict=True))
    back = [(now.fitness - e.fitness, e.races) for e, now in pairs if e.races and now.fitness]
    luck = fmean(*zip(*back, strict=True)) if back else 0.0

    def rated(member: Member, now: Assessment) -> Leader:
        if now.fitness is None:
            return Leader(member.id, now, None, 0)
        total = (member.races and member.races * (member.fitness + luck)) + now.fitness
        return Leader(member.id, now, total / (member.races + 1), member.races + 1)

    return [rated(*each) for each in pairs]


def _merit(leader: Leader) -> float:
    return -math.inf if leader.rating is None else leader.rating - _DOUBT / math.sqrt(leader.races)
