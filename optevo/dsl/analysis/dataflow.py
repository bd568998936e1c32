"""Which values of a program in single assignment depend on which."""

from optevo.dsl.program import Operand, Program


def downstream(program: Program, *names: str) -> set[str]:
    """These values, and all that are computed from them."""
    found = set(names)
    for target, _, operands in program.statements:
        if not found.isdisjoint(operands):
            found.add(target)
    return found


def upstream(program: Program, operands: list[Operand], given: Operand) -> set[Operand]:
    """These operands, and all that makes them from `given`, in this step or an earlier one."""
    sources: dict[Operand, tuple[Operand, ...]] = {s.target: s.operands for s in program.statements}
    sources |= {slot: (new,) for slot, new in zip(program.slots, program.returns[1:], strict=True)}
    found: set[Operand] = set()
    waiting = set(operands) - {given}
    while waiting:
        found |= waiting
        waiting = {each for name in waiting for each in sources.get(name, ())} - found - {given}
    return found
