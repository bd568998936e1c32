"""Runs a program on given weights and gradients, with NumPy in float64."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import inf, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optevo.dsl.analysis.fingerprint import check_time
from optevo.dsl.execute import execute, single
from optevo.dsl.ops import Op, Scope
from optevo.dsl.program import LR, STEP, Program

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
        deadline: When a run on it gives up.
    """

    tensors: Tensors
    weights: Array
    gradients: Array
    schedule: Array
    first_step: int = 1
    deadline: float = inf

    def part(self, steps: int) -> "Scenario":
        rows = self.weights[:steps], self.gradients[:steps], self.schedule[:steps]
        return Scenario(self.tensors, *rows, self.first_step)


def updates(program: Program, scenario: Scenario, adjust: Adjust | None = None) -> Array:
    """One row for each step, up to any at which NumPy raises an error."""
    apply = partial(_apply, scenario, adjust)
    slots: list[Any] = [np.float64(0)] * len(program.slots)
    rows, done = np.empty_like(scenario.gradients), 0
    with suppress(FloatingPointError, np.linalg.LinAlgError):
        for w, g, lr in zip(scenario.weights, scenario.gradients, scenario.schedule, strict=True):
            inputs = {program.weights: w, program.gradient: g, LR: lr * single(program.lr)}
            inputs[STEP] = np.float64(scenario.first_step + done)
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


def _apply(scenario: Scenario, adjust: Adjust | None, op: Op, operands: Sequence[Any]) -> Any:
    assert op.kernel
    check_time(scenario.deadline)
    if op.scope is Scope.ELEMENT:
        result = np.float64(op.kernel(np, *operands))
    else:
        shapes, tensors = op.operand_shapes, scenario.tensors
        columns = [
            split(each, tuple(map(shape.of, tensors)))
            for each, shape in zip(operands, shapes, strict=True)
        ]
        result = _joined(op, tensors, [op.kernel(np, *x) for x in zip(*columns, strict=True)])
    return adjust(op, operands, result) if adjust else result


def _joined(op: Op, tensors: Tensors, parts: list[Any]) -> Any:
    if op.scope is Scope.GLOBAL:
        return np.sum(parts)
    if not (op.result and op.result.is_factor):
        parts = list(map(np.full, tensors, parts))
    return np.concatenate([part.ravel() for part in parts])
