"""Where jobs run: the interface that the lab sees, and its in-process form."""

from collections import deque
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from typing import Any, Protocol

from optevo.errors import MachineError
from optevo.training.devices import last_kind, only_cpu

Job = Callable[[], Any]
"""A picklable function of no arguments, whose result depends on nothing but the job."""

_shared: dict[str, bytes] = {}


def shared(name: str) -> bytes:
    """Inside a job, the payload that was given to `Pool.share` under `name`."""
    return _shared[name]


def receive(name: str, payload: bytes) -> None:
    """Let the jobs that run in this process read `payload`."""
    _shared[name] = payload


def attempted(job: Job) -> Any:
    """The job's result, or the `MachineError` that stands for it."""
    try:
        return job()
    except MachineError as error:
        return error.with_traceback(None)


def outcome(job: Job) -> tuple[Any, str]:
    """That, and the kind of processor on which it trained, if it did."""
    last_kind.set("")
    return attempted(job), last_kind.get()


class Pool(Protocol):
    """Runs jobs, roughly in the order given, and hands their results back as they finish."""

    @property
    def kinds(self) -> set[str]:
        """Those of the processors that its jobs have trained on."""

    @property
    def size(self) -> int:
        """How many jobs can run at once just now. At least 1, even while a worker is replaced."""

    def share(self, name: str, payload: bytes) -> None:
        """Let later jobs read `payload` as `shared(name)`. It travels to each node once."""

    def submit(self, key: Hashable, job: Job) -> None:
        """Queue `job` without waiting. Its result comes back under `key`."""

    def collect(self) -> list[tuple[Any, Any]]:
        """Wait briefly, and return the `(key, result)` pairs that are new, which may be none.

        A job that its machine lost has a `MachineError` as its result. Any other exception that
        a job raised is raised here.
        """


class LocalPool:
    """Runs one job in this process each time it is asked for results."""

    size = 1

    def __init__(self, *, gpus: bool = True) -> None:
        self.kinds: set[str] = set()
        self._confined = nullcontext if gpus else only_cpu
        self._queue: deque[tuple[Hashable, Job]] = deque()

    def share(self, name: str, payload: bytes) -> None:
        receive(name, payload)

    def submit(self, key: Hashable, job: Job) -> None:
        self._queue.append((key, job))

    def collect(self) -> list[tuple[Any, Any]]:
        if not self._queue:
            return []
        key, job = self._queue.popleft()
        with self._confined():
            result, kind = outcome(job)
        self.kinds.update(filter(None, [kind]))
        return [(key, result)]
