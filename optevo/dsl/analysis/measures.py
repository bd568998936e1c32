"""What a program costs: its length, its memory and its time."""

from collections.abc import Sequence
from math import prod

from optevo.dsl.analysis.prune import prune
from optevo.dsl.analysis.typecheck import result_shape, slot_shapes
from optevo.dsl.execute import execute
from optevo.dsl.ops import Op, Scope
from optevo.dsl.program import Program
from optevo.dsl.shapes import Shape
from optevo.dsl.tensors import Tensor

_ADAMW_COST = 15
_MODEL_COST = 100
"""A proxy's forward and backward pass for each weight, in additions."""


def state_size(program: Program, tensors: Sequence[Tensor]) -> float:
    """Numbers of state for each weight, in a model with these tensors."""
    held = sum(
        sum(prod(shape.of(tensor.shape)) for tensor in tensors) if shape else 1
        for shape in slot_shapes(prune(program))
    )
    return held / sum(tensor.size for tensor in tensors)


def slowdown(program: Program) -> float:
    """A rough guess at the time of a whole training step on a small model, over AdamW's."""
    return (_MODEL_COST + cost(program)) / (_MODEL_COST + _ADAMW_COST)


def cost(program: Program) -> float:
    """Rough time of a step for each weight, in additions. Work on small values is free."""
    program = prune(program)
    spent = []

    def apply(op: Op, operands: Sequence[Shape | float]) -> Shape:
        shape = result_shape(op, [x if isinstance(x, Shape) else Shape.SCALAR for x in operands])
        if shape >= Shape.TREE or op.scope is not Scope.ELEMENT:
            spent.append(op.cost)
        return shape

    inputs = dict.fromkeys(program.inputs, Shape.SCALAR)
    inputs |= dict(zip(program.slots, slot_shapes(program), strict=True))
    execute(program, inputs | {program.weights: Shape.TREE, program.gradient: Shape.TREE}, apply)
    return sum(spent)


def numbers(program: Program) -> set[float]:
    """The distinct numbers in the live statements, other than 0, 1, 2 and their negatives."""
    operands = (x for statement in prune(program).statements for x in statement.operands)
    return {x for x in operands if isinstance(x, float) and abs(x) not in (0, 1, 2)}


def constant_count(program: Program) -> int:
    """How many numbers someone had to choose, besides the learning rate."""
    program = prune(program)
    return sum(program.reads(name) for name, _ in program.constants) + len(numbers(program))
