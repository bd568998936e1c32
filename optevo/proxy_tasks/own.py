"""A user's own task: loading it from a file, and finding its mistakes before any training."""

import inspect
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib.util import module_from_spec, spec_from_file_location
from numbers import Integral
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from optevo.errors import InputError, unknown
from optevo.files import path_of
from optevo.proxy_tasks.arguments import first_batch, first_examples
from optevo.proxy_tasks.schedules import schedule
from optevo.proxy_tasks.task import Task, Tree
from optevo.proxy_tasks.tensors import tensors_of

_LIBRARIES = (
    *(Path(sysconfig.get_path(kind)) for kind in ("stdlib", "platstdlib", "purelib", "platlib")),
    Path(__file__).parents[1],
)


def is_users_file(filename: str) -> bool:
    """Whether code comes from outside Python, optevo and the installed packages."""
    path = Path(filename)
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return not (installed or filename.startswith("<frozen") or set(path.parents) & set(_LIBRARIES))


def load_task_file(spec: str) -> Task:
    """Run the file of `file.py:name`, and take from it a task or a function that makes one."""
    filename, _, name = spec.rpartition(":")
    path = path_of(filename).absolute()
    if not os.path.isfile(path):  # noqa: PTH113 (which, unlike Path, never raises)
        raise InputError(f"task {spec}: there is no file {filename}")
    found = spec_from_file_location(f"optevo_task_{path.stem}", path)
    if not found:
        raise InputError(f"task {spec}: expected file.py:name")
    module = sys.modules[found.name] = module_from_spec(found)
    sys.path.insert(0, str(path.parent))  # As for a script, so that it can import its neighbours.
    try:
        with _blaming(f"task {spec}"):
            # From the text, since cached bytecode misses an edit made within the same second.
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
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
    _check_fields(task, label)
    splits = {"validation": task.validation} | ({} if task.test is None else {"test": task.test})
    for name, split in splits.items():
        _examples(split, f"{label}: {name}")
    if (
        not task.make_batch
        and (count := _examples(task.train, f"{label}: train")) < task.batch_size
    ):
        raise InputError(
            f"{label}: train has {count} examples, too few for a batch of {task.batch_size}"
        )
    key = jax.random.key(0)
    with _blaming(label, task.schedule):
        rate = schedule(task.schedule, 1) if isinstance(task.schedule, str) else task.schedule
        _scalar(jax.eval_shape(rate, jnp.int32(0)), "schedule")
    with _blaming(label, task.init):
        parameters = _floating(jax.eval_shape(task.init, key))
    with _blaming(label, task.init_state):
        state = jax.eval_shape(task.init_state, key) if task.init_state else None
    with _blaming(label, task.make_batch):
        batch = jax.eval_shape(lambda train: first_batch(task, train), task.train)
    with _blaming(label, task.loss):
        _check_loss(task, parameters, state, batch, training=True)
    for split in splits.values():
        part = jax.eval_shape(lambda data: first_examples(data, 512), split)
        with _blaming(label, task.loss):
            _check_loss(task, parameters, state, part, training=False)
        with _blaming(label, task.metric):
            _scalar(jax.eval_shape(task.measure, parameters, state, part, key), "metric")
    if task.tensors is not None:
        with _blaming(label):
            tensors_of(task)


def _check_fields(task: Task, label: str) -> None:
    if not isinstance(task.name, str) or not task.name.strip() or not task.name.isprintable():
        raise InputError(f"{label}: name must be a line of text")
    for field in ("steps", "batch_size"):
        value = getattr(task, field)
        if not isinstance(value, Integral) or not 0 < int(value) < 2**31:
            raise InputError(f"{label}: {field} must be a positive whole number, not {value!r}")
    for field in ("init", "loss", "metric", "init_state", "make_batch"):
        value = getattr(task, field)
        if not callable(value) and (value is not None or field in ("init", "loss")):
            raise InputError(f"{label}: {field} must be a function, not {type(value).__name__}")
    if not isinstance(task.larger, Sequence) or not all(isinstance(t, Task) for t in task.larger):
        raise InputError(f"{label}: larger must be a list of tasks")


def _examples(split: Tree, label: str) -> int:
    leaves = jax.tree.leaves(split)
    if not leaves or not all(isinstance(x, np.ndarray | jax.Array) and x.ndim for x in leaves):
        raise InputError(f"{label} must be NumPy or JAX arrays with examples along the first axis")
    if strays := [leaf.dtype for leaf in leaves if leaf.dtype.kind in "OSUMm"]:
        raise InputError(f"{label} must hold numbers, but has an array of {strays[0]}")
    lengths = sorted({len(leaf) for leaf in leaves})
    if len(lengths) > 1 or not lengths[0]:
        raise InputError(
            f"{label} needs arrays of one length above zero, but has lengths {lengths}"
        )
    return lengths[0]


def _floating(parameters: Tree) -> Tree:
    leaves = jax.tree.leaves(parameters)
    are_floats = all(jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in leaves)
    if not are_floats or not sum(leaf.size for leaf in leaves):
        raise InputError("init must return floating-point arrays, and only those")
    return parameters


def _check_loss(task: Task, parameters: Tree, state: Tree, batch: Tree, *, training: bool) -> None:
    def call(parameters: Tree, state: Tree, batch: Tree) -> Any:
        return task.loss_and_state(parameters, state, batch, jax.random.key(0), training=training)

    def step(parameters: Tree, state: Tree, batch: Tree) -> Tree:
        return jax.grad(call, has_aux=True)(parameters, state, batch)[1]

    result = jax.eval_shape(call, parameters, state, batch)
    if not isinstance(result, tuple) or len(result) != 2:
        raise InputError("a loss that takes state must return (loss, state)")
    _scalar(result[0], "loss")
    if training:
        after = jax.eval_shape(step, parameters, state, batch)
        if jax.tree.map(jnp.shape, after) != jax.tree.map(jnp.shape, state) or not all(
            old.dtype == new.dtype or old.weak_type
            for old, new in zip(jax.tree.leaves(state), jax.tree.leaves(after), strict=True)
        ):
            raise InputError("the new state must have the shapes and types of init_state's")


def _scalar(value: Any, name: str) -> None:
    if getattr(value, "shape", None) != ():
        got = f"shape {value.shape}" if hasattr(value, "shape") else f"a {type(value).__name__}"
        raise InputError(f"{name} must return a scalar, but returned {got}")


def _place(function: Any) -> str:
    function = inspect.unwrap(getattr(function, "func", function))  # Through jit and partial.
    code = getattr(function, "__code__", None)
    return f"{code.co_filename}, line {code.co_firstlineno}: " if code else ""


@contextmanager
def _blaming(label: str, function: Any = None) -> Iterator[None]:
    """Turn any exception into one message, with the last line of the user's that it passed.

    Where it passed none, the fault is in what `function` takes or returns. What the user's code
    prints meanwhile goes to stderr, since stdout is for results.
    """
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if is_users_file(f.filename)]
        place = f"{frames[-1].filename}, line {frames[-1].lineno}: " if frames else _place(function)
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{label}: {place}{kind}{cause}") from error
