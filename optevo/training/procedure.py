"""Procedures, which ask for trials and know nothing of where those run or are kept."""

from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

from optevo.errors import MachineError
from optevo.training.result import Result
from optevo.training.trial import Trial

T = TypeVar("T")

Procedure = Generator[Sequence["Trial | Procedure[Any]"], list[Any], T]
"""Yields trials and further procedures that may all run at once, and is sent their results.

If the machine lost one of them, a `MachineError` is raised at the `yield` once the rest are done.
"""


def each_of(wanted: Sequence[Trial | Procedure[T]]) -> Procedure[list[Any]]:
    return (yield wanted)


def attempt(procedure: Procedure[T]) -> Procedure[T | str]:
    """Its result, or else why the machine lost it, so that those beside it keep theirs."""
    try:
        return (yield from procedure)
    except MachineError as error:
        return str(error)


def run_in_turn(procedure: Procedure[T], train: Callable[[Trial], Result]) -> T:
    """Run a procedure one trial after another."""
    results: Any = None
    while True:
        try:
            wanted = procedure.send(results)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        results = [train(x) if isinstance(x, Trial) else run_in_turn(x, train) for x in wanted]
