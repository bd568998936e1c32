"""Runs a program on pieces of source text. What differs between libraries is in the subclasses."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from optevo.dsl.analysis.plan import Block, Branch, Step, nested, plan, written_name
from optevo.dsl.analysis.typecheck import join, result_shape
from optevo.dsl.execute import call, single
from optevo.dsl.export.expression import (
    Binding,
    Choice,
    Expression,
    Value,
    is_number,
    reachable,
    shape_of,
)
from optevo.dsl.export.helpers import Helpers
from optevo.dsl.export.lines import Rule
from optevo.dsl.export.sums import TOTAL, with_totals
from optevo.dsl.ops import OPS, Fact, Op, Scope
from optevo.dsl.program import LR, PROGRESS, STEP, TEMPORARY, WEIGHT_DECAY, Operand, Program
from optevo.dsl.shapes import Shape
from optevo.dsl.tensors import Role

_OPERATORS = {
    "+": ("{0:sum} + {1:product}", Binding.SUM),
    "-": ("{0:sum} - {1:product}", Binding.SUM),
    "*": ("{0:product} * {1:sign}", Binding.PRODUCT),
    "/": ("{0:product} / {1:sign}", Binding.PRODUCT),
    "**": ("{0:atom} ** {1:sign}", Binding.POWER),
    "%": ("{0:product} % {1:sign}", Binding.PRODUCT),
    **{x: (f"1.0 * ({{0:sum}} {x} {{1:sum}})", Binding.PRODUCT) for x in ("<", "<=", "==")},
}


class Translator(ABC):
    """Makes the rule for one layer of one role out of a pruned program.

    The rule is a generator if it has whole-tree ops: it yields its own tensor's term of each sum,
    and is sent the total.

    Attributes:
        adds_decay: Whether `weight_decay` is not the program's own but is decoupled decay.
        slots: Those that this role uses.
        diverges: Whether layers of one shape may take different sides of a choice.
        totals: The whole-tree sums that the rule yields.
    """

    library: ClassVar[str]
    written: ClassVar[Mapping[str, str]]
    """The functions that only this library needs."""
    product: ClassVar[str] = ""
    """The function that its kernels call in place of `@`."""
    file_names: ClassVar[tuple[str, ...]]
    """What else its files define or call."""
    copied: ClassVar[Mapping[str, tuple[str, ...]]]
    """For each feature or called name, the definitions of this package that a file carries."""
    reserved_keywords: ClassVar[frozenset[str]]
    """What a constant cannot be called in the exported signature."""
    traces: ClassVar[bool]
    """Whether the rate and the step may be unknown until the compiled rule runs."""

    def __init__(self, program: Program, role: Role, helpers: Helpers) -> None:
        self.program, self.role, self.helpers = program, role, helpers
        self.constants = dict(program.constants)
        self.adds_decay = not (WEIGHT_DECAY in self.constants and program.reads(WEIGHT_DECAY))
        if self.adds_decay:
            self.constants[WEIGHT_DECAY] = 0.0
        self.totals: list[Value] = []
        self.diverges = False
        self.weights = Expression("", shape=Shape.TREE, name=program.weights)
        self.gradient = Expression("", shape=Shape.TREE, name=program.gradient)
        self._plan = plan(program).on(role)
        self.slots = [
            Expression("", shape=self._plan.shapes[name], name=name, owned=True)
            for name in program.slots
            if name in self._plan.slots
        ]
        self.scalars = {
            name: Expression("", name=name, number=not self.traces or name in self.constants)
            for name in (*filter(program.reads, (STEP, PROGRESS)), LR, *self.constants)
        }
        self.inputs = [self.weights, self.gradient, *self.slots, *self.scalars.values()]
        self._steps = list(with_totals(self._plan.steps))
        returns = self._plan.program.returns
        following = dict(zip(self._plan.program.slots, returns[1:], strict=True))
        self._results = [returns[0], *(following[slot.name] for slot in self.slots)]
        self._reads = Counter(
            [*self._results, *(x for step in self._steps for x in _reads_of(step))]
        )
        self._unread = self._reads.copy()

    @abstractmethod
    def rule(self) -> Rule: ...

    @abstractmethod
    def spread(self, value: Value, shape: Shape = Shape.TREE) -> Value:
        """`value` as an array that has the whole of that shape."""

    @abstractmethod
    def element(self, op: Op, operands: Sequence[Value]) -> Value:
        """An element-wise primitive."""

    @abstractmethod
    def outcome(self, sides: Sequence[Value | None], *, stored: bool) -> list[Value]:
        """What the sides of a choice give for one variable, which may be a slot's next value.

        A side that does not make it has None, and nothing reads it after that side.
        """

    def run(self) -> list[Value]:
        """The update and each slot's next value."""
        # In reverse, so that a slot that is called weight_decay hides the added constant.
        values: dict[Operand, Value] = {each.name: each for each in reversed(self.inputs)}
        self._block(nested(self._steps), values)
        return [values[name] for name in self._results]

    def call(self, op: str, *operands: Value) -> Value:
        return call(OPS[op], operands, self._apply)

    def _block(self, block: Block, values: dict[Operand, Value]) -> None:
        for each in block:
            if isinstance(each, Branch):
                self._branch(each, values)
                continue
            target, op, operands = each.statement
            given = [values[x] if isinstance(x, str) else single(x) for x in operands]
            value = self._total(*given) if op == TOTAL else self.call(op, *given)
            self._assign(values, target, value)
            self._unread.subtract(_reads_of(each))

    def _assign(self, values: dict[Operand, Value], target: str, value: Value) -> None:
        values[target] = value
        if isinstance(value, Expression):
            value.shared |= self._reads[target] > 1
            if not value.name and not TEMPORARY.fullmatch(written_name(target)):
                value.name = written_name(target)

    def _total(self, term: Value) -> Value:
        total = Expression("yield {0}", (term,), binding=Binding.STATEMENT, spare_name="total")
        total.unbounded = isinstance(term, Expression) and term.unbounded
        self.totals.append(total)
        return total

    def _branch(self, branch: Branch, values: dict[Operand, Value]) -> None:
        condition = values[branch.condition]
        if not isinstance(condition, Expression):
            self._block(branch.then if condition else branch.otherwise, values)
            return
        self.diverges |= condition.shape is Shape.TENSOR and not condition.number
        start, scopes = Expression("").order, [dict(values), dict(values)]
        for side, scope in zip(branch[1:], scopes, strict=True):
            self._block(side, scope)
        pairs = {
            str(name): self.outcome([x.get(name) for x in scopes], stored=name in self._results[1:])
            for name in {**scopes[0], **scopes[1]}
            if name not in values and self._unread[name]
        }
        sides = tuple([pair[side] for pair in pairs.values()] for side in (0, 1))
        read = reachable([self.weights, *sides[0], *sides[1]], start)
        outside = [each for each in read if each.order < start]
        choice = Choice("", (condition, *outside), sides=sides)
        for name, pair in pairs.items():
            shape = join([shape_of(each) for each in pair])
            outcome = Expression("", (choice,), shape, number=all(map(is_number, pair)))
            outcome.number &= not self.traces
            outcome.unbounded = any(isinstance(x, Expression) and x.unbounded for x in pair)
            choice.outcomes.append(outcome)
            self._assign(values, name, outcome)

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
            case "divide" | "remainder", x, float(y) if y != 0:
                return infix(str(op.symbol), op.name, x, y)
            case "less" | "less_equal" | "equal", x, y:
                return infix(str(op.symbol), op.name, x, y)
        return None

    def function(self, op: Op, operands: Sequence[Value]) -> Expression:
        name = self.helpers.for_op(op)
        shape = result_shape(op, [shape_of(each) for each in operands])
        owned = name.startswith(f"{self.helpers.library}.")
        return Expression(f"{name}({fields(operands)})", tuple(operands), shape, owned=owned)

    def _apply(self, op: Op, operands: Sequence[Value]) -> Value:
        if op.scope is Scope.ROLE:
            assert op.kernel
            return float(op.kernel(None, self.role))
        element = op.scope is Scope.ELEMENT
        result = self.element(op, operands) if element else self._per_tensor(op, operands)
        if isinstance(result, Expression) and not result.number:
            inherited = any(isinstance(each, Expression) and each.unbounded for each in operands)
            result.unbounded = inherited or Fact.POLE in op.facts
            result.meaning = result.meaning or (op.name, *operands)
        return result

    def _per_tensor(self, op: Op, operands: Sequence[Value]) -> Expression:
        shapes = op.given([shape_of(each) for each in operands])
        whole = [
            self.spread(each) if shape is Shape.TREE and shape_of(each) is not shape else each
            for each, shape in zip(operands, shapes, strict=True)
        ]
        result = self.function(op, whole)
        result.number = Fact.LAYOUT in op.facts and op.result is Shape.TENSOR
        return result


def _reads_of(step: Step) -> tuple[Operand, ...]:
    return (*step.statement.operands, *dict(step.conditions))


def infix(symbol: str, op: str, x: Value, y: Value) -> Expression:
    template, binding = _OPERATORS[symbol]
    shape = Shape(shape_of(x) | shape_of(y))
    number = is_number(x) and is_number(y)
    return Expression(template, (x, y), shape, binding, number, owned=True, meaning=(op, x, y))


def fields(operands: Sequence[Value]) -> str:
    return ", ".join(f"{{{index}}}" for index in range(len(operands)))
