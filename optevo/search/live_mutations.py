"""Mutations that change a value which reaches the update, so that few children are wasted.

Each takes a pruned program in single assignment. None knows of any optimizer: they bring in at
most a few random ops, or move parts of the program.
"""

from collections.abc import Iterator
from dataclasses import replace
from random import Random

from optevo.dsl.analysis.dataflow import downstream, upstream
from optevo.dsl.analysis.prune import prune
from optevo.dsl.analysis.typecheck import value_shapes
from optevo.dsl.ops import OP_SETS, OPS, Op
from optevo.dsl.program import Operand, Program, Statement
from optevo.dsl.shapes import Shape
from optevo.search import choice_mutations
from optevo.search.genome import free_numbers, renumbered
from optevo.search.rerouting import changed, rerouted
from optevo.search.space import Space
from optevo.training.setting import near_one, rounded

_SIZES = (
    ("sqrt",),
    ("norm",),
    ("rms",),
    ("square", "row_mean", "sqrt"),
    ("square", "column_mean", "sqrt"),
)
"""Chains of ops that measure a size: of each element, tensor, row or column."""


def wrap(program: Program, random: Random, space: Space) -> Program | None:
    """Replace a value `x` with `op(x, ...)`, or with arithmetic on `x` and the result of an op."""
    op = space.draw(random)
    if not op:
        return None
    if built := choice_mutations.FOR_OP.get(op.name):
        return built(program, random, space)
    joins = [each for each in space.ops if each.symbol in ("*", "/", "+", "-")]
    plain = [each for each in space.ops if each.name in ("abs", "square")]
    # A summary, such as a norm, is seldom of use in place of what it sums up.
    summary = op.result not in (None, Shape.TREE) or op.name in OP_SETS["choice"]
    combined = joins and (summary or random.random() < 0.25)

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

    return rerouted(program, random, build)


def rescale(program: Program, random: Random, space: Space) -> Program | None:
    """Divide or multiply a value by a measure of its own size, or of another value's."""
    allowed = {op.name for op in space.ops}
    measures = [each for each in _SIZES if {*each, "divide", "multiply"} <= allowed]
    if not measures:
        return None
    ops = [*random.choice(measures), *["sqrt"] * ("sqrt" in allowed and random.random() < 0.3)]

    def build(value: str, scope: list[str], fresh: Iterator[str]) -> list[Statement]:
        source = value if random.random() < 0.6 else random.choice(scope)
        made: list[Statement] = []
        join = "divide" if source == value else random.choice(["divide", "multiply"])
        for op in ops:
            made.append(Statement(next(fresh), op, (made[-1].target if made else source,)))
        return [*made, Statement(next(fresh), join, (value, made[-1].target))]

    return rerouted(program, random, build)


def blend(program: Program, random: Random, space: Space) -> Program | None:
    """Mix a value with one of those that it was computed from."""
    if OPS["interpolate"] not in space.ops:
        return None

    def build(value: str, scope: list[str], fresh: Iterator[str]) -> list[Statement]:
        sources = [each for each in scope if value in downstream(program, each) - {each}]
        operands = random.choice(sources or scope), value, round(random.uniform(0.5, 0.95), 2)
        return [Statement(next(fresh), "interpolate", operands)]

    return rerouted(program, random, build)


def average(program: Program, random: Random, space: Space) -> Program | None:
    """Replace a value with its running average, kept in a new slot."""
    if OPS["interpolate"] not in space.ops:
        return None
    slot, mean = next(program.fresh_names("s")), next(program.fresh_names())
    child = rerouted(
        program,
        random,
        lambda value, *_: [Statement(mean, "interpolate", (value, slot, _decay(random)))],
    )
    return child and replace(child, slots=(*child.slots, slot), returns=(*child.returns, mean))


def graft(program: Program, random: Random, space: Space) -> Program | None:
    """Move or copy a statement to another value, with all that makes its other operands.

    So a program can reuse its own parts, and change the order in which it applies them.
    """
    if not (parts := _parts(program)):
        return None
    position = random.choice(parts)
    through = program.statements[position].operands[_through(program, position)]
    moved = changed(program, position, op="identity", operands=(through,))
    host = prune(moved) if random.random() < 0.6 else program
    return _transplanted(program, position, host, random)


def swap(program: Program, random: Random, space: Space) -> Program | None:
    """Give a statement another op."""
    if not program.statements:
        return None
    position = random.randrange(len(program.statements))
    op = space.draw(random, len(program.statements[position].operands))
    return changed(program, position, op=op.name) if op else None


def rewire(program: Program, random: Random, space: Space) -> Program | None:
    """Read another value in one place."""

    def build(value: str, scope: list[str], fresh: Iterator[str]) -> list[Statement]:
        return [Statement(next(fresh), "identity", (random.choice(scope),))]

    return rerouted(program, random, build)


