"""Calls a kernel on each layer of a weight tensor, however its library stores it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from optevo.dsl.analysis.typecheck import result_shape
from optevo.dsl.ops import Op, Scope
from optevo.dsl.shapes import Shape
from optevo.dsl.tensors import Tensor


def canonical(tensor: Tensor) -> Tensor:
    """The description of an array that holds the tensor's numbers in canonical order."""
    if _is_plain(tensor):
        return tensor
    shape = tensor.stack + tensor.layer
    axes = tuple(range(len(tensor.stack), len(shape)))
    return Tensor(shape, tensor.role, axes[:-1], axes[-1:])


def per_layer(op: Op, tensor: Tensor, operands: Sequence[Any], shapes: Sequence[Shape]) -> Any:
    """The operands and the result are arrays as in `Shape.stored`."""
    assert op.kernel
    if op.scope is Scope.ROLE:
        return jnp.full(tensor.stack, op.kernel(jnp, tensor.role))
    kernel: Any = partial(op.kernel, jnp)
    for _ in tensor.stack:
        kernel = jax.vmap(kernel, [0 if shape else None for shape in shapes])
    if op.result is Shape.TENSOR and _is_plain(tensor):
        # Merging a convolution's axes would change a sum's rounding, and so a stored run's replay.
        return jnp.asarray(kernel(*operands))
    pairs = zip(operands, shapes, strict=True)
    result = kernel(*(tensor.to_canonical(jnp, x) if s is Shape.TREE else x for x, s in pairs))
    return tensor.from_canonical(jnp, result) if result_shape(op, shapes) is Shape.TREE else result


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
    if _is_plain(tensor):
        return value.reshape(shape.of(tensor.shape))
    return tensor.from_canonical(jnp, jnp.broadcast_to(value, tensor.stack + tensor.layer))


def _is_plain(tensor: Tensor) -> bool:
    """Whether it is one layer whose last axis is the outputs."""
    plain = Tensor.of_shape(tensor.shape)
    return (tensor.inputs, tensor.outputs, tensor.view) == (plain.inputs, plain.outputs, ())
