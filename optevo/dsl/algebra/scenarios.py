"""Fixed, made-up sequences of weights and gradients to run programs on."""

from collections.abc import Sequence
from functools import cache, partial
from math import prod

import numpy as np

from optevo.dsl.algebra.numeric import Array, Scenario, Tensors
from optevo.dsl.shapes import matrix_view
from optevo.dsl.tensors import Role

_FEW: Tensors = ((2, 2), (2, 2), (3, 2), (2, 3), (2,))
_MANY: Tensors = ((6, 4), (4, 6), (24, 16), (2, 6, 32), (32,))
_SPECIAL: tuple[Role, ...] = ("embedding", "head")
_LONG_STEPS = 2500


@cache
def short_scenarios() -> tuple[Scenario, ...]:
    """Those that make the plainest counterexample come first."""
    scenario = partial(_scenario, np.random.default_rng(0))
    sizes = [(1, 1), (0.1, 0.01), (1, 100), (1e-3, 1e-5), (100, 1e4), (1e-9, 1e-10), (1e6, 1e8)]
    return (
        *(scenario(_FEW, 6, *pair) for pair in [*sizes, (1e-15, 1e-17), (0, 1), (1, 0), (0, 0)]),
        *(scenario(_FEW, 6, size, size, zeros=0.4) for size in (0.1, 10)),
        *(scenario(_FEW, 6, size, size, rates=(0.5, 0, 1e-3, 10, 1e4, 1)) for size in (0.1, 10)),
        varied_scenario(),
        scenario(_MANY, 48, 0.1, 0.1),
    )


@cache
def long_scenario() -> Scenario:
    """The same step over and over, which fills slow averages, and then a change of sign."""
    once = _scenario(np.random.default_rng(1), _FEW, 1, 0.1, 0.1, decades=3)
    turn = np.where(np.arange(_LONG_STEPS) < 0.8 * _LONG_STEPS, 1.0, -0.5)[:, None]
    weights = np.repeat(once.weights, _LONG_STEPS, 0)
    return Scenario(_FEW, weights, once.gradients * turn, np.ones(_LONG_STEPS), _SPECIAL)


@cache
def varied_scenario() -> Scenario:
    """Weights and gradients of all sizes side by side."""
    return _scenario(np.random.default_rng(2), _MANY, 4, 1, 1, decades=9, rates=(1, 0.1))


@cache
def realistic_scenario() -> Scenario:
    """As in training: a drifting signal under noise, and a size for each row and each column."""
    rng, steps = np.random.default_rng(3), 30
    tensors: Tensors = ((5, 4), (4, 5), (12, 8), (8, 12), (12,))

    def tensor(shape: tuple[int, ...], size: float) -> Array:
        rows, columns = matrix_view(shape)
        left, right = rng.normal(size=(rows, 2)), rng.normal(size=(steps, 2, columns))
        signal = left @ (right[0] + 0.15 * right.cumsum(0))
        sizes = rng.lognormal(0, 0.6, (rows, 1)) * rng.lognormal(0, 0.6, columns)
        noisy: Array = (signal + rng.normal(0, 2, signal.shape)) * sizes * size
        return noisy.reshape(steps, -1)

    gradients = np.hstack(list(map(tensor, tensors, (2e-3, 3e-3, 1e-3, 4e-3, 1e-2))))
    weights = rng.normal(0, 0.2, gradients.shape[1]) - 0.1 * gradients.cumsum(0)
    return Scenario(tensors, weights, gradients, np.ones(steps), _SPECIAL)


def _scenario(
    rng: np.random.Generator,
    tensors: Tensors,
    steps: int,
    weights: float,
    gradients: float,
    *,
    zeros: float = 0,
    decades: int = 0,
    rates: Sequence[float] = (1,),
) -> Scenario:
    width = sum(map(prod, tensors))

    def draw(size: float) -> Array:
        values = rng.normal(size=(steps, width)) * (rng.random((steps, width)) >= zeros)
        values *= size * 10.0 ** rng.integers(-decades, decades + 1, width)
        return np.array(np.char.mod("%.3g", values + 0.0), np.float64)

    schedule = np.resize(np.array(rates, float), steps)
    return Scenario(tensors, draw(weights), draw(gradients), schedule, _SPECIAL)
