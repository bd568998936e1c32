"""A program as it is shown to a person."""

from optevo.dsl.analysis.prune import prune
from optevo.dsl.program import TEMPORARY, Program
from optevo.dsl.rewrite import tidy


def readable(program: Program) -> Program:
    """Pruned, and tidied too unless that would lose a name that somebody chose."""
    program = prune(program)
    names = {statement.target for statement in program.statements} - {*program.inputs}
    return tidy(program) if all(map(TEMPORARY.fullmatch, names)) else program
