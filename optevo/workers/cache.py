"""The one cache, by which no work is done twice."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from optevo.workers.pool import Job, Pool


@dataclass(slots=True)
class Answer:
    """`result` is None until it has arrived, and is then handed to each of the `takers`."""

    result: Any = None
    takers: list[Callable[[Any], None]] = field(default_factory=list)


class Cache:
    """Answers a request from the store, joins it to an equal one, or else gives it to a worker.

    A result is held here until whoever asked has stored it. A `MachineError` is never stored, so
    it stands for the rest of this command, and the next one tries again.
    """

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._held: dict[Hashable, Answer] = {}
        self.running = 0

    def find(self, key: Hashable, stored: Callable[[], Any]) -> Answer | None:
        if key in self._held:
            return self._held[key]
        return Answer(result) if (result := stored()) else None

    def start(self, key: Hashable, job: Job) -> Answer:
        self._pool.submit(key, job)
        self.running += 1
        return self._held.setdefault(key, Answer())

    def collect(self) -> Iterator[tuple[Any, Any]]:
        """Wait briefly, and give the keys and results that have arrived."""
        for key, result in self._pool.collect():
            self.running -= 1
            answer = self._held[key]
            answer.result = result
            yield key, result
            while answer.takers:
                answer.takers.pop(0)(result)

    def release(self, key: Hashable) -> None:
        """The result is in the store now."""
        del self._held[key]
