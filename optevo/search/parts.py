"""Mutations that bring in a part of another optimizer.

A part is all that a donor computes between two of the values on the way from its gradient to its
update, with the slots that this takes.
"""

from collections.abc import Iterator
from dataclasses import replace
from random import Random

from optevo.dsl.analysis.dataflow import downstream, upstream
from optevo.dsl.analysis.typecheck import value_shapes
from optevo.dsl.ops import OPS
from optevo.dsl.program import LR, Operand, Program, Statement
from optevo.dsl.shapes import Shape
from optevo.search.choice_mutations import role_test
from optevo.search.genome import renumbered
from optevo.search.rerouting import changed, rerouted
from optevo.search.space import Space
from optevo.training.setting import near_one, rounded


def borrow(program: Program, random: Random, space: Space) -> Program | None:
    """Apply a part of the space's one donor to a value, or put it in place of what makes that."""
    if not space.donors:
        return None
    donor = _adapted(next(iter(space.donors.values())), random, space)
    if len(way := _way(donor)) < 2:
        return None
    end = way[-1] if random.random() < 0.5 else random.choice(way[1:])
    start = random.choice([each for each in way if end in downstream(donor, each) - {each}])
    start = donor.gradient if random.random() < 0.4 else start
    needed = upstream(donor, [end], start)
    kept = [slot for slot in donor.slots if slot in needed]
    slots = dict(zip(kept, program.fresh_names("s"), strict=False))
    names: dict[Operand, Operand] = {donor.weights: program.weights}
    names.update({donor.gradient: program.gradient, **slots})

    def build(value: str, scope: list[str], fresh: Iterator[str]) -> list[Statement]:
        earlier = [each for each in _way(program) if value in downstream(program, each)]
        source = random.choice([value, random.choice(earlier or [value])])
        names[start] = (
            program.gradient if start == donor.gradient and random.random() < 0.8 else source
        )
        part = [each for each in donor.statements if each.target in needed]
        names.update({each.target: next(fresh) for each in part})
        made = [
            Statement(str(names[t]), op, tuple(names.get(x, x) for x in xs)) for t, op, xs in part
        ]
        made.append(Statement(next(fresh), "identity", (names[end],)))
        for_all = random.random() < 0.75
        return made if for_all else made + _for_a_role(made[-1].target, value, random, space, fresh)

    child = rerouted(program, random, build, at_end=0.8 if end == way[-1] else 0.25)
    allowed = {"identity", *(op.name for op in space.ops), *(s.op for s in program.statements)}
    if not child or any(each.op not in allowed for each in child.statements):
        return None
    results = dict(zip(donor.slots, donor.returns[1:], strict=True))
    returns = (str(names.get(results[slot], results[slot])) for slot in slots)
    child = replace(
        child, slots=(*child.slots, *slots.values()), returns=(*child.returns, *returns)
    )
    return None if space.framed and LR in needed else child


def _way(program: Program) -> list[str]:
    """The gradient, and the values of its shape by which it reaches the update within a step."""
    shapes, onward = value_shapes(program), downstream(program, program.gradient)
    made = (each.target for each in program.statements if each.target in onward)
    leading = (each for each in made if program.returns[0] in downstream(program, each))
    return [program.gradient, *(each for each in leading if shapes[each] is Shape.TREE)]


def _adapted(donor: Program, random: Random, space: Space) -> Program:
    """Half the time with shorter averages, since most defaults were chosen on long runs.

    An op that the search may not bring in gives way to one that takes the same operands.
    """
    decays = {s.operands[2] for s in donor.statements if s.op == "interpolate"}
    shorter = 2 ** random.uniform(0, 3) if random.random() < 0.5 else 1
    new = {
        x: near_one((1 - x) * shorter / (x + (1 - x) * shorter), 2)
        for x in decays
        if isinstance(x, float) and 0.5 <= x < 1 < shorter
    }
    for position, (_, name, _) in enumerate(donor.statements):
        own = OPS[name]
        alike = [op for op in space.ops if (op.arity, op.requires) == (own.arity, own.requires)]
        name = random.choice(alike).name if own.requires and alike and own not in alike else name
        donor = changed(donor, position, op=name)
    return renumbered(donor, new)


def _for_a_role(
    new: str, old: str, random: Random, space: Space, fresh: Iterator[str]
) -> list[Statement]:
    """The two are of unrelated sizes, so the new one is given about that of an Adam step."""
    if not (test := role_test(old, random, space, fresh)):
        return []
    size, unit, scaled, chosen = (next(fresh) for _ in range(4))
    return [
        *test,
        Statement(size, "rms", (new,)),
        Statement(unit, "divide", (new, size)),
        Statement(scaled, "multiply", (unit, rounded(2 ** random.gauss(-1, 0.7), 2))),
        Statement(chosen, "where", (test[-1].target, scaled, old)),
    ]
