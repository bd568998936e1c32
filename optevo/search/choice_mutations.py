"""Mutations that make a rule depend on a tensor's role or on the time.

Like the live mutations, each takes a pruned program in single assignment. Each applies only if the
search may bring in the ops that it writes.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from random import Random

from optevo.dsl.analysis.prune import prune
from optevo.dsl.ops import Scope
from optevo.dsl.program import EVAL_WEIGHTS, PROGRESS, STEP, Program, Statement
from optevo.search.rerouting import rerouted
from optevo.search.space import Space
from optevo.training.setting import rounded

_USUAL_STEP = 200
"""At which a lengthening average is about as long as the fixed one that it replaces."""


def choose(program: Program, random: Random, space: Space) -> Program | None:
    """For one role, read another value or a multiple of this one."""
    if not space.allows("where", "multiply"):
        return None

    def build(value: str, scope: list[str], fresh: Iterator[str]) -> list[Statement]:
        if not (test := role_test(program.gradient, random, space, fresh)):
            return [Statement(next(fresh), "identity", (value,))]
        scaled = Statement(next(fresh), "multiply", (value, _factor(random)))
        sides = [scaled.target if random.random() < 0.7 else random.choice(scope), value]
        random.shuffle(sides)
        return [*test, scaled, Statement(next(fresh), "where", (test[-1].target, *sides))]

    return rerouted(program, random, build, at_end=0.4)


def role_test(value: str, random: Random, space: Space, fresh: Iterator[str]) -> list[Statement]:
    """Statements of which the last is 1 for a role, or for hidden matrices, if any are allowed."""
    tests = [
        Statement(next(fresh), op.name, (value,)) for op in space.ops if op.scope is Scope.ROLE
    ]
    if len(tests) < 2 or tests[0].op != "is_matrix" or random.random() < 0.6:
        return [random.choice(tests)] if tests else []
    made = tests[:1]
    for other in tests[1 : random.randint(2, len(tests))]:
        made += [other, Statement(next(fresh), "subtract", (made[-1].target, other.target))]
    return made


def lengthen(program: Program, random: Random, space: Space) -> Program | None:
    """Let an average grow with the root of the steps so far, or add a decay that falls with them.

    Either then suits a run of any length, and need not be told it.
    """
    if not space.allows("sqrt", "add", "divide", "multiply"):
        return None
    fresh, old = program.fresh_names(), program.statements
    a, b, c = next(fresh), next(fresh), next(fresh)
    decays = {n: s.operands[2] for n, s in enumerate(old) if s.op == "interpolate"}
    averages = [(n, x) for n, x in decays.items() if isinstance(x, float) and 0.3 < x < 1]
    if not averages or random.random() < 0.25:
        size = rounded(10 ** random.uniform(-1.5, 0) / (program.lr or 1), 2)
        new = [
            Statement(a, "divide", (size, STEP)),
            Statement(b, "multiply", (program.weights, a)),
            Statement(c, "add", (program.returns[0], b)),
        ]
        return replace(program, statements=(*old, *new), returns=(c, *program.returns[1:]))
    position, decay = random.choice(averages)
    lag = rounded(math.sqrt(_USUAL_STEP) * (1 - decay) / decay * 2 ** random.gauss(0, 0.5), 2)
    new = [
        Statement(a, "sqrt", (STEP,)),
        Statement(b, "add", (a, lag)),
        Statement(c, "divide", (a, b)),
        old[position]._replace(operands=(*old[position].operands[:2], c)),
    ]
    return replace(program, statements=(*old[:position], *new, *old[position + 1 :]))


def hold(program: Program, random: Random, space: Space) -> Program | None:
    """Compute a value only every few steps, and keep it in a new slot in between."""
    if not space.allows("where", "remainder", "equal"):
        return None
    slot, fresh = next(program.fresh_names("s")), program.fresh_names()
    phase, due, held = next(fresh), next(fresh), next(fresh)
    period = float(round(2 ** random.uniform(1, 4.5)))

    def build(value: str, *_: object) -> list[Statement]:
        return [
            Statement(phase, "remainder", (STEP, period)),
            Statement(due, "equal", (phase, 1.0)),
            Statement(held, "where", (due, value, slot)),
        ]

    child = rerouted(program, random, build)
    return child and replace(child, slots=(*child.slots, slot), returns=(*child.returns, held))


def anneal(program: Program, random: Random, space: Space) -> Program | None:
    """Move from a value to another one, or to a multiple of it, over the length of the run."""
    if not space.allows("interpolate", "multiply"):
        return None

    def build(value: str, scope: list[str], fresh: Iterator[str]) -> list[Statement]:
        scaled = Statement(next(fresh), "multiply", (value, _factor(random)))
        ends = [random.choice([scaled.target, random.choice(scope)]), value]
        random.shuffle(ends)
        return [scaled, Statement(next(fresh), "interpolate", (*ends, PROGRESS))]

    return rerouted(program, random, build)


def average_weights(program: Program, random: Random, space: Space) -> Program | None:
    """Score an average of the weights over about a fixed share of the run so far, or stop to."""
    if EVAL_WEIGHTS in program.slots:
        results = zip(program.slots, program.returns[1:], strict=True)
        kept = {slot: result for slot, result in results if slot != EVAL_WEIGHTS}
        child = replace(program, slots=tuple(kept), returns=(program.returns[0], *kept.values()))
        return None if prune(child).reads(EVAL_WEIGHTS) else child
    if not space.allows("interpolate", "subtract", "add", "divide"):
        return None
    fresh = program.fresh_names()
    made, total, decay, mean = (next(fresh) for _ in range(4))
    statements = (
        *program.statements,
        Statement(made, "subtract", (STEP, 1.0)),
        Statement(total, "add", (made, rounded(2 ** random.uniform(2, 6), 2))),
        Statement(decay, "divide", (made, total)),
        Statement(mean, "interpolate", (program.weights, EVAL_WEIGHTS, decay)),
    )
    slots, returns = (*program.slots, EVAL_WEIGHTS), (*program.returns, mean)
    return replace(program, slots=slots, statements=statements, returns=returns)


ALL = choose, lengthen, hold, anneal, average_weights
FOR_OP = {"where": choose, "is_embedding": choose, "is_head": choose, "remainder": hold}
"""The ops that are of no use on a value by themselves, with the mutation that puts each to use."""


def _factor(random: Random) -> float:
    return rounded(2 ** random.gauss(0, 1.5), 2)
