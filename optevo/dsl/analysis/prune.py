"""Finds the statements and slots that can reach an output, in this step or in a later one."""

from dataclasses import replace

from optevo.dsl.program import EVAL_WEIGHTS, Program


def liveness(program: Program) -> tuple[list[int], list[int]]:
    """The indices of the live statements, and of the live slots."""
    slots: list[int] = []
    while True:
        needed: set[str | float] = {*program.outputs, *(program.returns[1 + i] for i in slots)}
        statements = []
        for index in range(len(program.statements) - 1, -1, -1):
            target, _, operands = program.statements[index]
            if target in needed:
                needed.remove(target)
                needed.update(operands)
                statements.append(index)
        needed.add(EVAL_WEIGHTS)
        # A slot that is read at the top of a step makes its value in the step before live.
        read = [index for index, name in enumerate(program.slots) if name in needed]
        if read == slots:
            return statements[::-1], slots
        slots = read


def prune(program: Program) -> Program:
    """The program without its redundant statements and slots. Named constants stay."""
    statements, slots = liveness(program)
    return replace(
        program,
        slots=tuple(program.slots[index] for index in slots),
        statements=tuple(program.statements[index] for index in statements),
        returns=(program.returns[0], *(program.returns[1 + index] for index in slots)),
    )
