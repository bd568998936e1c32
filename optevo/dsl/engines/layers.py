"""Calls a kernel on each layer of a weight tensor, however its library stores it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from optevo.dsl.ops import Op, Scope
from optevo.dsl.shapes import Shape
from optevo.dsl.tensors import Tensor


def canonical(tensor: Tensor) -> Tensor:
    """The description of an array that is already in the tensor's canonical form."""
    shape = tensor.stack + tensor.layer
    axes = tuple(range(len(tensor.stack), len(shape)))
    return Tensor(shape, tensor.role, axes[:-1], axes[-1:])


def per_layer(op: Op, tensor: Tensor, operands: Sequence[Any], shapes: Sequence[Shape]) -> Any:
    """Operands have the arrays' shapes of `Shape.stored`. A tree comes back in canonical form."""
    assert op.kernel
    if op.scope is Scope.ROLE:
        return jnp.full(tensor.stack, op.kernel(jnp, tensor.role))
    kernel: Any = partial(op.kernel, jnp)
    for _ in tensor.stack:
        kernel = jax.vmap(kernel, [0 if shape else None for shape in shapes])
    pairs = zip(operands, shapes, strict=True)
    return jnp.asarray(
        kernel(*(tensor.to_canonical(jnp, x) if shape is Shape.TREE else x for x, shape in pairs))
    )


def aligned(value: Any, shape: Shape, to: Shape, tensor: Tensor) -> Any:
    """A value of one shape, as an array that broadcasts to what a wider shape is stored as."""
    if shape is to or not shape or not jnp.ndim(value):
        return value
    if tensor.stack:
        own = shape.of(tensor.layer)
        missing = len(to.of(tensor.layer)) - len(own)
        value = value.reshape(tensor.stack + (1,) * missing + own)
    if to is not Shape.TREE:
        return value
    return tensor.from_canonical(jnp, jnp.broadcast_to(value, tensor.stack + tensor.layer))
