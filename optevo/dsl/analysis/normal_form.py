"""A normal form for values, in which expressions that plain algebra makes equal are identical.

A value is a sum of terms, and a term is a coefficient times factors. A factor stands for
`abs(x) ** exponent * sign(x) ** odd` where its atom `x` is not zero, and for zero where it is.
That matches the protected ops, so `x / abs(x)` and `x / sqrt(x * x)` are `sign(x)`, and
`x / x` is not 1. Products of sums are not multiplied out: a sum becomes an atom instead.

A program can recover from a NaN or an infinity (`tanh(log(0))` is -1), so no rule here may change
where they arise. Where one would, the result is a new atom.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from hashlib import blake2b
from typing import NamedTuple

from optevo.dsl.execute import single
from optevo.dsl.ops import Fact, Op, Scope


class Atom(NamedTuple):
    """A value that the normal form does not look into. Atoms are ordered by their digests."""

    digest: str
    nonnegative: bool = False
    partial: bool = False
    """It may be NaN, so not even a product with zero may drop it."""
    slots: frozenset[str] = frozenset()
    """The digests of the slots that it depends on."""
    expanded: "Value | None" = None
    """The sum that it stands for, if it does."""
    infinite: bool = False
    """It is `partial`, and may be infinite too. Its factors then have positive exponents."""


class Factor(NamedTuple):
    atom: Atom
    exponent: float
    odd: bool


Monomial = tuple[Factor, ...]


class Value:
    """A sum of terms. Compare values by `digest`."""

    def __init__(self, terms: Iterable[tuple[Monomial, float]]) -> None:
        self.terms = sorted(
            (monomial, coefficient)
            for monomial, coefficient in terms
            if coefficient or any(factor.atom.partial for factor in monomial)
        )

    # Two atoms with one digest stand for one sum, so comparing atoms must not compare these.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    @cached_property
    def digest(self) -> str:
        return digest(
            [
                (_rounded(coefficient), [(f.atom.digest, f.exponent + 0.0, f.odd) for f in factors])
                for factors, coefficient in self.terms
            ]
        )

    @property
    def atoms(self) -> list[Atom]:
        return [factor.atom for monomial, _ in self.terms for factor in monomial]

    @property
    def partial(self) -> bool:
        return any(atom.partial for atom in self.atoms)

    @property
    def infinite(self) -> bool:
        return any(atom.infinite for atom in self.atoms)

    @property
    def slots(self) -> frozenset[str]:
        return frozenset[str]().union(*(atom.slots for atom in self.atoms))

    @property
    def nonnegative(self) -> bool:
        return all(c >= 0 and not any(f.odd for f in monomial) for monomial, c in self.terms)

    @property
    def positive(self) -> bool:
        return bool(self.terms) and not self.terms[0][0] and self.nonnegative

    def scaled(self, by: float) -> "Value":
        return Value((monomial, coefficient * by) for monomial, coefficient in self.terms)


def digest(*parts: object) -> str:
    return blake2b(repr(parts).encode(), digest_size=12).hexdigest()


def of_atom(atom: Atom) -> Value:
    return Value([(_alone(atom), 1.0)])


def lift(value: Value | float) -> Value:
    if isinstance(value, Value):
        return value
    return Value([((), value)]) if math.isfinite(value) else _opaque(repr(value), [], _POLE)


def apply(op: Op, operands: Sequence[Value | float]) -> Value | float:
    """The normal form of a primitive's result, which is a float where it is a constant."""
    result = _apply(op, [lift(operand) for operand in operands])
    if not result.terms:
        return 0.0
    return result if result.terms[-1][0] else single(result.terms[0][1])


_POWERS = {"abs": (1, False), "sign": (0, True), "sqrt": (1 / 2, False), "cbrt": (1 / 3, True)}
_MAX_EXPONENT = 64
_POLE = Fact.PARTIAL | Fact.POLE
_NOISE = 1e-6
"""What is left of a difference this small may be nothing but the rounding of its constants."""


def _apply(op: Op, operands: list[Value]) -> Value:
    x, y = operands[0], operands[-1]
    match op.name:
        case "add":
            return _add(x, y)
        case "multiply":
            return _multiply(x, y)
        case "divide":
            return _divide(x, y)
        case "dot":
            return _function(op, Fact.LINEAR, [_multiply(x, y)])
        case "power":
            return _power(x, y)
        case "where" if not x.atoms or operands[1] == y:
            return operands[1] if x.terms else y
        case name if name in _POWERS:
            return _raise(x, *_POWERS[name])
    return _function(op, op.facts, operands)


def _add(x: Value, y: Value) -> Value:
    sums = dict(x.terms)
    for monomial, b in y.terms:
        a = sums.get(monomial)
        if a is not None and a * b <= 0:
            noise = 0 < abs(a + b) < _NOISE * abs(b)
            if noise or any(factor.atom.infinite for factor in monomial):
                return _opaque("add", sorted([x, y], key=_by_digest))
        sums[monomial] = (a or 0.0) + b
    return Value(sums.items())


