"""Checks a program by running it on shapes, and so finds the shape of each slot."""

from collections.abc import Sequence
from functools import cache, reduce
from operator import or_

from optevo.dsl.execute import call
from optevo.dsl.ops import OPS, Op
from optevo.dsl.program import Program
from optevo.dsl.shapes import Shape

_SHAPES = {int(shape): shape for shape in Shape}


class ShapeError(Exception):
    """A type error, at the index of a statement or just past the last for the `return`."""

    def __init__(self, cause: str, statement: int = 0) -> None:
        super().__init__(cause)
        self.statement = statement


def slot_shapes(program: Program) -> tuple[Shape, ...]:
    """The smallest shapes that hold the slots at every step. Raises `ShapeError`."""
    slots = (Shape.SCALAR,) * len(program.slots)
    while True:
        # A fault counts only in the last pass, since until then a slot may yet grow to fit.
        (update, *returned), fault = _one_pass(program, slots)
        grown = tuple(join(pair) for pair in zip(slots, returned, strict=True))
        if grown == slots:
            break
        slots = grown
    end = len(program.statements)
    if fault:
        raise fault
    if update.is_factor:
        advice = "apply it with precondition or solve"
        raise ShapeError(f"the update is {update.description}; {advice}", end)
    for name, held, given in zip(program.slots, slots, returned, strict=True):
        if held.is_factor and held != given:
            raise ShapeError(f"slot {name} mixes {held.description} with {given.description}", end)
    return slots


def join(shapes: Sequence[Shape]) -> Shape:
    """What `shapes` broadcast to. Where there is no such shape, which is a fault, the largest."""
    return _SHAPES.get(reduce(or_, map(int, shapes), 0), max(shapes))


def result_shape(op: Op, shapes: Sequence[Shape]) -> Shape:
    """The shape that a primitive gives."""
    return join(shapes) if op.result is None else op.result


def _one_pass(program: Program, slots: Sequence[Shape]) -> tuple[list[Shape], ShapeError | None]:
    shapes: dict[str | float, Shape] = dict.fromkeys(program.inputs, Shape.SCALAR)
    shapes.update(zip(program.slots, slots, strict=True))
    shapes[program.weights] = shapes[program.gradient] = Shape.TREE
    fault = None
    for index, (target, op, operands) in enumerate(program.statements):
        shapes[target], cause = _rule(op, *[shapes.get(each, Shape.SCALAR) for each in operands])
        if cause and not fault:
            fault = ShapeError(cause, index)
    return [shapes[name] for name in program.returns], fault


@cache
def _rule(name: str, *shapes: Shape) -> tuple[Shape, str | None]:
    """The shape that any op gives, and what is wrong with its operands if anything is."""
    op = OPS[name]
    called = op.aliases[0] if op.aliases else name
    faults = [
        f"{parameter} in {called}({', '.join(op.parameters)}) must be {needed.description}, "
        f"but is {given.description}"
        for parameter, needed in op.requires
        if (given := shapes[op.parameters.index(parameter)]) != needed
    ]

    def apply(primitive: Op, operands: Sequence[Shape | float]) -> Shape:
        given = [each if isinstance(each, Shape) else Shape.SCALAR for each in operands]
        if not _factors_fit(primitive, given):
            faults.append(
                f"{called} cannot take these operands: a Kronecker factor can only be scaled by "
                "a scalar, added to one of its own side, or given to precondition or solve"
            )
        return result_shape(primitive, given)

    result = call(op, shapes, apply)
    return result if isinstance(result, Shape) else Shape.SCALAR, next(iter(faults), None)


def _factors_fit(op: Op, shapes: Sequence[Shape]) -> bool:
    free = [shape for shape, name in zip(shapes, op.parameters, strict=True)
            if name not in dict(op.requires)]  # fmt: skip
    if not any(shape.is_factor for shape in free):
        return True
    match op.name:
        case "add":
            return shapes[0] == shapes[1]
        case "multiply":
            return Shape.SCALAR in shapes
        case "divide":
            return shapes[1] is Shape.SCALAR
    return False
