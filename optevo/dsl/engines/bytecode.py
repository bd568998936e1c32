"""A program as data: the instruction set of the interpreter, and the arrays that hold a program.

There are three banks of registers. A *small* register holds one number for each tensor, and a
scalar is that number repeated. A *row* holds all the weights end to end. A *factor* holds one
side's Kronecker factors end to end.

An instruction is a bank, a branch, a target, and three operands. An operand is a register and two
small registers, by which a row or a factor is scaled and shifted as it is read. So arithmetic with
scalars costs no pass over the weights, and each op needs one branch and not one for each mix of
operand types.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from optevo.dsl.ops import OP_SETS, OPS, PRIMITIVES, Op, Scope
from optevo.dsl.shapes import Shape


class Bank(IntEnum):
    """In the order in which a segment runs their instructions."""

    SMALL = 0
    FACTOR = 1
    ROW = 2


def bank_of(shape: Shape) -> Bank:
    if shape.is_factor:
        return Bank.FACTOR
    return Bank.SMALL if shape <= Shape.TENSOR else Bank.ROW


_OLD = [op for op in PRIMITIVES if op.name in OP_SETS["paper"] + OP_SETS["matrix"]]
COPY = OPS["identity"]
SPREAD = Op("spread", "x", "a small register as a row", scope=Scope.TENSOR)


def _branches(bank: Bank) -> tuple[Op, ...]:
    elementwise = [op for op in _OLD if op.scope is Scope.ELEMENT]
    own = [op for op in _OLD if op.result is not None and bank_of(op.result) is bank]
    shared = [OPS["add"]] if bank is Bank.FACTOR else elementwise
    return (COPY, *[SPREAD] * (bank is Bank.ROW), *shared, *own)


BRANCHES = {bank: _branches(bank) for bank in Bank}
INSTRUCTION_WIDTH = 12
END = len(Bank)
"""In place of a bank, marks the end of a step."""
LR_REGISTER, STEP_REGISTER = 0, 1
WEIGHTS_ROW, GRADIENT_ROW = 0, 1


class Capacity(NamedTuple):
    """The sizes that an interpreter is compiled for.

    Kronecker ops would add half to the time of compiling, so an interpreter without factors leaves
    them out. They come last among the branches, whose numbers are thus the same either way.
    """

    instructions: int = 512
    small: int = 256
    factors: int = 0
    rows: int = 24


class Bytecode(NamedTuple):
    """One step of a program, with `w = w - update` included.

    A step is a series of segments. Each runs its small instructions, then its factor
    instructions, then its row instructions, and a new one starts where the first two need a row.
    """

    instructions: NDArray[np.int32]
    small: NDArray[np.float32]
    """What the small registers start as, which is how a program's numbers get in."""
