"""Runs a program on given weights and gradients, with NumPy in float64."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle
from math import inf, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optevo.dsl.analysis.calls import TypedCall, typed_calls
from optevo.dsl.analysis.deadline import check_time
from optevo.dsl.execute import execute, single
from optevo.dsl.ops import Op, Scope
from optevo.dsl.program import LR, PROGRESS, STEP, Program
from optevo.dsl.shapes import Shape, matrix_view
from optevo.dsl.tensors import Role, Tensor

Array = NDArray[np.float64]
Tensors = tuple[tuple[int, ...], ...]
Adjust = Callable[[Op, Sequence[Any], Any], Any]
"""Given a primitive, its operands and its result, gives the result to go on with."""


@dataclass(frozen=True, eq=False)
class Scenario:
    """What a program is given, one row for each step. Its updates do not change the weights.

    Attributes:
        tensors: The shapes of the weight tensors, which lie end to end in each row.
        schedule: What the program's own `lr` is multiplied by.
        special: The roles of the first tensors. The others are hidden matrices and vectors.
        total_steps: What `progress` goes by, if not the number of rows.
        deadline: When a run on it gives up.
    """

    tensors: Tensors
    weights: Array
    gradients: Array
    schedule: Array
    special: tuple[Role, ...] = ()
    first_step: int = 1
    total_steps: int = 0
    deadline: float = inf

    @cached_property
    def roles(self) -> list[Role]:
        return [
            *self.special,
            *(Tensor.of_shape(x).role for x in self.tensors[len(self.special) :]),
        ]

    def part(self, steps: int) -> "Scenario":
        w, g, schedule = self.weights[:steps], self.gradients[:steps], self.schedule[:steps]
        return replace(self, weights=w, gradients=g, schedule=schedule)


def updates(program: Program, scenario: Scenario, adjust: Adjust | None = None) -> Array:
    """One row for each step, up to any at which NumPy raises an error."""
    calls = cycle(typed_calls(program))

    def apply(op: Op, operands: Sequence[Any]) -> Any:
        check_time(scenario.deadline)
        result = _apply(scenario, next(calls), operands)
        return adjust(op, operands, result) if adjust else result

    slots: list[Any] = [np.float64(0)] * len(program.slots)
    rows, done = np.empty_like(scenario.gradients), 0
    with suppress(FloatingPointError, np.linalg.LinAlgError):
        for w, g, lr in zip(scenario.weights, scenario.gradients, scenario.schedule, strict=True):
            inputs = {program.weights: w, program.gradient: g, LR: lr * single(program.lr)}
            inputs[STEP] = np.float64(scenario.first_step + done)
            inputs[PROGRESS] = (inputs[STEP] - 1) / (scenario.total_steps or len(rows))
            inputs.update(zip(program.slots, map(np.float64, slots), strict=True))
            rows[done], *slots = execute(program, inputs, apply)
            done += 1
    return rows[:done]


def split(row: Any, tensors: Tensors) -> list[Array]:
    """The tensors that lie end to end in `row`, which may also be one number for them all."""
    parts, start = [], 0
    for shape in tensors:
        end = start + prod(shape)
        parts.append(row[start:end].reshape(shape) if np.ndim(row) else np.full(shape, row))
        start = end
    return parts


def _apply(scenario: Scenario, call: TypedCall, operands: Sequence[Any]) -> Any:
    """A value is a number, or else a row that holds a factor or a tree for each tensor."""
    (op, shapes, result), tensors = call, scenario.tensors
    assert op.kernel
    if op.scope is Scope.ELEMENT and not (result.is_factor and Shape.TENSOR in shapes):
        return np.float64(op.kernel(np, *operands))
    if op.scope is Scope.ROLE:
        parts = [op.kernel(np, role) for role in scenario.roles]
    else:
        given = shapes if op.scope is Scope.ELEMENT else op.given(shapes)
        columns = [_layers(x, shape, tensors) for x, shape in zip(operands, given, strict=True)]
        parts = [op.kernel(np, *each) for each in zip(*columns, strict=True)]
    if op.scope is Scope.GLOBAL:
        return np.sum(parts)
    if not result.is_factor:
        parts = [np.full(matrix_view(x), part) for x, part in zip(tensors, parts, strict=True)]
    return np.concatenate([part.ravel() for part in parts])


def _layers(value: Any, shape: Shape, tensors: Tensors) -> list[Any]:
    if shape <= Shape.TENSOR:
        return [each.flat[0] for each in split(value, tensors)]
    return split(value, tuple(shape.of(matrix_view(x) if x[1:] else x) for x in tensors))
