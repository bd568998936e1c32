"""Which job goes to which worker, and what happens when a worker dies or hangs.

This is policy alone. The `Workers` may be Ray actors or a simulation.
"""

import heapq
import itertools
import logging
import math
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Protocol

from optevo.errors import InputError, MachineError
from optevo.workers.pool import Job

ATTEMPTS = 3
"""How many workers a job may take down before it is given up."""
WAIT = 0.2
"""The longest that `collect` waits, in seconds."""
LONG = 0.25
"""Seconds beside which a round trip is free, so that nothing need queue behind such a job."""
RESERVE = 0.01
"""Seconds of short jobs to queue on a worker, to tide it over while the driver is busy."""
MAX_DEPTH = 4
"""The most jobs that one worker holds at a time."""
GROW_EVERY = 1.0
"""Seconds between looks for room for more workers."""
WARN_AFTER = 20.0
"""Seconds without any worker before the user is told why nothing happens."""


@dataclass(frozen=True)
class Returned:
    value: Any
    seconds: float
    kind: str = ""


@dataclass(frozen=True)
class Raised:
    error: BaseException


@dataclass(frozen=True)
class Died:
    reason: str


Reply = Returned | Raised | Died


class Workers(Protocol):
    """Workers that each run the calls sent to them, one at a time and in order."""

    def grow(self) -> list[Hashable]:
        """Start as many more workers as there should be. Calls to them wait until they are up."""

    def stop(self, worker: Any) -> None:
        """End a worker, whatever it is doing."""

    def send(self, worker: Any, job: Job) -> Hashable:
        """Queue a job on a worker, and return a name for this call."""

    def withdraw(self, call: Any) -> None:
        """Try to skip a call. There is a reply either way, which is `Raised` if it was skipped."""

    def wait(self, seconds: float) -> list[tuple[Hashable, Reply]]:
        """The new replies by call, as soon as there are any or else after `seconds`."""

    def share(self, name: str, payload: bytes) -> None:
        """Give a payload to every worker, present and future, ahead of its later calls."""


@dataclass(order=True)
class _Pending:
    number: int
    key: Hashable = field(compare=False)
    job: Job = field(compare=False)
    deaths: int = field(default=0, compare=False)
    died_at: float = field(default=-math.inf, compare=False)
    taken_back: bool = field(default=False, compare=False)
    answered: bool = field(default=False, compare=False)


@dataclass(eq=False)
class _Worker:
    name: Hashable
    calls: dict[Hashable, _Pending | None] = field(default_factory=dict)
    """Unanswered calls, oldest first. Pings and withdrawn calls have no job."""
    withdrawn: dict[Hashable, _Pending] = field(default_factory=dict)
    """The jobs of withdrawn calls, which may run all the same."""
    busy_since: float = -math.inf
    answered_at: float | None = None


def _ping() -> None:
    """A job whose reply shows that the worker is alive."""


