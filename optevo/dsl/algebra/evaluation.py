"""The form that any op gives, and so the form of any node."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import sympy
from sympy import Rational, S

from optevo.dsl.algebra.arithmetic import Arithmetic, Known
from optevo.dsl.algebra.forms import Expr, Form, agree, constant, times
from optevo.dsl.algebra.graph import Node, ordered
from optevo.dsl.analysis.deadline import check_time
from optevo.dsl.execute import call, single
from optevo.dsl.ops import OPS, Fact, Op, Scope

_POWERS = {
    "abs": (S.One, False),
    "sign": (S.Zero, True),
    "sqrt": (S.Half, False),
    "cbrt": (Rational(1, 3), True),
}
_NORMS = ("norm", "rms")
_ONE = Form(S.One)


class _Call(NamedTuple):
    op: Op
    operands: Sequence[Form]
    result: Form


class Algebra(Arithmetic):
    """Arithmetic and all other ops. A function of equal operands is one atom."""

    def __init__(self, deadline: float = math.inf) -> None:
        super().__init__(deadline)
        self._results: dict[tuple[Op, tuple[Form, ...]], Form] = {}
        self._calls: defaultdict[tuple[Op, frozenset[object]], list[_Call]] = defaultdict(list)
        self._origins: dict[Expr, _Call] = {}

    def evaluate(self, roots: Iterable[Node], forms: dict[Node, Form]) -> None:
        """Extend `forms`, which has the inputs, to `roots` and all that they are computed from."""
        for each in ordered(roots, forms):
            if each.value is not None:
                forms[each] = constant(each.value)
            else:
                # Zero has no side here, and yet its eigenbasis is the identity of one.
                side = [constant(float(each.shape))] * (each.op == "eigenbasis")
                forms[each] = self.call(OPS[each.op], *(forms[x] for x in each.operands), *side)

    def call(self, op: Op, *operands: Form) -> Form:
        if (op, operands) not in self._results:
            result = self._lift(call(op, operands, self._apply))
            if result.is_constant and all(each.is_constant for each in operands):
                result = self._rounded(result)
            self._results[op, operands] = result
        return self._results[op, operands]

    def _lift(self, value: Form | float) -> Form:
        return value if isinstance(value, Form) else constant(value)

    def _rounded(self, x: Form) -> Form:
        """The language folds numbers into a float32."""
        if not math.isfinite(value := single(float(x.expr))):
            return self._unknown(OPS["identity"], [x], Known.NOTHING, hazard=True)
        rounded = constant(value).expr
        return Form(rounded, x.slack + abs(rounded - x.expr), x.hazards)

    def _apply(self, op: Op, operands: Sequence[Form | float]) -> Form:
        check_time(self.deadline)
        if Fact.LAYOUT in op.facts:
            return self._unknown(op, [], Known.NONNEGATIVE)
        forms = [self._lift(each) for each in operands]
        result = self._primitive(op, [each._replace(hazards=frozenset()) for each in forms])
        return result._replace(hazards=result.hazards.union(*(each.hazards for each in forms)))

    def _primitive(self, op: Op, operands: list[Form]) -> Form:
        x, y = operands[0], operands[-1]
        match op.name:
            case "add":
                return self.add(x, y) or self._unknown(op, operands, Known.NOTHING)
            case "multiply":
                return self.multiply(x, y)
            case "divide":
                return self.multiply(x, self.power(y, S.NegativeOne, True))
            case name if name in _POWERS:
                return self.power(x, *_POWERS[name])
            case "where" if x.is_constant or self.equal(operands[1], y):
                return operands[1] if x.terms else y
            case _ if op.scope is Scope.ELEMENT and x.is_constant and y.is_constant:
                return self._of_numbers(op, operands)
            case "power" if y.is_constant and is_plain_power(Known.of(x), y.expr):
                return self.power(x, y.expr, bool(y.expr % 2 == 1)) if y.terms else _ONE
            case "expm1":
                return self._primitive(OPS["add"], [self._apply(OPS["exp"], [x]), _ONE.negated()])
            case "log1p":
                return self._primitive(OPS["log"], [self._primitive(OPS["add"], [x, _ONE])])
            case "dot":
                return self._of_tensors(op, [self.multiply(x, y)])
        if op.name in _NORMS or (Fact.EVEN in op.facts and op.scope is Scope.ELEMENT):
            operands = [self.power(x, *_POWERS["abs"])]
        return self._function(op, operands) if op.symbolic else self._of_tensors(op, operands)

    def _of_numbers(self, op: Op, operands: list[Form]) -> Form:
        assert op.kernel
        values = np.array([float(each.expr) for each in operands])
        # An op without a symbolic form jumps, and a slack as wide as its jump would match anything.
        nudges = np.diag([float(each.slack) * bool(op.symbolic) for each in operands])
        with np.errstate(all="ignore"):
            result = float(op.kernel(np, *values))
            slack = np.nansum([abs(op.kernel(np, *(values + each)) - result) for each in nudges])
        if not math.isfinite(result + slack):
            return self._unknown(op, operands, Known.NOTHING, hazard=True)
        return constant(result, float(slack))

    def _function(self, op: Op, operands: list[Form]) -> Form:
        x, y = operands[0], operands[-1]
        if Fact.IDEMPOTENT in op.facts and self.equal(x, y):
            return x
        inner = self._origins.get(x.expr)
        if inner and op.arity == 1 and _undoes(op, inner.op):
            return inner.operands[0]
        chosen, known, real = _as_sympy_has_it(op, *map(_assumption, operands))
        if chosen is not None:
            return operands[chosen]
        known = max(known, Known(Fact.NONNEGATIVE in op.facts))
        return self._unknown(op, operands, known, hazard=Fact.PARTIAL in op.facts and not real)

    def _of_tensors(self, op: Op, operands: list[Form]) -> Form:
        x = operands[0]
        if not x.terms and op.result and not op.result.is_factor:
            return x
        nonnegative = Fact.NONNEGATIVE in op.facts or (_is_homogeneous(op) and x.is_nonnegative)
        return self._unknown(op, operands, Known(nonnegative))

    def _unknown(self, op: Op, operands: list[Form], known: Known, hazard: bool = False) -> Form:
        """The atom for this call: a new one, unless it follows from an earlier call's."""
        similar = self._calls[op, frozenset(map(self.outline, operands))]
        for earlier in similar:
            if factor := self._factor(op, operands, earlier.operands):
                return times(factor, earlier.result)._replace(hazards=earlier.result.hazards)
        atom = self.atom(known)
        result = atom.form._replace(hazards=frozenset([atom.size] * hazard))
        similar.append(_Call(op, operands, result))
        self._origins[result.expr] = similar[-1]
        return result

    def _factor(self, op: Op, operands: Sequence[Form], earlier: Sequence[Form]) -> Form | None:
        """What the result for the `earlier` operands is multiplied by, to give that for these."""
        if _is_homogeneous(op):
            return self.ratio(operands[0], earlier[0])
        now, then = ([self.expanded(x) for x in each] for each in (operands, earlier))
        if all(map(agree, now, then)):
            return _ONE
        if Fact.COMMUTATIVE in op.facts and all(map(agree, now, then[::-1])):
            return _ONE
        if op.facts & (Fact.ODD | Fact.EVEN) and agree(now[0].negated(), then[0]):
            return _ONE.negated() if Fact.ODD in op.facts else _ONE
        return None


