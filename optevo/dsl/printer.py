"""From a program to text."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from optevo.dsl.ops import OPS
from optevo.dsl.program import LR, STEP, TEMPORARY, Operand, Program, Statement

_SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(5)
_BINDING = {"+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT, "**": _POWER}
_LONGEST_INLINED = 60


class _Expression(NamedTuple):
    text: str
    binding: int
    reads: frozenset[Operand]

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def flat_source(program: Program) -> str:
    """One op a line. Parsing this gives exactly `program`."""
    return _function(program, [_flat_line(statement) for statement in program.statements])


def source(program: Program) -> str:
    """As a person would write it: a temporary that is used once stands where it is used."""
    lines: list[str] = []
    waiting: dict[Operand, _Expression] = {}
    movable = _plain_temporaries(program)
    for (target, op, operands), uses in zip(program.statements, uses_of(program), strict=True):
        value = _call(op, [waiting.pop(each, _leaf(each)) for each in operands])
        short = len(value.text) <= _LONGEST_INLINED
        if uses == 1 and short and target in movable and op != "identity":
            waiting[target] = value
            continue
        for name in [name for name, held in waiting.items() if target in held.reads]:
            lines.append(f"{name} = {waiting.pop(name).text}")
        lines.append(f"{target} = {value.text}")
    lines += [f"{name} = {held.text}" for name, held in waiting.items()]
    return _function(program, lines)


def _plain_temporaries(program: Program) -> set[str]:
    """Assigned once and no input, so that moving their statements down overwrites nothing."""
    assignments = Counter(statement.target for statement in program.statements)
    once = {name for name, times in assignments.items() if times == 1}
    return set(filter(TEMPORARY.fullmatch, once)).difference(program.inputs)


def uses_of(program: Program) -> list[int]:
    """How often each statement's value is read."""
    later = Counter[Operand](program.returns)
    uses = []
    for target, _, operands in reversed(program.statements):
        uses.append(later.pop(target, 0))
        later.update(operands)
    return uses[::-1]


def _function(program: Program, lines: Sequence[str]) -> str:
    parameters = [program.weights, program.gradient, *program.slots]
    parameters += [STEP] * program.reads(STEP)
    parameters.append(LR if program.lr == 1 else f"{LR}={program.lr!r}")
    if program.constants:
        parameters += ["*", *(f"{name}={value!r}" for name, value in program.constants)]
    body = [*lines, f"return {', '.join(program.returns)}"]
    return "\n    ".join([f"def train({', '.join(parameters)}):", *body]) + "\n"


@lru_cache(maxsize=16384)
def _flat_line(statement: Statement) -> str:
    target, op, operands = statement
    return f"{target} = {_call(op, [_leaf(each) for each in operands]).text}"


def _leaf(operand: Operand) -> _Expression:
    if isinstance(operand, str):
        return _Expression(operand, _ATOM, frozenset([operand]))
    # Neither a NumPy number's type nor the sign of -0.0 may reach the text.
    return _Expression(repr(float(operand) + 0.0), _SIGN if operand < 0 else _ATOM, frozenset())


def _call(name: str, operands: Sequence[_Expression]) -> _Expression:
    op = OPS[name]
    reads = frozenset[Operand]().union(*(operand.reads for operand in operands))
    if name == "identity":
        return operands[0]
    if name == "negative" and reads:  # A minus before a bare number would parse as that number.
        return _Expression(f"-{operands[0].within(_POWER)}", _SIGN, reads)
    if op.symbol:
        binding = _BINDING[op.symbol]
        left, right = (_ATOM, _SIGN) if binding == _POWER else (binding, binding + 1)
        text = f"{operands[0].within(left)} {op.symbol} {operands[1].within(right)}"
        return _Expression(text, binding, reads)
    return _Expression(
        f"{op.short_name}({', '.join(each.text for each in operands)})", _ATOM, reads
    )
