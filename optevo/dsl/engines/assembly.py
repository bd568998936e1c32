"""The interpreter's instructions before they are given registers and packed."""

from dataclasses import dataclass, field
from typing import NamedTuple

from optevo.dsl.engines.bytecode import BANKS, PROGRESS_REGISTER, Form, Unit
from optevo.dsl.shapes import Shape


class Small(NamedTuple):
    register: int
    shape: Shape = Shape.SCALAR
    ready: int = 0
    """The segment that computes it."""


class View(NamedTuple):
    """A row or a factor, to be read as `register * scale + offset`."""

    bank: Unit
    register: int
    scale: Small | float = 1.0
    offset: Small | float = 0.0
    transposed: bool = False

    @property
    def shape(self) -> Shape:
        return BANKS[self.bank]

    @property
    def is_plain(self) -> bool:
        return self == View(self.bank, self.register)


Value = Small | View | float


class Instruction(NamedTuple):
    """A segment is a run of instructions whose units never go back, all under one condition."""

    unit: Unit
    form: Form
    target: int
    operands: tuple[Value, ...]
    segment: int
    mask: Small | float = 1.0

    @property
    def bank(self) -> Unit:
        return min(self.unit, Unit.ROW)


@dataclass
class Assembly:
    """One step. Every register is written once, so `carried` says how values reach the next step.

    Attributes:
        inputs: The rows and factors that a step starts with: the weights, the gradient, slots.
        carried: For each input but the gradient, the register that holds its next value.
        scored: The input that holds the weights to score.
        presets: Small registers that never change, each with its number for each tensor.
        conditions: For each segment, what must be set for some layer if it is to run.
    """

    instructions: list[Instruction] = field(default_factory=list)
    inputs: list[View] = field(default_factory=list)
    carried: dict[View, View] = field(default_factory=dict)
    scored: int = 0
    small_registers: int = PROGRESS_REGISTER + 1
    presets: dict[tuple[float, ...], Small] = field(default_factory=dict)
    conditions: list[Small | float] = field(default_factory=lambda: [1.0])


def shape_of(value: Value) -> Shape:
    """As far as the interpreter tells shapes apart."""
    return value.shape if isinstance(value, Small | View) else Shape.SCALAR
