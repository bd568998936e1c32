"""Chooses a search's finalists from its whole history, by how they do on a larger task."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, variance

from optevo.configs.schema import Config
from optevo.dsl.program import Program
from optevo.dsl.rewrite import proportional, single_assignment, tidy
from optevo.proxy_tasks.facts import TaskFacts
from optevo.search.objective import Objective
from optevo.search.space import is_wide
from optevo.store import children
from optevo.store.funnel_records import Entrant
from optevo.store.search_records import Child, Selection, Transfer
from optevo.store.tables import Store
from optevo.training.contestant import ProgramContestant
from optevo.training.gain import measure_baseline
from optevo.training.procedure import Procedure
from optevo.training.setting import Setting
from optevo.training.trial import Purpose
from optevo.training.tuning import Tuner

_PARTING = 0.03
"""A fall in gain on the larger tasks that is smaller than this does not matter."""

_NOISE_FACTOR = 3.3
"""By chance alone, the best of some five equals leads the last by this many standard errors in
about one search out of twenty."""


def larger_tasks(config: Config) -> tuple[list[str], int]:
    """Up to two tasks of the second rung, for choice ones unseen by the search, and its stretch."""
    rung = config.funnel.ladder()[:2][-1][1]
    seen = config.search.all_tasks
    return [task for task in rung.tasks if task not in seen][:2] or rung.tasks[:2], rung.stretch


def select(searched: Store, config: Config, facts: Mapping[str, TaskFacts]) -> Procedure[Selection]:
    proposed, ranked = children.totals(searched).proposed, children.top(searched, 50)
    if not config.finalists.champions:
        return Selection(proposed, config.finalists, [], [], None, _entrants(ranked, config))
    tasks, stretch = larger_tasks(config)
    history = _thinned(children.champions(searched), config.finalists.champions)
    latest = _distinct(ranked, config.finalists.count + 1)
    tried = sorted({each.id: each for each in (*latest, *history)}.values(), key=lambda c: c.id)
    first, *seeds = Purpose.SELECTION.seeds(config.seed, 3)

    def gains_on(task: str) -> Procedure[list[list[float]]]:
        steps = facts[task].steps * stretch
        entries, widest = map(ProgramContestant, map(_entry, tried)), is_wide(config.search)
        tuners = [Tuner(each, task, [first], steps, widest=widest) for each in entries]
        settings = yield [each.rate(Setting(0.5, decay=None)) for each in tuners]
        losses = yield [each.losses(s, seeds) for each, s in zip(tuners, settings, strict=True)]
        start = yield from measure_baseline(
            lambda n: tuners[0].longer(n).losses(settings[0], seeds)
        )
        return [start.gains(each) or [0.0] for each in losses]

    by_task = yield [gains_on(task) for task in tasks if tried]
    objective = Objective.of(config.search, facts)
    costs = [objective.for_time(each.program()) for each in tried]
    gains = {
        each.id: fmean(fmean(task[n]) for task in by_task) - costs[n] + costs[0]
        for n, each in enumerate(tried)
    }
    transfers = [Transfer(c.id, c in history, c.fitness or 0.0, gains[c.id]) for c in tried]
    chance = max(_PARTING, _NOISE_FACTOR * _noise(by_task))
    order = [each.id for each in history]
    line = sorted((e for e in transfers if e.champion), key=lambda each: order.index(each.child))
    peak = max(line, key=lambda each: each.gain, default=None)
    # The fittest has many more runs behind it than these, and yields only to more than chance.
    for fittest in history[-1:]:
        gains[fittest.id] += chance
    parted_at = peak if peak and peak.gain - line[-1].gain > chance else None
    found = _entrants(sorted(tried, key=lambda each: -gains[each.id]), config)
    return Selection(proposed, config.finalists, tasks, transfers, parted_at, found)


def _entrants(ranked: Sequence[Child], config: Config) -> list[Entrant]:
    best = _distinct([each for each in ranked if each.parent is not None], config.finalists.count)
    return [Entrant(f"found-{each.id}", str(_entry(each)), child=each.id) for each in best]


def _noise(gains: Sequence[Sequence[Sequence[float]]]) -> float:
    """The standard error of a mean gain, from how much the gap between its two seeds varies."""
    gaps = [[seeds[0] - seeds[-1] for seeds in task] for task in gains]
    return math.sqrt(sum(variance(each) / 4 for each in gaps if len(each) > 1)) / max(len(gaps), 1)


def _entry(child: Child) -> Program:
    """As it will be handed to a user, and so as it must be validated."""
    return tidy(proportional(child.program(f"found-{child.id}")))


def _thinned(line: Sequence[Child], count: int) -> list[Child]:
    """The first, the last, and others evenly between."""
    picks = {round(n * (len(line) - 1) / max(count - 1, 1)) for n in range(max(count, 2))}
    return [each for index, each in enumerate(line) if index in picks]


def _distinct(ranked: Sequence[Child], count: int) -> list[Child]:
    """Without near-copies, which differ from a better one only in their numbers."""
    forms: dict[object, Child] = {}
    for child in ranked:
        if len(forms) == count:
            break
        program = single_assignment(tidy(child.program()))
        form = tuple(
            (op, *(x for x in xs if isinstance(x, str))) for _, op, xs in program.statements
        )
        forms.setdefault((form, program.returns), child)
    return list(forms.values())
