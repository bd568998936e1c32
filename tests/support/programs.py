"""Programs to test with: seeded random mutants, one for each op, and the cases."""

import random
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from optevo.dsl.analysis.fingerprint import fingerprint
from optevo.dsl.analysis.prune import prune
from optevo.dsl.analysis.typecheck import ShapeError, slot_shapes
from optevo.dsl.library import BUILT_IN, built_in, load_program
from optevo.dsl.ops import OP_SETS, OPS
from optevo.dsl.parsing.parser import parse
from optevo.dsl.program import Program, Statement
from optevo.dsl.rewrite import single_assignment

CASES = Path(__file__).parents[1] / "cases"

_ROUND_NUMBERS = (0.0, 1.0, -1.0, 2.0, 3.0, 0.5)
_USES = {
    "arccosh": "arccosh(2 + x)",
    "power": "power(x + 1, y)",
    "clip_by_global_norm": "clip(x, 0.5)",
    "interpolate": "interp(x, y, 0.3)",
    "left_gram": "precondition(y, left_gram(x), right_gram(y))",
    "right_gram": "precondition(y, left_gram(y), right_gram(x))",
    "precondition": "precondition(x, left_gram(x), right_gram(x))",
    "solve": "solve(x, left_gram(y), right_gram(x))",
    "equal": "equal(sign(y), sign(m))",
    "not_equal": "not_equal(sign(y), sign(m))",
    "remainder": "remainder(x + 3, 2)",
    "where": "where(y > 0, x, y)",
    "matmul": "left_gram(x) @ y @ (right_gram(y) @ right_gram(x)) / 50",
    "transpose": "transpose(left_gram(x) @ left_gram(y)) @ y / 50",
    "left_identity": "(left_identity(x) + left_gram(y)) @ x",
    "right_identity": "x @ (right_identity(x) - right_gram(y))",
    "trace": "x * trace(left_gram(y))",
    "largest_eigenvalue": "x * largest_eigenvalue(right_gram(y))",
    "eigenbasis": "eigenbasis(left_gram(y) + left_identity(y), left_identity(y) * 2) @ x",
    "newton_schulz": "newton_schulz(y / norm(y), 3, -4, 2)",
}


def case(name):
    return load_program(str(CASES / f"{name}.opt"))


def rule(body, parameters=""):
    """A program from statements separated by `;`, the last of which is what it returns."""
    *statements, returned = (each.strip() for each in body.split(";"))
    signature = ", ".join(filter(None, ["w, g", parameters]))
    lines = [f"@as_written\ndef train({signature}):", *statements, f"return {returned}"]
    return parse("\n    ".join(lines))


def program_using(op_name) -> Program:
    """A small program in which the op is live, and which is finite for any finite input."""
    use = _USES.get(op_name, f"{op_name}({', '.join(OPS[op_name].parameters)})")
    text = f"""
        def train(w, g, m, lr=0.01):
            m = interp(g, m, 0.9)
            x = 0.5 + 0.4 * tanh(m)
            y = tanh(g + w)
            return ({use} * 0.5 + y) * lr, m
    """
    return parse(text, op_name)


def random_programs(count, seed, ops=tuple(OPS)) -> list[Program]:
    """Well-typed mutants of the built-ins. Ops beyond the paper's appear only if `ops` has them.

    They are not pruned, and many give NaN or overflow, as a search's children do.
    """
    rng, ops = random.Random(seed), tuple(ops)
    barred = set(OPS) - set(OP_SETS["paper"]) - set(ops)
    parents = [built_in(name) for name in BUILT_IN]
    parents = [each for each in parents if not barred & {line.op for line in each.statements}]
    programs = []
    for number in range(count):
        program = rng.choice(parents)
        for _ in range(rng.randint(1, 6)):
            program = mutant(program, rng, ops)
        programs.append(replace(program, name=f"mutant-{seed}-{number}", summary=""))
    return programs


