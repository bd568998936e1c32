"""One training run as a value, and procedures that ask for many of them."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeVar

from optevo.dsl.program import Program

T = TypeVar("T")


@dataclass(frozen=True)
class Trial:
    """All that decides a run's result.

    Attributes:
        task: The task's name.
        steps: The length of the run and of its schedule.
        batch_size: In place of the task's own.
        points: How many points of the learning curve to record.
        test: Whether to score the test split too.
    """

    program: Program
    task: str
    seed: int
    steps: int
    batch_size: int | None = None
    points: int = 0
    test: bool = False


Procedure = Generator[Sequence["Trial | Procedure[Any]"], list[Any], T]
"""Yields trials and further procedures that may all run at once, and is sent their results.

So tuning and validation read as plain steps, and know nothing of workers or of the store.
"""


class Purpose(IntEnum):
    """What a seed is for. No seed serves two purposes, so a verdict never rests on a seen one."""

    SEARCH = 0
    TUNING = 1
    SELECTION = 2
    SIMPLIFYING = 3
    VERDICT = 4

    def seeds(self, run_seed: int, count: int) -> list[int]:
        return [(run_seed * 1024 + self * 128 + number) % 2**32 for number in range(count)]
