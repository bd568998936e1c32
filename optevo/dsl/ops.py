"""The table of ops, from which the parser, the engines, the algebra and the exports all derive.

A primitive op has a `kernel`, whose first argument is an array library. Any other op has a
`definition` in the language itself, and so needs no code anywhere else.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, Flag, auto
from typing import Any

from optevo.dsl import kernels
from optevo.dsl.shapes import Shape, matrix_view


class Scope(Enum):
    """What a kernel is given. `Op.given` has the shapes for `TENSOR` and `GLOBAL`."""

    ELEMENT = auto()
    """Arrays of any shape."""
    TENSOR = auto()
    """One layer's part of each operand: a matrix of inputs by outputs, or a vector."""
    GLOBAL = auto()
    """The same, and the results for all tensors are summed."""
    ROLE = auto()
    """The tensor's role, in place of the operand."""


class Fact(Flag):
    """What the fingerprint and the algebra may assume of a primitive."""

    NONE = 0
    COMMUTATIVE = auto()
    IDEMPOTENT = auto()
    """f(x, x) is x."""
    ODD = auto()
    EVEN = auto()
    LINEAR = auto()
    NONNEGATIVE = auto()
    PARTIAL = auto()
    """Finite operands can give NaN or infinity other than by overflow."""
    POLE = auto()
    """Of a `PARTIAL` op: they can give infinity, and not only NaN."""
    LAYOUT = auto()
    """The result depends on the tensor's shape or role, and not on the operand's values."""


@dataclass(frozen=True, eq=False)
class Op:
    """One operation of the language.

    Attributes:
        parameters: One letter for each operand.
        symbolic: The SymPy form, given the `sympy` module and real operands. A primitive without
            one is an opaque function to the algebra.
        result: The result's shape, where it is not what the operands broadcast to.
        requires: The shapes that certain parameters must have.
        overloads: For an op on factors of either side, each valid list of operand shapes and then
            the result's.
        cost: Rough time on a CPU for each number, in additions, apart from any `products`.
        products: The multiply-adds in its matrix products, from a layer's rows and columns, and
            then the side of each factor that it takes or gives.
    """

    name: str
    parameters: str
    summary: str
    kernel: Callable[..., Any] | None = None
    definition: str | None = None
    symbolic: Callable[..., Any] | None = None
    facts: Fact = Fact.NONE
    scope: Scope = Scope.ELEMENT
    result: Shape | None = None
    requires: tuple[tuple[str, Shape], ...] = ()
    overloads: tuple[tuple[Shape, ...], ...] = ()
    aliases: tuple[str, ...] = ()
    symbol: str | None = None
    cost: float = 1.0
    products: Callable[..., float] | None = None

    @property
    def arity(self) -> int:
        return len(self.parameters)

    @property
    def short_name(self) -> str:
        return min((self.name, *self.aliases), key=len)

    def given(self, shapes: Sequence[Shape]) -> list[Shape]:
        """What operands of these shapes are broadcast to, for a kernel beyond `Scope.ELEMENT`."""
        pairs = zip(self.parameters, shapes, strict=True)
        required = dict(self.requires)
        return [required.get(name, max(shape, Shape.TREE)) for name, shape in pairs]


def _defined(name: str, parameters: str, definition: str, **rest: Any) -> Op:
    return Op(name, parameters, rest.pop("summary", definition), definition=definition, **rest)


def _function(name: str, summary: str, facts: Fact, cost: float, sympy_name: str = "") -> Op:
    """An element-wise function that the array libraries and SymPy already have."""
    return Op(
        name,
        "x",
        summary,
        lambda xp, x: getattr(xp, name)(x),
        symbolic=lambda sp, x: getattr(sp, sympy_name or name.replace("arc", "a"))(x),
        facts=facts,
        cost=cost,
    )


def _per_tensor(
    name: str, summary: str, kernel: Any, result: Shape, facts: Fact, cost: float = 2, **rest: Any
) -> Op:
    rest |= {"facts": facts, "scope": Scope.TENSOR, "result": result, "cost": cost}
    return Op(name, "x", summary, kernel, **rest)


def _iteration(rows: int, columns: int) -> float:
    """The products of one Newton-Schulz step."""
    short, long = sorted((rows, columns))
    return short**2 * (2 * long + short)


def _orthogonalization(rows: int, columns: int) -> float:
    short, long = sorted((rows, columns))
    return min(5 * _iteration(rows, columns), short**2 * (4 * long + 14 * short))


