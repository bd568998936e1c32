"""A JAX task's description of its weight tensors."""

import jax

from optevo.dsl.tensors import Tensor
from optevo.proxy_tasks.task import Task


def tensors_of(task: Task) -> tuple[Tensor, ...]:
    """In the order of the leaves of its parameters."""
    leaves = jax.tree.leaves(jax.eval_shape(task.init, jax.random.key(0)))
    return tuple(Tensor.of_shape(leaf.shape) for leaf in leaves)
