"""Finds a NaN or an infinity in a task's data, which would make every optimizer diverge."""

import jax
import numpy as np

from optevo.errors import InputError
from optevo.proxy_tasks.arguments import first_batch
from optevo.proxy_tasks.task import Task, Tree


def check_finite(task: Task) -> None:
    """One that the loss masks out is no fault."""
    for name in ("train", "validation", "test"):
        split = getattr(task, name)
        for path, leaf in jax.tree.leaves_with_path(split):
            array = np.atleast_1d(leaf) if hasattr(leaf, "dtype") and leaf.dtype.kind == "f" else 0
            bad = np.argwhere(~np.isfinite(array))
            if len(bad) and _spoils(task, name, leaf, int(bad[0][0])):
                kind = "NaN" if np.isnan(array[tuple(bad[0])]) else "infinite"  # type: ignore[index]
                raise InputError(
                    f"task {task.name!r}: {name}{jax.tree_util.keystr(path)} is {kind} in example "
                    f"{bad[0][0]}, at index {bad[0].tolist()}; fill it in or drop the example"
                )


def _spoils(task: Task, name: str, leaf: Tree, example: int) -> bool:
    split, key, training = getattr(task, name), jax.random.key(0), name == "train"
    if training and task.make_batch:  # Whichever examples it draws are then like this one.
        filled = np.broadcast_to(np.atleast_1d(leaf)[example], np.shape(leaf))
        batch = first_batch(
            task, jax.device_put(jax.tree.map(lambda x: filled if x is leaf else x, split))
        )
    else:
        rows = (example + np.arange(task.batch_size)) % len(leaf)
        batch = jax.device_put(jax.tree.map(lambda array: array[rows], split))
    state = task.init_state(key) if task.init_state else None
    differentiate = jax.value_and_grad(task.loss_and_state, has_aux=True)
    (loss, _), gradient = differentiate(task.init(key), state, batch, key, training=training)
    return not all(np.isfinite(x).all() for x in [loss, *jax.tree.leaves(gradient) * training])