def _role(name: str, summary: str, kernel: Callable[..., Any]) -> Op:
    facts = Fact.LAYOUT | Fact.NONNEGATIVE
    return Op(name, "x", summary, kernel, facts=facts, scope=Scope.ROLE, result=Shape.TENSOR)


def _comparison(name: str, symbol: str, kernel: Callable[..., Any], facts: Fact) -> Op:
    return Op(name, "xy", f"1 where x {symbol} y, and else 0", kernel, facts=facts, symbol=symbol)


def _on_factors(name: str, parameters: str, summary: str, kernel: Any, **rest: Any) -> Op:
    """An op on factors of one side. Unless it has a `result`, it gives another of that side."""
    overloads = tuple(
        (*[side] * len(parameters), rest.get("result", side)) for side in (Shape.LEFT, Shape.RIGHT)
    )
    overloads += rest.pop("also", ())
    return Op(name, parameters, summary, kernel, scope=Scope.TENSOR, overloads=overloads, **rest)


_ODD, _EVEN, _PARTIAL, _NONNEGATIVE = Fact.ODD, Fact.EVEN, Fact.PARTIAL, Fact.NONNEGATIVE
_POLE = Fact.PARTIAL | Fact.POLE
_FACTORS = ("l", Shape.LEFT), ("r", Shape.RIGHT)
_EXTREMUM = Fact.COMMUTATIVE | Fact.IDEMPOTENT

# fmt: off
_PAPER = (
    _function("abs", "absolute value", _EVEN | _NONNEGATIVE, 1, "Abs"),
    _defined("negative", "x", "-1 * x"),
    _defined("identity", "x", "x"),
    _function("sign", "-1, 0 or 1", _ODD, 1),
    _defined("square", "x", "x * x"),
    _defined("cube", "x", "x * x * x"),
    Op("sqrt", "x", "square root of abs(x)", lambda xp, x: xp.sqrt(xp.abs(x)),
       symbolic=lambda sp, x: sp.sqrt(sp.Abs(x)), facts=_EVEN | _NONNEGATIVE, cost=2),
    Op("cbrt", "x", "real cube root", lambda xp, x: xp.cbrt(x),
       symbolic=lambda sp, x: sp.sign(x) * sp.cbrt(sp.Abs(x)), facts=_ODD, cost=30),
    _defined("reciprocal", "x", "1 / x"),
    _function("exp", "e to the power x", _NONNEGATIVE, 2),
    _defined("exp2", "x", f"exp(x * {math.log(2)!r})", summary="2 to the power x"),
    _defined("exp10", "x", f"exp(x * {math.log(10)!r})", summary="10 to the power x"),
    Op("expm1", "x", "exp(x) - 1, accurate near 0", lambda xp, x: xp.expm1(x),
       symbolic=lambda sp, x: sp.exp(x) - 1, cost=3),
    Op("log", "x", "natural logarithm of abs(x)", lambda xp, x: xp.log(xp.abs(x)),
       symbolic=lambda sp, x: sp.log(sp.Abs(x)), facts=_EVEN | _POLE, cost=3),
    _defined("log2", "x", f"log(x) / {math.log(2)!r}", summary="base-2 logarithm of abs(x)"),
    _defined("log10", "x", f"log(x) / {math.log(10)!r}", summary="base-10 logarithm of abs(x)"),
    Op("log1p", "x", "natural logarithm of abs(1 + x), accurate near 0",
       lambda xp, x: xp.log1p(xp.where(x < -1, -2 - x, x)),
       symbolic=lambda sp, x: sp.log(sp.Abs(1 + x)), facts=_POLE, cost=4),
    _function("sin", "sine", _ODD, 10),
    _function("cos", "cosine", _EVEN, 10),
    _function("tan", "tangent", _ODD, 20),
    _function("arcsin", "inverse sine; NaN outside [-1, 1]", _ODD | _PARTIAL, 40),
    _function("arccos", "inverse cosine; NaN outside [-1, 1]", _PARTIAL | _NONNEGATIVE, 40),
    _function("arctan", "inverse tangent", _ODD, 20),
    _function("sinh", "hyperbolic sine", _ODD, 5),
    _function("cosh", "hyperbolic cosine", _EVEN | _NONNEGATIVE, 3),
    _function("tanh", "hyperbolic tangent", _ODD, 2),
    _function("arcsinh", "inverse of sinh", _ODD, 8),
    _function("arccosh", "inverse of cosh; NaN below 1", _PARTIAL | _NONNEGATIVE, 8),
    _function("arctanh", "inverse of tanh; NaN outside [-1, 1]", _ODD | _POLE, 8),
    Op("add", "xy", "x + y", lambda xp, x, y: x + y,
       symbolic=lambda sp, x, y: x + y, facts=Fact.COMMUTATIVE, symbol="+"),
    _defined("subtract", "xy", "x + -y", summary="x - y", symbol="-"),
    Op("multiply", "xy", "x * y", lambda xp, x, y: x * y,
       symbolic=lambda sp, x, y: x * y, facts=Fact.COMMUTATIVE, symbol="*"),
    Op("divide", "xy", "x / y, and 0 where y is 0", kernels.divide,
       symbolic=lambda sp, x, y: sp.Piecewise((0, sp.Eq(y, 0)), (x / y, True)), symbol="/", cost=2),
    Op("power", "xy", "x ** y; NaN for a fractional power of a negative x", lambda xp, x, y: x**y,
       symbolic=lambda sp, x, y: x**y, facts=_POLE, symbol="**", aliases=("pow",), cost=20),
    Op("maximum", "xy", "the larger, element by element", lambda xp, x, y: xp.maximum(x, y),
       symbolic=lambda sp, x, y: sp.Max(x, y), facts=_EXTREMUM, aliases=("max",)),
    Op("minimum", "xy", "the smaller, element by element", lambda xp, x, y: xp.minimum(x, y),
       symbolic=lambda sp, x, y: sp.Min(x, y), facts=_EXTREMUM, aliases=("min",)),
    _per_tensor("norm", "Euclidean norm of each tensor", lambda xp, x: xp.sqrt(xp.sum(x * x)),
                Shape.TENSOR, _EVEN | _NONNEGATIVE),
    _defined("global_norm", "x", "sqrt(dot(x, x))"),
    Op("dot", "xy", "sum of x * y over all weights", lambda xp, x, y: xp.sum(x * y),
       facts=Fact.COMMUTATIVE, scope=Scope.GLOBAL, result=Shape.SCALAR),
    _defined("cosine_sim", "xy", "dot(x, y) / global_norm(x) / global_norm(y)"),
    _defined("clip_by_global_norm", "xc", "x * minimum(1, c / global_norm(x))",
             requires=(("c", Shape.SCALAR),), aliases=("clip",)),
    _defined("interpolate", "xya", "(1 - a) * x + a * y",
             requires=(("a", Shape.SCALAR),), aliases=("interp",)),
    _defined("get_pi", "", repr(math.pi)),
    _defined("get_e", "", repr(math.e)),
    _defined("get_eps", "", "1e-8"),
)

