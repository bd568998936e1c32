"""What an optax transformation needs beside its rule. Exported files carry copies of this."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from optevo.dsl.program import EVAL_WEIGHTS
from optevo.errors import InputError


def evaluation_weights(state: Any, params: Any, kind: type[tuple[Any, Any]]) -> Any:
    """`params`, replaced by the evaluation weights in each state of that `kind` within `state`."""
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kind))
    if not (states := [node for node in nodes if isinstance(node, kind)]):
        raise InputError("this is not the optimizer's state: call eval_params(state, params)")
    leaves, structure = jax.tree.flatten(params)
    for count, slots in (each for each in states if EVAL_WEIGHTS in each[1]):
        # By leaves, since NNX wraps the state and the parameters in different classes.
        held = jax.tree.leaves(slots[EVAL_WEIGHTS], lambda x: isinstance(x, optax.MaskedNode))
        if len(held) != len(leaves):
            raise InputError("eval_params takes the same parameters as init")
        started = jax.tree.leaves(count)[0] > 0
        leaves = [
            w if isinstance(x, optax.MaskedNode) else jnp.where(started, x, w).astype(w.dtype)
            for x, w in zip(held, leaves, strict=True)
        ]
    return jax.tree.unflatten(structure, leaves)


def progress_after(updates: Any, total_steps: Any) -> Any:
    # Without the barrier XLA multiplies by a reciprocal, and 20 of 200 steps fall short of 0.1.
    barrier: Any = jax.lax.optimization_barrier
    total = barrier(jnp.asarray(total_steps, float))
    return jnp.minimum(updates / total, 1.0)
