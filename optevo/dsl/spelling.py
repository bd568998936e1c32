"""How one op and its operands are written, with no more brackets than Python needs."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from optevo.dsl.ops import OPS

Operand = str | float
"""A variable's name, or a number."""

_COMPARISON, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(6)
_BINDING = {"+": _SUM, "-": _SUM, "**": _POWER} | dict.fromkeys("*/%@", _PRODUCT)
_OPERAND_BINDINGS = {_POWER: (_ATOM, _SIGN), _COMPARISON: (_SUM, _SUM)}
"""Powers group from the right, and `a < b < c` is not `(a < b) < c`."""


class Spelled(NamedTuple):
    text: str
    binding: int
    reads: frozenset[Operand]

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


@lru_cache(maxsize=16384)
def flat_line(target: str, op: str, operands: tuple[Operand, ...]) -> str:
    return f"{target} = {call(op, [leaf(each) for each in operands]).text}"


def leaf(operand: Operand) -> Spelled:
    if isinstance(operand, str):
        return Spelled(operand, _ATOM, frozenset([operand]))
    # Neither a NumPy number's type nor the sign of -0.0 may reach the text.
    return Spelled(repr(float(operand) + 0.0), _SIGN if operand < 0 else _ATOM, frozenset())


def call(name: str, operands: Sequence[Spelled]) -> Spelled:
    op = OPS[name]
    reads = frozenset[Operand]().union(*(operand.reads for operand in operands))
    if name == "identity":
        return operands[0]
    if name == "negative" and reads:  # A minus before a bare number would parse as that number.
        return Spelled(f"-{operands[0].within(_POWER)}", _SIGN, reads)
    if op.symbol:
        binding = _BINDING.get(op.symbol, _COMPARISON)
        left, right = _OPERAND_BINDINGS.get(binding, (binding, binding + 1))
        text = f"{operands[0].within(left)} {op.symbol} {operands[1].within(right)}"
        return Spelled(text, binding, reads)
    return Spelled(f"{op.short_name}({', '.join(each.text for each in operands)})", _ATOM, reads)
