"""The ops that take more than a line. `xp` is an array library, and `x` one weight tensor."""

from typing import Any

from optevo.dsl.shapes import Shape, matrix_view

Array = Any

_BLOCK = 64
"""Solving in diagonal blocks of this side trained as well as solving whole, at a linear cost."""


def divide(xp: Any, x: Array, y: Array) -> Array:
    return xp.where(y == 0, 0.0, x / y)


def row_mean(xp: Any, x: Array) -> Array:
    return xp.mean(x.reshape(matrix_view(x.shape)), 1).reshape(Shape.ROW.of(x.shape))


def column_mean(xp: Any, x: Array) -> Array:
    return xp.mean(x.reshape(matrix_view(x.shape)), 0).reshape(Shape.COLUMN.of(x.shape))


def orthogonalize(xp: Any, x: Array) -> Array:
    """Five Newton-Schulz steps with Muon's coefficients, worked on the shorter side."""
    if x.ndim < 2:
        return divide(xp, x, xp.sqrt(xp.sum(x * x)))
    matrix = x.reshape(matrix_view(x.shape))
    tall = matrix.shape[0] > matrix.shape[1]
    y = matrix.T if tall else matrix
    y = y / (xp.sqrt(xp.sum(y * y)) + 1e-8)
    for _ in range(5):
        gram = y @ y.T
        y = 3.4445 * y + (-4.775 * gram + 2.0315 * (gram @ gram)) @ y
    return (y.T if tall else y).reshape(x.shape)


def left_gram(xp: Any, x: Array) -> Array:
    kept = x.reshape(matrix_view(x.shape))[: Shape.LEFT.of(x.shape)[0]]
    return kept @ kept.T


def right_gram(xp: Any, x: Array) -> Array:
    kept = x.reshape(matrix_view(x.shape))[:, : Shape.RIGHT.of(x.shape)[0]]
    return kept.T @ kept


def inverse_fourth_root(xp: Any, factor: Array) -> Array:
    """Damped relative to the largest eigenvalue, since float32 leaves the smallest as noise."""
    values, vectors = xp.linalg.eigh(factor)
    damped = xp.abs(values) + 1e-5 * xp.max(xp.abs(values))
    return (vectors * divide(xp, 1.0, damped**0.25)) @ vectors.T


def precondition(xp: Any, x: Array, left: Array, right: Array) -> Array:
    y = x.reshape(matrix_view(x.shape))
    if left.shape[0]:
        y = inverse_fourth_root(xp, left) @ y
    if right.shape[0]:
        y = y @ inverse_fourth_root(xp, right)
    return y.reshape(x.shape)


def damped_solve(xp: Any, factor: Array, y: Array) -> Array:
    side = factor.shape[0]
    relative = divide(xp, factor, xp.trace(factor) / side)
    damped = xp.diag(xp.ones_like(factor[0])) + 5 * relative
    blocks = [slice(start, start + _BLOCK) for start in range(0, side, _BLOCK)]
    return xp.concatenate([xp.linalg.solve(damped[each, each], y[each]) for each in blocks])


def solve(xp: Any, x: Array, left: Array, right: Array) -> Array:
    y = x.reshape(matrix_view(x.shape))
    if left.shape[0]:
        y = damped_solve(xp, left, y)
    if right.shape[0]:
        y = damped_solve(xp, right, y.T).T
    return y.reshape(x.shape)
