"""Applies a program directly to arrays, so that JAX can trace and compile that one program."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from optevo.dsl.analysis.typecheck import slot_shapes
from optevo.dsl.execute import execute
from optevo.dsl.ops import Op, Scope
from optevo.dsl.program import LR, STEP, Program
from optevo.dsl.shapes import Shape

Value = Any
"""A scalar, or a list with one array for each weight tensor."""


def initial_slots(program: Program, weights: Sequence[jax.Array]) -> list[Value]:
    return [
        jnp.zeros((), jnp.result_type(float))
        if shape is Shape.SCALAR
        else [jnp.zeros(shape.of(leaf.shape), _working_type(leaf)) for leaf in weights]
        for shape in slot_shapes(program)
    ]


def step(
    program: Program,
    weights: Sequence[jax.Array],
    gradient: Sequence[jax.Array],
    slots: Sequence[Value],
    *,
    lr: Any,
    count: Any,
    constants: Mapping[str, Any],
) -> tuple[list[jax.Array], list[Value]]:
    """The update and the next slots. `count` starts at 1, and `constants` override defaults."""
    inputs = {
        program.weights: [leaf.astype(_working_type(leaf)) for leaf in weights],
        program.gradient: [leaf.astype(_working_type(leaf)) for leaf in gradient],
        LR: jnp.asarray(lr, float),
        STEP: jnp.asarray(count, float),
        **dict(zip(program.slots, slots, strict=True)),
        **{name: jnp.asarray(value, float) for name, value in constants.items()},
    }
    update, *following = execute(program, inputs, partial(_apply, inputs[program.weights]))
    return _like(list(weights), update), list(map(_like, slots, following))


def _apply(weights: list[jax.Array], op: Op, operands: Sequence[Value]) -> Value:
    assert op.kernel
    if op.scope is Scope.ELEMENT:
        if not any(isinstance(operand, list) for operand in operands):
            return op.kernel(jnp, *operands)
        columns = [_spread(operand, weights) for operand in operands]
    else:
        columns = [
            operand if name in dict(op.requires) else _like(weights, operand)
            for name, operand in zip(op.parameters, operands, strict=True)
        ]
    results = [jnp.asarray(op.kernel(jnp, *leaves)) for leaves in zip(*columns, strict=True)]
    return sum(results, jnp.zeros(())) if op.scope is Scope.GLOBAL else results


def _spread(value: Value, leaves: list[jax.Array]) -> list[Any]:
    return value if isinstance(value, list) else [value] * len(leaves)


def _like(model: Value, value: Value) -> Value:
    """`value` with the shapes and types of `model`."""
    if isinstance(model, list):
        return list(map(_like, model, _spread(value, model)))
    return jnp.broadcast_to(jnp.asarray(value, model.dtype), model.shape)


def _working_type(leaf: jax.Array) -> Any:
    """Half precision would lose a slow average altogether, so rules run in float32 at least."""
    return jnp.promote_types(leaf.dtype, jnp.float32)
