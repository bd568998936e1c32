"""When each statement has to run, so that a `where` computes only the side that it takes.

The engines, the exports and the measures of cost all work from this one plan.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from optevo.dsl.analysis.prune import prune
from optevo.dsl.analysis.typecheck import value_shapes
from optevo.dsl.execute import call, single
from optevo.dsl.ops import OPS, Fact, Op, Scope
from optevo.dsl.program import EVAL_WEIGHTS, Operand, Program, Statement
from optevo.dsl.shapes import Shape
from optevo.dsl.tensors import Role, Tensor

Conditions = tuple[tuple[str, bool], ...]
"""Variables, outermost first, each with whether it has to be other than zero."""
_ANY_TENSOR = Tensor.of_shape((1, 1))


class Step(NamedTuple):
    """A statement that runs only if all of its conditions hold."""

    statement: Statement
    conditions: Conditions = ()
    tensors: frozenset[int] = frozenset()
    """In a plan `across` tensors, the positions of those that need it."""


class Branch(NamedTuple):
    """`if condition != 0`, where the condition is a scalar or one number per tensor."""

    condition: str
    then: "Block"
    otherwise: "Block"


Block = tuple[Step | Branch, ...]


@dataclass(frozen=True, eq=False)
class Plan:
    """A pruned program, in an order in which each condition comes before what it decides.

    A lazy `where` is two copies to one target, one for each side. Apart from that no variable is
    assigned twice, and no input at all.

    Attributes:
        program: For its signature and its `returns`, which name variables of the steps.
        shapes: Of each variable. A copy may have to broadcast its operand.
        slots: Those that take memory. Only their entries in `returns` are computed.
    """

    program: Program
    steps: tuple[Step, ...]
    shapes: Mapping[Operand, Shape]
    slots: frozenset[str]

    def on(self, tensor: Tensor | Role) -> "Plan":
        """For one tensor, or any of a role: with what that settles resolved, and the rest pruned.

        Scalar slots and sums over all weights stay, under the same conditions for every tensor.
        """
        known = self._known(tensor)
        kept, slots = self._live(known)
        return replace(
            self, steps=tuple(_without(self.steps[n], known) for n in sorted(kept)), slots=slots
        )

    def across(self, tensors: Sequence[Tensor]) -> tuple[list[Step], list[frozenset[str]]]:
        """The steps for a whole model, each with its `tensors`, and the slots of each tensor."""
        if not any(step.conditions for step in self.steps):
            every = frozenset(range(len(tensors)))
            return [Step(step.statement, (), every) for step in self.steps], [self.slots] * len(
                every
            )
        known = [self._known(tensor) for tensor in tensors]
        once = cache(lambda *values: self._live(dict(values)))
        live = [once(*values.items()) for values in known]
        steps = []
        for number, step in enumerate(self.steps):
            if users := [n for n, (kept, _) in enumerate(live) if number in kept]:
                steps.append(_without(step, known[users[0]])._replace(tensors=frozenset(users)))
        return steps, [slots for _, slots in live]

    def _known(self, tensor: Tensor | Role) -> dict[Operand, float]:
        return _settled(self._deciding, tensor)

    @cached_property
    def _deciding(self) -> list[Statement]:
        """The statements that make the conditions which a tensor settles."""
        fixed = _settled(self.program.statements, _ANY_TENSOR)
        needed = fixed.keys() & {name for step in self.steps for name, _ in step.conditions}
        for target, _, operands in reversed(self.program.statements):
            if target in needed:
                needed.update(fixed.keys() & operands)
        return [each for each in self.program.statements if each.target in needed]

    def _live(self, known: Mapping[Operand, float]) -> tuple[set[int], frozenset[str]]:
        program = self.program
        results = dict(zip(program.slots, program.returns[1:], strict=True))
        slots = {s for s in results if s == EVAL_WEIGHTS or self.shapes[s] is Shape.SCALAR}
        while True:
            needed: set[Operand] = {program.returns[0], *(results[slot] for slot in slots)}
            kept = set()
            for number, ((target, op, operands), conditions, _) in reversed(
                list(enumerate(self.steps))
            ):
                skipped = any(c in known and (known[c] != 0) != side for c, side in conditions)
                if not skipped and (target in needed or is_global(op)):
                    kept.add(number)
                    needed.update(operands, (c for c, _ in conditions if c not in known))
            if slots >= needed.intersection(results):
                return kept, frozenset(slots)
            slots |= results.keys() & needed


@lru_cache(maxsize=64)
def plan(program: Program) -> Plan:
    """Of a well-typed program."""
    program = _renamed(prune(program))
    shapes = value_shapes(program)
    statements = {each.target: each for each in program.statements}
    lazy = {each.operands[0] for each in program.statements if each.op == "where"}
    lazy = {each for each in lazy if shapes[each] <= Shape.TENSOR}
    if not lazy:
        return Plan(program, tuple(map(Step, program.statements)), shapes, frozenset(program.slots))
    # Where neither side has work of its own, choosing between two values is cheaper than a branch.
    needs = _conditions(program, shapes, lazy)
    worthwhile = {
        condition
        for name, conditions in needs.items()
        if name in statements and (shapes[name] or is_global(statements[name].op))
        for condition, _ in conditions
    }
    if not lazy <= worthwhile:
        lazy &= {*worthwhile, *_settled(program.statements, _ANY_TENSOR)}
        needs = _conditions(program, shapes, lazy)
    steps: list[Step] = []
    waiting = [name for name in reversed(statements) if name in needs and not needs[name]]
    while waiting:
        if not (statement := statements.get(waiting[-1])):
            waiting.pop()
            continue
        made = _split(statement, needs[statement.target], lazy)
        reads = [x for s in made for x in (*dict(s.conditions), *s.statement.operands)]
        if first := [str(each) for each in reads if each in statements]:
            waiting += reversed(first)
        else:
            steps += made
            del statements[statement.target]
    return Plan(program, tuple(steps), shapes, frozenset(program.slots))


def nested(steps: Iterable[Step], depth: int = 0) -> Block:
    """The steps as `if` and `else`. A later branch on one condition may read an earlier one's."""
    block: list[Step | Branch] = []
    groups: list[tuple[str | None, list[Step]]] = []
    for step in steps:
        condition = step.conditions[depth][0] if len(step.conditions) > depth else None
        if not groups or groups[-1][0] != condition:
            groups.append((condition, []))
        groups[-1][1].append(step)
    for condition, group in groups:
        if condition is None:
            block += group
        else:
            sides = ([s for s in group if s.conditions[depth][1] is side] for side in (True, False))
            block.append(Branch(condition, *(nested(side, depth + 1) for side in sides)))
    return tuple(block)


