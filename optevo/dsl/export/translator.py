"""Runs a program on pieces of source text. What differs between libraries is in the subclasses."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from optevo.dsl.analysis.typecheck import result_shape, slot_shapes
from optevo.dsl.execute import call, single
from optevo.dsl.export.expression import Binding, Expression, Value, is_number, shape_of
from optevo.dsl.export.helpers import Helpers
from optevo.dsl.export.lines import Rule
from optevo.dsl.ops import OPS, Fact, Op, Scope
from optevo.dsl.printer import uses_of
from optevo.dsl.program import LR, STEP, TEMPORARY, WEIGHT_DECAY, Operand, Program
from optevo.dsl.shapes import Shape

_OPERATORS = {
    "+": ("{0:sum} + {1:product}", Binding.SUM),
    "-": ("{0:sum} - {1:product}", Binding.SUM),
    "*": ("{0:product} * {1:sign}", Binding.PRODUCT),
    "/": ("{0:product} / {1:sign}", Binding.PRODUCT),
    "**": ("{0:atom} ** {1:sign}", Binding.POWER),
}


class Translator(ABC):
    """Makes the rule for one weight tensor out of a pruned program.

    The rule is a generator if it has whole-tree ops: it yields its own tensor's term of each sum,
    and is sent the total.

    Attributes:
        adds_decay: Whether `weight_decay` is not the program's own but is decoupled decay.
        sums: How many whole-tree sums the rule yields.
        elementwise: Whether all of its ops are.
    """

    reserved_keywords: ClassVar[frozenset[str]]
    """What a constant cannot be called in the exported signature."""

    def __init__(self, program: Program, helpers: Helpers, *, rate_is_number: bool) -> None:
        self.program, self.helpers = program, helpers
        self.constants = dict(program.constants)
        self.adds_decay = not (WEIGHT_DECAY in self.constants and program.reads(WEIGHT_DECAY))
        if self.adds_decay:
            self.constants[WEIGHT_DECAY] = 0.0
        self.sums, self.elementwise = 0, True
        self.weights = Expression("", shape=Shape.TREE, name=program.weights)
        self.gradient = Expression("", shape=Shape.TREE, name=program.gradient)
        self.slots = [
            Expression("", shape=shape, name=name, owned=True)
            for name, shape in zip(program.slots, slot_shapes(program), strict=True)
        ]
        rates = [STEP, LR] if program.reads(STEP) else [LR]
        self.scalars = {
            name: Expression("", name=name, number=rate_is_number or name in self.constants)
            for name in (*rates, *self.constants)
        }
        self.inputs = [self.weights, self.gradient, *self.slots, *self.scalars.values()]

    @abstractmethod
    def rule(self) -> Rule: ...

    @abstractmethod
    def zeros(self) -> dict[str, str]:
        """For each slot, the source of its first value, for a tensor `w`."""

    @abstractmethod
    def spread(self, value: Value) -> Value:
        """`value` as an array with the weights' shape."""

    @abstractmethod
    def element(self, op: Op, operands: Sequence[Value]) -> Value:
        """An element-wise primitive."""

    def run(self) -> list[Value]:
        """The update and each slot's next value."""
        # In reverse, so that a slot that is called weight_decay hides the added constant.
        values: dict[Operand, Value] = {each.name: each for each in reversed(self.inputs)}
        statements = self.program.statements
        for (target, op, operands), reads in zip(statements, uses_of(self.program), strict=True):
            given = [values[each] if isinstance(each, str) else single(each) for each in operands]
            value = values[target] = self.call(op, *given)
            if isinstance(value, Expression):
                value.shared |= reads > 1
                if not value.name and not TEMPORARY.fullmatch(target):
                    value.name = target
        return [values[name] for name in self.program.returns]

    def call(self, op: str, *operands: Value) -> Value:
        return call(OPS[op], operands, self._apply)

    def decayed(self, update: Value) -> Value:
        rate = self.call("multiply", self.scalars[WEIGHT_DECAY], self.scalars[LR])
        return self.call("add", update, self.call("multiply", self.weights, rate))

    def operator(self, op: Op, operands: Sequence[Value]) -> Expression | None:
        """The op as one of Python's operators, if that can neither raise nor lose protection."""
        meaning: tuple[Any, ...] = (op.name, *operands)
        match meaning:
            case "multiply", -1.0, Expression() as x:
                negated = Expression("-{0:power}", (x,), x.shape, Binding.SIGN, x.number, True)
                negated.meaning = ("negative", x)
                return negated
            case "add", x, Expression(meaning=("negative", Expression() as y), name=""):
                return infix("-", "subtract", x, y)
            case "add", x, float(y) if y < 0:
                return infix("-", "subtract", x, -y)
            case "add" | "multiply", x, y:
                return infix(str(op.symbol), op.name, x, y)
            case "divide", x, float(y) if y != 0:
                return infix("/", op.name, x, y)
        return None

    def function(self, op: Op, operands: Sequence[Value]) -> Expression:
        name = self.helpers.for_op(op)
        shape = result_shape(op, [shape_of(each) for each in operands])
        owned = name.startswith(f"{self.helpers.library}.")
        return Expression(f"{name}({fields(operands)})", tuple(operands), shape, owned=owned)

    def _apply(self, op: Op, operands: Sequence[Value]) -> Value:
        element = op.scope is Scope.ELEMENT
        result = self.element(op, operands) if element else self._per_tensor(op, operands)
        if isinstance(result, Expression) and not result.number:
            inherited = any(isinstance(each, Expression) and each.unbounded for each in operands)
            result.unbounded = inherited or Fact.POLE in op.facts
            result.meaning = result.meaning or (op.name, *operands)
        return result

    def _per_tensor(self, op: Op, operands: Sequence[Value]) -> Expression:
        self.elementwise = False
        whole = [
            each if name in dict(op.requires) or shape_of(each) is Shape.TREE else self.spread(each)
            for name, each in zip(op.parameters, operands, strict=True)
        ]
        result = self.function(op, whole)
        result.number = Fact.LAYOUT in op.facts
        if op.scope is Scope.TENSOR:
            return result
        self.sums += 1
        return Expression("yield {0}", (result,), binding=Binding.STATEMENT, spare_name="total")


def infix(symbol: str, op: str, x: Value, y: Value) -> Expression:
    template, binding = _OPERATORS[symbol]
    shape = Shape(shape_of(x) | shape_of(y))
    number = is_number(x) and is_number(y)
    return Expression(template, (x, y), shape, binding, number, owned=True, meaning=(op, x, y))


def fields(operands: Sequence[Value]) -> str:
    return ", ".join(f"{{{index}}}" for index in range(len(operands)))
