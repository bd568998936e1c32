"""The rule in PyTorch, where each call is a pass over memory and each new tensor a costly one.

So values are overwritten once they are dead, scalars stay Python floats, and a sum takes in the
product or quotient that it adds, as in `torch.optim`. An op with no idiom here runs as its kernel.
"""

from collections.abc import Sequence
from types import MappingProxyType
from typing import NamedTuple

from optevo.dsl.analysis.typecheck import join
from optevo.dsl.export.expression import Expression, Value, is_number, shape_of
from optevo.dsl.export.facts import complements, fits_float32, floor_of, memory_of
from optevo.dsl.export.helpers import shape_source
from optevo.dsl.export.lines import Rule, write_rule
from optevo.dsl.export.translator import Translator, fields, infix
from optevo.dsl.ops import Op
from optevo.dsl.program import LR, WEIGHT_DECAY
from optevo.dsl.shapes import Shape

_WRITTEN = {
    "cbrt": """def cbrt(x):
    return x.sign() * x.abs() ** (1 / 3)""",
    "quotient": """def quotient(x, y):
    return x / y if y else 0.0""",
    "scalar": '''@functools.lru_cache(maxsize=256)
def scalar(function, *numbers):
    """A function of floats that gives infinity or NaN where Python's own would raise."""
    return function(*torch.tensor(numbers, dtype=torch.float64, device="cpu")).item()''',
    "in_range": '''def in_range(x):
    """PyTorch refuses a coefficient that is too large for float32, unless it is infinite."""
    return x if abs(x) < 3.4e38 else x * math.inf''',
    "symmetric": '''def symmetric(gram):
    """A product can round its two halves differently, and a rule that iterates may magnify that."""
    return (gram + gram.T).mul_(0.5)''',
    "divisor": '''def divisor(y, floor=0.0):
    """Puts infinity for each zero of `y`, which is at least `floor`, so that x / 0 gives 0."""
    if floor == 0:
        return torch.threshold_(y, 0.0, math.inf)
    return y if floor > 1e-37 else y.masked_fill_(y == 0, math.inf)''',
}
_METHODS = {"abs": "abs{}()", "sign": "sign{}()", "exp": "exp{}()", "sqrt": "abs{}().sqrt_()"}
_IN_PLACE = {"add": "add_", "subtract": "sub_", "multiply": "mul_", "divide": "div_"}
_IN_PLACE |= {"remainder": "remainder_"}


class _Term(NamedTuple):
    """A number times a tensor, or times the product (`addcmul`) or quotient (`addcdiv`) of two."""

    scale: Value
    method: str
    tensors: tuple[Expression, ...]