_MATRIX = (
    _per_tensor("mean", "mean of each tensor", lambda xp, x: xp.mean(x), Shape.TENSOR, Fact.LINEAR),
    _per_tensor("rms", "root mean square of each tensor", lambda xp, x: xp.sqrt(xp.mean(x * x)),
                Shape.TENSOR, _EVEN | _NONNEGATIVE),
    _role("is_matrix", "1 for a layer's matrix or kernel, 0 for a bias, a gain or a scalar",
          lambda xp, role: float(role != "vector")),
    _per_tensor("rows", "number of the layer's inputs; 1 for a vector",
                lambda xp, x: float(matrix_view(x.shape)[0]), Shape.TENSOR,
                Fact.LAYOUT | _NONNEGATIVE, 1),
    _per_tensor("columns", "number of the layer's outputs; a vector's length",
                lambda xp, x: float(matrix_view(x.shape)[1]), Shape.TENSOR,
                Fact.LAYOUT | _NONNEGATIVE, 1),
    _per_tensor("row_mean", "mean of each row; of a vector, its mean",
                kernels.row_mean, Shape.ROW, Fact.LINEAR),
    _per_tensor("column_mean", "mean of each column; of a vector, the vector",
                kernels.column_mean, Shape.COLUMN, Fact.LINEAR),
    _per_tensor("orthogonalize", "singular values taken to about 1; a vector gets norm 1",
                kernels.orthogonalize, Shape.TREE, _ODD, 15, products=_orthogonalization),
    _per_tensor("left_gram", "x @ x.T; empty for a vector",
                kernels.left_gram, Shape.LEFT, _EVEN, 1, products=lambda r, c, n: n * n * c),
    _per_tensor("right_gram", "x.T @ x; empty for a vector",
                kernels.right_gram, Shape.RIGHT, _EVEN, 1, products=lambda r, c, n: n * n * r),
    Op("precondition", "xlr", "l ** -1/4 @ x @ r ** -1/4, as matrix powers; a vector is unchanged",
       kernels.precondition, scope=Scope.TENSOR, result=Shape.TREE, requires=_FACTORS,
       products=lambda r, c, *sides: sum(n * r * c + 6000 * n * n for n in sides if n <= 512)),
    Op("solve", "xlr", "x between damped inverses of l and r, in blocks; a vector is unchanged",
       kernels.solve, scope=Scope.TENSOR, result=Shape.TREE, requires=_FACTORS,
       products=lambda r, c, *sides: sum(12 * min(n, 64) * r * c for n in sides if n <= 512)),
)