def bypass(program: Program, random: Random, space: Space) -> Program | None:
    """Replace a statement with one of its operands, which drops whatever only the others used."""
    places = [
        (i, x) for i, s in enumerate(program.statements) for x in s.operands if type(x) is str
    ]
    if not places:
        return None
    position, operand = random.choice(places)
    return changed(program, position, op="identity", operands=(operand,))


def nudge(program: Program, random: Random, space: Space) -> Program | None:
    """Change a number wherever it stands. One just below 1 is changed in its distance from 1."""
    if not (numbers := free_numbers(program)):
        return None
    old, factor = random.choice(numbers), 2 ** random.gauss()
    if 0.5 <= old < 1:
        new = near_one((1 - old) * factor, 2)
    else:  # What is tiny keeps a divisor from zero, and only its order of magnitude matters.
        new = rounded(min(old * (factor**8 if abs(old) < 1e-3 else factor), 1e38), 2)
    return renumbered(program, {old: new})


ALL = (
    wrap,
    rescale,
    blend,
    average,
    graft,
    swap,
    rewire,
    bypass,
    nudge,
    *choice_mutations.ALL,
)


def _parts(program: Program) -> list[int]:
    """The statements that act on one varying value by way of others."""
    varying = downstream(program, program.gradient, *program.slots)
    return [
        position
        for position, each in enumerate(program.statements)
        if len(varying.intersection(each.operands)) > 1
        and each.operands[_through(program, position)] in varying
    ]


def _through(program: Program, position: int) -> int:
    """Which operand a statement acts on: the first, unless that is a condition or a left factor."""
    _, op, operands = program.statements[position]
    if op == "matmul":
        return int(value_shapes(program)[operands[0]] is Shape.LEFT)
    return int(op == "where")


def _transplanted(donor: Program, position: int, host: Program, random: Random) -> Program | None:
    """Apply a statement of `donor` to a value of `host`, with all that makes its other operands.

    Those are mostly made from that value where they were made from the gradient.
    """
    (_, op, (*others,)), index = donor.statements[position], _through(donor, position)
    through = others.pop(index)
    needed = upstream(donor, others, through)
    results = dict(zip(donor.slots, donor.returns[1:], strict=True))
    slots = dict(zip((s for s in donor.slots if s in needed), host.fresh_names("s"), strict=False))
    names: dict[Operand, Operand] = {donor.weights: host.weights, donor.gradient: host.gradient}
    names.update(slots.items())

    def build(value: str, scope: list[str], fresh: Iterator[str]) -> list[Statement]:
        part = [each for each in donor.statements if each.target in needed]
        names.update({each.target: next(fresh) for each in part})
        names.update(dict.fromkeys([through, *[donor.gradient] * (random.random() < 0.7)], value))
        copies = [_copied(each, names, random) for each in part]
        operands = [names.get(x, x) for x in others]
        operands.insert(index, value)
        return [*copies, Statement(next(fresh), op, tuple(operands))]

    if not (child := rerouted(host, random, build)):
        return None
    returns = (str(names.get(results[slot], results[slot])) for slot in slots)
    return replace(child, slots=(*child.slots, *slots.values()), returns=(*child.returns, *returns))


def _copied(statement: Statement, names: dict[Operand, Operand], random: Random) -> Statement:
    """An average gets a new length, as the one that suited it elsewhere says little."""
    target, op, operands = statement
    if op == "interpolate":
        operands = (*operands[:2], _decay(random))
    return Statement(str(names[target]), op, tuple(names.get(x, x) for x in operands))


def _applying(op: Op, value: str, scope: list[str], random: Random, target: str) -> Statement:
    if op.name in ("left_identity", "right_identity"):  # The value that it joins is a factor.
        return Statement(target, op.name, (scope[0],))
    if op.name == "newton_schulz":  # The classic step, which leaves a singular value of 1 alone.
        return Statement(target, op.name, (value, 1.5, -0.5, 0.0))
    operands: list[Operand] = [value]
    for parameter in op.parameters[1:]:
        needs_scalar = dict(op.requires).get(parameter) is Shape.SCALAR
        if op.name == "interpolate" and needs_scalar:
            operands.append(_decay(random))
        elif needs_scalar or op.name == "power" or random.random() < 0.25:
            operands.append(rounded(10 ** random.uniform(-1.5, 0.7), 2))
        else:
            operands.append(random.choice(scope))
    if op.name == "matmul":
        random.shuffle(operands)
    return Statement(target, op.name, tuple(operands))


def _decay(random: Random) -> float:
    return near_one(10 ** random.uniform(-2, 0), 2)