def is_plain_power(base: Known, exponent: Rational) -> bool:
    """Whether `**` is finite for every such base, and so follows the rules of exponents."""
    if exponent < 0:
        return base is Known.POSITIVE
    return exponent % 1 == 0 or base is not Known.NOTHING


def _is_homogeneous(op: Op) -> bool:
    """Whether a constant factor can be taken out. A norm's operand has lost its sign by then."""
    return Fact.LINEAR in op.facts or op.name in ("dot", *_NORMS)


def _assumption(x: Form) -> str:
    if not x.terms:
        return "zero"
    if x.is_nonnegative:
        return "positive" if x.is_positive else "nonnegative"
    return ("real", "nonpositive", "negative")[Known.of(x.negated())]


@cache
def _as_sympy_has_it(op: Op, *assumptions: str) -> tuple[int | None, Known, bool]:
    """For operands of these signs: which of them the result is, its sign, and if it is finite."""
    assert op.symbolic
    symbols = [
        S.Zero if assumed == "zero" else sympy.Dummy(**{assumed: True}) for assumed in assumptions
    ]
    result = op.symbolic(sympy, *symbols)
    chosen = symbols.index(result) if result in symbols else None
    known = Known(bool(result.is_nonnegative) + bool(result.is_positive))
    return chosen, known, bool(result.is_real)


@cache
def _undoes(outer: Op, inner: Op) -> bool:
    if not outer.symbolic or not inner.symbolic or inner.arity > 1:
        return False
    x = sympy.Dummy(real=True)
    return bool(outer.symbolic(sympy, inner.symbolic(sympy, x)) == x)
