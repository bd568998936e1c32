"""From a program to text as a person would write it."""

from collections import Counter

from optevo.dsl.program import TEMPORARY, Operand, Program
from optevo.dsl.spelling import Spelled, call, leaf

_LONGEST_INLINED = 60


def source(program: Program) -> str:
    """As a person would write it: a temporary that is used once stands where it is used.

    Args:
        program: The program to print. `parse` reads the text as the same rule.

    Example:
        >>> print(source(optevo.parse("def f(w, g, lr): u = sign(g) * lr; return u")), end="")
        def train(w, g, lr):
            u = sign(g) * lr
            return u
    """
    lines: list[str] = []
    waiting: dict[Operand, Spelled] = {}
    movable = _plain_temporaries(program)
    for (target, op, operands), uses in zip(program.statements, uses_of(program), strict=True):
        value = call(op, [waiting.pop(each, leaf(each)) for each in operands])
        short = len(value.text) <= _LONGEST_INLINED
        if uses == 1 and short and target in movable and op != "identity":
            waiting[target] = value
            continue
        for name in [name for name, held in waiting.items() if target in held.reads]:
            lines.append(f"{name} = {waiting.pop(name).text}")
        lines.append(f"{target} = {value.text}")
    lines += [f"{name} = {held.text}" for name, held in waiting.items()]
    return program.around(lines)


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
