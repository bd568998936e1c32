"""The programs that a search may visit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from random import Random

from optevo.configs.schema import Config, Search
from optevo.dsl.analysis.measures import state_size
from optevo.dsl.analysis.prune import prune
from optevo.dsl.analysis.typecheck import ShapeError, slot_shapes, value_shapes
from optevo.dsl.custom import CustomOp
from optevo.dsl.ops import OP_SETS, OPS, SPELLINGS, Op, Scope
from optevo.dsl.parsing.parser import parse_ops, restore
from optevo.dsl.program import Program
from optevo.dsl.rewrite import single_assignment
from optevo.dsl.shapes import Shape
from optevo.dsl.tensors import Tensor
from optevo.errors import InputError, unknown
from optevo.search.genome import core_of, from_tuned
from optevo.search.objective import Objective

_EXOTIC = 0.15
"""How often a costly element-wise function, such as `arccosh`, is drawn beside a plain op."""


@dataclass(frozen=True)
class Space:
    """Attributes are mostly as in the config.

    Attributes:
        framed: Whether mutations may not read `lr`.
        objective: Whose first task is the one that state is counted on.
        donors: By name, what mutates of each warm start and each of `parts`, pruned and in single
            assignment.
    """

    ops: tuple[Op, ...]
    framed: bool
    max_slots: int
    max_state: float
    max_cost: float
    max_statements: int
    objective: Objective
    custom: Mapping[str, CustomOp]
    donors: Mapping[str, Program]

    @classmethod
    def of(cls, config: Config, objective: Objective, starts: Sequence[Program] = ()) -> "Space":
        search = config.search
        limits = search.max_slots, search.max_state, search.max_cost, search.max_statements
        parts = {n: core_of(from_tuned(restore(config.programs[n], n), 0)) for n in search.parts}
        cores = map(core_of, starts) if search.tune_start else starts
        parts |= zip(search.warm_start, cores, strict=False)
        donors = {name: single_assignment(prune(core)) for name, core in parts.items()}
        ops, custom = allowed_ops(search), _custom_ops(search)
        return cls(ops, search.tune_start, *limits, objective, custom, donors)

    @property
    def tensors(self) -> Sequence[Tensor]:
        return self.objective.timed_on[0].tensors

    def allows(self, *names: str) -> bool:
        """Whether mutations may bring in all of these ops."""
        return all(OPS[name] in self.ops for name in names)

    def written_out(self, program: Program) -> Program:
        """With the statements of each custom op in place of its call."""
        if not self.custom:
            return program
        fresh, statements = program.fresh_names(), []
        for each in program.statements:
            statements += op.inlined(each, fresh) if (op := self.custom.get(each.op)) else [each]
        return replace(program, statements=tuple(statements))

    def fault(self, program: Program) -> str | None:
        """Why `program` is outside this space, if it is."""
        if len(program.statements) > self.max_statements:
            return f"it has more than max_statements = {self.max_statements} statements"
        if len(program.slots) > self.max_slots:
            return f"it has more than max_slots = {self.max_slots} slots"
        try:
            shapes = slot_shapes(program)
        except ShapeError as error:
            return str(error)
        if _scales_factors(program) and not self._has_algebra:
            return "it scales a Kronecker factor for each tensor, which needs the op set algebra"
        surely_fits = len(shapes) <= self.max_state and not any(s.is_factor for s in shapes)
        if not surely_fits and state_size(program, self.tensors) > self.max_state:
            return f"it keeps more state than max_state = {self.max_state}"
        if self.max_cost and (cost := self.objective.cost(program)) > self.max_cost:
            return f"its step takes {cost:.2f} times AdamW's, more than max_cost = {self.max_cost}"
        return None

    @cached_property
    def _has_algebra(self) -> bool:
        return any(map(self.allows, OP_SETS["algebra"])) or any(
            map(_scales_factors, self.donors.values())
        )

    def draw(self, random: Random, arity: int | None = None) -> Op | None:
        """An op for a mutation of live code: first an op set, then an op of it."""
        fitting = [op for op in self.ops if arity in (None, op.arity) and op.arity]
        sets = [[op for op in fitting if op.name in s] for s in (*OP_SETS.values(), self.custom)]
        if not fitting:
            return None
        ops = random.choice([each for each in sets if each])
        weights = [_EXOTIC if op.scope is Scope.ELEMENT and op.cost > 2 else 1 for op in ops]
        return random.choices(ops, weights)[0]


def allowed_ops(search: Search) -> tuple[Op, ...]:
    names = _expand(search.ops, "ops") - _expand(search.exclude_ops, "exclude_ops")
    if not names:
        raise InputError("search.exclude_ops leaves none of search.ops")
    custom = (Op(op.name, "x" * op.arity, "") for op in _custom_ops(search).values())
    return (*(op for op in OPS.values() if op.name in names), *custom)


def is_wide(search: Search) -> bool:
    """Whether its children will soon need the interpreter that runs any program."""
    return any(op.name in OP_SETS["algebra"] for op in allowed_ops(search))


def _scales_factors(program: Program) -> bool:
    """Whether a factor is multiplied or divided by one number for each tensor."""
    if not any((OPS[each.op].result or Shape.TREE).is_factor for each in program.statements):
        return False
    program = single_assignment(program)
    shapes = value_shapes(program)
    return any(
        shapes[target].is_factor and Shape.TENSOR in map(shapes.get, operands)
        for target, op, operands in program.statements
        if op in ("multiply", "divide")
    )


def _custom_ops(search: Search) -> dict[str, CustomOp]:
    return parse_ops(search.custom_ops, "search.custom_ops") if search.custom_ops.strip() else {}


def _expand(names: list[str], key: str) -> set[str]:
    known = {name: (op.name,) for name, op in SPELLINGS.items()} | dict(OP_SETS)
    for name in names:
        if name not in known:
            raise InputError(f"search.{key}: {unknown('op or op set', name, known)}")
    return {each for name in names for each in known[name]}