def mutant(program, rng, ops=tuple(OPS)) -> Program:
    """`program` after one random change that leaves it well-typed."""
    changes = (_wrap, _wrap, _wrap, _insert, _swap_op, _rewire, _delete, _add_slot, _reroute)
    while True:
        child = rng.choice(changes)(program, rng, ops)
        if _is_valid(child):
            return child


def merged_mutants(parents, ops, count, most_changes):
    """Pairs of mutants that are written differently and have one fingerprint."""
    rng, groups = random.Random(0), defaultdict(dict)
    for _ in range(count):
        program = rng.choice(parents)
        for _ in range(rng.randint(1, most_changes)):
            program = mutant(program, rng, ops)
        groups[fingerprint(program)][single_assignment(prune(program))] = None
    return [(first, rest[-1]) for first, *rest in groups.values() if rest]


def _is_valid(program):
    defined = set(program.inputs)
    for target, _, operands in program.statements:
        if any(isinstance(each, str) and each not in defined for each in operands):
            return False
        defined.add(target)
    if not program.statements or not defined.issuperset(program.returns):
        return False
    try:
        slot_shapes(program)
    except ShapeError:
        return False
    return True


def _variables(program, at):
    return [*program.inputs, *(line.target for line in program.statements[:at])]


def _operand(program, at, rng):
    if rng.random() < 0.75:
        return rng.choice(_variables(program, at))
    return rng.choice(_ROUND_NUMBERS) if rng.random() < 0.5 else round(rng.gauss(0, 1), 3) + 0.0


def _statement(program, at, rng, ops, target, kept):
    """A statement with a random op, whose operands are `kept` as far as they go."""
    op = OPS[rng.choice(ops)]
    operands = [*kept, *(_operand(program, at, rng) for _ in range(op.arity))][: op.arity]
    if op.arity == 2 and rng.random() < 0.3:
        operands.reverse()
    return Statement(target, op.name, tuple(operands))


def _spliced(program, start, stop, *new):
    return replace(
        program, statements=(*program.statements[:start], *new, *program.statements[stop:])
    )


def _wrap(program, rng, ops):
    at = rng.randrange(len(program.statements)) + 1
    target = program.statements[at - 1].target
    return _spliced(program, at, at, _statement(program, at, rng, ops, target, [target]))


def _insert(program, rng, ops):
    at = rng.randrange(len(program.statements) + 1)
    target = rng.choice([*_variables(program, at), next(program.fresh_names())])
    return _spliced(program, at, at, _statement(program, at, rng, ops, target, []))


def _swap_op(program, rng, ops):
    at = rng.randrange(len(program.statements))
    target, _, operands = program.statements[at]
    return _spliced(program, at, at + 1, _statement(program, at, rng, ops, target, operands))


def _rewire(program, rng, _):
    at = rng.randrange(len(program.statements))
    line = program.statements[at]
    operands = list(line.operands)
    if operands:
        operands[rng.randrange(len(operands))] = _operand(program, at, rng)
    return _spliced(program, at, at + 1, line._replace(operands=tuple(operands)))


def _delete(program, rng, _):
    at = rng.randrange(len(program.statements))
    return _spliced(program, at, at + 1)


def _add_slot(program, rng, _):
    """A slot that remembers any variable, and feeds it back into another."""
    slot = next(name for n in range(99) if (name := f"s{n}") not in program.inputs)
    held = rng.choice(_variables(program, None))
    program = replace(program, slots=(*program.slots, slot), returns=(*program.returns, held))
    at = rng.randrange(len(program.statements)) + 1
    target = program.statements[at - 1].target
    return _spliced(program, at, at, Statement(target, "add", (target, slot)))


def _reroute(program, rng, _):
    """Return another variable, or swap two returned ones."""
    returns = list(program.returns)
    first, second = rng.randrange(len(returns)), rng.randrange(len(returns))
    if first == second:
        returns[first] = rng.choice(_variables(program, None))
    else:
        returns[first], returns[second] = returns[second], returns[first]
    return replace(program, returns=tuple(returns))
