"""Redirecting the values of a pruned program in single assignment."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from random import Random
from typing import Any

from optevo.dsl.analysis.dataflow import downstream
from optevo.dsl.program import Program, Statement

_Build = Callable[[str, list[str], Iterator[str]], list[Statement]]
"""From a value, the values in scope and fresh names, to statements whose last replaces it."""


def rerouted(
    program: Program, random: Random, build: _Build, at_end: float = 0.25
) -> Program | None:
    """Pick a place where a varying value is read, and read a new value there instead.

    In scope is every varying value that does not depend on that place, wherever it stands.
    `at_end` is the least chance that the place is the update.
    """
    end = len(program.statements)
    rows = [*(each.operands for each in program.statements), program.returns]
    inputs = [program.weights, program.gradient, *program.slots]
    varying = downstream(program, *inputs)
    places = [(i, j) for i, row in enumerate(rows) for j, each in enumerate(row) if each in varying]
    if not places:
        return None
    position, index = (end, 0) if random.random() < at_end else random.choice(places)
    value, chosen = str(rows[position][index]), {(position, index)}
    if random.random() < 0.4:  # And everywhere after.
        chosen |= {(i, j) for i, j in places if i >= position and rows[i][j] == value}
    later = downstream(program, *(program.statements[i].target for i, _ in chosen if i < end))
    scope = inputs + [s.target for s in program.statements if s.target in varying - later]
    new = build(value, scope, program.fresh_names())
    *operand_rows, returns = (
        tuple(new[-1].target if (i, j) in chosen else each for j, each in enumerate(row))
        for i, row in enumerate(rows)
    )
    old = [
        s._replace(operands=row) for s, row in zip(program.statements, operand_rows, strict=True)
    ]
    before, after = ([s for s in old if (s.target in later) is side] for side in (False, True))
    return replace(program, statements=(*before, *new, *after), returns=tuple(map(str, returns)))


def changed(program: Program, position: int, **fields: Any) -> Program:
    statements = list(program.statements)
    statements[position] = statements[position]._replace(**fields)
    return replace(program, statements=tuple(statements))
