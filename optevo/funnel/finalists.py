"""Chooses a search's finalists from its whole history, by how they do on a larger task."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, variance

from optevo.configs.schema import Config
from optevo.dsl.program import Program
from optevo.dsl.rewrite import proportional, tidy
from optevo.funnel.record import Contestant
from optevo.store import children
from optevo.store.children import Child
from optevo.store.database import Store
from optevo.training.gain import gain
from optevo.training.procedure import Procedure
from optevo.training.setting import Setting
from optevo.training.trial import Purpose
from optevo.training.tuning import Tuner
from optevo.workers.lab import Lab

_PARTING = 0.003
"""A fall on the larger tasks that is smaller than this does not matter."""

_NOISE_FACTOR = 3.3
"""By chance alone, the best of some five equals leads the last by this many standard errors in
about one search out of twenty."""


@dataclass(frozen=True)
class Transfer:
    """A program's fitness on the proxies, and its gain over the warm start on the larger tasks."""

    child: int
    champion: bool
    fitness: float
    gain: float


@dataclass(frozen=True)
class Selection:
    """The finalists of a search that had `proposed` children, and what they were chosen on.

    Attributes:
        noise: The standard error of each gain in `transfers`.
    """

    proposed: int
    tasks: list[str]
    transfers: list[Transfer]
    finalists: list[Contestant]
    noise: float = 0.0

    @property
    def parted_at(self) -> Transfer | None:
        """The champion after which fitness went on rising while the larger tasks got worse."""
        line = [each for each in self.transfers if each.champion]
        peak = max(line, key=lambda each: each.gain, default=None)
        return peak if peak and peak.gain - line[-1].gain > _beyond_chance(self.noise) else None


def larger_tasks(config: Config) -> tuple[list[str], int]:
    """Up to two tasks of the second rung, for choice ones unseen by the search, and its stretch."""
    rung = config.funnel.ladder()[:2][-1][1]
    seen = config.search.all_tasks
    return [task for task in rung.tasks if task not in seen][:2] or rung.tasks[:2], rung.stretch


def select(lab: Lab, searched: Store, config: Config) -> Procedure[Selection]:
    """`searched` holds the search, and need not be the lab's own store."""
    tasks, stretch = larger_tasks(config)
    history = _thinned(children.champions(searched), config.finalists.champions)
    latest = _distinct(children.top(searched, 50), config.finalists.count + 1)
    entrants = sorted({each.id: each for each in (*history, *latest)}.values(), key=lambda c: c.id)

    def on_task(program: Program, task: str) -> Procedure[list[float]]:
        steps = lab.facts[task].steps * stretch
        seeds = Purpose.SELECTION.seeds(config.seed, 3)
        first, *others = [replace(t, steps=steps) for t in lab.trials(program, [task], seeds)]
        tuner = Tuner(program, [first])
        setting = yield from tuner.rate(Setting(0.5, decay=None), 2)
        return [result.loss for result in (yield tuner.trials(setting, others))]

    def losses_of(child: Child) -> Procedure[list[list[float]]]:
        return (yield [on_task(_entry(child), task) for task in tasks])

    losses = yield [losses_of(child) for child in entrants]
    gains = {
        child.id: fmean(map(gain, map(fmean, losses[0]), map(fmean, own)))
        for child, own in zip(entrants, losses, strict=True)
    }
    # The fittest has many more runs behind it than these, and yields only to more than chance.
    noise, ranks = _noise(losses), dict(gains)
    for fittest in history[-1:]:
        ranks[fittest.id] += _beyond_chance(noise)
    found = sorted((c for c in entrants if c.parent is not None), key=lambda c: -ranks[c.id])
    return Selection(
        children.totals(searched).proposed,
        tasks,
        [Transfer(c.id, c.champion, c.fitness or 0.0, gains[c.id]) for c in entrants],
        [
            Contestant(f"found-{child.id}", str(_entry(child)), "candidate", child.id)
            for child in _distinct(found, config.finalists.count)
        ],
        noise,
    )


def _beyond_chance(noise: float) -> float:
    return max(_PARTING, _NOISE_FACTOR * noise)


def _noise(losses: Sequence[Sequence[Sequence[float]]]) -> float:
    """From losses by entrant, task and seed: how much the gap between the two seeds varies."""
    gaps = [
        [gain(first, second) for first, second in task if math.isfinite(first + second)]
        for task in zip(*losses, strict=True)
    ]
    return math.sqrt(sum(variance(each) / 4 for each in gaps if len(each) > 1)) / max(len(gaps), 1)


def _entry(child: Child) -> Program:
    """As it will be handed to a user, and so as it must be validated."""
    return tidy(proportional(child.program(f"found-{child.id}")))


def _thinned(line: Sequence[Child], count: int) -> list[Child]:
    """The first, the last, and others evenly between."""
    picks = {round(n * (len(line) - 1) / max(count - 1, 1)) for n in range(max(count, 2))}
    return [each for index, each in enumerate(line) if index in picks]


def _distinct(ranked: Sequence[Child], count: int) -> list[Child]:
    """Without near-copies, which differ from a better one in their numbers and at most one op."""
    kept: list[tuple[Child, Counter[str]]] = []
    for child in ranked:
        ops = Counter(statement.op for statement in tidy(child.program()).statements)
        if len(kept) < count and all(
            (ops - other).total() + (other - ops).total() > 1 for _, other in kept
        ):
            kept.append((child, ops))
    return [child for child, _ in kept]
