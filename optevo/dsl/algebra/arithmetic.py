"""Sums, products and powers of forms, and the test of whether two forms are equal.

A product of sums is not multiplied out. Each sum becomes an atom, so that it can cancel against
its own root or absolute value, and only a comparison looks inside.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from enum import IntEnum
from functools import reduce
from typing import NamedTuple

from sympy import Mul, Rational, S, Symbol

from optevo.dsl.algebra.forms import (
    Expr,
    Form,
    Indicator,
    Sign,
    agree,
    constant,
    ratio,
    times,
    total,
)
from optevo.dsl.analysis.deadline import GaveUp, check_time

_MAX_TERMS = 64
_MAX_BITS = 256


class Known(IntEnum):
    """What is known of a value's sign."""

    NOTHING = 0
    NONNEGATIVE = 1
    POSITIVE = 2

    @staticmethod
    def of(form: Form) -> "Known":
        return Known(form.is_nonnegative + form.is_positive)


@dataclass(frozen=True, eq=False)
class Atom:
    """An unknown. If it stands for a sum, `body` is that, and `width` bounds its terms."""

    index: int
    size: Symbol
    sign: Expr
    body: Form | None
    width: int

    @property
    def form(self) -> Form:
        return Form(self.sign * self.size)


class Power(NamedTuple):
    """`abs(atom) ** exponent * sign(atom) ** odd`, and zero where the atom is."""

    atom: Atom
    exponent: Rational
    odd: bool

    @property
    def expr(self) -> Expr:
        return self.atom.size**self.exponent * self.atom.sign ** (2 - self.odd)

    @property
    def is_whole(self) -> bool:
        """Whether this is the atom multiplied by itself some number of times."""
        fits = not isinstance(self.atom.sign, Sign) or self.odd == bool(self.exponent % 2)
        return bool(self.exponent.is_Integer and self.exponent > 0 and fits)


