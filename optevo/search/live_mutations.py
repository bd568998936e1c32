"""Mutations that change a value which reaches the update, so that few children are wasted.

Each takes a pruned program in single assignment. None knows of any optimizer: they bring in at
most a few random ops.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from random import Random
from typing import Any

from optevo.dsl.ops import OPS, Op
from optevo.dsl.program import Operand, Program, Statement, temporaries
from optevo.dsl.shapes import Shape
from optevo.proxy_tasks.tuning import rounded
from optevo.search.space import Space

_Build = Callable[[str, list[str], Iterator[str]], list[Statement]]
"""From a value, the values in scope and fresh names, to statements whose last replaces it."""


def wrap(program: Program, random: Random, space: Space) -> Program | None:
    """Replace a value `x` with `op(x, ...)`, or with arithmetic on `x` and the result of an op."""
    op = space.draw(random)
    if not op:
        return None
    joins = [each for each in space.ops if each.symbol in ("*", "/", "+", "-")]
    plain = [each for each in space.ops if each.name in ("abs", "square")]
    # A summary, such as a norm, is seldom of use in place of what it sums up.
    combined = joins and (op.result not in (None, Shape.TREE) or random.random() < 0.25)

    def build(value: str, scope: list[str], fresh: Iterator[str]) -> list[Statement]:
        if not combined:
            return [_applying(op, value, scope, random, next(fresh))]
        source, made = value if random.random() < 0.6 else random.choice(scope), []
        if plain and random.random() < 0.5:
            made.append(Statement(next(fresh), random.choice(plain).name, (source,)))
        made.append(_applying(op, made[-1].target if made else source, scope, random, next(fresh)))
        if made[0].op == "square" and OPS["sqrt"] in space.ops and random.random() < 0.7:
            made.append(Statement(next(fresh), "sqrt", (made[-1].target,)))
        join = random.choices(joins, [1 if each.symbol in ("+", "-") else 2 for each in joins])[0]
        return [*made, Statement(next(fresh), join.name, (value, made[-1].target))]

    return _rerouted(program, random, build)


def average(program: Program, random: Random, space: Space) -> Program | None:
    """Replace a value with its running average, kept in a new slot."""
    if OPS["interpolate"] not in space.ops:
        return None
    taken = {*program.inputs, *(each.target for each in program.statements)}
    slot = next(name for name in (f"s{n}" for n in range(1, 10**6)) if name not in taken)
    mean = next(temporaries(taken))
    child = _rerouted(
        program,
        random,
        lambda value, *_: [Statement(mean, "interpolate", (value, slot, _decay(random)))],
    )
    return child and replace(child, slots=(*child.slots, slot), returns=(*child.returns, mean))


def swap(program: Program, random: Random, space: Space) -> Program | None:
    """Give a statement another op."""
    if not program.statements:
        return None
    position = random.randrange(len(program.statements))
    op = space.draw(random, len(program.statements[position].operands))
    return _changed(program, position, op=op.name) if op else None


def rewire(program: Program, random: Random, space: Space) -> Program | None:
    """Read another value in one place."""

    def build(value: str, scope: list[str], fresh: Iterator[str]) -> list[Statement]:
        return [Statement(next(fresh), "identity", (random.choice(scope),))]

    return _rerouted(program, random, build)


def bypass(program: Program, random: Random, space: Space) -> Program | None:
    """Replace a statement with one of its operands, which drops whatever only the others used."""
    places = [
        (i, x) for i, s in enumerate(program.statements) for x in s.operands if type(x) is str
    ]
    if not places:
        return None
    position, operand = random.choice(places)
    return _changed(program, position, op="identity", operands=(operand,))


def nudge(program: Program, random: Random, space: Space) -> Program | None:
    """Change a number wherever it stands. One just below 1 is changed in its distance from 1."""
    operands = (x for each in program.statements for x in each.operands)
    numbers = sorted({x for x in operands if isinstance(x, float) and x not in (0, 1)})
    if not numbers:
        return None
    old, factor = random.choice(numbers), 2 ** random.gauss()
    if 0.5 <= old < 1:
        new = round(1 - rounded((1 - old) * factor, 2), 8)
    else:  # What is tiny guards against zero, and only its order of magnitude matters.
        new = rounded(min(old * (factor**8 if abs(old) < 1e-3 else factor), 1e38), 2)
    statements = tuple(
        each._replace(operands=tuple(new if x == old else x for x in each.operands))
        for each in program.statements
    )
    return replace(program, statements=statements)


def _rerouted(program: Program, random: Random, build: _Build) -> Program | None:
    """Pick a place where a varying value is read, and read a new value there instead."""
    end = len(program.statements)
    rows = [*(each.operands for each in program.statements), program.returns]
    varying = [program.weights, program.gradient, *program.slots]
    scopes = []
    for target, _, operands in program.statements:
        scopes.append(len(varying))
        varying += [target] * any(each in varying for each in operands)
    places = [(i, j) for i, row in enumerate(rows) for j, each in enumerate(row) if each in varying]
    if not places:
        return None
    position, index = (end, 0) if random.random() < 0.25 else random.choice(places)
    value = str(rows[position][index])
    new = build(value, varying[: [*scopes, None][position]], program.fresh_names())
    chosen = {(position, index)}
    if random.random() < 0.4:  # And everywhere after.
        chosen |= {(i, j) for i, j in places if i >= position and rows[i][j] == value}
    *operand_rows, returns = (
        tuple(new[-1].target if (i, j) in chosen else each for j, each in enumerate(row))
        for i, row in enumerate(rows)
    )
    old = [
        s._replace(operands=row) for s, row in zip(program.statements, operand_rows, strict=True)
    ]
    statements = (*old[:position], *new, *old[position:])
    return replace(program, statements=statements, returns=tuple(map(str, returns)))


def _applying(op: Op, value: str, scope: list[str], random: Random, target: str) -> Statement:
    operands: list[Operand] = [value]
    for parameter in op.parameters[1:]:
        needs_scalar = dict(op.requires).get(parameter) is Shape.SCALAR
        if op.name == "interpolate" and needs_scalar:
            operands.append(_decay(random))
        elif needs_scalar or op.name == "power" or random.random() < 0.25:
            operands.append(rounded(10 ** random.uniform(-1.5, 0.7), 2))
        else:
            operands.append(random.choice(scope))
    return Statement(target, op.name, tuple(operands))


def _decay(random: Random) -> float:
    return round(1 - rounded(10 ** random.uniform(-2, 0), 2), 8)


def _changed(program: Program, position: int, **fields: Any) -> Program:
    statements = list(program.statements)
    statements[position] = statements[position]._replace(**fields)
    return replace(program, statements=tuple(statements))
