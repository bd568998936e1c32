"""Regularized evolution, as ask and tell. It knows nothing of workers, the store or the clock."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from random import Random
from statistics import fmean

from optevo.configs.schema import Search
from optevo.dsl.parsing.parser import restore
from optevo.dsl.program import Program
from optevo.search.mutator import mutate
from optevo.search.space import Space
from optevo.store.search_records import Assessment

_PENDING_PER_LOOKAHEAD = 50
"""Bounds the children in waiting when nearly all of them are cache hits."""


@dataclass
class Member:
    """A child as the population holds it. One read from the store is parsed only if it breeds."""

    id: int
    genome: Program | str
    assessment: Assessment

    @cached_property
    def program(self) -> Program:
        return restore(self.genome) if isinstance(self.genome, str) else self.genome

    @property
    def fitness(self) -> float:
        return -math.inf if self.assessment.fitness is None else self.assessment.fitness


@dataclass(frozen=True)
class Proposal:
    id: int
    parent: Member | None
    mutation: str
    program: Program
    pace: Assessment | None = None


class Evolution:
    """What child `i` is depends on the seed, on `i`, and on the results that it is let see.

    It sees all children but the latest, which hold `lookahead` that needed training. So the order
    in which results arrive, and how many are awaited at once, change nothing.
    """

    def __init__(self, search: Search, seed: int, space: Space, starts: Sequence[Program]) -> None:
        self._search, self._seed, self._space, self._starts = search, seed, space, starts
        self.proposed = 0
        self._population: deque[Member] = deque(maxlen=search.population)
        self._founders: list[Member] = []
        self._best: Member | None = None
        self._round = -1
        self._unseen: deque[tuple[int, bool]] = deque()
        self._unseen_in_training = 0
        self._told: dict[int, Member] = {}

    def is_ready(self) -> bool:
        """Whether every result that the next child is to see has been told."""
        while self._must_see_oldest():
            number, trained = self._unseen[0]
            if number not in self._told:
                return False
            self._unseen.popleft()
            self._unseen_in_training -= trained
            self._see(self._told.pop(number), trained)
        if self.proposed >= len(self._starts) and self._round != self._round_of(self.proposed):
            self._restart()
        return True

    def ask(self) -> Proposal:
        """The next child. Call `is_ready` before, and `expect` after."""
        number = self.proposed
        if number < len(self._starts):
            return Proposal(number, None, "start", self._starts[number])
        random = Random(f"{self._seed} {number}")
        entrants = random.choices(self._population, k=self._search.tournament)
        parent = max(entrants, key=lambda member: member.fitness)
        name, child = mutate(parent.program, random, self._space, self._search.mutations)
        return Proposal(number, parent, name, child, self._pace if self._search.hurdle else None)

    def expect(self, *, trained: bool) -> None:
        """Count the next child as proposed, and say whether it needs training."""
        self._unseen.append((self.proposed, trained))
        self._unseen_in_training += trained
        self.proposed += 1

    def tell(self, member: Member) -> None:
        self._told[member.id] = member

    @cached_property
    def _pace(self) -> Assessment | None:
        """The mean of the population's better half.

        A parent was chosen for its luck too. Held to its results, few children would pass, nothing
        would age, and the search would stall.
        """
        ranked = sorted(self._population, key=lambda member: -member.fitness)
        half = [m for m in ranked[: (len(ranked) + 1) // 2] if m.assessment.outcome == "ok"]
        gains = tuple(map(fmean, zip(*(each.assessment.gains for each in half), strict=True)))
        return Assessment("ok", 0.0, fmean(each.fitness for each in half), gains) if half else None

    def _must_see_oldest(self) -> bool:
        lookahead = self._search.lookahead
        return bool(self._unseen) and (
            self._unseen_in_training >= lookahead
            or len(self._unseen) >= lookahead * _PENDING_PER_LOOKAHEAD
            or self._unseen[0][0] < len(self._starts) <= self.proposed
        )

    def _see(self, member: Member, trained: bool) -> None:
        if not self._best or member.fitness > self._best.fitness:
            self._best = member
        worthy = not self._search.selective or (trained and member.assessment.outcome == "ok")
        if member.id < len(self._starts):
            self._founders.append(member)
        elif worthy and self._round_of(member.id) == self._round:
            self._admit([member])

    def _round_of(self, number: int) -> int:
        return number // self._search.round_length

    def _restart(self) -> None:
        self._round = self._round_of(self.proposed)
        from_best = self._best and self._round >= self._search.independent_rounds
        founders = [self._best] if self._best and from_best else self._founders
        self._admit(islice(cycle(founders), self._search.population))

    def _admit(self, members: Iterable[Member]) -> None:
        self._population.extend(members)  # And so the oldest leave.
        vars(self).pop("_pace", None)
