"""The ops that take more than a line. `xp` is an array library, and `x` one layer."""

from typing import Any

from optevo.dsl.shapes import Shape, matrix_view

Array = Any

_MOST_FACTORIZED = 512
"""`precondition` and `solve` factorize at every step, and so leave a longer side alone."""

_BLOCK = 64
"""Solving in diagonal blocks of this side trained as well as solving whole, at a linear cost."""


def divide(xp: Any, x: Array, y: Array) -> Array:
    return xp.where(y == 0, 0.0, x / y)


def remainder(xp: Any, x: Array, y: Array) -> Array:
    return xp.where(y == 0, 0.0, x % y)


def row_mean(xp: Any, x: Array) -> Array:
    return xp.mean(x.reshape(matrix_view(x.shape)), 1).reshape(Shape.ROW.of(x.shape))


def column_mean(xp: Any, x: Array) -> Array:
    return xp.mean(x.reshape(matrix_view(x.shape)), 0).reshape(Shape.COLUMN.of(x.shape))


def orthogonalize(xp: Any, x: Array) -> Array:
    """Five Newton-Schulz steps with Muon's coefficients, worked on the shorter side.

    A long matrix takes several steps on its Gram matrix alone. More than three lose digits,
    and in half precision more than one.
    """
    if x.ndim < 2:
        return divide(xp, x, xp.sqrt(xp.sum(x * x)))
    matrix = x.reshape(matrix_view(x.shape))
    tall = matrix.shape[0] > matrix.shape[1]
    y = matrix.T if tall else matrix
    y = y / (xp.sqrt(xp.sum(y * y)) + 1e-8)
    linear = xp.diag(3.4445 * xp.ones_like(y[:, 0]))
    is_long = 2 * y.shape[1] > 3 * y.shape[0] and y.dtype.itemsize > 2
    for steps in (2, 3) if is_long else (1,) * 5:
        gram = y @ y.T
        whole = factor = linear - 4.775 * gram + 2.0315 * (gram @ gram)
        for _ in range(steps - 1):
            gram = factor @ gram @ factor
            factor = linear - 4.775 * gram + 2.0315 * (gram @ gram)
            whole = factor @ whole
        y = whole @ y
    return (y.T if tall else y).reshape(x.shape)


def symmetric(gram: Array) -> Array:
    """A product can round its two halves differently, and a rule that iterates may magnify that."""
    return (gram + gram.T) * 0.5


def left_gram(xp: Any, x: Array) -> Array:
    kept = x.reshape(matrix_view(x.shape))[: Shape.LEFT.of(x.shape)[0]]
    return symmetric(kept @ kept.T)


def right_gram(xp: Any, x: Array) -> Array:
    kept = x.reshape(matrix_view(x.shape))[:, : Shape.RIGHT.of(x.shape)[0]]
    return symmetric(kept.T @ kept)


def newton_schulz(xp: Any, x: Array, a: Array, b: Array, c: Array) -> Array:
    """Worked on the shorter side."""
    matrix = x.reshape(matrix_view(x.shape))
    tall = matrix.shape[0] > matrix.shape[1]
    gram = matrix.T @ matrix if tall else matrix @ matrix.T
    factor = b * gram + c * (gram @ gram)
    higher = matrix @ factor if tall else factor @ matrix
    return (a * matrix + higher).reshape(x.shape)


def matmul(xp: Any, x: Array, y: Array) -> Array:
    if x.shape == (0, 0):
        return y
    return x if y.shape == (0, 0) else x @ y


def left_identity(xp: Any, x: Array) -> Array:
    return xp.diag(xp.ones_like(x.reshape(-1)[: Shape.LEFT.of(x.shape)[0]]))


def right_identity(xp: Any, x: Array) -> Array:
    return xp.diag(xp.ones_like(x.reshape(-1)[: Shape.RIGHT.of(x.shape)[0]]))


def largest_eigenvalue(xp: Any, factor: Array) -> Array:
    """The root of sum(s ** 8) / sum(s ** 6) over the singular values, which takes two products."""
    size = xp.sum(xp.abs(factor))  # Powers of the factor itself would soon underflow.
    unit = divide(xp, factor, size)
    gram = unit.T @ unit
    length = xp.sum(xp.diagonal(gram))
    second = divide(xp, gram, length)
    fourth = second @ second
    ratio = divide(xp, xp.sum(fourth * fourth), xp.sum(fourth * second))
    return size * xp.sqrt(length * ratio)


def eigenbasis(xp: Any, factor: Array, basis: Array) -> Array:
    """One step of orthogonal iteration. A basis of zeros, as a slot starts, is the identity.

    The shift keeps the old basis where the factor is singular, which rounding would else decide.
    """
    if not factor.shape[0]:
        return basis
    start = xp.where(xp.all(basis == 0), xp.diag(xp.ones_like(basis[0])), basis)
    unit = divide(xp, factor, xp.sum(xp.abs(xp.diagonal(factor))))
    q, r = xp.linalg.qr(unit @ start + 1e-4 * start)
    return xp.where(xp.diagonal(r) < 0, -q, q)


def inverse_fourth_root(xp: Any, factor: Array) -> Array:
    """Damped relative to the largest eigenvalue, since float32 leaves the smallest as noise."""
    values, vectors = xp.linalg.eigh(factor)
    damped = xp.abs(values) + 1e-5 * xp.max(xp.abs(values))
    return (vectors * divide(xp, 1.0, damped**0.25)) @ vectors.T


def precondition(xp: Any, x: Array, left: Array, right: Array) -> Array:
    y = x.reshape(matrix_view(x.shape))
    if 0 < left.shape[0] <= _MOST_FACTORIZED:
        y = inverse_fourth_root(xp, left) @ y
    if 0 < right.shape[0] <= _MOST_FACTORIZED:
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
    if 0 < left.shape[0] <= _MOST_FACTORIZED:
        y = damped_solve(xp, left, y)
    if 0 < right.shape[0] <= _MOST_FACTORIZED:
        y = damped_solve(xp, right, y.T).T
    return y.reshape(x.shape)
