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
    """A child as the population holds it. One read from the store is parsed only if it breeds.

    Attributes:
        assessment: On the terms of this heat.
        rating: From its `races`, if it has run any.
    """

    id: int
    genome: Program | str
    assessment: Assessment
    rating: float | None = None
    races: int = 0

    @cached_property
    def program(self) -> Program:
        return restore(self.genome) if isinstance(self.genome, str) else self.genome

    @property
    def fitness(self) -> float:
        fitness = self.rating if self.races else self.assessment.fitness
        return -math.inf if fitness is None else fitness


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

    With `search.heat`, children come in heats. Each is seen whole, and the next waits for a race.
    """

    def __init__(self, search: Search, seed: int, space: Space, starts: Sequence[Program]) -> None:
        self._search, self._seed, self._space, self._starts = search, seed, space, starts
        self.proposed = 0
        self._population: deque[Member] = deque(maxlen=search.population)
        self._founders: list[Member] = []
        self._leaders: list[Member] = []
        self._challengers: list[Member] = []
        self._of_earlier_rounds: list[Member] = []
        self._best: Member | None = None
        self._heat = -1
        self._unseen: deque[tuple[int, bool]] = deque()
        self._unseen_in_training = 0
        self._told: dict[int, Member] = {}

    def heat_of(self, number: int) -> int:
        """The id of the first child of its heat. Without races a whole round is one heat."""
        search = self._search
        within = number % search.round_length
        first = number - (within % search.heat if search.heat else within)
        return first if first >= len(self._starts) else 0

    def is_ready(self) -> bool:
        """Whether all that the next child is to see has been told, and no race is due."""
        if not self._has_seen(everything=self._ends_heat):
            return False
        if self.proposed >= len(self._starts) and self._heat != self.heat_of(self.proposed):
            if self._ends_heat:
                return False
            from_best = self._best and self._is_past_independent_rounds
            self._begin([self._best] if self._best and from_best else self._founders)
        return True

    def awaits_race(self) -> bool:
        return self._ends_heat and self._has_seen(everything=True)

    def entrants(self, *, closing: bool = False) -> list[Member]:
        """The leaders, and the children of this heat that did better than one of them."""
        self._has_seen(everything=True)
        if self._starts_round and not closing and not self._is_past_independent_rounds:
            return self._founders
        leaders = self._leaders or self._founders
        least = min(each.fitness for each in leaders)
        challengers = [each for each in self._challengers if each.fitness > least]
        earlier = self._of_earlier_rounds if closing or self._starts_round else []
        return [*leaders, *challengers, *earlier]

    def go_on_from(self, ranked: Sequence[Member]) -> None:
        """Begin the next heat with the result of the race that was due."""
        if self._starts_round and self._is_past_independent_rounds:
            self._of_earlier_rounds = []
        elif self._starts_round:  # Their ratings are on another race's scale, so they start anew.
            ended = *self._leaders[:1], *self._challengers
            self._of_earlier_rounds += [Member(e.id, e.genome, e.assessment) for e in ended]
        sound = [each for each in ranked if each.races] or self._founders
        self._leaders, self._challengers = sound[: self._search.leaders], []
        self._begin(self._leaders)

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
        if not half:
            return None
        gains = tuple(map(fmean, zip(*(each.assessment.gains for each in half), strict=True)))
        return Assessment("ok", 0.0, fmean(each.assessment.fitness or 0 for each in half), gains)

    @property
    def _ends_heat(self) -> bool:
        return bool(self._search.heat) and self.heat_of(self.proposed) > max(self._heat, 0)

    @property
    def _starts_round(self) -> bool:
        return self.proposed % self._search.round_length == 0

    @property
    def _is_past_independent_rounds(self) -> bool:
        return self.proposed // self._search.round_length >= self._search.independent_rounds

    def _has_seen(self, *, everything: bool) -> bool:
        """Take in the results that the next child is to see, as far as they have been told."""
        while self._unseen and (everything or self._must_see_oldest()):
            number, trained = self._unseen[0]
            if number not in self._told:
                return False
            self._unseen.popleft()
            self._unseen_in_training -= trained
            self._see(self._told.pop(number), trained)
        return True

    def _must_see_oldest(self) -> bool:
        lookahead = self._search.lookahead
        return (
            self._unseen_in_training >= lookahead
            or len(self._unseen) >= lookahead * _PENDING_PER_LOOKAHEAD
            or self._unseen[0][0] < len(self._starts) <= self.proposed
        )

    def _see(self, member: Member, trained: bool) -> None:
        if not self._best or member.fitness > self._best.fitness:
            self._best = member
        is_new = trained and member.assessment.outcome == "ok"
        if member.id < len(self._starts):
            self._founders.append(member)
            return
        if (is_new or not self._search.selective) and self.heat_of(member.id) == self._heat:
            self._admit([member])
        if is_new and self._search.heat:
            ranked = sorted([*self._challengers, member], key=lambda each: -each.fitness)
            self._challengers = ranked[: self._search.leaders]

    def _begin(self, members: Sequence[Member]) -> None:
        self._heat = self.heat_of(self.proposed)
        self._admit(islice(cycle(members), self._search.population))

    def _admit(self, members: Iterable[Member]) -> None:
        self._population.extend(members)  # And so the oldest leave.
        vars(self).pop("_pace", None)
