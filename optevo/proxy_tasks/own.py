"""Finds the mistakes in a user's JAX task before any training."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from optevo.errors import InputError
from optevo.proxy_tasks.arguments import first_batch, first_examples
from optevo.proxy_tasks.finite import check_finite
from optevo.proxy_tasks.schedules import schedule
from optevo.proxy_tasks.task import Task, Tree
from optevo.proxy_tasks.tensors import tensors_of
from optevo.proxy_tasks.user_code import blaming


def check_task(task: Task) -> None:
    """Raise an `InputError` for whatever would stop `task` from training or being scored."""
    label = task.label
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
    with blaming(label, task.schedule):
        rate = schedule(task.schedule, 1) if isinstance(task.schedule, str) else task.schedule
        _scalar(jax.eval_shape(rate, jnp.int32(0)), "schedule")
    with blaming(label, task.init):
        parameters = _floating(jax.eval_shape(task.init, key))
    with blaming(label, task.init_state):
        state = jax.eval_shape(task.init_state, key) if task.init_state else None
    with blaming(label, task.make_batch):
        batch = jax.eval_shape(lambda train: first_batch(task, train), task.train)
    with blaming(label, task.loss):
        _check_loss(task, parameters, state, batch, training=True)
    for split in splits.values():
        part = jax.eval_shape(lambda data: first_examples(data, 512), split)
        with blaming(label, task.loss):
            _check_loss(task, parameters, state, part, training=False)
        with blaming(label, task.metric):
            _scalar(jax.eval_shape(task.measure, parameters, state, part, key), "metric")
    if task.tensors is not None:
        with blaming(label):
            tensors_of(task)
    check_finite(task)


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
