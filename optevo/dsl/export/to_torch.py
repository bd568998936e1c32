"""The rule over a `Batch` of PyTorch tensors, where each call is a pass over memory.

So values are overwritten once they are dead, scalars stay Python floats, and a sum takes in the
product or quotient that it adds, as in `torch.optim`. An op with no idiom here runs as its kernel.
"""

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from optevo.dsl.analysis.typecheck import join
from optevo.dsl.export.expression import Expression, Value, is_number, shape_of
from optevo.dsl.export.facts import complements, fits_float32, floor_of, may_be, memory_of
from optevo.dsl.export.helpers import shape_source
from optevo.dsl.export.lines import Rule, write_rule
from optevo.dsl.export.translator import Translator, fields, infix
from optevo.dsl.ops import Fact, Op
from optevo.dsl.shapes import Shape

_WRITTEN = {
    "cbrt": """def cbrt(x):
    return x.sign() * x.abs() ** (1 / 3)""",
}
_CALLED = ("each", "choose", "shrink", "scalar", "quotient", "in_range", "divisor")
_PRODUCTS = ("stacked", "in_half", "product")
_METHODS = {"abs": "abs{}()", "sign": "sign{}()", "exp": "exp{}()", "sqrt": "abs{}().sqrt_()"}
_NAMES = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div", "addcdiv": "div"}
_COMPARISONS = {"<": "lt", "<=": "le", "==": "eq"}


class _Term(NamedTuple):
    """A number times a tensor, or times the product (`addcmul`) or quotient (`addcdiv`) of two."""

    scale: Value
    method: str
    tensors: tuple[Expression, ...]


