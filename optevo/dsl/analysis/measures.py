"""What a program costs: its length, its memory and its time."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from optevo.dsl.analysis.plan import plan
from optevo.dsl.analysis.prune import prune
from optevo.dsl.analysis.typecheck import result_shape
from optevo.dsl.execute import call, single
from optevo.dsl.ops import OPS, Op, Scope
from optevo.dsl.program import PROGRESS, STEP, Operand, Program
from optevo.dsl.shapes import Shape
from optevo.dsl.tensors import Tensor

_ADAMW_COST = 15
_MODEL_COST = 100
"""A proxy's forward and backward pass for each weight, in additions."""
_TYPICAL_STEPS = 300
_TYPICAL = (
    Tensor((40, 32), "embedding", (0,), (1,)),
    Tensor((8, 32, 32), "hidden", (1,), (2,)),
    Tensor((32, 32), "head", (0,), (1,)),
    Tensor((3, 32), "vector", (), (1,)),
)
"""Like a small language model's."""


def state_size(program: Program, tensors: Sequence[Tensor]) -> float:
    """Numbers of state for each weight, in a model with these tensors."""
    rule = plan(program)
    shapes = {name: rule.shapes[name] for name in rule.slots}
    held = sum(not shape for shape in shapes.values())
    for tensor, used in zip(tensors, rule.across(tensors)[1], strict=True):
        held += sum(prod(shapes[name].stored(tensor)) for name in used if shapes[name])
    return held / sum(tensor.size for tensor in tensors)


def slowdown(program: Program, tensors: Sequence[Tensor] = _TYPICAL) -> float:
    """A rough guess at the time of a whole training step on a small model, over AdamW's."""
    return (_MODEL_COST + cost(program, tensors)) / (_MODEL_COST + _ADAMW_COST)


def cost(program: Program, tensors: Sequence[Tensor] = _TYPICAL) -> float:
    """Rough mean time of a step for each weight, in additions. Work on small values is free."""
    rule = plan(program)
    steps, size = rule.across(tensors)[0], sum(tensor.size for tensor in tensors)
    values: dict[Operand, Shape | float] = {name: single(x) for name, x in program.constants}
    timed = _over_a_run(rule.program) if any(step.conditions for step in steps) else {}
    spent = []

    def apply(share: float, op: Op, operands: Sequence[Shape | float]) -> Shape:
        shape = result_shape(op, [x if isinstance(x, Shape) else Shape.SCALAR for x in operands])
        if shape >= Shape.TREE or op.scope is not Scope.ELEMENT:
            spent.append(op.cost * share)
        return shape

    for (target, op, operands), conditions, users in steps:
        # A condition that depends on the training itself is taken to hold.
        holds = [(timed[name] != 0) == side for name, side in conditions if name in timed]
        share = sum(tensors[n].size for n in users) / size
        share *= float(np.mean(np.all(np.broadcast_arrays(*holds), 0))) if holds else 1
        given = [values.get(x, rule.shapes[x]) if isinstance(x, str) else x for x in operands]
        result = call(OPS[op], given, partial(apply, share))
        if not conditions and isinstance(result, float) and not rule.shapes[target]:
            values[target] = result
    return sum(spent)


def is_steady(program: Program, tensors: Sequence[Tensor], first: int, steps: int) -> bool:
    """Whether the `first` steps of a run take each side of each choice as often as the rest."""
    rule = plan(program)
    timed = _over_a_run(rule.program, steps)
    tests = {name for step in rule.across(tensors)[0] for name, _ in step.conditions}
    if tests - timed.keys():  # One that depends on the training itself may turn at any time.
        return False
    holds = (np.broadcast_to(timed[name] != 0, steps) for name in tests)
    shares = ((each[:first].mean(), each.mean()) for each in holds)
    return all(abs(early - whole) <= 0.25 * min(whole, 1 - whole) for early, whole in shares)


def _over_a_run(program: Program, steps: int = _TYPICAL_STEPS) -> dict[Operand, Any]:
    """At each step of a run, the values that follow from the time alone."""
    done = np.arange(steps, dtype=float)
    values: dict[Operand, Any] = {STEP: done + 1, PROGRESS: done / steps}
    values.update(program.constants)

    def apply(op: Op, operands: Sequence[Any]) -> Any:
        known = op.scope is Scope.ELEMENT and all(each is not None for each in operands)
        return op.kernel(np, *operands) if op.kernel and known else None

    with np.errstate(all="ignore"):
        for target, op, operands in program.statements:
            given = [values.get(x) if isinstance(x, str) else x for x in operands]
            if (value := call(OPS[op], given, apply)) is not None:
                values[target] = value
    return values


def numbers(program: Program) -> set[float]:
    """The distinct numbers in the live statements, other than 0, 1, 2 and their negatives."""
    operands = (x for statement in prune(program).statements for x in statement.operands)
    return {x for x in operands if isinstance(x, float) and abs(x) not in (0, 1, 2)}


def constant_count(program: Program) -> int:
    """How many numbers someone had to choose, besides the learning rate."""
    program = prune(program)
    return sum(program.reads(name) for name, _ in program.constants) + len(numbers(program))
