"""Which facts about a tensor can change a program's update, and so must not be guessed."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from optevo.dsl.analysis.plan import plan
from optevo.dsl.execute import call
from optevo.dsl.layouts.overrides import refuse_doubts
from optevo.dsl.ops import OPS, Op, Scope
from optevo.dsl.program import Program
from optevo.dsl.tensors import ROLES, Doubt, Role, Tensor

ORDERLESS = frozenset({"norm", "mean", "rms"})
"""The ops on a layer to which the order of its numbers makes no difference."""
_SYMMETRIC = ORDERLESS | {"orthogonalize", "newton_schulz"}


@lru_cache(maxsize=64)
def needs_of(program: Program) -> dict[str, tuple[Doubt, ...]]:
    """For a tensor of each role, the doubts that matter. With none, no layout matters at all."""
    rules = {role: _rule_for(program, role) for role in ROLES}
    needs = {}
    for role, rule in rules.items():
        ops = layer_ops(program, role)
        matters: dict[Doubt, Any] = {
            "embedding": rule != rules["embedding"],
            "head": rule != rules["head"],
            # What is taken for a vector may be several layers in one flat array.
            "axes": ops or (role == "vector" and rule != rules["hidden"]),
            "sides": ops - _SYMMETRIC,
        }
        needs[str(role)] = tuple(doubt for doubt, does in matters.items() if does)
    return needs


def check_settled(program: Program, tensors: Sequence[Tensor]) -> None:
    """Raise an `InputError` if a task's tensors leave open something that the program reads."""
    if any(tensor.doubts for tensor in tensors):
        refuse_doubts(tensors, needs_of(program), f"To train {program.name}, give the Task")


def layer_ops(program: Program, role: Role) -> set[str]:
    """The primitives that the program applies to each layer of a tensor of this role."""
    return {op.name for op in primitives_of(program, role) if op.scope is Scope.TENSOR}


def _rule_for(program: Program, role: Role) -> tuple[Any, ...]:
    roles = [op.kernel for op in primitives_of(program, role) if op.scope is Scope.ROLE]
    return plan(program).on(role).steps, [kernel(np, role) for kernel in roles if kernel]


def primitives_of(program: Program, role: Role) -> list[Op]:
    found: list[Op] = []
    for step in plan(program).on(role).steps:
        op = OPS[step.statement.op]
        call(op, [None] * op.arity, lambda primitive, _: found.append(primitive))
    return found
