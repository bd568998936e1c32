"""Procedures, which ask for trials and know nothing of where those run or are kept."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from optevo.errors import MachineError
from optevo.training.result import Result
from optevo.training.trial import Trial

Deliver = Callable[[Any], None]

type Procedure[T] = Generator[Sequence[Trial | Procedure[Any]], list[Any], T]
"""Yields trials and further procedures that may all run at once, and is sent their results.

If the machine lost one of them, a `MachineError` is raised at the `yield` once the rest are done.
"""


def each_of[T](wanted: Sequence[Trial | Procedure[T]]) -> Procedure[list[Any]]:
    return (yield wanted)


def attempt[T](procedure: Procedure[T]) -> Procedure[T | str]:
    """Its result, or else why the machine lost it, so that those beside it keep theirs."""
    try:
        return (yield from procedure)
    except MachineError as error:
        return str(error)


@dataclass
class _Waiting:
    """A procedure, and the results so far of what it last yielded."""

    procedure: Procedure[Any]
    deliver: Deliver
    results: Any = None
    missing: int = 0


class Scheduler:
    """Takes procedures as far as they can go. `request` is to see that a trial's result comes."""

    def __init__(self, request: Callable[[Trial, Deliver], None]) -> None:
        self._request = request
        self.ready: deque[_Waiting] = deque()

    def start(self, procedure: Procedure[Any], deliver: Deliver) -> None:
        self.ready.append(_Waiting(procedure, deliver))

    def advance(self) -> None:
        while self.ready:
            self._resume(self.ready.popleft())

    def _resume(self, waiting: _Waiting) -> None:
        lost, procedure = first_failure(waiting.results or ()), waiting.procedure
        try:
            wanted = procedure.throw(lost) if lost else procedure.send(waiting.results)
        except (StopIteration, MachineError) as end:
            waiting.deliver(end.value if isinstance(end, StopIteration) else end)
            return
        waiting.results, waiting.missing = [None] * len(wanted), len(wanted)
        if not wanted:
            self.ready.append(waiting)
        for index, each in enumerate(wanted):
            deliver = partial(self._deliver, waiting, index)
            if isinstance(each, Trial):
                self._request(each, deliver)
            else:
                self.start(each, deliver)

    def _deliver(self, waiting: _Waiting, index: int, result: Any) -> None:
        waiting.results[index] = result
        waiting.missing -= 1
        if not waiting.missing:
            self.ready.append(waiting)


def first_failure(results: Iterable[Any]) -> MachineError | None:
    return next((each for each in results if isinstance(each, MachineError)), None)


def run_together(
    procedures: Sequence[Procedure[Any]], train_all: Callable[[list[Trial]], Sequence[Any]]
) -> list[Any]:
    """All their trials of one `course` are trained at once. Those behind catch up first."""
    waiting: list[tuple[Trial, Deliver]] = []
    scheduler = Scheduler(lambda trial, deliver: waiting.append((trial, deliver)))
    results: list[Any] = [None] * len(procedures)
    for number, procedure in enumerate(procedures):
        scheduler.start(procedure, partial(results.__setitem__, number))
    first_asked: dict[object, int] = {}
    known: dict[tuple[str, bool], Any] = {}
    scheduler.advance()
    while waiting:
        stages = [first_asked.setdefault((x.course, x.seed), len(first_asked)) for x, _ in waiting]
        course = waiting[stages.index(min(stages))][0].course
        now = [(x, (x.key, x.test), deliver) for x, deliver in waiting if x.course == course]
        waiting[:] = [each for each in waiting if each[0].course != course]
        if new := {key: trial for trial, key, _ in now if key not in known}:
            known.update(zip(new, train_all(list(new.values())), strict=True))
        for _, key, deliver in now:
            deliver(known[key])
        scheduler.advance()
    return results


def run_in_turn[T](procedure: Procedure[T], train: Callable[[Trial], Result]) -> T:
    """Run a procedure one trial after another."""
    results: Any = None
    while True:
        try:
            wanted = procedure.send(results)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        results = [train(x) if isinstance(x, Trial) else run_in_turn(x, train) for x in wanted]
