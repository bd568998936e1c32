"""Checks a program by running it on shapes, and so finds the shape of each slot."""

from collections.abc import Sequence
from functools import cache, reduce
from operator import and_, or_

from optevo.dsl.execute import call
from optevo.dsl.ops import OPS, Op
from optevo.dsl.program import EVAL_WEIGHTS, Program
from optevo.dsl.shapes import Shape

_SHAPES = {int(shape): shape for shape in Shape}


class ShapeError(Exception):
    """A type error, at the index of a statement or just past the last for the `return`."""

    def __init__(self, cause: str, statement: int = 0) -> None:
        super().__init__(cause)
        self.statement = statement


def slot_shapes(program: Program) -> tuple[Shape, ...]:
    """The smallest shapes that hold the slots at every step. Raises `ShapeError`."""
    slots = tuple(Shape.TREE if name == EVAL_WEIGHTS else Shape.SCALAR for name in program.slots)
    while True:
        # A fault counts only in the last pass, since until then a slot may yet grow to fit.
        shapes, fault = _one_pass(program, slots)
        update, *returned = (shapes[name] for name in program.returns)
        grown = tuple(join(pair) for pair in zip(slots, returned, strict=True))
        if grown == slots:
            break
        slots = grown
    end = len(program.statements)
    if fault:
        raise fault
    if update.is_factor:
        advice = "apply it with precondition, solve or @"
        raise ShapeError(f"the update is {update.description}; {advice}", end)
    for name, held, given in zip(program.slots, slots, returned, strict=True):
        if held.is_factor and name == EVAL_WEIGHTS:
            raise ShapeError(f"{name} must hold weights, but is {held.description}", end)
        if held.is_factor and held != given:
            raise ShapeError(f"slot {name} mixes {held.description} with {given.description}", end)
    return slots


def value_shapes(program: Program) -> dict[str | float, Shape]:
    """The shape of each variable of a well-typed program in single assignment."""
    return _one_pass(program, slot_shapes(program))[0]


def join(shapes: Sequence[Shape]) -> Shape:
    """What `shapes` broadcast to. Where there is no such shape, which is a fault, the largest."""
    return _SHAPES.get(reduce(or_, map(int, shapes), 0), max(shapes))


def result_shape(op: Op, shapes: Sequence[Shape]) -> Shape:
    """The shape that a primitive gives."""
    if op.result is not None:
        return op.result
    if not op.overloads:
        return join(shapes)
    # An operand may be a slot that has yet to grow, so this is what all its futures share.
    results = [
        int(result)
        for *operands, result in op.overloads
        if all(x | y == y for x, y in zip(shapes, operands, strict=True))
    ]
    return _SHAPES[reduce(and_, results)] if results else Shape.TREE


def _one_pass(
    program: Program, slots: Sequence[Shape]
) -> tuple[dict[str | float, Shape], ShapeError | None]:
    shapes: dict[str | float, Shape] = dict.fromkeys(program.inputs, Shape.SCALAR)
    shapes.update(zip(program.slots, slots, strict=True))
    shapes[program.weights] = shapes[program.gradient] = Shape.TREE
    fault = None
    for index, (target, op, operands) in enumerate(program.statements):
        shapes[target], cause = _rule(op, *[shapes.get(each, Shape.SCALAR) for each in operands])
        if cause and not fault:
            fault = ShapeError(cause, index)
    return shapes, fault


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
        if primitive.overloads:
            if not _is_overload(primitive, given):
                faults.append(_overload_fault(primitive, given))
        elif not _factors_fit(primitive, given):
            faults.append(
                f"{called} cannot take these operands: a Kronecker factor can only be scaled by "
                "one number per tensor, added to one of its own side, chosen whole by where, or "
                "given to an op on factors, such as @ or precondition"
            )
        return result_shape(primitive, given)

    result = call(op, shapes, apply)
    return result if isinstance(result, Shape) else Shape.SCALAR, next(iter(faults), None)


def _is_overload(op: Op, shapes: Sequence[Shape]) -> bool:
    wanted = [list(each[:-1]) for each in op.overloads]
    return min(shapes) > Shape.TENSOR and op.given(shapes) in wanted


def _overload_fault(op: Op, shapes: Sequence[Shape]) -> str:
    given = " and ".join(shape.description for shape in shapes)
    if op.symbol:
        return (
            f"{op.symbol} cannot take {given}: write left @ x, x @ right, or two factors of one "
            "side; x @ x.T is left_gram(x), and x.T @ x is right_gram(x)"
        )
    wanted = "a Kronecker factor" if op.arity == 1 else "Kronecker factors of one side"
    return f"{op.name} takes {wanted}, as left_gram and right_gram make, not {given}"


def _factors_fit(op: Op, shapes: Sequence[Shape]) -> bool:
    free = [shape for shape, name in zip(shapes, op.parameters, strict=True)
            if name not in dict(op.requires)]  # fmt: skip
    if not any(shape.is_factor for shape in free):
        return True
    match op.name:
        case "add":
            return shapes[0] == shapes[1]
        case "multiply":
            return min(shapes) <= Shape.TENSOR
        case "divide":
            return shapes[1] <= Shape.TENSOR
        case "where":
            return shapes[0] <= Shape.TENSOR and shapes[1] == shapes[2]
    return False