class TorchTranslator(Translator):
    library, written, traces = "torch", MappingProxyType(_WRITTEN), False
    product = "product"
    file_names = ("Optimizer", "zip", "range", "sum", "abs", "super")
    copied = MappingProxyType(
        {
            "always": ("engines.torch_optimizer:RuleOptimizer",),
            "layouts": ("engines.torch_layers:LayerOptimizer", "layouts.modules:tensors_of_module"),
            **{name: (f"engines.torch_batch:{name}",) for name in _CALLED},
            **{name: (f"engines.torch_products:{name}",) for name in _PRODUCTS},
        }
    )
    # Besides the signature's names, the keys of a parameter group, where the constants live too.
    reserved_keywords = frozenset(
        {"self", "super", "params", "model", "betas", "maximize", "agreed"}
        | {"param_names", "initial_lr", "differentiable", "output_axis"}
    )

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._addends: dict[Value, tuple[_Term, _Term]] = {}

    def rule(self) -> Rule:
        """Takes the update from the weights itself, and gives only the slots."""
        update, *following = self.run()
        slots: list[Value] = []
        for slot, value in zip(self.slots, following, strict=True):
            slots.append(self._stored(self._whole(value, slot.shape), slots, slot.name))
        shrink, term = self._decay_apart(self.decayed(update) if self.adds_decay else update)
        step = self._fused(self.weights, term, subtract=True)
        step.template = step.in_place
        effects = [*self.totals, *shrink, step]
        return write_rule(
            self.inputs, slots, {*self.helpers.callable, *_CALLED, *_PRODUCTS}, effects
        )

    def _decay_apart(self, update: Value) -> tuple[list[Value], _Term]:
        """A multiple of the weights in the update shrinks them in place, which makes no tensor."""
        whole, alone = self._term(self._tensor(update)), (self.weights,)
        total = whole.tensors[0]
        if whole.method != "add" or total.shared or total not in self._addends:
            return [], whole
        decay, rest = sorted(self._addends[total], key=lambda each: each.tensors != alone)
        if decay.tensors != alone or any(may_be(x, self.weights) for x in rest.tensors):
            return [], whole
        for tensor in rest.tensors:  # On lines of their own, they see the weights as they were.
            tensor.name = tensor.name or tensor.spare_name
        rate, scale = (self._times(whole.scale, each.scale) for each in (decay, rest))
        shrink = Expression("shrink({0}, {1})", (self.weights, rate), owned=True)
        return [shrink], rest._replace(scale=scale)

    def _times(self, x: Value, y: Value) -> Value:
        return y if x == 1 else x if y == 1 else self.call("multiply", x, y)

    def spread(self, value: Value, shape: Shape = Shape.TREE) -> Value:
        size = shape_source(shape, "{1}.tensors[0].shape")
        call = "expand_as, {0}, {1}" if shape is Shape.TREE else "expand, {0}, " + size
        return Expression(f"each(torch.Tensor.{call})", (self._tensor(value), self.weights), shape)

    def outcome(self, sides: Sequence[Value | None], *, stored: bool) -> list[Value]:
        given = [each or 0.0 for each in sides]
        if all(map(is_number, given)):
            return given
        whole = [self._whole(each, join([*map(shape_of, given)])) for each in given]
        # Copied here, a slot that one side leaves as it is costs that side nothing.
        return [_copy(x) if stored and memory_of(x) is None else x for x in whole]

    def _whole(self, value: Value, shape: Shape) -> Expression:
        fits = shape <= Shape.TENSOR or shape_of(value) is shape
        return self._tensor(value if fits else self.spread(value, shape))

    def element(self, op: Op, operands: Sequence[Value]) -> Value:
        if all(map(is_number, operands)):
            return self.operator(op, operands) or self._of_numbers(op, operands)
        if op.name == "divide" and (quotient := self._quotient(*operands)):
            return quotient
        if op.symbol in _COMPARISONS:
            template = f"each(torch.{_COMPARISONS[op.symbol]}, {{0}}, {{1}}).typed_as({{2}})"
            given = self._tensor(operands[0]), operands[1], self.weights
            return Expression(template, given, join([*map(shape_of, operands)]), owned=True)
        if op.name != "remainder" and (written := self.operator(op, operands)):
            return self._arithmetic(written)
        tensors = tuple(self._tensor(each) for each in operands)
        if op.name == "power":
            return Expression(
                "{0:atom}.pow({1})", tensors, join([*map(shape_of, tensors)]), owned=True
            )
        if op.name in _METHODS:
            new, in_place = ("{0:atom}." + _METHODS[op.name].format(mark) for mark in ("", "_"))
            return Expression(new, tensors, tensors[0].shape, owned=True, in_place=in_place)
        return self.function(op, tensors)

    def function(self, op: Op, operands: Sequence[Value]) -> Expression:
        call = super().function(op, operands)
        name = self.helpers.for_op(op)
        if Fact.LAYOUT in op.facts and op.result is Shape.TENSOR:
            call.template = name + "({0:atom}.tensors[0])"
        else:
            way = "in_half" if op.name == "orthogonalize" else "stacked" if op.products else "each"
            call.template = f"{way}({name}, {fields(operands)})"
        return call

    def _of_numbers(self, op: Op, operands: Sequence[Value]) -> Expression:
        if op.name == "divide":
            template = "quotient({0}, {1})"
        else:
            function = "torch.pow" if op.name == "power" else self.helpers.for_op(op)
            template = f"scalar({function}, {fields(operands)})"
        return Expression(template, tuple(operands), number=True, spare_name="scale")

    def _tensor(self, value: Value) -> Expression:
        if isinstance(value, Expression) and not value.number:
            return value
        return Expression("{0}.filled({1})", (self.weights, value), owned=True)

    def _stored(self, tensor: Expression, others: Sequence[Value], name: str) -> Expression:
        """A slot is overwritten in the next step, so it must share its memory with nothing."""
        memory = memory_of(tensor)
        if memory is None or any(memory & (memory_of(other) or set()) for other in others):
            tensor = _copy(tensor)
        tensor.name, tensor.shared = tensor.name or name, True
        return tensor

    def _quotient(self, x: Value, y: Value) -> Value | None:
        """A division whose check for zero is cheaper than a comparison. It needs a finite `x`."""
        if (
            not isinstance(x, Expression)
            or x.number
            or x.unbounded
            or not isinstance(y, Expression)
        ):
            return None
        if y.number:
            return self.call("multiply", x, self.call("divide", 1.0, y))
        floor = floor_of(y)
        if floor is None:
            return None
        operands, rest = ((y,), "") if floor == 0 else ((y, floor), ", {1}")
        new, in_place = f"divisor({{0:atom}}.clone(){rest})", f"divisor({{0}}{rest})"
        safe = Expression(new, operands, y.shape, owned=True, in_place=in_place)
        safe.spare_name = y.spare_name = "denominator"
        return self._arithmetic(infix("/", "addcdiv", x, safe))

    def _arithmetic(self, written: Expression) -> Expression:
        """An operator over a tensor, in the form that takes the fewest passes."""
        match written.meaning:
            case ("add" | "subtract" as op, x, y) if not is_number(x) and not is_number(y):
                if fused := self._sum(x, y, subtract=op == "subtract"):
                    return fused
            case "negative", _:
                return _method("neg", "", written.operands, written.shape, written.meaning)
        name = written.meaning[0]
        if name in ("add", "multiply"):
            written.operands = tuple(sorted(written.operands, key=self._is_worth_keeping))
        if is_number(written.operands[0]):
            negated = _method("neg", "", written.operands[1:], written.shape)
            return _method(
                "add", "{1}", (negated, written.operands[0]), written.shape, written.meaning
            )
        return _method(_NAMES[name], "{1}", written.operands, written.shape, written.meaning)

    def _is_worth_keeping(self, value: Value) -> tuple[int, bool]:
        """Sorts first the operand that an in-place op can most likely overwrite."""
        if not isinstance(value, Expression) or value.number:
            return 1, True
        return -value.shape, value.shared or not value.owned

    def _sum(self, x: Expression, y: Expression, *, subtract: bool) -> Expression | None:
        first, second = self._term(x), self._term(y)
        scaled = first.method == second.method == "add"
        finite = not (x.unbounded or y.unbounded)  # lerp would turn an infinity into NaN.
        if scaled and finite and not subtract and complements(first.scale, second.scale):
            operands = (*second.tensors, *first.tensors, self._coefficient(first.scale))
            return _method("lerp", "{1}, {2}", operands, Shape(x.shape | y.shape))
        if not subtract and self._saving(first) > self._saving(second):
            x, first, second = y, second, first
        if second.scale == 1 and second.method == "add":
            return None
        total = self._fused(x, second, subtract=subtract)
        if not subtract:
            self._addends[total] = first, second
        return total

    def _saving(self, term: _Term) -> int:
        """The passes saved by fusing `term`. A slot's decay is better left to be done in place."""
        if term.method == "add" and term.tensors[0] in self.slots:
            return -1
        return (term.scale != 1) + (term.method != "add")

    def _fused(self, x: Expression, term: _Term, *, subtract: bool) -> Expression:
        scale, method, tensors = term
        if subtract and method == "add":
            method = "sub"
        elif subtract:
            scale = self.call("negative", scale)
        shape = Shape(x.shape | tensors[0].shape | tensors[-1].shape)
        arguments = "{1}" if len(tensors) == 1 else "{1}, {2}"
        if scale == 1:
            return _method(method, arguments, (x, *tensors), shape)
        arguments += ", alpha={2}" if len(tensors) == 1 else ", value={3}"
        return _method(method, arguments, (x, *tensors, self._coefficient(scale)), shape)

    def _term(self, tensor: Expression) -> _Term:
        scale, tensor = self._without_scale(1.0, tensor)
        match () if tensor.shared else tensor.meaning:
            case "multiply", Expression(number=False) as x, Expression(number=False) as y:
                return _Term(scale, "addcmul", (x, y))
            case "addcdiv", Expression() as x, Expression() as y:
                scale, x = self._without_scale(scale, x)
                return _Term(scale, "addcdiv", (x, y))
        return _Term(scale, "add", (tensor,))

    def _without_scale(self, scale: Value, tensor: Expression) -> tuple[Value, Expression]:
        while not tensor.shared and tensor.meaning[:1] == ("multiply",):
            inner, factor = sorted(tensor.operands, key=is_number)
            if not is_number(factor) or not isinstance(inner, Expression):
                break
            scale, tensor = self._times(scale, factor), inner
        return scale, tensor

    def _coefficient(self, number: Value) -> Value:
        if fits_float32(number):
            return number
        return Expression("in_range({0})", (number,), number=True, spare_name="scale")


def _copy(tensor: Expression) -> Expression:
    return Expression("{0:atom}.clone()", (tensor,), tensor.shape, owned=True)


def _method(
    name: str,
    arguments: str,
    operands: tuple[Value, ...],
    shape: Shape,
    meaning: tuple[Any, ...] = (),
) -> Expression:
    new, in_place = (f"{{0:atom}}.{name}{mark}({arguments})" for mark in ("", "_"))
    return Expression(
        new, operands, shape, owned=True, in_place=in_place, meaning=meaning or (name,)
    )
