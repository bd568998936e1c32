"""Values as SymPy polynomials whose coefficients are known to within some slack.

Every unknown `x` is a sign times a size. The size is a positive symbol, and the sign is -1, 0 or 1
and its own reciprocal. SymPy's own arithmetic then obeys the protected ops: `x / abs(x)` is
the sign, and `x / x` is the sign's square and not 1.
"""

from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

from sympy import Add, Mul, Rational, S, Symbol

Expr = Any
_LARGEST_ERROR = Rational(1, 1000)
"""However much slack there is, coefficients that differ by more than this share are different."""


class Sign(Symbol):  # type: ignore[misc]
    """-1, 0 or 1."""

    def _eval_power(self, exponent: Expr) -> Expr:
        return None if exponent == 2 else self if exponent % 2 else self**2


class Indicator(Symbol):  # type: ignore[misc]
    """0 or 1: the sign of something that is never negative."""

    def _eval_power(self, exponent: Expr) -> Expr:
        return self


class Form(NamedTuple):
    """A value.

    Attributes:
        slack: For each term of `expr`, how far rounding to float32 may have moved its coefficient.
        hazards: The results on its way that may be NaN, which not even a product with zero drops.
    """

    expr: Expr
    slack: Expr = S.Zero
    hazards: frozenset[Symbol] = frozenset()

    @property
    def terms(self) -> dict[Expr, Rational]:
        """The coefficient of each monomial."""
        return _terms(self.expr)

    def coefficient(self, monomial: Expr) -> "Form":
        return Form(self.terms[monomial], _terms(self.slack).get(monomial, S.Zero))

    @property
    def is_constant(self) -> bool:
        return bool(self.expr.is_Rational)

    @property
    def is_nonnegative(self) -> bool:
        return all(
            coefficient > 0 and not any(isinstance(each, Sign) for each in Mul.make_args(monomial))
            for monomial, coefficient in self.terms.items()
        )

    @property
    def is_positive(self) -> bool:
        return self.is_nonnegative and any(not each.has(Sign, Indicator) for each in self.terms)

    @property
    def is_sure(self) -> bool:
        """Whether the sign of every coefficient is known."""
        slack = _terms(self.slack)
        return all(abs(value) > slack.get(monomial, 0) for monomial, value in self.terms.items())

    def negated(self) -> "Form":
        return self._replace(expr=-self.expr)


def constant(value: float | Fraction, slack: float = 0.0) -> Form:
    """A float is read as its shortest decimal, so that 0.1 and 0.9 add up to 1."""
    exact = value if isinstance(value, Fraction) else Fraction(repr(value))
    return Form(Rational(exact.numerator, exact.denominator), Rational(slack))


def total(*forms: Form) -> Form:
    return Form(Add(*(each.expr for each in forms)), Add(*(each.slack for each in forms)))


def times(x: Form, y: Form) -> Form:
    """The product, multiplied out."""
    slack = [_product(a.slack, _size(b.expr)) for a, b in ((x, y), (y, x)) if a.slack != 0]
    return Form(_product(x.expr, y.expr), Add(*slack))


def agree(x: Form, y: Form) -> bool:
    """Whether the two have the same terms, with coefficients that are within their slack."""
    if x.terms.keys() != y.terms.keys():
        return False
    slack = _terms(x.slack + y.slack)
    return all(
        abs(value - y.terms[monomial]) <= min(slack.get(monomial, 0), abs(value) * _LARGEST_ERROR)
        for monomial, value in x.terms.items()
    )


def ratio(x: Form, y: Form) -> Form | None:
    """The constant that `y` is multiplied by to agree with `x`, if there is one."""
    if agree(x, y):
        return Form(S.One)
    if x.terms.keys() != y.terms.keys():
        return None

    def doubt(monomial: Expr) -> Rational:
        pair = x.coefficient(monomial), y.coefficient(monomial)
        return sum(each.slack / abs(each.expr) for each in pair)

    surest = min(x.terms, key=doubt)
    value = x.terms[surest] / y.terms[surest]
    factor = Form(value, abs(value) * doubt(surest))
    return factor if agree(x, times(y, factor)) else None


@lru_cache(maxsize=8192)
def _terms(expr: Expr) -> dict[Expr, Rational]:
    pairs = (term.as_coeff_Mul() for term in Add.make_args(expr))
    return {monomial: coefficient for coefficient, monomial in pairs if coefficient}


def _product(x: Expr, y: Expr) -> Expr:
    return Add(*(a * b for a in Add.make_args(x) for b in Add.make_args(y)))


def _size(expr: Expr) -> Expr:
    return Add(*(abs(coefficient) * monomial for monomial, coefficient in _terms(expr).items()))
