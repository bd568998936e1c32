"""From one primitive at a time to instructions, over as many registers as it likes."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from optevo.dsl.analysis.plan import layout_number
from optevo.dsl.analysis.typecheck import result_shape
from optevo.dsl.engines import bytecode
from optevo.dsl.engines.assembly import Assembly, Instruction, Small, Value, View, shape_of
from optevo.dsl.engines.bytecode import BANKS, COPY, SCALE, SELECT, SPREAD, Form, Unit, bank_of
from optevo.dsl.execute import call
from optevo.dsl.ops import OPS, Op, Scope
from optevo.dsl.shapes import Shape
from optevo.dsl.tensors import Tensor


class Need(NamedTuple):
    """When and where the instructions that come next are needed.

    Attributes:
        condition: They are skipped if it is 0 for all layers.
        mask: 0 for the layers that can be left out.
        sparse: Whether those may be most of the weights.
    """

    condition: Small | float = 1.0
    mask: Small | float = 1.0
    sparse: bool = False


class Emitter:
    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.assembly, self.need = Assembly(), Need()
        self._tensors = tensors
        self._known: dict[Any, Value] = {}
        self._registers = 0
        self._last_unit = Unit.SMALL
        self._zero = View(Unit.ROW, bytecode.WEIGHTS_ROW, scale=0.0)
        """A diverged run is the only one in which zero times the weights is not zero."""

    def input(self, bank: Unit) -> View:
        self.assembly.inputs.append(self._new_view(bank))
        return self.assembly.inputs[-1]

    def preset(self, numbers: Sequence[float]) -> Small:
        """A register with one fixed number for each tensor."""
        presets, key = self.assembly.presets, tuple(numbers)
        if key not in presets:
            presets[key] = self.new_small(Shape.TENSOR, 0)
        return presets[key]

    def apply(self, op: Op, operands: Sequence[Value]) -> Value:
        key = op, tuple(operands), self.need
        if key not in self._known:
            self._known[key] = self._fold(op, operands) or self._emit(op, operands)
        return self._known[key]

    def carry(self, home: Small | View, value: Value) -> None:
        if isinstance(home, Small):
            form, ready = Form(COPY, (Shape.TENSOR,)), getattr(value, "ready", 0)
            self._add(Instruction(Unit.SMALL, form, home.register, (value,), ready))
            return
        view = self.view(value)
        if not view.is_plain or view in (*self.assembly.inputs, *self.assembly.carried.values()):
            view = self._emit_view(view.bank, COPY, [view])
        self.assembly.carried[home] = view

    def new_small(self, shape: Shape, ready: int) -> Small:
        self.assembly.small_registers += 1
        return Small(self.assembly.small_registers - 1, shape, ready)

    def emit_small(
        self, op: Op, operands: Sequence[Value], shape: Shape, *, here: bool = False
    ) -> Small:
        """Unless it is to stay `here`, it runs as early as it can, which keeps segments few."""
        if op.scope is Scope.ELEMENT and not here:
            ready = max(getattr(each, "ready", 0) for each in operands)
        else:
            ready = self._segment_for(Unit.SMALL)
        result = self.new_small(shape, ready)
        mask = 1.0 if op.scope is Scope.ELEMENT else self.need.mask
        form = _form(op, *map(shape_of, operands))
        self._add(Instruction(Unit.SMALL, form, result.register, tuple(operands), ready, mask))
        return result

    def select(self, condition: Value, x: Value, y: Value, shape: Shape) -> Value:
        """A `where` with a small condition, whose sides may each have been skipped."""
        if bank_of(shape) is Unit.SMALL:
            return self.emit_small(OPS["where"], [condition, x, y], shape, here=True)
        x, y = self.view(x), self.view(y)
        if x in self.assembly.inputs[2:] and y not in self.assembly.inputs:
            # A slot that is kept as it is costs nothing if it comes last.
            flipped = self.emit_small(OPS["equal"], [condition, 0.0], Shape.TENSOR, here=True)
            condition, x, y = flipped, y, x
        return self._emit_view(x.bank, SELECT, [condition, x, y])

    def view(self, value: Value) -> View:
        """As a row or a factor that any instruction can read."""
        if isinstance(value, View) and not value.transposed:
            return value
        if not isinstance(value, View) and not shape_of(value):
            return self._zero._replace(offset=value)
        key = value, self.need
        if key not in self._known and isinstance(value, View):
            self._known[key] = self._emit_view(value.bank, OPS["transpose"], [value])
        elif key not in self._known:
            self._known[key] = self._emit_view(Unit.ROW, SPREAD, [value])
        return self.view(self._known[key])

    def _fold(self, op: Op, operands: Sequence[Value]) -> View | None:
        """A transpose, or arithmetic with a scalar, as another way to read a register."""
        if op.name == "transpose" and isinstance(factor := operands[0], View):
            return factor._replace(transposed=not factor.transposed)
        if op.name not in ("add", "multiply", "divide"):
            return None
        if op.name == "add" and operands[1] == self._zero:  # As a weight decay of 0 gives.
            return first if isinstance(first := operands[0], View) and first.is_plain else None
        view, scalar = operands[
            :: 1 if isinstance(operands[0], View) or op.name == "divide" else -1
        ]
        if not isinstance(view, View) or isinstance(scalar, View) or shape_of(scalar):
            return None
        if op.name == "divide" and scalar == 0:  # Scaling by zero would leave a NaN in place.
            return None
        if view.offset != 0:  # Multiplying out (x + a) * b would spoil an exact zero.
            view = self._emit_view(view.bank, COPY, [view])
        if op.name == "add":
            return view._replace(offset=scalar)
        if op.name == "multiply" and view.scale == 1:
            return view._replace(scale=scalar)
        scalars: list[Value] = [view.scale, scalar]
        scale = call(op, scalars, self.apply)
        assert not isinstance(scale, View)
        return view._replace(scale=scale)

    def _emit(self, op: Op, operands: Sequence[Value]) -> Value:
        if bytecode.is_preset(op):
            return self.preset([layout_number(op, tensor) for tensor in self._tensors])
        shapes = [shape_of(operand) for operand in operands]
        shape = result_shape(op, shapes)
        bank = bank_of(shape)
        if bank is Unit.SMALL and op.scope is Scope.ELEMENT:
            return self.emit_small(op, operands, shape)
        if op.name == "where" and shapes[0] <= Shape.TENSOR:
            return self.select(operands[0], operands[1], operands[2], shape)
        scales = op.name == "multiply" or (op.name == "divide" and shape.is_factor)
        if scales and Shape.TENSOR in shapes:
            scaled, by = operands[:: -1 if shapes[0] is Shape.TENSOR else 1]
            by = call(op, [1.0, by], self.apply) if op.name == "divide" else by
            return self._emit_view(bank, SCALE, [self.view(scaled), by])
        if op.name == "matmul" and bank is Unit.ROW:
            (factor,) = (x for x in operands if isinstance(x, View) and x.shape.is_factor)
            op = bytecode.TRANSPOSED_PRODUCTS[factor.bank] if factor.transposed else op
            return self._emit_view(bank, op, operands)
        given = op.given(shapes)
        operands = [self.view(x) if to else x for x, to in zip(operands, given, strict=True)]
        if bank is Unit.SMALL:
            return self.emit_small(op, operands, shape)
        return self._emit_view(bank, op, operands)

    def _emit_view(self, bank: Unit, op: Op, operands: Sequence[Value]) -> View:
        result, form = self._new_view(bank), _form(op, *map(shape_of, operands))
        partly = self.need.sparse and bank is Unit.ROW and bytecode.is_elementwise(form)
        unit = Unit.PART if partly else bank
        segment = self._segment_for(unit)
        self._add(
            Instruction(unit, form, result.register, tuple(operands), segment, self.need.mask)
        )
        return result

    def _new_view(self, bank: Unit) -> View:
        self._registers += 1
        return View(bank, self._registers - 1)

    def _segment_for(self, unit: Unit) -> int:
        conditions = self.assembly.conditions
        if unit < self._last_unit or conditions[-1] != self.need.condition:
            conditions.append(self.need.condition)
        self._last_unit = unit
        return len(conditions) - 1

    def _add(self, instruction: Instruction) -> None:
        self.assembly.instructions.append(instruction)


@cache
def _form(op: Op, *operands: Shape) -> Form:
    shapes = [BANKS[bank_of(each)] for each in operands]
    return Form(op, tuple(op.given(shapes) if op.requires else shapes))