class Dispatcher:
    """A `Pool` over `Workers`. It has no thread: all happens inside `submit` and `collect`."""

    def __init__(
        self,
        actors: Workers,
        job_timeout: float | None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._workers, self.kinds = actors, set[str]()
        self._timeout = job_timeout or math.inf
        self._clock = clock
        self._numbers = itertools.count()
        self._queue: list[_Pending] = []  # A heap, so that a job that comes back keeps its turn.
        self._starting: list[_Worker] = []
        self._ready: list[_Worker] = []
        self._callee: dict[Hashable, _Worker] = {}
        self._results: list[tuple[Any, Any]] = []
        self._errors: list[BaseException] = []
        self._mean_seconds = LONG
        self._failed_starts = 0
        self._grow_at = -math.inf
        self._warn_at = clock() + WARN_AFTER

    @property
    def size(self) -> int:
        return max(1, len(self._ready))

    def start(self, *, everyone: bool) -> None:
        """Wait until the first worker is up, or all of them."""
        while not self._ready or (everyone and self._starting):
            self._advance()

    def share(self, name: str, payload: bytes) -> None:
        self._workers.share(name, payload)

    def submit(self, key: Hashable, job: Job) -> None:
        heapq.heappush(self._queue, _Pending(next(self._numbers), key, job))
        self._feed()

    def collect(self) -> list[tuple[Any, Any]]:
        if not (self._results or self._errors):
            self._advance()
        if self._errors:
            raise self._errors.pop(0)
        results, self._results = self._results, []
        return results

    def _advance(self) -> None:
        self._grow()
        # Not before now: the caller has had its chance to give idle workers something new.
        self._take_back()
        self._feed()
        for call, reply in self._workers.wait(WAIT):
            if worker := self._callee.get(call):  # Unless it was stopped meanwhile.
                self._hear(worker, call, reply)
        overdue = self._clock() - self._timeout
        for worker in [w for w in self._ready if w.calls and w.busy_since < overdue]:
            self._lose(worker, f"it ran past the job timeout of {self._timeout:g} s")
        self._feed()

    def _grow(self) -> None:
        now = self._clock()
        if now < self._grow_at:
            return
        self._grow_at = now + GROW_EVERY
        for name in self._workers.grow():
            self._starting.append(worker := _Worker(name))
            self._send(worker, None)
        if self._ready:
            self._warn_at = now + WARN_AFTER
        elif now > self._warn_at:
            self._warn_at = math.inf
            logging.getLogger(__name__).warning(
                "Waiting for a worker: none has started, or no node has its CPUs and GPUs free. "
                "An autoscaler is asked for nodes only if you pass --workers."
            )

    def _send(self, worker: _Worker, pending: _Pending | None) -> None:
        call = self._workers.send(worker.name, pending.job if pending else _ping)
        if not worker.calls:
            worker.busy_since = self._clock()
        worker.calls[call] = pending
        self._callee[call] = worker

    def _feed(self) -> None:
        """Give every idle worker a job, and then, if jobs have been short, some in reserve."""
        short = self._mean_seconds < LONG
        reserve = math.ceil(RESERVE / max(self._mean_seconds, 1e-6)) if short else 0
        for depth in range(min(1 + reserve, MAX_DEPTH)):
            if not self._queue:
                return
            for worker in [w for w in self._ready if len(w.calls) == depth]:
                if self._queue:
                    self._offer(worker, self._queue[0])

    def _offer(self, worker: _Worker, pending: _Pending) -> None:
        # A job that was present at a death runs alone, on a worker seen alive since. So another
        # death is its own doing, and not that of a neighbour or of a node that was already gone.
        if worker.calls:
            suspects = any(t and t.deaths for t in (pending, *worker.calls.values()))
            # One that was taken back waits for an idle worker, or it could be taken back forever.
            if not suspects and not pending.taken_back and self._clock() - worker.busy_since < LONG:
                self._send(worker, heapq.heappop(self._queue))
        elif worker.answered_at is not None and worker.answered_at >= pending.died_at:
            self._send(worker, heapq.heappop(self._queue))
        else:
            self._send(worker, None)

    def _take_back(self) -> None:
        """Requeue jobs that wait behind a long one, or that an idle worker could run now."""
        waiting = [
            (pending, worker, call)
            for worker in self._ready
            if len(worker.calls) > 1
            for call, pending in list(worker.calls.items())[1:]
            if pending and not pending.answered
        ]
        if not waiting:
            return
        idle = sum(not worker.calls for worker in self._ready) - len(self._queue)
        now = self._clock()
        for pending, worker, call in sorted(waiting, key=lambda entry: entry[0]):
            running = now - worker.busy_since
            if running > LONG or (idle > 0 and running > RESERVE):
                # It may run there anyway. Jobs are pure, so the first answer counts.
                self._workers.withdraw(call)
                worker.calls[call], worker.withdrawn[call] = None, pending
                pending.taken_back = True
                heapq.heappush(self._queue, pending)
                idle -= 1

    def _hear(self, worker: _Worker, call: Hashable, reply: Reply) -> None:
        if isinstance(reply, Died):
            self._lose(worker, reply.reason)
            return
        if worker.answered_at is None:
            self._starting.remove(worker)
            self._ready.append(worker)
            self._failed_starts = 0
        worker.answered_at = self._clock()
        if call == next(iter(worker.calls)):
            worker.busy_since = worker.answered_at
        del self._callee[call]
        pending = worker.calls.pop(call)
        if (withdrawn := worker.withdrawn.pop(call, None)) and isinstance(reply, Returned):
            pending = withdrawn
            self._queue = sorted(each for each in self._queue if each is not pending)
        if pending is None or pending.answered:
            return
        pending.answered = True
        if isinstance(reply, Raised):
            self._errors.append(reply.error)
        else:
            self._results.append((pending.key, reply.value))
            self.kinds.update(filter(None, [reply.kind]))
            # Capped, so that one compilation is soon forgotten.
            self._mean_seconds += 0.1 * (min(reply.seconds, 4 * LONG) - self._mean_seconds)

    def _lose(self, worker: _Worker, reason: str) -> None:
        self._workers.stop(worker.name)
        # Replies can die with a worker, so any of its jobs may have been the one running.
        for call, pending in worker.calls.items():
            del self._callee[call]
            if pending and not pending.answered:
                self._count_death(pending, reason)
        if worker.answered_at is not None:
            self._ready.remove(worker)
            self._grow_at = -math.inf
            return
        self._failed_starts += 1
        hopeless = not self._ready and self._failed_starts >= ATTEMPTS * len(self._starting)
        self._starting.remove(worker)
        if hopeless:
            raise InputError(f"no worker could start: {reason}")

    def _count_death(self, pending: _Pending, reason: str) -> None:
        pending.deaths += 1
        pending.died_at = self._clock()
        if pending.deaths < ATTEMPTS:
            heapq.heappush(self._queue, pending)
        else:
            pending.answered = True
            lost = MachineError(f"it took down {ATTEMPTS} workers; the last time, {reason}")
            self._results.append((pending.key, lost))
