"""A model of the time that a step takes on a CPU. `benchmarks/cost_model.py` checks it.

Times are in the model's own operations: what one FLOP of a forward and backward pass takes.
"""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from optevo.dsl.analysis.plan import plan
from optevo.dsl.analysis.typecheck import result_shape
from optevo.dsl.execute import call, single
from optevo.dsl.ops import OPS, Fact, Op, Scope
from optevo.dsl.program import PROGRESS, STEP, Operand, Program
from optevo.dsl.shapes import Shape, matrix_view
from optevo.dsl.tensors import Tensor

_LONGEST = 20_000
"""Of a longer run, only this many steps are looked at."""


class Work(NamedTuple):
    """The mean work of a step.

    Attributes:
        additions: Passes over numbers, each op weighted by its `cost`.
        products: Multiply-adds in matrix products, or their like in a factorization.
        calls: Ops beyond the element-wise, once for each tensor.
    """

    additions: float
    products: float
    calls: float

    @property
    def time(self) -> float:
        return sum(amount * price for amount, price in zip(self, _PRICES, strict=True))


_PRICES = Work(additions=8.6, products=1.9, calls=2.9e4)


def work(program: Program, tensors: Sequence[Tensor], steps: int) -> Work:
    """In a run of `steps`, on a model with these tensors."""
    rule, total = plan(program), np.zeros(len(Work._fields))
    planned = rule.across(tensors)[0]
    values: dict[Operand, Shape | float] = {name: single(x) for name, x in program.constants}
    timed = _over_a_run(rule.program, steps) if any(step.conditions for step in planned) else {}

    def apply(share: float, users: frozenset[int], op: Op, given: Sequence[Shape | float]) -> Shape:
        shapes = [x if isinstance(x, Shape) else Shape.SCALAR for x in given]
        total[:] += share * np.sum([_of_op(op, shapes, tensors[n]) for n in users], 0)
        return result_shape(op, shapes)

    for (target, op, operands), conditions, users in planned:
        # A condition that depends on the training itself is taken to hold.
        holds = [(timed[name] != 0) == side for name, side in conditions if name in timed]
        share = float(np.mean(np.all(np.broadcast_arrays(*holds), 0))) if holds else 1
        given = [values.get(x, rule.shapes[x]) if isinstance(x, str) else x for x in operands]
        result = call(OPS[op], given, partial(apply, share, users))
        if not conditions and isinstance(result, float) and not rule.shapes[target]:
            values[target] = result
    return Work(*total.tolist())


def is_steady(program: Program, tensors: Sequence[Tensor], first: int, steps: int) -> bool:
    """Whether the `first` steps of a run take each side of each choice as often as the rest."""
    rule = plan(program)
    timed = _over_a_run(rule.program, steps)
    tests = {name for step in rule.across(tensors)[0] for name, _ in step.conditions}
    if tests - timed.keys():  # One that depends on the training itself may turn at any time.
        return False
    holds = (np.broadcast_to(timed[name] != 0, min(steps, _LONGEST)) for name in tests)
    shares = ((each[:first].mean(), each.mean()) for each in holds)
    return all(abs(early - whole) <= 0.25 * min(whole, 1 - whole) for early, whole in shares)


def _of_op(op: Op, shapes: Sequence[Shape], tensor: Tensor) -> Work:
    if op.scope is Scope.ROLE or Fact.LAYOUT in op.facts:
        return Work(0, 0, 0)
    result, layer, layers = result_shape(op, shapes), tensor.layer, prod(tensor.stack)
    passed = [result] if op.scope is Scope.ELEMENT or op.products else shapes
    numbers, products = max(prod(each.of(layer)) for each in passed), 0.0
    if op.products and tensor.is_matrix:
        sides = [each.of(layer)[0] for each in (*shapes, result) if each.is_factor]
        is_square = all(each.is_factor for each in shapes)
        products = op.products(*((sides[0],) * 2 if is_square else matrix_view(layer)), *sides)
    is_call = op.scope is not Scope.ELEMENT and numbers > 0
    return Work(layers * numbers * op.cost, layers * products, float(is_call))


def _over_a_run(program: Program, steps: int) -> dict[Operand, Any]:
    done = np.arange(min(steps, _LONGEST), dtype=float)
    return over_time(program, done + 1, done / len(done))


def over_time(program: Program, step: Any, progress: Any) -> dict[Operand, Any]:
    """At each of those moments, the values that follow from the time alone."""
    values: dict[Operand, Any] = {STEP: step, PROGRESS: progress}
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
