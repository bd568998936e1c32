"""The language in plain NumPy and float64, written from its description and not from its op table.

A value is a NumPy scalar, or a list with an array for each weight tensor. Those arrays have the
tensor's full shape, or are square if the list is one of `Factors`.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from optevo.dsl.analysis.typecheck import slot_shapes
from optevo.dsl.shapes import Shape


class Factors(list):
    pass


def _divide(x, y):
    return np.where(y == 0, 0.0, x / y)


_FROM_NUMPY = """abs negative sign square cbrt exp exp2 expm1 sin cos tan arcsin arccos arctan sinh
    cosh tanh arcsinh arccosh arctanh add subtract multiply power maximum minimum"""
ELEMENTWISE = {name: getattr(np, name) for name in _FROM_NUMPY.split()} | {
    "identity": lambda x: x,
    "cube": lambda x: x**3,
    "sqrt": lambda x: np.sqrt(abs(x)),
    "reciprocal": lambda x: _divide(1.0, x),
    "exp10": lambda x: 10.0**x,
    "log": lambda x: np.log(abs(x)),
    "log2": lambda x: np.log2(abs(x)),
    "log10": lambda x: np.log10(abs(x)),
    "log1p": lambda x: np.where(x > -1, np.log1p(x), np.log(abs(1 + x))),
    "divide": _divide,
    "interpolate": lambda x, y, a: (1 - a) * x + a * y,
    "remainder": lambda x, y: np.where(y == 0, 0.0, x - y * np.floor(x / y)),
    "where": lambda c, x, y: np.where(c == 0, y, x),
    "get_pi": lambda: np.pi,
    "get_e": lambda: np.e,
    "get_eps": lambda: 1e-8,
}
COMPARISONS = ("less", "greater", "less_equal", "greater_equal", "equal", "not_equal")
ELEMENTWISE |= {
    name: lambda x, y, name=name: np.float64(getattr(np, name)(x, y)) for name in COMPARISONS
}
ROLES = {
    "is_matrix": ("hidden", "embedding", "head"),
    "is_embedding": ("embedding",),
    "is_head": ("head",),
}


def _matrix(x):
    return x.reshape(-1, x.shape[-1] if x.ndim else 1)


def _has_factor(x, axis):
    side, other = _matrix(x).shape[:: -1 if axis else 1]
    return x.ndim > 1 and (side <= 512 or (side <= 4096 and side <= 5 * other))


def _mean_along(x, axis):
    matrix = _matrix(x)
    return np.broadcast_to(matrix.mean(axis, keepdims=True), matrix.shape).reshape(x.shape)


def _orthogonalize(x):
    """Newton-Schulz steps act on each singular value alone, so here they are applied to those."""
    size = np.sqrt(np.sum(x * x))
    if x.ndim < 2 or not np.isfinite(size):
        return _divide(x, size) if x.ndim < 2 else x * np.nan
    u, s, vt = np.linalg.svd(_matrix(x) / (size + 1e-8), full_matrices=False)
    for _ in range(5):
        s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
    return ((u * s) @ vt).reshape(x.shape)


def _newton_schulz(x, a, b, c):
    if not np.isfinite(x).all():
        return x * np.nan
    u, s, vt = np.linalg.svd(_matrix(x), full_matrices=False)
    return ((u * (a * s + b * s**3 + c * s**5)) @ vt).reshape(x.shape)


def _largest_eigenvalue(factor):
    if not np.isfinite(factor).all():
        return np.nan
    s = np.linalg.svd(factor, compute_uv=False)
    return np.sqrt(_divide(np.sum(s**8), np.sum(s**6)))


def _eigenbasis(factor, basis):
    """By Gram-Schmidt, which gives the signs that the language asks for."""
    identity = np.eye(len(factor))
    shifted = _divide(factor, abs(np.diag(factor)).sum()) + 1e-4 * identity
    result = shifted @ (basis if basis.any() else identity)
    for n, column in enumerate(result.T):
        for _ in range(2):
            column -= result[:, :n] @ (result[:, :n].T @ column)
        column /= np.linalg.norm(column)
    return result


def _product(x, y, weights):
    if isinstance(x, Factors) and isinstance(y, Factors):
        return Factors(map(np.matmul, x, y))
    if isinstance(x, Factors):
        pairs = zip(x, _full(y, weights), strict=True)
        return [(f @ _matrix(each)).reshape(each.shape) if f.size else each for f, each in pairs]
    pairs = zip(_full(x, weights), y, strict=True)
    return [(_matrix(each) @ f).reshape(each.shape) if f.size else each for each, f in pairs]


def _inverse_root(factor, side):
    if not np.isfinite(factor).all():
        return np.full((side, side), np.nan)
    _, s, vt = np.linalg.svd(np.broadcast_to(factor, (side, side)))
    return (vt.T * _divide(1.0, (s + 1e-5 * s[0]) ** 0.25)) @ vt


def _between(inverse, x, left, right):
    y = _matrix(x)
    if _has_factor(x, 0) and y.shape[0] <= 512:
        y = inverse(left, y.shape[0]) @ y
    if _has_factor(x, 1) and y.shape[1] <= 512:
        y = y @ inverse(right, y.shape[1])
    return y.reshape(x.shape)


def _damped_inverse(factor, side):
    """By way of one inverse of the whole, with what lies outside the blocks masked."""
    factor, block = np.broadcast_to(factor, (side, side)), np.arange(side) // 64
    kept = _divide(factor, np.diag(factor).mean()) * (block[:, None] == block)
    return np.linalg.inv(np.eye(side) + 5 * kept)


PER_TENSOR = {
    "norm": lambda x: np.sqrt(np.sum(x * x)),
    "mean": np.mean,
    "rms": lambda x: np.sqrt(np.mean(x * x)),
    "rows": lambda x: _matrix(x).shape[0],
    "columns": lambda x: _matrix(x).shape[1],
    "row_mean": lambda x: _mean_along(x, 1),
    "column_mean": lambda x: _mean_along(x, 0),
    "orthogonalize": _orthogonalize,
    "newton_schulz": _newton_schulz,
    "precondition": partial(_between, _inverse_root),
    "solve": partial(_between, _damped_inverse),
}
GRAMS = {
    "left_gram": lambda x: _matrix(x) @ _matrix(x).T if _has_factor(x, 0) else np.zeros((0, 0)),
    "right_gram": lambda x: _matrix(x).T @ _matrix(x) if _has_factor(x, 1) else np.zeros((0, 0)),
    "left_identity": lambda x: np.eye(_matrix(x).shape[0] * _has_factor(x, 0)),
    "right_identity": lambda x: np.eye(_matrix(x).shape[1] * _has_factor(x, 1)),
}
OF_FACTORS = {"trace": np.trace, "largest_eigenvalue": _largest_eigenvalue}
BETWEEN_FACTORS = {"transpose": np.transpose, "eigenbasis": _eigenbasis}
_COUNTING = ("identity", "add", "subtract", "remainder", "maximum", "minimum")
WHOLE_TREE = {
    "global_norm": np.linalg.norm,
    "dot": np.dot,
    "cosine_sim": lambda x, y: _divide(_divide(x @ y, np.linalg.norm(x)), np.linalg.norm(y)),
}


def flat(leaves):
    return np.concatenate([np.ravel(leaf) for leaf in leaves])


def _each(value, weights):
    return value if isinstance(value, list) else [value] * len(weights)


def _full(value, weights):
    return [x + np.zeros(w.shape) for x, w in zip(_each(value, weights), weights, strict=True)]


def _apply(op, operands, weights, roles=None):
    if op in ROLES:
        roles = roles or ["hidden" if leaf.ndim > 1 else "vector" for leaf in weights]
        return _full([float(role in ROLES[op]) for role in roles], weights)
    if op == "matmul":
        return _product(*operands, weights)
    if op in OF_FACTORS:
        return _full(list(map(OF_FACTORS[op], *operands)), weights)
    if op in BETWEEN_FACTORS:
        return Factors(map(BETWEEN_FACTORS[op], *operands))
    if op in ELEMENTWISE and any(isinstance(operand, Factors) for operand in operands):
        columns = [
            x if isinstance(x, Factors) else [np.ravel(each)[0] for each in _each(x, weights)]
            for x in operands
        ]
        return Factors(map(ELEMENTWISE[op], *columns))
    if op in ELEMENTWISE:
        if not any(isinstance(operand, list) for operand in operands):
            return np.float64(ELEMENTWISE[op](*operands))
        return list(map(ELEMENTWISE[op], *(_each(operand, weights) for operand in operands)))
    if op in WHOLE_TREE:
        return np.float64(WHOLE_TREE[op](*(flat(_full(each, weights)) for each in operands)))
    x = _full(operands[0], weights)
    if op == "clip_by_global_norm":
        shrink = np.minimum(1.0, _divide(operands[1], np.linalg.norm(flat(x))))
        return _apply("multiply", [operands[0], shrink], weights)
    if op in GRAMS:
        return Factors(map(GRAMS[op], x))
    factors = [_each(operand, weights) for operand in operands[1:]]
    return _full(list(map(PER_TENSOR[op], x, *factors)), weights)


def _zeros(shape, weights):
    if not shape.is_factor:
        return np.float64(0)
    gram = GRAMS["left_gram" if shape is Shape.LEFT else "right_gram"]
    return Factors(gram(np.zeros(leaf.shape)) for leaf in weights)


def trajectory(program, weights, gradients, disturb=lambda value: value, roles=None):
    """The flat weights after each step. `disturb` may look at or change each computed value."""
    weights = [np.float64(leaf) for leaf in weights]
    slots, history = [_zeros(shape, weights) for shape in slot_shapes(program)], []
    with np.errstate(all="ignore"):
        for count, gradient in enumerate(gradients, 1):
            numbers = {"lr": program.lr, "step": count, **dict(program.constants)}
            numbers["progress"] = (count - 1) / len(gradients)
            values = {name: np.float64(number) for name, number in numbers.items()}
            values[program.weights] = weights
            values[program.gradient] = [np.float64(leaf) for leaf in gradient]
            values.update(zip(program.slots, slots, strict=True))
            for target, op, operands in program.statements:
                given = [values[x] if isinstance(x, str) else np.float64(x) for x in operands]
                value = _apply(op, given, weights, roles)
                numbers = flat(_each(value, weights))
                whole = np.all((numbers % 1 == 0) & (abs(numbers) < 2**24))
                exact = op in (*ROLES, *COMPARISONS, "where") or (whole and op in _COUNTING)
                values[target] = value if exact else disturb(value)
            update, *slots = (values[name] for name in program.returns)
            weights = disturb(_apply("subtract", [weights, update], weights))
            history.append(flat(weights))
    return np.array(history)


class Expected(NamedTuple):
    """A trajectory, and how far from it another that is worked in float32 may honestly be."""

    weights: np.ndarray
    tolerance: np.ndarray
    """Infinite where rounding, overflow or underflow decides, and after a run has diverged."""

    @property
    def decided(self):
        """The share of the weights that are held to a close value or to NaN."""
        return np.mean(self.tolerance < 0.01 * (1 + abs(np.nan_to_num(self.weights))))

    def admits(self, actual):
        with np.errstate(invalid="ignore"):
            close = abs(actual - self.weights) <= self.tolerance
        same = (actual == self.weights) | (np.isnan(actual) & np.isnan(self.weights))
        return bool(np.all(close | same | np.isinf(self.tolerance)))


def expected(program, weights, gradients, roles=None) -> Expected:
    """The reference's result, with a tolerance found by shaking every value as rounding would."""
    rng = np.random.default_rng(0)
    in_range = True

    def watch(value):
        nonlocal in_range
        sizes = abs(flat(value) if isinstance(value, list) else np.array([value]))
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        in_range &= bool(np.all((sizes > 1e-31) & (sizes < 1e18)))
        return value

    def shake(value):
        if isinstance(value, list):
            return type(value)(map(shake, value))
        return value * (1 + 1e-6 * rng.standard_normal(np.shape(value)))

    def single(value):
        if isinstance(value, list):
            return type(value)(map(single, value))
        with np.errstate(over="ignore"):
            return np.float64(np.float32(value))

    exact = trajectory(program, weights, gradients, watch, roles)
    tolerance = 1e-5 * abs(np.nan_to_num(exact)) + 1e-6
    # Only true rounding makes a difference exactly 0, where a division is defined apart.
    for change in (shake, shake, shake, single):
        shaken = trajectory(program, weights, gradients, change, roles)
        same = (shaken == exact) | (np.isnan(shaken) & np.isnan(exact))
        with np.errstate(all="ignore"):
            gap = np.where(same, 0.0, np.nan_to_num(abs(shaken - exact), nan=np.inf, posinf=np.inf))
            tolerance = tolerance + 10 * gap
    # Once rounding decides one weight, a norm or a mean can carry that to all the others.
    chaotic = np.any(~(tolerance < 0.1 * (1 + abs(np.nan_to_num(exact)))), axis=1)
    diverged_before = np.append(False, ~np.isfinite(exact[:-1]).all(axis=1))
    tolerance[np.logical_or.accumulate(chaotic | diverged_before) | (not in_range)] = np.inf
    return Expected(exact, tolerance)
