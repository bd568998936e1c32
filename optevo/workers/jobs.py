"""What a worker does. JAX is imported inside the functions, so that a driver can name them."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

from optevo.errors import InputError
from optevo.proxy_tasks.facts import TaskFacts
from optevo.proxy_tasks.task import AnyTask
from optevo.training import backend, devices
from optevo.training.outside import OutsideContestant
from optevo.training.procedure import Procedure, run_in_turn, run_together
from optevo.training.result import Result
from optevo.training.trial import Trial
from optevo.workers.pool import attempted, shared

OWN = "own/"
"""Starts the handle of a task that the driver built. Any other handle is a built-in's name."""

IN_PROCESS: dict[str, Any] = {}
"""The driver's own tasks and optimizers by handle, for as long as it runs their jobs itself."""


def train(handle: str, trial: Trial, optimizer: str = "") -> Result:
    """`optimizer` is the handle of an outside contestant's code."""
    return backend.train(_task(handle, trial.batch_size), _with_code(trial, optimizer))


def run[T](handles: Mapping[str, str], begin: Callable[[], Procedure[T]]) -> T:
    """A whole procedure, whose trials are too short and too many for a round trip each."""
    return run_in_turn(begin(), cache(lambda trial: train(handles[trial.task], trial)))


def together(work: Sequence[Any]) -> list[Any]:
    """The results of jobs that are all `train` or all `run`. Without a GPU, only the first's."""
    if not devices.most_side_by_side():
        return [attempted(work[0])]
    handles: dict[str, str] = {}

    def as_procedure(job: Any) -> Procedure[Any]:
        if job.func is run:
            handles.update(job.args[0])
            return (yield from job.args[1]())
        handle, trial, *optimizer = job.args
        handles[trial.task] = handle
        return (yield [_with_code(trial, *optimizer)])[0]

    def train_all(trials: list[Trial]) -> Sequence[Any]:
        task = _task(handles[trials[0].task], trials[0].batch_size)
        return backend.train_all(task, trials, of_search=work[0].func is run)

    return run_together(list(map(as_procedure, work)), train_all)


def accelerator() -> tuple[bool, str, str]:
    """Whether this worker trains JAX's trials side by side, any advice on why not, and on what."""
    return bool(devices.most_side_by_side()), devices.advice(), devices.jax_kind()


def describe(handle: str, name: str, origin: str) -> TaskFacts:
    return backend.backend_of(_task(handle, None)).describe(name, origin)


def context(handle: str) -> str | None:
    """What decides a result besides the trial, the task's facts and optevo's own code, if known."""
    own = backend.backend_of(_task(handle, None)).context()
    return own and repr((own, platform(), devices.processor_facts(), devices.most_side_by_side()))


def platform() -> str:
    """The kind of processor that training runs on, since results depend on it in the last bits."""
    import platform

    return devices.jax_gpu() or f"cpu {platform.machine()}"


def _with_code(trial: Trial, optimizer: str = "") -> Trial:
    if not isinstance(contestant := trial.contestant, OutsideContestant):
        return trial
    return replace(trial, contestant=replace(contestant, make=_received(optimizer)))


@lru_cache(maxsize=24)
def _task(handle: str, batch_size: int | None) -> AnyTask:
    if batch_size:
        task = _task(handle, None)
        return task if batch_size == task.batch_size else replace(task, batch_size=batch_size)
    if not handle.startswith(OWN):
        from optevo.proxy_tasks.builtin import build

        return build(handle)
    return _received(handle)  # type: ignore[no-any-return]


@lru_cache(maxsize=24)
def _received(handle: str) -> Any:
    try:  # These bytes come from this run's own driver, never from a run folder.
        return IN_PROCESS.get(handle) or pickle.loads(shared(handle))
    except ImportError as error:
        raise InputError(f"a worker cannot load your code: {error}; install it there") from error