_CHOICE = (
    _comparison("less", "<", lambda xp, x, y: 1.0 * (x < y), _NONNEGATIVE),
    _defined("greater", "xy", "less(y, x)", summary="1 where x > y, and else 0", symbol=">"),
    _comparison("less_equal", "<=", lambda xp, x, y: 1.0 * (x <= y), _NONNEGATIVE),
    _defined("greater_equal", "xy", "less_equal(y, x)", summary="1 where x >= y, and else 0",
             symbol=">="),
    _comparison("equal", "==", lambda xp, x, y: 1.0 * (x == y), _NONNEGATIVE | Fact.COMMUTATIVE),
    _defined("not_equal", "xy", "1 - equal(x, y)", summary="1 where x != y, and else 0",
             symbol="!="),
    Op("remainder", "xy", "x % y, with the sign of y, and 0 where y is 0", kernels.remainder,
       symbol="%", cost=10),
    Op("where", "cxy", "x where c is not 0, and else y",
       lambda xp, c, x, y: xp.where(c != 0, x, y)),
    _role("is_embedding", "1 for a look-up table, tied to the head or not, and else 0",
          lambda xp, role: float(role == "embedding")),
    _role("is_head", "1 for the matrix that makes the model's output, and else 0",
          lambda xp, role: float(role == "head")),
)

_ALGEBRA = (
    _on_factors("matmul", "xy", "matrix product; an empty factor acts as the identity",
                kernels.matmul, symbol="@", products=lambda r, c, n, *_: n * r * c,
                also=((Shape.LEFT, Shape.TREE, Shape.TREE), (Shape.TREE, Shape.RIGHT, Shape.TREE))),
    _on_factors("transpose", "f", "the factor with rows and columns exchanged", lambda xp, f: f.T,
                facts=Fact.LINEAR),
    _per_tensor("left_identity", "the identity matrix, with a side of rows(x)",
                kernels.left_identity, Shape.LEFT, Fact.LAYOUT | _NONNEGATIVE, 1),
    _per_tensor("right_identity", "the identity matrix, with a side of columns(x)",
                kernels.right_identity, Shape.RIGHT, Fact.LAYOUT | _NONNEGATIVE, 1),
    _on_factors("trace", "f", "sum of the diagonal", lambda xp, f: xp.sum(xp.diagonal(f)),
                result=Shape.TENSOR, facts=Fact.LINEAR),
    _on_factors("largest_eigenvalue", "f", "an estimate of its size, from below",
                kernels.largest_eigenvalue, result=Shape.TENSOR, facts=_EVEN | _NONNEGATIVE,
                cost=8, products=lambda r, c, n: 2 * n**3),
    _on_factors("eigenbasis", "fq", "the basis q, one step nearer to the eigenvectors of f",
                kernels.eigenbasis, products=lambda r, c, n, *_: 3 * n**3 + 600 * n * n),
    Op("newton_schulz", "xabc", "x with each singular value s taken to a s + b s^3 + c s^5",
       kernels.newton_schulz, scope=Scope.TENSOR, result=Shape.TREE, cost=3, products=_iteration,
       requires=tuple((name, Shape.SCALAR) for name in "abc")),
)
# fmt: on

_SETS = {"paper": _PAPER, "matrix": _MATRIX, "choice": _CHOICE, "algebra": _ALGEBRA}
OPS = {op.name: op for ops in _SETS.values() for op in ops}
OP_SETS = {name: tuple(op.name for op in ops) for name, ops in _SETS.items()}
SPELLINGS = {spelling: op for op in OPS.values() for spelling in (op.name, *op.aliases)}
PRIMITIVES = tuple(op for op in OPS.values() if op.kernel)
