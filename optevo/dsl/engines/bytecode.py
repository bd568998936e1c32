"""A program as data: the instruction set of the interpreter, and the arrays that hold a program.

There are four banks of registers. A *small* register holds one number for each layer, and a scalar
is that number repeated. A *row* holds all the weights end to end. A *left* or a *right* register
holds that side's Kronecker factors end to end.

An instruction is a unit, a branch, a target, five operands and a mask. An operand is a register
and two small registers, by which a row or a factor is scaled and shifted as it is read. So
arithmetic with scalars costs no pass over the weights, and each op needs one branch and not one for
each mix of operand types. The mask is a small register, which is 0 for the layers whose part of the
result nothing will read.
"""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from optevo.dsl import kernels
from optevo.dsl.analysis.typecheck import result_shape
from optevo.dsl.ops import OP_SETS, OPS, PRIMITIVES, Fact, Op, Scope
from optevo.dsl.shapes import Shape
from optevo.dsl.tensors import Tensor


class Unit(IntEnum):
    """What runs an instruction, in the order in which they take turns. The first are the banks."""

    SMALL = 0
    LEFT = 1
    RIGHT = 2
    ROW = 3
    PART = 4
    """Writes only the stretch of a row in which the mask is set."""
    JUMP = 5
    """Goes to the target if the mask is 0 for all layers."""
    END = 6


BANKS = {
    Unit.SMALL: Shape.TENSOR,
    Unit.LEFT: Shape.LEFT,
    Unit.RIGHT: Shape.RIGHT,
    Unit.ROW: Shape.TREE,
}
"""With the widest shape that each holds."""


@cache
def bank_of(shape: Shape) -> Unit:
    return next(bank for bank, widest in BANKS.items() if shape | widest == widest)


FACTORIZING = "precondition", "solve", "eigenbasis"
"""Few searches use them, and they take a third of the time to compile."""

COPY = OPS["identity"]
SPREAD = Op("spread", "x", "a small register as a row", lambda xp, x: x, result=Shape.TENSOR)
SELECT = replace(OPS["where"], name="select", summary="where, with one condition for each layer")
SCALE = replace(OPS["multiply"], name="scale", summary="a register times one number for each layer")
TRANSPOSED_PRODUCTS = {
    Unit.LEFT: replace(OPS["matmul"], kernel=lambda xp, f, x: kernels.matmul(xp, f.T, x)),
    Unit.RIGHT: replace(OPS["matmul"], kernel=lambda xp, x, f: kernels.matmul(xp, x, f.T)),
}


class Form(NamedTuple):
    """One branch of a unit: an op, and the shapes in which it reads its operands."""

    op: Op
    operands: tuple[Shape, ...]


def _fused(outer: Op, inner: Op) -> Form:
    """`outer(x, inner(...) * scale + offset)` as one instruction."""

    def kernel(xp: Any, x: Any, scale: Any, offset: Any, *operands: Any) -> Any:
        assert outer.kernel
        assert inner.kernel
        return outer.kernel(xp, x, inner.kernel(xp, *operands) * scale + offset)

    op = Op(f"{outer.name} of {inner.name}", "xso" + inner.parameters, "", kernel)
    return Form(op, (Shape.TREE, Shape.SCALAR, Shape.SCALAR, *[Shape.TREE] * inner.arity))


FUSED = {
    (OPS[outer], OPS[inner]): _fused(OPS[outer], OPS[inner])
    for outer, inner in (("add", "add"), ("add", "multiply"), ("add", "divide"), ("divide", "sqrt"))
}


class Capacity(NamedTuple):
    """What an interpreter is compiled for. It leaves out whatever would only slow that down.

    Attributes:
        factors: The registers of each side. Without any there are no Kronecker ops.
        extended: Whether it has the op sets `choice` and `algebra`, masks, jumps and evaluation
            weights.
        factorizes: Whether it has the ops in `FACTORIZING`, if it has factors.
    """

    instructions: int = 512
    small: int = 256
    factors: int = 0
    rows: int = 24
    extended: bool = False
    factorizes: bool = True


@cache
def forms(unit: Unit, capacity: Capacity) -> tuple[Form, ...]:
    """The branches of a unit, in the order of their numbers."""
    basic = (*OP_SETS["paper"], *OP_SETS["matrix"])
    factors, extended = capacity.factors, capacity.extended
    ops = [op for op in PRIMITIVES if extended or op.name in basic]
    ops = [op for op in ops if capacity.factorizes or op.name not in FACTORIZING]
    shape = BANKS.get(unit, Shape.TREE)
    elementwise = [OPS["add"]] if shape.is_factor else [o for o in ops if o.scope is Scope.ELEMENT]
    found = [Form(op, (shape,) * op.arity) for op in (COPY, *elementwise)]
    if extended and unit >= Unit.ROW:
        found += FUSED.values()
    if unit is Unit.PART:
        return tuple(found)
    for op in ops:
        if op.scope is not Scope.ELEMENT and not is_preset(op):
            operands = op.given([Shape.TREE] * op.arity)
            own = [(*operands, result_shape(op, operands))]
            found += [Form(op, x[:-1]) for x in op.overloads or own if bank_of(x[-1]) is unit]
    if unit is Unit.ROW:
        found.append(Form(SPREAD, (Shape.TENSOR,)))
    if extended and unit is not Unit.SMALL:
        found.append(Form(SELECT, (Shape.TENSOR, shape, shape)))
    if unit is Unit.ROW or (extended and shape.is_factor):
        found.append(Form(SCALE, (shape, Shape.TENSOR)))
    if extended and unit is Unit.ROW:
        found.append(Form(TRANSPOSED_PRODUCTS[Unit.LEFT], (Shape.LEFT, shape)))
        found.append(Form(TRANSPOSED_PRODUCTS[Unit.RIGHT], (shape, Shape.RIGHT)))
    return tuple(f for f in found if factors or not max(f.operands).is_factor)


def is_elementwise(form: Form) -> bool:
    """Whether it works on whole registers, with no need to tell the layers apart."""
    return form.op.scope is Scope.ELEMENT and form.op not in (SPREAD, SELECT, SCALE)


def is_preset(op: Op) -> bool:
    """Whether its result is known before training, and so comes with the bytecode."""
    return Fact.LAYOUT in op.facts and op.result is Shape.TENSOR


def order_of(tensors: Sequence[Tensor], *, extended: bool) -> list[int]:
    """The tensors' positions as they lie in a register. By role, a mask is seldom in pieces."""
    roles = ("hidden", "head", "embedding", "vector")
    return sorted(range(len(tensors)), key=lambda n: extended * roles.index(tensors[n].role))


OPERANDS, MASK, INSTRUCTION_WIDTH = 3, 18, 19
"""Where an instruction's operands start and where its mask is."""
LR_REGISTER, STEP_REGISTER, PROGRESS_REGISTER = range(3)
WEIGHTS_ROW, GRADIENT_ROW = 0, 1


class Bytecode(NamedTuple):
    """One step of a program on one model, with `w = w - update` included."""

    instructions: NDArray[np.int32]
    small: NDArray[np.float32]
    """What the small registers start as, which is how a program's numbers get in."""
    scored: np.int32
    """The row that holds the evaluation weights, or else the weights."""
