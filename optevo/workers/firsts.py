"""Keeps two workers from compiling the same code at the same time.

A contestant's first trial on a task compiles, and leaves its code in the cache for the others. So a
task has one such trial under way at a time, for as long as the workers have anything else to do.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from optevo.training.trial import Trial

Request = tuple[Trial, Callable[[Any], None]]


class Firsts:
    def __init__(self) -> None:
        self._compiled: set[tuple[str, str, bool]] = set()
        self._under_way: dict[str, Trial] = {}
        self._held: dict[str, list[Request]] = defaultdict(list)

    def holds(self, trial: Trial, deliver: Callable[[Any], None]) -> bool:
        """Whether it is kept here for later. If not, it is taken to have started."""
        if _kind(trial) in self._compiled or self._under_way.setdefault(trial.task, trial) is trial:
            return False
        self._held[trial.task].append((trial, deliver))
        return True

    def ended(self, trial: Trial) -> list[Request]:
        """Those that may be asked for again."""
        self._compiled.add(_kind(trial))
        if self._under_way.get(trial.task) is not trial:
            return []
        del self._under_way[trial.task]
        return self._held.pop(trial.task, [])

    def any_held(self) -> Request | None:
        """For a worker that would be idle. The last is least likely to be compiling already."""
        return next((held.pop() for held in self._held.values() if held), None)


def _kind(trial: Trial) -> tuple[str, str, bool]:
    return trial.task, trial.contestant.name, bool(trial.timed)
