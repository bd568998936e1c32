"""Mutations that make a rule depend on a tensor's role or on the time.

Like the live mutations, each takes a pruned program in single assignment. Each applies only if the
search may bring in the ops that it writes.
"""

from collections.abc import Iterator
from dataclasses import replace
from random import Random

from optevo.dsl.analysis.prune import prune
from optevo.dsl.ops import Scope
from optevo.dsl.program import EVAL_WEIGHTS, PROGRESS, STEP, Operand, Program, Statement
from optevo.search.rerouting import rerouted
from optevo.search.space import Space
from optevo.training.setting import rounded


def choose(program: Program, random: Random, space: Space) -> Program | None:
    """For one role, or early in the run, read another value or a multiple of this one."""
    tests: list[tuple[str, tuple[Operand, ...]]] = [
        (op.name, (program.gradient,)) for op in space.ops if op.scope is Scope.ROLE
    ]
    tests += [("less", (PROGRESS, round(random.uniform(0.05, 0.95), 2)))] * space.allows("less")
    if not tests or not space.allows("where", "multiply"):
        return None

    def build(value: str, scope: list[str], fresh: Iterator[str]) -> list[Statement]:
        test = Statement(next(fresh), *random.choice(tests))
        scaled = Statement(next(fresh), "multiply", (value, _factor(random)))
        sides = [random.choice([scaled.target, random.choice(scope)]), value]
        random.shuffle(sides)
        return [test, scaled, Statement(next(fresh), "where", (test.target, *sides))]

    return rerouted(program, random, build)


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


ALL = choose, hold, anneal, average_weights
FOR_OP = {"where": choose, "is_embedding": choose, "is_head": choose, "remainder": hold}
"""The ops that are of no use on a value by themselves, with the mutation that puts each to use."""


def _factor(random: Random) -> float:
    return rounded(2 ** random.gauss(0, 1.5), 2)
