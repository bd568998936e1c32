"""What a worker does. JAX is imported inside the functions, so that a driver can name them."""

import pickle
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

from optevo.errors import InputError
from optevo.proxy_tasks.facts import TaskFacts
from optevo.proxy_tasks.result import Result
from optevo.proxy_tasks.task import Task
from optevo.proxy_tasks.trial import Trial
from optevo.runtime.pool import shared

if TYPE_CHECKING:
    from optevo.proxy_tasks.training import Trainer

OWN = "own/"
"""Starts the handle of a task that the driver built. Any other handle is a built-in's name."""

IN_PROCESS: dict[str, Task] = {}
"""The driver's own tasks by handle, for as long as it runs their jobs itself."""


def train(handle: str, trial: Trial) -> Result:
    return trainer_of(handle, trial.batch_size).train(
        trial.program, trial.seed, steps=trial.steps, points=trial.points, test=trial.test
    )


def describe(handle: str, name: str, origin: str) -> TaskFacts:
    import jax

    from optevo.proxy_tasks.flops import training_flops
    from optevo.proxy_tasks.identity import code_digest, data_digest

    task, tensors = _task(handle, None), trainer_of(handle).tensors
    examples = None if task.make_batch else len(jax.tree.leaves(task.train)[0])
    sizes = int(task.steps), int(task.batch_size), tensors, examples, training_flops(task)
    return TaskFacts(name, origin, *sizes, data_digest(task), code_digest(task), jax.__version__)


def platform() -> str:
    """The kind of processor that training runs on, since results depend on it in the last bits."""
    import platform

    import jax

    device = jax.devices()[0]
    return f"cpu {platform.machine()}" if device.platform == "cpu" else str(device.device_kind)


def trainer_of(handle: str, batch_size: int | None = None) -> "Trainer":
    from optevo.proxy_tasks.training import trainer

    return trainer(_task(handle, batch_size))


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