class TorchTranslator(Translator):
    library, written, traces = "torch", MappingProxyType(_WRITTEN), False
    file_names = ("Optimizer", "zip", "range", "sum", "abs", "super", "layers_of", "put_back")
    copied = MappingProxyType(
        {
            "layouts": (
                "layouts.modules:settled_for",
                "layouts.modules:tensors_of_module",
                "layouts.modules:models_behind",
            )
        }
    )
    # The last four are keys of a parameter group, where the constants live too.
    reserved_keywords = frozenset(
        {"self", "super", "params", "model", "hasattr", "models_behind", "settled_for", "NEEDS"}
        | {"param_names", "initial_lr", "differentiable", "output_axis"}
    )

    def rule(self) -> Rule:
        """Takes the update from the weights itself, and gives only the slots."""
        update, *following = self.run()
        slots: list[Value] = []
        for slot, value in zip(self.slots, following, strict=True):
            slots.append(self._stored(self._whole(value, slot.shape), slots, slot.name))
        effects = list(self.totals)
        if self.adds_decay and self.program.reads(self.program.weights):
            update = self.decayed(update)
        elif self.adds_decay:
            operands = (self.weights, self.scalars[LR], self.scalars[WEIGHT_DECAY])
            effects.append(Expression("if {2}:\n    {0}.mul_(1 - {1} * {2})", operands, owned=True))
        step = self._fused(self.weights, self._term(self._tensor(update)), subtract=True)
        step.template = step.in_place
        return write_rule(self.inputs, slots, self.helpers.callable, [*effects, step])

    def spread(self, value: Value, shape: Shape = Shape.TREE) -> Value:
        like = "_as({1})" if shape is Shape.TREE else f"({shape_source(shape, '{1}.shape')})"
        return Expression("{0:atom}.expand" + like, (self._tensor(value), self.weights), shape)

    def outcome(self, sides: Sequence[Value | None], *, stored: bool) -> list[Value]:
        given = [each or 0.0 for each in sides]
        if None in sides or all(map(is_number, given)):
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
        if op.symbol in ("<", "<=", "=="):
            template = f"({{0:sum}} {op.symbol} {{1:sum}}).to({{2}}.dtype)"
            shape = join([*map(shape_of, operands)])
            return Expression(template, (*operands, self.weights), shape, owned=True)
        if written := self.operator(op, operands):
            return self._arithmetic(written)
        tensors = tuple(self._tensor(each) for each in operands)
        if op.name == "power":
            return infix("**", op.name, *tensors)
        if op.name in _METHODS:
            new, in_place = ("{0:atom}." + _METHODS[op.name].format(mark) for mark in ("", "_"))
            return Expression(new, tensors, tensors[0].shape, owned=True, in_place=in_place)
        return self.function(op, tensors)

    def function(self, op: Op, operands: Sequence[Value]) -> Expression:
        call = super().function(op, operands)
        if op.name in ("left_gram", "right_gram"):
            return Expression("symmetric({0})", (call,), call.shape, owned=True)
        return call

    def _of_numbers(self, op: Op, operands: Sequence[Value]) -> Expression:
        if op.name == "divide":
            template = "quotient({0}, {1})"
        elif op.name == "where":
            template = "({1} if {0} else {2})"
        else:
            function = "torch.pow" if op.name == "power" else self.helpers.for_op(op)
            template = f"scalar({function}, {fields(operands)})"
        return Expression(template, tuple(operands), number=True, spare_name="scale")

    def _tensor(self, value: Value) -> Expression:
        if isinstance(value, Expression) and not value.number:
            return value
        return Expression("{0}.new_tensor({1})", (self.weights, value), owned=True)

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
        return self._arithmetic(infix("/", "addcdiv", x, safe), "div_")

    def _arithmetic(self, written: Expression, method: str = "") -> Expression:
        """An operator over a tensor, in the form that takes the fewest passes."""
        match written.meaning:
            case ("add" | "subtract" as op, x, y) if not is_number(x) and not is_number(y):
                if fused := self._sum(x, y, subtract=op == "subtract"):
                    return fused
            case "negative", _:
                written.in_place = "{0:atom}.neg_()"
                return written
        name = written.meaning[0]
        if name in ("add", "multiply"):
            written.operands = tuple(sorted(written.operands, key=self._is_worth_keeping))
        if not is_number(written.operands[0]):
            written.in_place = f"{{0:atom}}.{method or _IN_PLACE[name]}({{1}})"
        return written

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
            x, second = y, first
        plain = second.scale == 1 and second.method == "add"
        return None if plain else self._fused(x, second, subtract=subtract)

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
            scale, tensor = factor if scale == 1 else self.call("multiply", scale, factor), inner
        return scale, tensor

    def _coefficient(self, number: Value) -> Value:
        if fits_float32(number):
            return number
        return Expression("in_range({0})", (number,), number=True, spare_name="scale")


def _copy(tensor: Expression) -> Expression:
    return Expression("{0:atom}.clone()", (tensor,), tensor.shape, owned=True)


def _method(name: str, arguments: str, operands: tuple[Value, ...], shape: Shape) -> Expression:
    new, in_place = (f"{{0:atom}}.{name}{mark}({arguments})" for mark in ("", "_"))
    return Expression(new, operands, shape, owned=True, in_place=in_place, meaning=(name,))
