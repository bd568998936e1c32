"""What a rule's first result is, going by what it does to one small matrix."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import Any

import numpy as np

from optevo.dsl.execute import execute
from optevo.dsl.ops import Op, Scope
from optevo.dsl.rule import LR, PROGRESS, STEP, Rule

# The weights are small enough for any clip on them, and the rate for any decay.
_WEIGHTS = np.array([[0.004, -0.003], [0.002, 0.005]])
_GRADIENT = np.array([[0.6, 0.2], [-0.3, 0.5]])
_RATE = 2.0**-14
_STEPS = 3
"""A rule that applies an older gradient does nothing at first."""


class Result(Enum):
    UPDATE = auto()
    """Or anything that is not clearly one of the others."""
    NEGATIVE_UPDATE = auto()
    NEW_WEIGHTS = auto()
    WEIGHTS_UPHILL = auto()
    """The weights, not moved against the gradient."""


@np.errstate(all="ignore")
def result_of(rule: Rule) -> Result:
    """The part of the result that turns with the gradient is a step, and the rest is a base."""
    slope, is_weights = 0.0, None
    for up, down in zip(_results(rule, _GRADIENT), _results(rule, -_GRADIENT), strict=False):
        if is_weights is None:
            is_weights = bool(np.all(abs((up + down) / 2 / _WEIGHTS - 1) < 0.25))
        if size := np.abs(up - down).max():
            slope = float(np.sum((up - down) * _GRADIENT) / size)
            break
    if slope < -0.1:
        return Result.NEW_WEIGHTS if is_weights else Result.NEGATIVE_UPDATE
    return Result.WEIGHTS_UPHILL if is_weights else Result.UPDATE


@np.errstate(all="ignore")
def grows_with(rule: Rule, name: str) -> bool:
    """Whether the updates are proportional to the input `name`, as they are to a learning rate."""
    once, twice = (list(_results(rule, _GRADIENT, **{name: x})) for x in (0.25, 0.5))
    return bool(np.any(once)) and np.allclose(np.multiply(once, 2), twice, 1e-6, 0)


def _results(rule: Rule, gradient: Any, /, **given: float) -> Iterator[Any]:
    inputs: dict[str, Any] = {rule.weights: _WEIGHTS, rule.gradient: gradient}
    slots: list[Any] = [0.0] * len(rule.slots)
    for step in range(1, 1 + _STEPS):
        inputs |= {LR: -_RATE if rule.lr < 0 else _RATE, STEP: float(step), PROGRESS: 0.5, **given}
        first, *slots = execute(rule, inputs | dict(zip(rule.slots, slots, strict=True)), _apply)
        yield first + np.zeros_like(_WEIGHTS)


def _apply(op: Op, operands: Sequence[Any]) -> Any:
    assert op.kernel
    if op.scope is Scope.ROLE:
        return op.kernel(np, "hidden")
    if op.scope is not Scope.ELEMENT:
        # The matrix is square, so its factors have its shape too.
        operands = [each + np.zeros_like(_WEIGHTS) for each in operands]
    try:
        return op.kernel(np, *map(np.asarray, operands))
    except np.linalg.LinAlgError:
        return np.nan
