"""From a program to the interpreter's instructions, over as many registers as it likes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from optevo.dsl.analysis.typecheck import result_shape, slot_shapes
from optevo.dsl.engines.bytecode import COPY, LR_REGISTER, SPREAD, STEP_REGISTER, Bank, bank_of
from optevo.dsl.execute import call, execute
from optevo.dsl.ops import OPS, Op, Scope
from optevo.dsl.program import LR, STEP, Program
from optevo.dsl.shapes import Shape


@dataclass(frozen=True)
class Small:
    register: int
    shape: Shape = Shape.SCALAR
    ready: int = 0
    """The segment that computes it."""


@dataclass(frozen=True)
class View:
    """A row or a factor, to be read as `register * scale + offset`."""

    bank: Bank
    register: int
    scale: Small | float = 1.0
    offset: Small | float = 0.0


Value = Small | View | float


@dataclass(frozen=True)
class Instruction:
    bank: Bank
    op: Op
    target: int
    operands: tuple[Value, ...]
    segment: int


@dataclass
class Assembly:
    """One step. Every register is written once, so `carried` says how values reach the next step.

    Attributes:
        inputs: The rows and factors that a step starts with: the weights, the gradient, slots.
        carried: For each input but the gradient, the register that holds its next value.
    """

    instructions: list[Instruction] = field(default_factory=list)
    inputs: list[View] = field(default_factory=list)
    carried: dict[View, View] = field(default_factory=dict)
    small_registers: int = 2
    segment: int = 0


def assemble(program: Program) -> Assembly:
    assembler = _Assembler()
    weights, gradient = assembler.input(Bank.ROW), assembler.input(Bank.ROW)
    inputs: dict[str, Value] = {program.weights: weights, program.gradient: gradient}
    inputs |= {LR: Small(LR_REGISTER), STEP: Small(STEP_REGISTER), "progress": 0.0}
    homes: list[Small | View] = []
    for name, shape in zip(program.slots, slot_shapes(program), strict=True):
        if bank_of(shape) is Bank.SMALL:
            # The step works on a copy, so the slot's home can be written at any time.
            homes.append(assembler.new_small(shape, 0))
            inputs[name] = assembler.emit_small(COPY, [homes[-1]], shape)
        else:
            homes.append(assembler.input(bank_of(shape)))
            inputs[name] = homes[-1]
    update, *following = execute(program, inputs, assembler.apply)
    for home, value in zip(homes, following, strict=True):
        assembler.carry(home, value)
    assembler.carry(weights, call(OPS["subtract"], [weights, update], assembler.apply))
    return assembler.assembly


class _Assembler:
    def __init__(self) -> None:
        self.assembly = Assembly()
        self._known: dict[tuple[Op, tuple[Value, ...]], Value] = {}
        self._registers = 0
        self._wrote_row = False

    def input(self, bank: Bank) -> View:
        self.assembly.inputs.append(self._new_view(bank))
        return self.assembly.inputs[-1]

    def apply(self, op: Op, operands: Sequence[Value]) -> Value:
        key = op, tuple(operands)
        if key not in self._known:
            self._known[key] = self._fold(op, operands) or self._emit(op, operands)
        return self._known[key]

    def carry(self, home: Small | View, value: Value) -> None:
        if isinstance(home, Small):
            ready = value.ready if isinstance(value, Small) else 0
            self._add(Instruction(Bank.SMALL, COPY, home.register, (value,), ready))
            return
        view = self._view(value)
        taken = (*self.assembly.inputs, *self.assembly.carried.values())
        if view != View(view.bank, view.register) or view in taken:
            view = self._emit_view(view.bank, COPY, [view])
        self.assembly.carried[home] = view

    def new_small(self, shape: Shape, ready: int) -> Small:
        self.assembly.small_registers += 1
        return Small(self.assembly.small_registers - 1, shape, ready)

    def emit_small(self, op: Op, operands: Sequence[Value], shape: Shape) -> Small:
        if op.scope is Scope.ELEMENT:  # As early as it can run, which keeps segments few.
            ready = max((each.ready for each in operands if isinstance(each, Small)), default=0)
        else:
            ready = self._segment_for(Bank.SMALL)
        result = self.new_small(shape, ready)
        self._add(Instruction(Bank.SMALL, op, result.register, tuple(operands), ready))
        return result

    def _fold(self, op: Op, operands: Sequence[Value]) -> View | None:
        """A sum, product or quotient of a row and a scalar, as another way to read the row."""
        if op.name not in ("add", "multiply", "divide"):
            return None
        view, scalar = operands[
            :: 1 if isinstance(operands[0], View) or op.name == "divide" else -1
        ]
        if not isinstance(view, View) or isinstance(scalar, View) or _shape(scalar):
            return None
        if op.name == "divide" and scalar == 0:  # Scaling by zero would leave a NaN in place.
            return None
        if view.offset != 0:  # Multiplying out (x + a) * b would spoil an exact zero.
            view = self._emit_view(view.bank, COPY, [view])
        if op.name == "add":
            return replace(view, offset=scalar)
        if op.name == "multiply" and view.scale == 1:
            return replace(view, scale=scalar)
        scalars: list[Value] = [view.scale, scalar]
        scale = call(op, scalars, self.apply)
        assert not isinstance(scale, View)
        return replace(view, scale=scale)

    def _emit(self, op: Op, operands: Sequence[Value]) -> Value:
        shape = result_shape(op, [_shape(operand) for operand in operands])
        bank = bank_of(shape)
        if bank is not Bank.SMALL or op.scope is not Scope.ELEMENT:
            operands = [self._view(operand) for operand in operands]
        if bank is Bank.SMALL:
            return self.emit_small(op, operands, shape)
        return self._emit_view(bank, op, operands)

    def _view(self, value: Value) -> View:
        if isinstance(value, View):
            return value
        if not _shape(value):
            # A diverged run is the only one in which zero times the weights is not zero.
            return replace(self.assembly.inputs[0], scale=0.0, offset=value)
        key = SPREAD, (value,)
        spread = self._known.get(key) or self._emit_view(Bank.ROW, SPREAD, [value])
        self._known[key] = spread
        return self._view(spread)

    def _emit_view(self, bank: Bank, op: Op, operands: Sequence[Value]) -> View:
        result = self._new_view(bank)
        self._add(Instruction(bank, op, result.register, tuple(operands), self._segment_for(bank)))
        return result

    def _new_view(self, bank: Bank) -> View:
        self._registers += 1
        return View(bank, self._registers - 1)

    def _segment_for(self, bank: Bank) -> int:
        if self._wrote_row and bank is not Bank.ROW:
            self.assembly.segment += 1
        self._wrote_row = bank is Bank.ROW
        return self.assembly.segment

    def _add(self, instruction: Instruction) -> None:
        self.assembly.instructions.append(instruction)


def _shape(value: Value) -> Shape:
    """As far as the interpreter tells shapes apart."""
    if isinstance(value, View):
        return Shape.TREE if value.bank is Bank.ROW else Shape.LEFT
    return value.shape if isinstance(value, Small) else Shape.SCALAR
