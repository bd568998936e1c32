"""What a search holds against a program besides its losses: its step's time and its length."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from optevo.configs.schema import Search
from optevo.dsl.analysis.prune import prune
from optevo.dsl.program import Program
from optevo.proxy_tasks.facts import TaskFacts, mean_slowdown

_ADAMW_LENGTH = 16


@dataclass(frozen=True)
class Objective:
    """Both penalties count from AdamW's, so that it still has a fitness of about 0.

    Attributes:
        timed_on: The tasks on which a step's time is modelled.
        for_cost: Fitness for each doubling of that time. At 1, fitness is the gain in wall time.
        for_length: Fitness for each live statement.
    """

    timed_on: tuple[TaskFacts, ...]
    for_cost: float
    for_length: float

    @staticmethod
    def of(search: Search, facts: Mapping[str, TaskFacts]) -> "Objective":
        timed_on = tuple(facts[task] for task in search.timed_on or search.tasks)
        for_cost = (search.objective == "time") + search.cost_penalty
        return Objective(timed_on, for_cost, search.length_penalty)

    def cost(self, program: Program) -> float:
        """The time of a training step over AdamW's."""
        return mean_slowdown(program, self.timed_on)

    def for_time(self, program: Program) -> float:
        return self.for_cost and self.for_cost * math.log2(self.cost(program))

    def penalty(self, program: Program) -> float:
        length = len(prune(program).statements) - _ADAMW_LENGTH
        return self.for_length * length + self.for_time(program)
