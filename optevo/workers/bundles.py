"""Hands a GPU's worker many jobs at a time, so that it can train their trials side by side."""

from collections import deque
from collections.abc import Hashable
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

from optevo.errors import MachineError
from optevo.workers import jobs
from optevo.workers.pool import Job, Pool

BUNDLE = 1024
"""Most children stop early, so it takes this many to fill a GPU on the last proxies."""


class _Bundle(NamedTuple):
    members: tuple[tuple[Hashable, Job], ...]


class Bundler:
    """A `Pool` over another. Until it `is_on`, and for jobs that train nothing, it adds nothing."""

    def __init__(self, pool: Pool) -> None:
        self.inner, self.is_on = pool, False
        self._queue: deque[tuple[Hashable, Job]] = deque()
        self._under_way = 0

    @property
    def size(self) -> int:
        return self.inner.size

    @property
    def kinds(self) -> set[str]:
        return self.inner.kinds

    @property
    def capacity(self) -> int:
        """How many jobs it takes to keep it busy."""
        return self.size * (BUNDLE if self.is_on else 1)

    def share(self, name: str, payload: bytes) -> None:
        self.inner.share(name, payload)

    def submit(self, key: Hashable, job: Job) -> None:
        if self.is_on and _function(job) in (jobs.train, jobs.run):
            self._queue.append((key, job))
        else:
            self.inner.submit(key, job)

    def collect(self) -> list[tuple[Any, Any]]:
        while self._queue and self._under_way < self.size:
            first = _function(self._queue[0][1])
            alike = list(takewhile(lambda x, first=first: _function(x[1]) is first, self._queue))  # type: ignore[misc]
            members = tuple(self._queue.popleft() for _ in alike[:BUNDLE])
            self.inner.submit(_Bundle(members), partial(jobs.together, [job for _, job in members]))
            self._under_way += 1
        found = []
        for key, result in self.inner.collect():
            if not isinstance(key, _Bundle):
                found.append((key, result))
                continue
            self._under_way -= 1
            if isinstance(result, MachineError):
                result = [MachineError(str(result)) for _ in key.members]
            found += [(own, each) for (own, _), each in zip(key.members, result, strict=False)]
            self._queue.extendleft(reversed(key.members[len(result) :]))
        return found


def _function(job: Job) -> Any:
    return getattr(job, "func", None)
