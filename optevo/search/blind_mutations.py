"""The paper's three mutations, which pay no heed to what is live, and its random control."""

from dataclasses import replace
from random import Random

from optevo.dsl.ops import OP_SETS
from optevo.dsl.program import LR, PROGRESS, STEP, Operand, Program, Statement
from optevo.search.space import Space


def insert(program: Program, random: Random, space: Space) -> Program | None:
    """A random statement at a random place, assigning to a new variable or to any there is."""
    position = random.randint(0, len(program.statements))
    names = _defined(program, position, space)
    op = random.choice(space.ops)
    operands = tuple(_operand(random, names + _clocks(space)) for _ in range(op.arity))
    new = Statement(random.choice([*names, next(program.fresh_names())]), op.name, operands)
    return _spliced(program, position, position, new)


def delete(program: Program, random: Random, space: Space) -> Program | None:
    if not program.statements:
        return None
    position = random.randrange(len(program.statements))
    child, target = _spliced(program, position, position + 1), program.statements[position].target
    return None if target not in child.inputs and child.reads(target) else child


def modify(program: Program, random: Random, space: Space) -> Program | None:
    """Replace one argument with a variable or a new constant, or scale it if it is a constant."""
    places = [(i, j) for i, s in enumerate(program.statements) for j in range(len(s.operands))]
    if not places:
        return None
    position, index = random.choice(places)
    statement = program.statements[position]
    operands = list(statement.operands)
    if isinstance(old := operands[index], float) and random.random() < 0.5:
        operands[index] = _short(old * 2 ** random.gauss())
    else:
        operands[index] = _operand(random, _defined(program, position, space) + _clocks(space))
    return _spliced(program, position, position + 1, statement._replace(operands=tuple(operands)))


def random_program(program: Program, random: Random, space: Space) -> Program | None:
    """Keeps nothing of the parent but its signature."""
    child = replace(program, statements=(), returns=(program.gradient, *program.slots))
    for _ in range(random.randint(2, 16)):
        child = insert(child, random, space) or child
    return replace(child, returns=(child.statements[-1].target, *program.slots))


def _defined(program: Program, position: int, space: Space) -> list[str]:
    names = [program.weights, program.gradient, *program.slots, *[LR] * (not space.framed)]
    return list(dict.fromkeys(names + [each.target for each in program.statements[:position]]))


def _clocks(space: Space) -> list[str]:
    """The paper's programs cannot tell the time, so that comes with the ops that choose."""
    return [STEP, PROGRESS] if any(map(space.allows, OP_SETS["choice"])) else []


def _operand(random: Random, names: list[str]) -> Operand:
    return _short(random.gauss()) if random.random() < 0.2 else random.choice(names)


def _short(number: float) -> float:
    return min(max(float(f"{number:.6g}"), -1e38), 1e38) + 0.0


def _spliced(program: Program, start: int, stop: int, *new: Statement) -> Program:
    statements = program.statements
    return replace(program, statements=(*statements[:start], *new, *statements[stop:]))
