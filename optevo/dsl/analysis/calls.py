"""The shapes at each primitive, for those who run a program on values that do not show them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from optevo.dsl.analysis.typecheck import result_shape, slot_shapes
from optevo.dsl.execute import execute
from optevo.dsl.ops import Op
from optevo.dsl.program import Program
from optevo.dsl.rule import GIVEN
from optevo.dsl.shapes import Shape


class TypedCall(NamedTuple):
    op: Op
    operands: list[Shape]
    result: Shape


@lru_cache(maxsize=64)
def typed_calls(program: Program) -> list[TypedCall]:
    """In the order in which `execute` applies them, if only the constants are floats."""
    calls = []

    def apply(op: Op, operands: Sequence[Shape | float]) -> Shape:
        shapes = [each if isinstance(each, Shape) else Shape.SCALAR for each in operands]
        calls.append(TypedCall(op, shapes, result_shape(op, shapes)))
        return calls[-1].result

    inputs = dict(zip(program.slots, slot_shapes(program), strict=True))
    inputs |= {program.weights: Shape.TREE, program.gradient: Shape.TREE}
    execute(program, inputs | dict.fromkeys(GIVEN, Shape.SCALAR), apply)
    return calls
