"""A user's own task: loading it from a file, and finding its mistakes before any training."""

import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import module_from_spec, spec_from_file_location
from numbers import Integral
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from optevo.errors import InputError, unknown
from optevo.proxy_tasks.schedules import schedule
from optevo.proxy_tasks.task import Task, Tree

_LIBRARIES = (
    *(sysconfig.get_path(kind) for kind in ("stdlib", "platstdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]),
)


def is_users_file(filename: str) -> bool:
    """Whether code comes from outside Python, optevo and the installed packages."""
    installed = {"site-packages", "dist-packages"} & set(Path(filename).parts)
    return not (installed or filename.startswith((*_LIBRARIES, "<frozen")))


def load_task_file(spec: str) -> Task:
    """Run the file of `file.py:name`, and take from it a task or a function that makes one."""
    filename, _, name = spec.rpartition(":")
    path = Path(filename).expanduser().resolve()
    if not path.is_file():
        raise InputError(f"task {spec}: there is no file {filename}")
    found = spec_from_file_location(f"optevo_task_{path.stem}", path)
    if not found or not found.loader:
        raise InputError(f"task {spec}: expected file.py:name")
    module = sys.modules[found.name] = module_from_spec(found)
    sys.path.insert(0, str(path.parent))  # As for a script, so that it can import its neighbours.
    try:
        with _blaming(f"task {spec}"):
            found.loader.exec_module(module)
            task = getattr(module, name, None)
            task = task() if callable(task) else task
    finally:
        sys.path.remove(str(path.parent))
    if not hasattr(module, name):
        tasks = [key for key, value in vars(module).items() if isinstance(value, Task)]
        raise InputError(f"{filename}: {unknown('task', name, tasks)}")
    if not isinstance(task, Task):
        raise InputError(f"task {spec}: expected an optevo.Task, not {type(task).__name__}")
    return task


def check_task(task: Task) -> None:
    """Raise an `InputError` for whatever would stop `task` from training or being scored."""
    label = f"task {task.name!r}"
    for field in ("steps", "batch_size"):
        value = getattr(task, field)
        if not isinstance(value, Integral) or not 0 < int(value) < 2**31:
            raise InputError(f"{label}: {field} must be a positive whole number, not {value!r}")
    splits = {"validation": task.validation} | ({} if task.test is None else {"test": task.test})
    sizes = {name: _examples(split, f"{label}: {name}") for name, split in splits.items()}
    if (
        not task.make_batch
        and (count := _examples(task.train, f"{label}: train")) < task.batch_size
    ):
        raise InputError(
            f"{label}: train has {count} examples, too few for a batch of {task.batch_size}"
        )
    with _blaming(label):
        rate = schedule(task.schedule, 1) if isinstance(task.schedule, str) else task.schedule
        _scalar(jax.eval_shape(rate, jnp.int32(0)), task.schedule, "schedule")
        parameters, state = _initial(task)
        batch = jax.eval_shape(lambda train: first_batch(task, train), task.train)
        _check_loss(task, parameters, state, batch, training=True)
        for name, split in splits.items():
            part = jax.eval_shape(lambda data, n=sizes[name]: _head(data, min(n, 512)), split)
            _check_loss(task, parameters, state, part, training=False)


def first_batch(task: Task, train: Tree) -> Tree:
    if task.make_batch:
        return task.make_batch(train, jax.random.key(0), task.batch_size)
    return _head(train, task.batch_size)


def _head(data: Tree, count: int) -> Tree:
    return jax.tree.map(lambda array: array[:count], data)


def _examples(split: Tree, label: str) -> int:
    leaves = jax.tree.leaves(split)
    if not leaves or not all(isinstance(x, np.ndarray | jax.Array) and x.ndim for x in leaves):
        raise InputError(f"{label} must be NumPy or JAX arrays with examples along the first axis")
    lengths = sorted({len(leaf) for leaf in leaves})
    if len(lengths) > 1 or not lengths[0]:
        raise InputError(
            f"{label} needs arrays of one length above zero, but has lengths {lengths}"
        )
    return lengths[0]


def _initial(task: Task) -> tuple[Tree, Tree]:
    key = jax.random.key(0)
    parameters = jax.eval_shape(task.init, key)
    leaves = jax.tree.leaves(parameters)
    if not sum(x.size for x in leaves) or not all(
        jnp.issubdtype(x.dtype, jnp.floating) for x in leaves
    ):
        raise InputError(
            f"{_place(task.init)}init must return floating-point arrays, and only those"
        )
    return parameters, jax.eval_shape(task.init_state, key) if task.init_state else None


def _check_loss(task: Task, parameters: Tree, state: Tree, batch: Tree, *, training: bool) -> None:
    def call(parameters: Tree, state: Tree, batch: Tree) -> Any:
        return task.loss_and_state(parameters, state, batch, jax.random.key(0), training=training)

    result = jax.eval_shape(call, parameters, state, batch)
    if not isinstance(result, tuple) or len(result) != 2:
        raise InputError(f"{_place(task.loss)}a loss that takes state must return (loss, state)")
    _scalar(result[0], task.loss, "loss")
    if training:
        if jax.tree.map(jnp.shape, result[1]) != jax.tree.map(jnp.shape, state):
            raise InputError(f"{_place(task.loss)}the new state must be shaped like init_state's")
        jax.eval_shape(jax.grad(lambda *given: call(*given)[0]), parameters, state, batch)
    elif task.metric:
        value = jax.eval_shape(task.measure, parameters, state, batch, jax.random.key(0))
        _scalar(value, task.metric, "metric")


def _scalar(value: Any, function: Any, name: str) -> None:
    if getattr(value, "shape", None) != ():
        got = f"shape {value.shape}" if hasattr(value, "shape") else f"a {type(value).__name__}"
        raise InputError(f"{_place(function)}{name} must return a scalar, but returned {got}")


def _place(function: Any) -> str:
    code = getattr(function, "__code__", None)
    return f"{code.co_filename}, line {code.co_firstlineno}: " if code else ""


@contextmanager
def _blaming(label: str) -> Iterator[None]:
    """Turn any exception into one message, with the last line of the user's that it passed."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{label}: {error}") from None
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if is_users_file(f.filename)]
        place = f"{frames[-1].filename}, line {frames[-1].lineno}: " if frames else ""
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{label}: {place}{type(error).__name__}: {cause}") from error
