"""From a program's plan to the interpreter's instructions for one step."""

from collections.abc import Sequence
from functools import cache
from itertools import groupby

from optevo.dsl.analysis.plan import Conditions, Plan, Step, plan
from optevo.dsl.engines import bytecode
from optevo.dsl.engines.assembly import Assembly, Small, Value, View, shape_of
from optevo.dsl.engines.bytecode import COPY, Unit, bank_of
from optevo.dsl.engines.emitter import Emitter, Need
from optevo.dsl.execute import call, single
from optevo.dsl.ops import OPS
from optevo.dsl.program import EVAL_WEIGHTS, LR, PROGRESS, STEP, Operand, Program
from optevo.dsl.shapes import Shape
from optevo.dsl.tensors import Tensor


def assemble(program: Program, tensors: Sequence[Tensor]) -> Assembly:
    return _Assembler(plan(program), tensors).assemble()


class _Assembler:
    def __init__(self, rule: Plan, tensors: Sequence[Tensor]) -> None:
        self._rule, self._tensors, self._emitter = rule, tensors, Emitter(tensors)
        self._values: dict[Operand, Value] = {
            LR: Small(bytecode.LR_REGISTER),
            STEP: Small(bytecode.STEP_REGISTER),
            PROGRESS: Small(bytecode.PROGRESS_REGISTER),
            **{name: single(value) for name, value in rule.program.constants},
        }
        self._need = cache(self._new_need)
        self._holds: dict[Conditions, Small | float] = {(): 1.0}

    def assemble(self) -> Assembly:
        program, emitter, values = self._rule.program, self._emitter, self._values
        steps, used = self._rule.across(self._tensors)
        weights = values[program.weights] = emitter.input(Unit.ROW)
        values[program.gradient] = emitter.input(Unit.ROW)
        homes = {name: self._home(name) for name in program.slots if any(name in s for s in used)}
        for _, group in groupby(steps, lambda step: step.statement.target):
            match [step for step in group if self._condition(step.conditions) != 0]:
                case [step]:
                    self._statement(step)
                case [then, otherwise]:
                    self._choice(then, otherwise)
        emitter.need = Need()
        for name, result in zip(program.slots, program.returns[1:], strict=True):
            if name in homes:
                emitter.carry(homes[name], values[result])
        update = values[program.returns[0]]
        emitter.carry(weights, call(OPS["subtract"], [weights, update], emitter.apply))
        emitter.assembly.scored = homes.get(EVAL_WEIGHTS, weights).register
        return emitter.assembly

    def _home(self, slot: str) -> Small | View:
        shape, emitter = self._rule.shapes[slot], self._emitter
        if bank_of(shape) is not Unit.SMALL:
            self._values[slot] = view = emitter.input(bank_of(shape))
            return view
        # The step works on a copy, so the slot's home can be written at any time.
        home = emitter.new_small(shape, 0)
        self._values[slot] = emitter.emit_small(COPY, [home], shape)
        return home

    def _statement(self, step: Step) -> None:
        (target, op, _), emitter = step.statement, self._emitter
        emitter.need = self._need(step.conditions, step.tensors)
        value = call(OPS[op], self._operands(step), emitter.apply)
        # The one side of a `where` that this model takes may be narrower than the `where`.
        widened = self._rule.shapes[target] > Shape.TENSOR >= shape_of(value)
        self._values[target] = emitter.view(value) if widened else value

    def _choice(self, then: Step, otherwise: Step) -> None:
        target, emitter = then.statement.target, self._emitter
        shape, taken = self._rule.shapes[target], self._condition(then.conditions)
        if then.conditions == otherwise.conditions:  # The tensors' roles or sizes decide.
            taken = self._among(then.tensors)
        shared = tuple(each for each in then.conditions if each in otherwise.conditions)
        emitter.need = self._need(shared, then.tensors | otherwise.tensors)
        (x,), (y,) = self._operands(then), self._operands(otherwise)
        self._values[target] = emitter.select(taken, x, y, shape)

    def _operands(self, step: Step) -> list[Value]:
        operands = step.statement.operands
        return [self._values[x] if isinstance(x, str) else single(x) for x in operands]

    def _new_need(self, conditions: Conditions, tensors: frozenset[int]) -> Need:
        condition, everywhere = self._condition(conditions), len(tensors) == len(self._tensors)
        if shape_of(condition):
            operands: list[Value] = [condition, self._among(tensors), 0.0]
            self._emitter.need = Need()
            mask = condition if everywhere else self._emitter.apply(OPS["where"], operands)
            assert not isinstance(mask, View)
            return Need(condition, mask, sparse=True)
        if everywhere:
            return Need(condition)
        sizes = [tensor.size for tensor in self._tensors]
        sparse = 2 * sum(sizes[n] for n in tensors) <= sum(sizes)
        return Need(condition, self._among(tensors), sparse)

    def _among(self, tensors: frozenset[int]) -> Small:
        return self._emitter.preset([float(n in tensors) for n in range(len(self._tensors))])

    def _condition(self, conditions: Conditions) -> Small | float:
        """Other than 0 where all of them hold. It is a number if named constants settle that."""
        if conditions in self._holds:
            return self._holds[conditions]
        outer, (name, side) = self._condition(conditions[:-1]), conditions[-1]
        holds = outer and self._values[name]
        assert not isinstance(holds, View)
        if isinstance(holds, float):
            holds = outer if (holds != 0) == side else 0.0
        else:
            # An inner condition is stale while the outer one fails, so this must run regardless.
            self._emitter.need = Need()
            operands = [holds, outer, 0.0] if side else [holds, 0.0, outer]
            shape = max(holds.shape, shape_of(outer))
            if outer != 1 or not side:
                holds = self._emitter.emit_small(OPS["where"], operands, shape, here=outer != 1)
        self._holds[conditions] = holds
        return holds
