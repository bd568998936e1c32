"""How much arithmetic a task's training takes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax.extend.core import Jaxpr, jaxpr_as_fun, jaxprs_in_params

from optevo.proxy_tasks.own import first_batch
from optevo.proxy_tasks.task import Task, Tree


def training_flops(task: Task) -> float:
    """XLA's count of the operations in one gradient, times the steps. Nothing is compiled.

    The optimizer is left out. A `while_loop`, whose length is unknown, counts as one pass.
    """

    def gradient(parameters: Tree, state: Tree, batch: Tree, key: Any) -> Tree:
        differentiate = jax.value_and_grad(task.loss_and_state, has_aux=True)
        return differentiate(parameters, state, batch, key, training=True)

    key = jax.random.key(0)
    parameters = jax.eval_shape(task.init, key)
    state = jax.eval_shape(task.init_state, key) if task.init_state else None
    batch = jax.eval_shape(partial(first_batch, task), task.train)
    return task.steps * _flops(gradient, parameters, state, batch, key)


def _flops(function: Callable[..., Any], *arguments: Any) -> float:
    traced = jax.jit(function).trace(*arguments)
    once: float = traced.lower().cost_analysis().get("flops", 0.0)
    return once + _repeated_flops(traced.jaxpr.jaxpr)


def _repeated_flops(jaxpr: Jaxpr) -> float:
    """What XLA misses by counting the body of each `scan` once."""
    total = 0.0
    for equation in jaxpr.eqns:
        total += sum(map(_repeated_flops, jaxprs_in_params(equation.params)))
        if equation.primitive.name == "scan":
            body = equation.params["jaxpr"]
            total += (equation.params["length"] - 1) * _flops(jaxpr_as_fun(body), *body.in_avals)
    return total
