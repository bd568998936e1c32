"""What a worker does. JAX is imported inside the functions, so that a driver can name them."""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, TypeVar

from optevo.errors import InputError
from optevo.proxy_tasks.facts import TaskFacts
from optevo.proxy_tasks.task import AnyTask
from optevo.training import backend
from optevo.training.outside import OutsideContestant
from optevo.training.procedure import Procedure, run_in_turn
from optevo.training.result import Result
from optevo.training.trial import Trial
from optevo.workers.cores import processor_model
from optevo.workers.pool import shared

T = TypeVar("T")

OWN = "own/"
"""Starts the handle of a task that the driver built. Any other handle is a built-in's name."""

IN_PROCESS: dict[str, Any] = {}
"""The driver's own tasks and optimizers by handle, for as long as it runs their jobs itself."""


def train(handle: str, trial: Trial, optimizer: str = "") -> Result:
    """`optimizer` is the handle of an outside contestant's code."""
    if isinstance(contestant := trial.contestant, OutsideContestant):
        trial = replace(trial, contestant=replace(contestant, make=_received(optimizer)))
    return backend.train(_task(handle, trial.batch_size), trial)


def run(handles: Mapping[str, str], begin: Callable[[], Procedure[T]]) -> T:
    """A whole procedure, whose trials are too short and too many for a round trip each."""
    return run_in_turn(begin(), cache(lambda trial: train(handles[trial.task], trial)))


def describe(handle: str, name: str, origin: str) -> TaskFacts:
    return backend.backend_of(_task(handle, None)).describe(name, origin)


def context(handle: str) -> str | None:
    """What decides a result besides the trial, the task's facts and optevo's own code, if known."""
    own = backend.backend_of(_task(handle, None)).context()
    return own and repr((own, platform(), processor_model()))


def platform() -> str:
    """The kind of processor that training runs on, since results depend on it in the last bits."""
    import platform

    import jax

    device = jax.devices()[0]
    return f"cpu {platform.machine()}" if device.platform == "cpu" else str(device.device_kind)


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
