"""Runs a program over values of any kind, by reducing it to primitives and folding its numbers."""

import ast
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from optevo.dsl.ops import OPS, Op, Scope
from optevo.dsl.rule import Rule, Statement
from optevo.dsl.spelling import Operand
from optevo.dsl.syntax import Flattener

type Apply[V] = Callable[[Op, Sequence[V | float]], V | float]
"""Gives the result of a primitive. An element-wise one has an operand that is not a float."""


def execute[V](program: Rule, inputs: Mapping[str, V | float], apply: Apply[V]) -> list[V | float]:
    """The update and each slot's next value. A named constant not in `inputs` has its default."""
    values: dict[str, V | float] = {name: single(value) for name, value in program.constants}
    values.update(inputs)
    return _run(program.statements, program.returns, values, apply)


def call[V](op: Op, operands: Sequence[V | float], apply: Apply[V]) -> V | float:
    """The result of any op."""
    if op.kernel is None:
        statements, result = _expansion(op)
        return _run(statements, result, dict(zip(op.parameters, operands, strict=True)), apply)[0]
    if op.scope is Scope.ELEMENT and all(type(operand) is float for operand in operands):
        return _fold(op, *operands)
    return apply(op, operands)


@lru_cache(maxsize=4096)
def single(number: float) -> float:
    """The shortest decimal that is the same float32.

    Numbers that float32 cannot tell apart then fold alike, and yet `1 - 0.999` is 0.001, as it is
    in optax, where float32 arithmetic would be off in the fifth digit.
    """
    with np.errstate(over="ignore"):
        return float(str(np.float32(number))) + 0.0


def _run[V](
    statements: Sequence[Statement],
    results: Sequence[Operand],
    values: dict[str, V | float],
    apply: Apply[V],
) -> list[V | float]:
    def read(operands: Sequence[Operand]) -> list[V | float]:
        return [values[each] if isinstance(each, str) else single(each) for each in operands]

    for target, op, operands in statements:
        values[target] = call(OPS[op], read(operands), apply)
    return read(results)


@cache
def _expansion(op: Op) -> tuple[list[Statement], list[Operand]]:
    tree = ast.parse(str(op.definition), mode="eval")
    body = Flattener(op.name, op.parameters, tree)
    return body.statements, [body.operand(tree.body)]


@lru_cache(maxsize=4096)
def _fold(op: Op, *numbers: Any) -> float:
    assert op.kernel
    with np.errstate(all="ignore"):
        return single(float(op.kernel(np, *map(np.float64, numbers))))
