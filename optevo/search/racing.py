"""The race between two heats: the best programs so far are trained again, on fresh seeds.

A child's own fitness is what got it chosen, so it flatters. Only races count towards a rating.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

from optevo.dsl.analysis.fingerprint import fingerprint
from optevo.dsl.analysis.prune import prune
from optevo.dsl.program import Program
from optevo.search.assessment import Assessor
from optevo.search.evolution import Member
from optevo.store.search_records import Assessment, Leader, Term
from optevo.training.contestant import Contestant
from optevo.training.gain import Baseline
from optevo.training.procedure import Procedure
from optevo.training.trial import Purpose
from optevo.training.tuning import Tuner
from optevo.workers import jobs
from optevo.workers.lab import Lab
from optevo.workers.pool import Job

_DOUBT = 0.02
"""About half the noise of one race's fitness. It shrinks with the root of the races run."""


def fresh_terms(
    terms: Sequence[Term], adamw: Contestant, seed: int, heat: int, widest: bool
) -> list[Callable[[], Procedure[Term]]]:
    """What makes each of the same terms with a seed that nothing has been trained on."""
    tasks = [term.task for term in terms]
    places = [tasks[:n].count(task) for n, task in enumerate(tasks)]
    seeds = Purpose.RACE.seeds(seed + 4099 * heat, max(places) + 1)
    pairs = zip(terms, places, strict=True)
    return [partial(_on_seed, term, adamw, seeds[place], widest) for term, place in pairs]


def _on_seed(term: Term, adamw: Contestant, seed: int, widest: bool) -> Procedure[Term]:
    assert term.adamw
    [loss] = yield from Tuner(adamw, term.task, [seed], term.steps, widest=widest).losses(
        term.adamw
    )
    luck = loss - term.baseline.losses[0][0] if math.isfinite(loss) else 0
    losses = {n: [each + luck] for n, [each] in term.baseline.losses.items()}
    return replace(term, seed=seed, baseline=Baseline(losses))


def race(
    lab: Lab, assessor: Assessor, entrants: Iterable[Member], beside: Sequence[Job] = ()
) -> tuple[list[Leader], list[Any]]:
    """The entrants with their new ratings, best first, and the results of the jobs `beside`."""
    field = list({fingerprint(each.program): each for each in reversed([*entrants])}.values())[::-1]
    tasks = list(dict.fromkeys(term.task for term in assessor.terms))
    ahead = max((each.fitness for each in field if each.races), default=-math.inf)
    work = [*beside]
    for each in field:
        # A child has its parent's rates, which a large change may have left behind.
        is_far = not each.races and each.fitness > ahead + (assessor.search.retune or math.inf)
        begin = partial(_on_task, assessor, prune(each.program), each.assessment, retune=is_far)
        work += [partial(jobs.run, lab.handles, partial(begin, task)) for task in tasks]
    results = lab.gather(work, "train a leader")
    parts = iter(results[len(beside) :])
    found = [_joined(assessor, each.program, {t: next(parts) for t in tasks}) for each in field]
    return sorted(_rated(field, found), key=_merit, reverse=True), results[: len(beside)]


def _on_task(
    assessor: Assessor, program: Program, before: Assessment, task: str, *, retune: bool
) -> Procedure[Assessment]:
    terms, rate = [term for term in assessor.terms if term.task == task], before.rates.get(task, 1)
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
        earlier = member.races and member.races * (member.fitness + luck)
        return Leader(
            member.id, now, (earlier + now.fitness) / (member.races + 1), member.races + 1
        )

    return [rated(*each) for each in pairs]


def _merit(leader: Leader) -> float:
    return -math.inf if leader.rating is None else leader.rating - _DOUBT / math.sqrt(leader.races)
