"""A user's own task: taking it from a file, and the checks that are alike in both libraries."""

import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from numbers import Integral
from typing import Any

from optevo.errors import NO_TORCH, InputError, unknown
from optevo.proxy_tasks.task import AnyTask, Task, TorchTask
from optevo.proxy_tasks.user_code import running_file

_FUNCTIONS = {
    Task: ("init", "loss", "metric", "init_state", "make_batch"),
    TorchTask: ("model", "loss", "metric", "collate"),
}
_USE_TORCH_TASK = (
    "Task is for JAX. For PyTorch, use optevo.TorchTask(name, model, loss, train, validation), "
    "where model builds a module and loss takes (module, batch)"
)


def load_task_file(spec: str) -> AnyTask:
    """Run the file of `file.py:name`, and take from it a task or a function that makes one."""
    filename, _, name = spec.rpartition(":")
    with running_file(filename, f"task {spec}") as module:
        task = getattr(module, name, None)
        task = task() if callable(task) and not _is_module(task) else task
    if not hasattr(module, name):
        tasks = [key for key, value in vars(module).items() if isinstance(value, AnyTask)]
        raise InputError(f"{filename}: {unknown('task', name, tasks)}")
    if not isinstance(task, AnyTask):
        found = type(task).__name__
        raise InputError(f"task {spec}: expected an optevo.Task or TorchTask, not {found}")
    return task


def check(task: AnyTask) -> None:
    """Raise an `InputError` for whatever would stop `task` from training or being scored."""
    _check_fields(task)
    if isinstance(task, Task):
        if any(map(_holds_torch, (task.init, task.train, task.validation))):
            raise InputError(f"{task.label}: {_USE_TORCH_TASK}")
        from optevo.proxy_tasks.own import check_task

        try:
            with sys.modules["jax"].default_device("cpu"):  # A GPU's memory is for the workers.
                return check_task(task)
        except InputError as error:
            if _builds_module(task.init):
                raise InputError(f"{task.label}: {_USE_TORCH_TASK}") from error
            raise
    if not find_spec("torch"):
        raise InputError(f"{task.label}: {NO_TORCH}")
    if _is_module(task.model):
        raise InputError(
            f"{task.label}: model must be a function that builds a new module for each run, as in "
            f"lambda: {type(task.model).__name__}(...), and not a module"
        )
    from optevo.proxy_tasks.torch_checks import check_torch_task

    return check_torch_task(task)


def _check_fields(task: AnyTask) -> None:
    label, kind = task.label, Task if isinstance(task, Task) else TorchTask
    if not isinstance(task.name, str) or not task.name.strip() or not task.name.isprintable():
        raise InputError(f"{label}: name must be a line of text")
    for field in ("steps", "batch_size"):
        value = getattr(task, field)
        if not isinstance(value, Integral) or not 0 < int(value) < 2**31:
            raise InputError(f"{label}: {field} must be a positive whole number, not {value!r}")
    for number, field in enumerate(_FUNCTIONS[kind]):
        if not callable(value := getattr(task, field)) and (value is not None or number < 2):
            raise InputError(f"{label}: {field} must be a function, not {type(value).__name__}")
    if not isinstance(task.larger, Sequence) or not all(isinstance(t, kind) for t in task.larger):
        raise InputError(f"{label}: larger must be a list of tasks of its own kind")


def _is_module(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def _holds_torch(value: Any) -> bool:
    if isinstance(value, tuple | Mapping):
        return any(map(_holds_torch, value.values() if isinstance(value, Mapping) else value))
    kinds = (value if isinstance(value, type) else type(value)).__mro__
    return any(each.__module__.partition(".")[0] == "torch" for each in kinds)


def _builds_module(init: Any) -> bool:
    for arguments in [(), (0,)] * ("torch" in sys.modules):
        try:
            return _holds_torch(init(*arguments))
        except Exception:  # It is being guessed at, and its own fault is reported.
            continue
    return False
