"""What a worker does. JAX is imported inside the functions, so that a driver can name them."""

import os
import pickle
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, lru_cache
from importlib.metadata import version
from typing import TypeVar

from optevo.errors import InputError
from optevo.proxy_tasks.facts import TaskFacts
from optevo.proxy_tasks.task import Task
from optevo.training import backend
from optevo.training.procedure import Procedure, run_in_turn
from optevo.training.result import Result
from optevo.training.trial import Trial
from optevo.workers.cores import processor_model
from optevo.workers.pool import shared

T = TypeVar("T")

_ROUNDING = "enable_x64", "default_matmul_precision", "default_prng_impl", "threefry_partitionable"

OWN = "own/"
"""Starts the handle of a task that the driver built. Any other handle is a built-in's name."""

IN_PROCESS: dict[str, Task] = {}
"""The driver's own tasks by handle, for as long as it runs their jobs itself."""


def train(handle: str, trial: Trial) -> Result:
    return backend.train(_task(handle, trial.batch_size), trial)


def run(handles: Mapping[str, str], begin: Callable[[], Procedure[T]]) -> T:
    """A whole procedure, whose trials are too short and too many for a round trip each."""
    return run_in_turn(begin(), cache(lambda trial: train(handles[trial.task], trial)))


def describe(handle: str, name: str, origin: str) -> TaskFacts:
    return backend.backend_of(_task(handle, None)).describe(name, origin)


def context(handle: str) -> str | None:
    """What decides a result besides the trial, the task's facts and optevo's own code, if known."""
    import jax

    from optevo.proxy_tasks.identity import gradient_digest

    config = [jax.config.values.get(f"jax_{name}") for name in _ROUNDING]
    flags = [os.environ.get(name) for name in ("XLA_FLAGS", "PJRT_NPROC")]
    versions = [version(name) for name in ("jax", "jaxlib", "optax")]
    machine = platform(), processor_model()
    digest = gradient_digest(_task(handle, None))
    return digest and repr((digest, versions, machine, config, flags))


def platform() -> str:
    """The kind of processor that training runs on, since results depend on it in the last bits."""
    import platform

    import jax

    device = jax.devices()[0]
    return f"cpu {platform.machine()}" if device.platform == "cpu" else str(device.device_kind)


@lru_cache(maxsize=24)
def _task(handle: str, batch_size: int | None) -> Task:
    from optevo.proxy_tasks.builtin import build

    if batch_size:
        task = _task(handle, None)
        return task if batch_size == task.batch_size else replace(task, batch_size=batch_size)
    if not handle.startswith(OWN):
        return build(handle)
    try:  # These bytes come from this run's own driver, never from a run folder.
        return IN_PROCESS.get(handle) or pickle.loads(shared(handle))
    except ImportError as error:
        raise InputError(f"a worker cannot load the task: {error}; install it there") from error
