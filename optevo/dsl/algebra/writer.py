"""From a piece of arithmetic to the other ways of writing it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import reduce
from itertools import combinations

import numpy as np
import sympy
from sympy import Add, Mul, Rational, S, Symbol

from optevo.dsl.algebra.arithmetic import Atom, Known, Power
from optevo.dsl.algebra.evaluation import Algebra
from optevo.dsl.algebra.forms import Expr, Form, Sign
from optevo.dsl.algebra.graph import RATE, Node, node, number, ordered
from optevo.dsl.execute import single
from optevo.dsl.program import FLOAT32_MAX
from optevo.dsl.shapes import Shape

# These bound the time that SymPy's factoring takes, which cannot be interrupted.
_MAX_TERMS = 10
_MAX_DEGREE = 6
_SMALLEST = float(np.finfo(np.float32).tiny)


class Unwritable(Exception):
    """The form has no short spelling in the language."""


class Writer:
    """Works on expressions whose operands are the `leaves`, which it does not look into.

    A form is first made a plain polynomial, in which a root, a sign or a reciprocal is one more
    symbol. No rearrangement of that can then undo a protected op.
    """

    def __init__(self, leaves: Mapping[Node, Known], slots: Sequence[Node] = ()) -> None:
        self.algebra = Algebra()
        self._leaves = {self.algebra.atom(known): leaf for leaf, known in leaves.items()}
        self._slots = slots
        self._written: dict[Expr, Node] = {}
        self._symbols: dict[tuple[Node, bool], Symbol] = {}
        self._meanings: dict[Symbol, tuple[Node, bool]] = {}
        """The node, and whether the symbol is its reciprocal."""
        for leaf in leaves:
            self.symbol(leaf)

    def form(self, root: Node, given: Mapping[Node, Form] | None = None) -> Form:
        forms = {leaf: atom.form for atom, leaf in self._leaves.items()} | dict(given or {})
        self.algebra.evaluate([root], forms)
        return forms[root]

    def ways(self, form: Form) -> list[Node]:
        """As it stands, multiplied out, and factored."""
        ways = []
        with suppress(Unwritable):
            ways.append(self.write(self.polynomial(form)))
        with suppress(Unwritable):
            flat = self.polynomial(self.algebra.expanded(form))
            ways.append(self.write(flat))
            if flat.is_Add and _may_factor(flat):
                ways.append(self.write(sympy.factor(flat)))
        return list(dict.fromkeys(ways))

    def symbol(self, value: Node, reciprocal: bool = False) -> Symbol:
        key = value, reciprocal
        if key not in self._symbols:
            self._symbols[key] = Symbol(f"x{len(self._symbols):03}")
            self._meanings[self._symbols[key]] = key
        return self._symbols[key]

    def polynomial(self, form: Form) -> Expr:
        if len(form.terms) > _MAX_TERMS:
            raise Unwritable
        return Add(
            *(
                Mul(coefficient, *map(self._factor, self.algebra.powers(monomial)))
                for monomial, coefficient in form.terms.items()
            )
        )

    def write(self, expr: Expr) -> Node:
        if expr not in self._written:
            self._written[expr] = self._sum(expr) if expr.is_Add else self._product(expr)
        return self._written[expr]

    def _sum(self, expr: Expr) -> Node:
        terms = sorted(expr.args, key=_position)
        if len(terms) > _MAX_TERMS:
            raise Unwritable
        for shorten in (self._mix_by_symbol, self._mix_by_number, self._collect):
            if (shorter := shorten(terms)) is not None:
                return self.write(shorter)
        return self.plus(self.write(Add(*terms[:-1])), terms[-1])

    def plus(self, first: Node, term: Expr) -> Node:
        if term.as_coeff_Mul()[0].p < 0:
            return node("subtract", first, self.write(-term))
        return node("add", first, self.write(term))

    def _base(self, atom: Atom) -> Expr:
        if atom.body:
            return self.polynomial(atom.body)
        if atom not in self._leaves:
            raise Unwritable
        return self.symbol(self._leaves[atom])

    def _factor(self, power: Power) -> Expr:
        atom, exponent, odd = power
        signed = isinstance(atom.sign, Sign)

        def of(op: str, inner: Expr, *rest: Node) -> Symbol:
            return self.symbol(node(op, self.write(inner), *rest))

        if abs(exponent) > _MAX_DEGREE:
            raise Unwritable
        if exponent < 0:
            return self.symbol(self.write(self._factor(Power(atom, -exponent, odd))), True)
        x = self._base(atom)
        if power.is_whole:
            return x**exponent
        if exponent == 0:
            return of("sign", x) ** (2 - (odd or not signed))
        if exponent.is_Integer:
            return x ** (exponent - 1) * of("abs", x)
        if exponent.q == 3:
            return of("cbrt", self._factor(Power(atom, exponent * 3, odd)))
        if exponent.q in (2, 4) and (exponent > 1 or (odd and signed)):
            whole = self._factor(Power(atom, exponent // 1, odd))
            return whole * self._factor(Power(atom, exponent % 1, False))
        if exponent in (S.Half, S.Half / 2):
            return of("sqrt", x if exponent == S.Half else of("sqrt", x))
        if not _is_exact(exponent):
            raise Unwritable
        size = of("power", of("abs", x) if signed else x, literal(exponent))
        return size * of("sign", x) if odd and signed else size

    def _product(self, expr: Expr) -> Node:
        """Where a factor is a sum, it takes or gives up a constant if that saves a statement."""
        coefficient, factors = expr.as_coeff_mul()
        inner = next((each for each in factors if each.is_Add), None)
        if inner is None:
            return self._multiplied(coefficient, factors)
        rest = [each for each in factors if each is not inner]
        scales = [S.One, coefficient, *(1 / term.as_coeff_Mul()[0] for term in inner.args)]
        ways = [
            self._multiplied(coefficient / scale, [inner * scale, *rest])
            for scale in dict.fromkeys(scales)
        ]
        leaves = set(self._leaves.values())
        return min(ways, key=lambda way: sum(bool(x.op) for x in ordered([way], leaves)))

    def _multiplied(self, coefficient: Rational, factors: Sequence[Expr]) -> Node:
        above: list[Node] = []
        below: list[Node] = []
        for factor in factors:
            base, exponent = factor.as_base_exp()
            value, reciprocal = self._meanings.get(base) or (self.write(base), False)
            (below if reciprocal else above).append(_to_the(value, exponent))
        above.sort(key=lambda each: (each is RATE, -each.shape))
        if not above:
            above, coefficient = [literal(coefficient)], S.One
        result = reduce(lambda x, y: node("multiply", x, y), above)
        result = reduce(lambda x, y: node("divide", x, y), below, result)
        return scaled(result, coefficient)

    def _mix_by_symbol(self, terms: Sequence[Expr]) -> Expr:
        """`x - a * x + a * y` is an interpolation."""
        if len(terms) < 3:
            return None
        factors = [Mul.make_args(term) for term in terms]
        for a, (weight, reciprocal) in list(self._meanings.items()):
            having = [term for term, each in zip(terms, factors, strict=True) if a in each]
            if reciprocal or weight.shape is not Shape.SCALAR or len(having) < 2:
                continue
            x = Add(*(term for term in terms if term not in having))
            y = x + Add(*(term / a for term in having))
            parts = len(Add.make_args(x)) + len(Add.make_args(y))
            if x != 0 and y != 0 and not y.has(a) and parts < len(terms):
                return self.symbol(node("interpolate", self.write(x), self.write(y), weight))
        return None

    def _mix_by_number(self, terms: Sequence[Expr]) -> Expr:
        """So are two terms whose coefficients add up to 1. The weight goes on a slot."""
        slots = [self.symbol(slot) for slot in self._slots]
        for pair in combinations((term.as_coeff_Mul() for term in terms), 2):
            (b, x), (a, y) = sorted(pair, key=lambda term: (term[1] in slots, term[0]))
            if a + b == 1:
                mix = node("interpolate", self.write(x), self.write(y), literal(a))
                return Add(*terms) - b * x - a * y + self.symbol(mix)
        return None

    def _collect(self, terms: Sequence[Expr]) -> Expr:
        """Take the commonest symbol or coefficient out of the terms that have it."""
        parts = [_parts(term) for term in terms]
        common, count = Counter(part for each in parts for part in each).most_common(1)[0]
        if count < 2:
            return None
        having = [term for term, each in zip(terms, parts, strict=True) if common in each]
        inner = Add(*(term / common for term in having))
        # SymPy would multiply a number straight back into a sum.
        inner = self.symbol(self.write(inner)) if common.is_Rational else inner
        return Add(*terms) - Add(*having) + common * inner


def literal(value: Rational) -> Node:
    if value.p and not _SMALLEST <= abs(Fraction(value.p, value.q)) <= FLOAT32_MAX:
        raise Unwritable
    return number(Fraction(value.p, value.q))


def scaled(value: Node, factor: Rational) -> Node:
    written = literal(factor)
    if abs(single(factor.p / factor.q)) == 1:
        return value if factor.p > 0 else node("negative", value)
    if not _is_exact(factor) and _is_exact(1 / factor):
        return node("divide", value, literal(1 / factor))
    return node("multiply", value, written)


def _is_exact(value: Rational) -> bool:
    """Whether the language reads its decimal as just this number."""
    return number(value.p / value.q) is literal(value)


def _to_the(value: Node, exponent: Rational) -> Node:
    if exponent > 3:
        return node("power", value, literal(exponent))
    return value if exponent == 1 else node("square" if exponent == 2 else "cube", value)


def _position(term: Expr) -> tuple[bool, bool, list[str]]:
    """Subtractions and numbers go last, and otherwise terms keep the order of their leaves."""
    names = sorted(symbol.name for symbol in term.free_symbols)
    return bool(term.as_coeff_Mul()[0].p < 0), term.is_Rational, names


def _parts(term: Expr) -> list[Expr]:
    coefficient, factors = term.as_coeff_mul()
    bases = [factor.as_base_exp()[0] for factor in factors]
    return bases if abs(coefficient) == 1 else [*bases, abs(coefficient)]


def _may_factor(expr: Expr) -> bool:
    """A cheap test: a product of two sums has each of its symbols in two terms or more."""
    counts = Counter(symbol for term in expr.args for symbol in term.free_symbols)
    if len(expr.args) < 3 or len(counts) > _MAX_DEGREE or min(counts.values()) < 2:
        return False
    return bool(sympy.total_degree(expr) <= _MAX_DEGREE)