def _divide(x: Value, y: Value) -> Value:
    if not y.terms:
        return y
    if x.partial and y.atoms and not y.positive:
        # NaN / 0 is 0 but NaN * (1 / 0) is NaN, so they agree only if a NaN x makes y NaN too.
        above, below = ({factor.atom for factor in _as_term(each)[0]} for each in (x, y))
        if any(atom.partial for atom in above - below):
            return _opaque("divide", [x, y])
    return _multiply(x, _raise(y, -1, True))


def _power(x: Value, y: Value) -> Value:
    if not y.terms:
        return lift(1.0)
    if not y.atoms and (exponent := y.terms[0][1]) in range(1, _MAX_EXPONENT):
        return _raise(x, exponent, exponent % 2 == 1)
    if x.positive or (x.nonnegative and y.nonnegative):
        return _opaque("power", [x, y], Fact.NONNEGATIVE)
    return _opaque("power", [x, y], Fact.PARTIAL if y.nonnegative else _POLE)


def _multiply(x: Value, y: Value) -> Value:
    if not x.atoms or not y.atoms:
        x, y = (y, x) if x.atoms else (x, y)
        return y.scaled(x.terms[0][1] if x.terms else 0.0)
    (left, a), (right, b) = _as_term(x), _as_term(y)
    factors = {factor.atom.digest: factor for factor in left}
    for factor in right:
        if other := factors.get(factor.atom.digest):
            factor = Factor(factor.atom, factor.exponent + other.exponent, factor.odd != other.odd)
        factors[factor.atom.digest] = factor
    return _from_term(tuple(sorted(factors.values())), a * b)


def _raise(x: Value, exponent: float, odd: bool) -> Value:
    """`abs(x) ** exponent * sign(x) ** odd`, and zero where `x` is."""
    if not any(coefficient for _, coefficient in x.terms):
        return x
    monomial, coefficient = _as_term(x)
    if abs(math.log2(abs(coefficient)) * exponent) > 512 or (exponent <= 0 and x.infinite):
        return _opaque(f"power {exponent} {odd}", [x])
    size = abs(coefficient) ** exponent
    factors = tuple(Factor(f.atom, f.exponent * exponent, f.odd and odd) for f in monomial)
    return _from_term(factors, math.copysign(size, coefficient) if odd else size)


def _function(op: Op, facts: Fact, operands: list[Value]) -> Value:
    scale = 1.0
    if Fact.LAYOUT in facts:
        operands = []
    elif facts & (Fact.LINEAR | Fact.ODD | Fact.EVEN):
        lead = _leading(operands[0])
        scale = lead if Fact.LINEAR in facts else math.copysign(1, lead)
        if not operands[0].terms and Fact.EVEN not in facts and op.scope is not Scope.ELEMENT:
            return operands[0]
        operands = [operands[0].scaled(1 / scale)]
    elif Fact.COMMUTATIVE in facts:
        operands = sorted(operands, key=_by_digest)
        if Fact.IDEMPOTENT in facts and operands[0] == operands[1]:
            return operands[0]
    result = _opaque(op.name, operands, facts)
    return result if Fact.EVEN in facts else result.scaled(scale)


def _opaque(name: str, operands: Sequence[Value], facts: Fact = Fact.NONE) -> Value:
    atoms = [atom for operand in operands for atom in operand.atoms]
    return of_atom(
        Atom(
            digest(name, [operand.digest for operand in operands]),
            Fact.NONNEGATIVE in facts,
            Fact.PARTIAL in facts or any(atom.partial for atom in atoms),
            frozenset[str]().union(*(atom.slots for atom in atoms)),
            infinite=Fact.POLE in facts or any(atom.infinite for atom in atoms),
        )
    )


def _as_term(x: Value) -> tuple[Monomial, float]:
    """`x` as a single term. Sums that differ by a constant factor share their atom."""
    if len(x.terms) == 1:
        return x.terms[0]
    lead = _leading(x)
    unit = x.scaled(1 / lead)
    atom = Atom(unit.digest, unit.nonnegative, unit.partial, unit.slots, unit, unit.infinite)
    return _alone(atom), lead


def _from_term(monomial: Monomial, coefficient: float) -> Value:
    if len(monomial) == 1:
        atom = monomial[0].atom
        if atom.expanded and monomial == _alone(atom):
            return atom.expanded.scaled(coefficient)
    return Value([(monomial, coefficient)])


def _alone(atom: Atom) -> Monomial:
    return (Factor(atom, 1.0, not atom.nonnegative),)


def _by_digest(x: Value) -> str:
    return x.digest


def _leading(x: Value) -> float:
    return next((coefficient for _, coefficient in x.terms if coefficient), 1.0)


def _rounded(coefficient: float) -> tuple[float, int]:
    """To float32's 24 bits, but without its range, which a ratio of coefficients may pass."""
    mantissa, exponent = math.frexp(coefficient)
    if not math.isfinite(mantissa):
        return mantissa, exponent
    mantissa, carry = math.frexp(round(mantissa * 2**24) / 2**24)
    return mantissa + 0.0, exponent + carry