class Arithmetic:
    """Holds the atoms. Forms can be combined or compared only with others from the same one."""

    def __init__(self, deadline: float = math.inf) -> None:
        self.deadline = deadline
        self._atoms: dict[Symbol, Atom] = {}
        self._sums: defaultdict[frozenset[Expr], list[Atom]] = defaultdict(list)
        self._powers: dict[Expr, list[Power]] = {}
        self._expansions: dict[Form, Form] = {}

    def atom(self, known: Known, body: Form | None = None) -> Atom:
        """A new unknown."""
        index = len(self._atoms)
        sign = (Sign(f"s{index}"), Indicator(f"i{index}"), S.One)[known]
        width = sum(map(self._width, body.terms)) if body else 1
        atom = Atom(index, Symbol(f"a{index}", positive=True), sign, body, width)
        self._atoms.update({atom.size: atom, sign: atom})
        return atom

    def powers(self, monomial: Expr) -> list[Power]:
        """The factors of a monomial, the oldest atom first."""
        if monomial not in self._powers:
            exponents = {} if monomial == 1 else dict(monomial.as_powers_dict())
            atoms = sorted({self._atoms[each] for each in exponents}, key=lambda atom: atom.index)
            self._powers[monomial] = [
                Power(atom, S(exponents.get(atom.size, 0)), exponents.get(atom.sign) == 1)
                for atom in atoms
            ]
        return self._powers[monomial]

    def add(self, x: Form, y: Form) -> Form | None:
        """None where rounding decides whether a term cancels."""
        result = total(x, y)
        flat = self.expanded(result)
        if not result.is_sure or not flat.is_sure:
            return None
        return self._factored(flat if len(flat.terms) < len(result.terms) else result)

    def multiply(self, x: Form, y: Form) -> Form:
        if x.is_constant or y.is_constant:
            return times(x, y)
        return self._opened(_bounded(times(self._as_term(x), self._as_term(y))))

    def power(self, x: Form, exponent: Rational, odd: bool) -> Form:
        """`abs(x) ** exponent * sign(x) ** odd`, and zero where `x` is."""
        if not x.terms:
            return Form(S.Zero)
        term = self._as_term(x)
        (monomial,) = term.terms
        raised = (
            Power(each.atom, each.exponent * exponent, each.odd and odd).expr
            for each in self.powers(monomial)
        )
        factor = _raised(term.coefficient(monomial), exponent, odd)
        return self._opened(_bounded(times(factor, Form(Mul(*raised)))))

    def expanded(self, x: Form) -> Form:
        """With products of sums multiplied out, unless that gives too many terms."""
        check_time(self.deadline)
        if x not in self._expansions:
            self._expansions[x] = total(*(self._expanded_term(x, each) for each in x.terms))
        return self._expansions[x]

    def equal(self, x: Form, y: Form) -> bool:
        if x.hazards != y.hazards:
            return False
        x, y = self.expanded(x), self.expanded(y)
        if agree(x, y):
            return True
        lowest: defaultdict[Symbol, Rational] = defaultdict(int)
        for monomial in (*x.terms, *y.terms):
            for atom, exponent, _ in self.powers(monomial):
                if atom.body:
                    lowest[atom.size] = min(lowest[atom.size], exponent)
        # Sizes are never zero, so both sides may be multiplied by their denominators.
        common = Form(Mul(*(size**-exponent for size, exponent in lowest.items())))
        return common.expr != 1 and agree(*(self.expanded(times(z, common)) for z in (x, y)))

    def ratio(self, x: Form, y: Form) -> Form | None:
        """The constant that `y` is multiplied by to give `x`, if there is one."""
        return ratio(self.expanded(x), self.expanded(y)) if x.hazards == y.hazards else None

    def outline(self, x: Form) -> frozenset[Expr]:
        """A key that the multiples of a form share."""
        return frozenset(self.expanded(x).terms)

    def _as_term(self, x: Form) -> Form:
        """`x` as a single term. Sums that differ by a constant factor share their atom."""
        if len(x.terms) == 1:
            return x
        x = x._replace(hazards=frozenset())
        similar = self._sums[self.outline(x)]
        for atom in similar:
            if atom.body and (factor := self.ratio(x, atom.body)):
                return times(factor, atom.form)
        negative = self.expanded(x).negated().is_nonnegative
        body = x.negated() if negative else x
        similar.append(self.atom(max(Known.of(body), Known.of(self.expanded(body))), body))
        return similar[-1].form.negated() if negative else similar[-1].form

    def _opened(self, term: Form) -> Form:
        """A multiple of a sum's atom, as that sum again."""
        for monomial in term.terms:
            for atom, _, _ in self.powers(monomial):
                if atom.body and monomial == atom.form.expr:
                    return times(term.coefficient(monomial), atom.body)
        return term

    def _factored(self, x: Form) -> Form:
        """With the factors that all terms share taken out."""
        if len(x.terms) < 2:
            return x
        common = set.intersection(*(set(self.powers(monomial)) for monomial in x.terms))
        if not common:
            return x
        rest = total(*(self._opened(self._without(x, each, common)) for each in x.terms))
        if not rest.is_sure:
            return x
        return self.multiply(Form(Mul(*(each.expr for each in common))), self._factored(rest))

    def _without(self, x: Form, monomial: Expr, dropped: set[Power]) -> Form:
        kept = (each.expr for each in self.powers(monomial) if each not in dropped)
        return times(x.coefficient(monomial), Form(Mul(*kept)))

    def _expanded_term(self, x: Form, monomial: Expr) -> Form:
        if 1 < self._width(monomial) <= _MAX_TERMS:
            # The newest first, as what is inside it may cancel against the other factors.
            for each in reversed(self.powers(monomial)):
                if each.atom.body and each.is_whole:
                    rest = self._without(x, monomial, {each})
                    return self.expanded(reduce(times, [each.atom.body] * each.exponent, rest))
        return times(x.coefficient(monomial), Form(monomial))

    def _width(self, monomial: Expr) -> int:
        whole = [each for each in self.powers(monomial) if each.atom.body and each.is_whole]
        width = math.prod(each.atom.width ** int(min(each.exponent, 8)) for each in whole)
        return min(width, _MAX_TERMS + 1)


def _raised(factor: Form, exponent: Rational, odd: bool) -> Form:
    size = abs(factor.expr)
    if abs(size.p.bit_length() - size.q.bit_length()) * max(1, abs(exponent)) > 2 * _MAX_BITS:
        raise GaveUp
    if size == 1 or (exponent.is_Integer and abs(exponent) <= _MAX_TERMS):
        result = Form(size**exponent)
    else:
        result = _approximately(float(size) ** float(exponent))
    slack = result.slack + abs(exponent) * result.expr * factor.slack / size
    return Form(-result.expr if odd and factor.expr < 0 else result.expr, slack)


def _bounded(term: Form) -> Form:
    """Each squaring doubles the digits of a fraction, so a long one is cut short."""
    ((monomial, value),) = term.terms.items()
    bits = value.p.bit_length(), value.q.bit_length()
    if max(bits) <= _MAX_BITS:
        return term
    if abs(bits[0] - bits[1]) > 2 * _MAX_BITS:
        raise GaveUp
    short = _approximately(float(value))
    slack = short.slack + Rational(float(term.coefficient(monomial).slack))
    return Form(short.expr * monomial, slack * monomial)


def _approximately(value: float) -> Form:
    return constant(float(f"{value:.15g}"), abs(value) * 1e-14)