def written_name(variable: str) -> str:
    """What the program calls a variable of its plan."""
    return variable.partition("#")[0]


def layout_number(op: Op, tensor: Tensor | Role) -> float:
    """What an op such as `rows` or `is_head` gives."""
    assert op.kernel
    if isinstance(tensor, str):
        return float(op.kernel(np, tensor))
    given = tensor.role if op.scope is Scope.ROLE else np.broadcast_to(0.0, tensor.layer)
    return float(op.kernel(np, given))


@cache
def is_global(op: str) -> bool:
    """Whether an op sums over all weights, and so needs its operands on every tensor."""
    scopes = set()

    def apply(primitive: Op, _: Any) -> Any:
        scopes.add(primitive.scope)

    call(OPS[op], [None] * OPS[op].arity, apply)
    return Scope.GLOBAL in scopes


def _renamed(program: Program) -> Program:
    """In single assignment. With a `where`, equal conditions and shared work get one name too."""
    chooses = any(each.op == "where" for each in program.statements)
    current: dict[Operand, str] = {}
    made: dict[Any, Statement] = {}
    for number, (target, op, operands) in enumerate(program.statements):
        operands = tuple(current.get(each, each) for each in operands)
        if chooses and Fact.LAYOUT in OPS[op].facts:
            operands = (program.gradient,)
        new = Statement(f"{target}#{number}", op, operands)
        if op == "where" and not isinstance(operands[0], str):
            fixed = Statement(f"t0#{number}", "identity", operands[:1])
            made[fixed.target] = fixed
            new = new._replace(operands=(fixed.target, *operands[1:]))
        current[target] = made.setdefault((op, operands) if chooses else number, new).target
    returns = tuple(current.get(name, name) for name in program.returns)
    return replace(program, statements=tuple(made.values()), returns=returns)


def _conditions(
    program: Program, shapes: Mapping[Operand, Shape], lazy: set[Operand]
) -> dict[Operand, Conditions]:
    """For each variable that is needed, the conditions that hold wherever it is read."""
    needs: dict[Operand, Conditions] = dict.fromkeys(program.returns, ())
    for statement in reversed(program.statements):
        if (target := statement.target) not in needs:
            continue
        if not shapes[target] or is_global(statement.op):  # All tensors share it.
            needs[target] = tuple(each for each in needs[target] if not shapes[each[0]])
        for (_, _, operands), conditions, _ in _split(statement, needs[target], lazy):
            reads = [(x, conditions) for x in operands]
            reads += [(name, conditions[:n]) for n, (name, _) in enumerate(conditions)]
            for name, held in reads:
                needs[name] = tuple(each for each in needs.get(name, held) if each in held)
    return needs


def _split(statement: Statement, conditions: Conditions, lazy: set[Operand]) -> list[Step]:
    target, op, operands = statement
    if op != "where" or operands[0] not in lazy:
        return [Step(statement, conditions)]
    name, copies = str(operands[0]), {True: operands[1:2], False: operands[2:]}
    if name in dict(conditions):
        return [Step(Statement(target, "identity", copies[dict(conditions)[name]]), conditions)]
    return [
        Step(Statement(target, "identity", operand), (*conditions, (name, side)))
        for side, operand in copies.items()
    ]


def _settled(statements: Iterable[Statement], tensor: Tensor | Role) -> dict[Operand, float]:
    """The values that follow from numbers and the tensor alone."""
    known: dict[Operand, float] = {}
    for target, name, operands in statements:
        op = OPS[name]
        if Fact.LAYOUT in op.facts:
            if op.scope is Scope.ROLE or (op.result is Shape.TENSOR and isinstance(tensor, Tensor)):
                known[target] = layout_number(op, tensor)
        elif all(each in known or not isinstance(each, str) for each in operands):
            numbers = [known[x] if isinstance(x, str) else single(x) for x in operands]
            if (value := call(op, numbers, lambda *_: None)) is not None:
                known[target] = value
    return known


def _without(step: Step, known: Mapping[Operand, float]) -> Step:
    return step._replace(conditions=tuple(c for c in step.conditions if c[0] not in known))
