"""Hands a GPU's worker many jobs at a time, so that it can train their trials side by side."""

import math
from collections import deque
from collections.abc import Hashable, Sequence
from functools import partial
from itertools import groupby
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
        self.apart: set[str] = set()
        """The handles of tasks whose trials cannot go side by side."""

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
        is_trial = _function(job) is jobs.train and job.args[0] not in self.apart  # type: ignore[attr-defined]
        if self.is_on and (is_trial or _function(job) is jobs.run):
            self._queue.append((key, job))
        else:
            self.inner.submit(key, job)

    def collect(self) -> list[tuple[Any, Any]]:
        while self._queue and (idle := self.size - self._under_way) > 0:
            first, group = next(groupby(self._queue, lambda each: _function(each[1])))
            alike = len(list(group))
            # Workers may share a GPU, and then bundles that are too small would only add padding.
            share = max(math.ceil(alike / idle), BUNDLE // 8 if first is jobs.run else 8)
            self._send([self._queue.popleft() for _ in range(min(alike, share, BUNDLE))])
        found = []
        for key, result in self.inner.collect():
            if not isinstance(key, _Bundle):
                found.append((key, result))
                continue
            self._under_way -= 1
            if isinstance(result, MachineError) and (half := len(key.members) // 2):
                self._send(key.members[:half])  # Until the job at fault is alone.
                self._send(key.members[half:])
                continue
            results = [result] if isinstance(result, MachineError) else result
            found += [(own, each) for (own, _), each in zip(key.members, results, strict=False)]
            self._queue.extendleft(reversed(key.members[len(results) :]))
        return found

    def _send(self, members: Sequence[tuple[Hashable, Job]]) -> None:
        work = partial(jobs.together, [job for _, job in members])
        self.inner.submit(_Bundle(tuple(members)), work)
        self._under_way += 1


def _function(job: Job) -> Any:
    return getattr(job, "func", None)
