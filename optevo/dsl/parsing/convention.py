"""Changes a rule from its author's convention to the language's, and not what it means."""

from collections.abc import Mapping
from dataclasses import replace

from optevo.dsl.program import Operand, Program, Statement


def renamed(program: Program, names: Mapping[str, str]) -> Program:
    """With each of these variables and its new name exchanged, so that none is overwritten."""
    table: dict[Operand, str] = {}
    for old, new in names.items():
        table |= {old: new, new: old}

    def name(old: str) -> str:
        return table.get(old, old)

    return replace(
        program,
        weights=name(program.weights),
        gradient=name(program.gradient),
        slots=tuple(map(name, program.slots)),
        constants=tuple((name(key), value) for key, value in program.constants),
        statements=tuple(
            Statement(name(target), op, tuple(table.get(x, x) for x in operands))
            for target, op, operands in program.statements
        ),
        returns=tuple(map(name, program.returns)),
    )


def returning_update(program: Program) -> Program:
    """Of a program that returns the new weights: the one that returns what they lose."""
    fresh, statements = program.fresh_names(), list(program.statements)
    targets = [each.target for each in statements]
    update = next(fresh) if "update" in (*program.inputs, *targets) else "update"
    last = max(index for index, name in enumerate(targets) if name == program.returns[0])
    _, op, operands = statements[last]
    untouched = program.weights not in targets[:last]
    if op in ("add", "subtract") and operands[0] == program.weights and untouched:
        op = "negative" if op == "add" else "identity"
        statements.insert(last, Statement(update, op, operands[1:]))
    else:
        statements.insert(0, Statement(before := next(fresh), "identity", (program.weights,)))
        statements.append(Statement(update, "subtract", (before, program.returns[0])))
    return replace(program, statements=tuple(statements), returns=(update, *program.returns[1:]))
