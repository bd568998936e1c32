"""Digests by which a later run can tell that a task's data or code has changed."""

import re
from collections.abc import Iterator
from hashlib import sha256
from typing import Any

import jax
import numpy as np

from optevo.proxy_tasks.arguments import first_batch
from optevo.proxy_tasks.task import Task, Tree


def data_digest(task: Task) -> str:
    return _digest((task.train, task.validation, task.test), "")


def code_digest(task: Task) -> str:
    """Of what the task computes, not how it is written. It may change with the version of JAX."""

    def one_step(train: Tree, example: Tree, key: jax.Array, count: jax.Array) -> Tree:
        parameters, state = task.init(key), task.init_state(key) if task.init_state else None
        batch = first_batch(task, train)
        return (
            task.loss_and_state(parameters, state, batch, key, training=True),
            task.loss_and_state(parameters, state, example, key, training=False),
            task.measure(parameters, state, example, key),
            task.schedule(count) if callable(task.schedule) else None,
        )

    example = jax.tree.map(lambda array: array[: task.batch_size], task.validation)
    return _of_trace(task, jax.make_jaxpr(one_step)(task.train, example, jax.random.key(0), 0))


def gradient_digest(task: Task) -> str | None:
    """A custom derivative can change while the loss stays as it was.

    None for a task that calls back into Python, where a trace cannot see what it does.
    """

    def gradient(train: Tree, key: jax.Array) -> Tree:
        state = task.init_state(key) if task.init_state else None
        differentiate = jax.grad(task.loss_and_state, has_aux=True)
        return differentiate(task.init(key), state, first_batch(task, train), key, training=True)

    traced = jax.make_jaxpr(gradient)(task.train, jax.random.key(0))
    return None if re.search(r"\b(pure|io)_callback\[", str(traced)) else _of_trace(task, traced)


def _of_trace(task: Task, traced: Any) -> str:
    # Without addresses, layout and the names of functions, which a trip to a worker can change.
    text = re.sub(r"\b(name|jvp|fwd|bwd)=[^\s\]]+|0x[0-9a-f]+|\s", "", str(traced.jaxpr))
    named = task.schedule if isinstance(task.schedule, str) else ""
    return _digest(list(_constants(traced)), f"{task.steps} {task.batch_size} {named} {text}")


def _constants(traced: Any) -> Iterator[Any]:
    """The arrays that a function and those that it calls close over, which its text leaves out."""
    yield from getattr(traced, "consts", ())
    for equation in getattr(traced, "eqns", ()):
        yield from (each.val for each in equation.invars if hasattr(each, "val"))
        for inner in equation.params.values():
            for branch in inner if isinstance(inner, tuple) else [inner]:
                yield from _constants(branch)


def _digest(arrays: Tree, text: str) -> str:
    digest = sha256(text.encode())
    for leaf in jax.tree.leaves(arrays):
        is_key = isinstance(leaf, jax.Array) and jax.numpy.issubdtype(
            leaf.dtype, jax.dtypes.prng_key
        )
        array = np.asarray(jax.random.key_data(leaf) if is_key else leaf)
        digest.update(f"{array.dtype} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()[:16]
