"""What a task's loss is called with, for those that trace it without training."""

from functools import partial
from typing import Any

import jax

from optevo.proxy_tasks.task import Task, Tree


def first_examples(data: Tree, count: int) -> Tree:
    return jax.tree.map(lambda array: array[:count], data)


def first_batch(task: Task, train: Tree) -> Tree:
    if task.make_batch:
        return task.make_batch(train, jax.random.key(0), task.batch_size)
    return first_examples(train, task.batch_size)


def abstract_arguments(task: Task) -> tuple[Tree, Tree, Tree, Any]:
    """The shapes of the parameters, the state, a batch and a key."""
    key = jax.eval_shape(jax.random.key, 0)
    state = jax.eval_shape(task.init_state, key) if task.init_state else None
    batch = jax.eval_shape(partial(first_batch, task), task.train)
    return jax.eval_shape(task.init, key), state, batch, key
