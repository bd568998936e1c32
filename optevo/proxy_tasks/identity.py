"""Digests by which a later run can tell that a task's data or code has changed."""

import re
from hashlib import sha256

import jax
import numpy as np

from optevo.proxy_tasks.own import first_batch
from optevo.proxy_tasks.task import Task, Tree


def data_digest(task: Task) -> str:
    return _digest((task.train, task.validation, task.test), "")


def code_digest(task: Task) -> str:
    """Of what the task computes, not how it is written. It may change with the version of JAX."""

    def one_step(train: Tree, key: jax.Array, count: jax.Array) -> Tree:
        state = task.init_state(key) if task.init_state else None
        batch = first_batch(task, train)
        loss = task.loss_and_state(task.init(key), state, batch, key, training=True)
        return loss, task.schedule(count) if callable(task.schedule) else None

    traced = jax.make_jaxpr(one_step)(task.train, jax.random.key(0), 0)
    text = re.sub(r" at 0x[0-9a-f]+", "", str(traced.jaxpr))
    named = task.schedule if isinstance(task.schedule, str) else ""
    return _digest(traced.consts, f"{task.steps} {task.batch_size} {named} {text}")


def _digest(arrays: Tree, text: str) -> str:
    digest = sha256(text.encode())
    for leaf in jax.tree.leaves(arrays):
        is_key = isinstance(leaf, jax.Array) and jax.numpy.issubdtype(
            leaf.dtype, jax.dtypes.prng_key
        )
        array = np.asarray(jax.random.key_data(leaf) if is_key else leaf)
        digest.update(f"{array.dtype} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()[:16]
