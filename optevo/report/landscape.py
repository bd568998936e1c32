"""The paths that optimizers take on two-dimensional test functions."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.typing import NDArray

from optevo.dsl.analysis.prune import prune
from optevo.dsl.engines.transformation import optimizer
from optevo.dsl.program import LR, Program
from optevo.errors import InputError, unknown

Point = tuple[float, float]
MAX_STEPS = 100_000
FARTHEST = 1e6
"""A path has diverged once a coordinate is larger than this, or its loss is not finite."""


@dataclass(frozen=True)
class Surface:
    """A test function, with the corners of the region that is worth drawing."""

    title: str
    loss: Callable[[Any, Any], Any]
    corners: tuple[Point, Point]
    start: Point
    minima: tuple[Point, ...]


SURFACES = {
    "matyas": Surface(
        "Matyas",
        lambda x, y: 0.26 * (x**2 + y**2) - 0.48 * x * y,
        corners=((-10, -10), (10, 10)),
        start=(-9, -1),
        minima=((0, 0),),
    ),
    "himmelblau": Surface(
        "Himmelblau",
        lambda x, y: (x**2 + y - 11) ** 2 + (x + y**2 - 7) ** 2,
        corners=((-5, -5), (5, 5)),
        start=(0, -0.5),
        minima=((3, 2), (-2.805118, 3.131313), (-3.779310, -3.283186), (3.584428, -1.848127)),
    ),
    "rosenbrock": Surface(
        "Rosenbrock",
        lambda x, y: (1 - x) ** 2 + 100 * (y - x**2) ** 2,
        corners=((-2, -1), (2, 3)),
        start=(-1.2, 1),
        minima=((1, 1),),
    ),
    "beale": Surface(
        "Beale",
        lambda x, y: sum((c - x + x * y**n) ** 2 for n, c in ((1, 1.5), (2, 2.25), (3, 2.625))),
        corners=((-1, -2.5), (4.5, 2.5)),
        start=(0.5, -1.8),
        minima=((3, 0.5),),
    ),
    # x**2 - y**2 + 2 near the origin, but with a minimum on each side, where a path can end.
    "saddle": Surface(
        "Saddle",
        lambda x, y: x**2 + (y**2 - 4) ** 2 / 8,
        corners=((-3, -3), (3, 3)),
        start=(-2.5, 0.01),
        minima=((0, 2), (0, -2)),
    ),
}


@dataclass(frozen=True)
class Trajectory:
    """The start and the point after each step, up to the last before the path diverged."""

    name: str
    points: NDArray[np.float32]
    losses: NDArray[np.float32]
    diverged: bool
    reference: bool = False


@dataclass(frozen=True)
class Landscape:
    function: str
    start: Point
    steps: int
    learning_rate: float
    paths: tuple[Trajectory, ...]

    @property
    def surface(self) -> Surface:
        return SURFACES[self.function]

    def as_json(self) -> dict[str, Any]:
        paths = [
            {
                "name": path.name,
                "status": "diverged" if path.diverged else "ok",
                "points": path.points.tolist(),
                "losses": path.losses.tolist(),
            }
            for path in self.paths
        ]
        return {**vars(self), "paths": paths}


def descend(
    programs: Iterable[Program],
    function: str = "himmelblau",
    *,
    start: Point | None = None,
    steps: int = 100,
    learning_rate: float = 0.1,
    lbfgs: bool = False,
) -> Landscape:
    """Run each program on exact gradients. The paths are given as arrays.

    Args:
        programs: From `optevo.load`.
        function: `matyas`, `himmelblau`, `rosenbrock`, `beale` or `saddle`.
        start: Where every path begins. By default the function's own.
        steps: The length of each path.
        learning_rate: A constant one, in place of each program's own.
        lbfgs: Whether to add optax's L-BFGS with its line search.

    Example:
        >>> descend([optevo.load("adam")], "beale", steps=10).paths[0].points.shape
        (11, 2)
    """
    if function not in SURFACES:
        raise InputError(unknown("function", function, SURFACES))
    surface = SURFACES[function]
    start = surface.start if start is None else start
    if len(start) != 2 or not all(abs(each) <= 1e3 for each in start):
        raise InputError(f"the start must be two numbers between -1000 and 1000, not {start}")
    if not 1 <= steps <= MAX_STEPS:
        raise InputError(f"steps must be from 1 to {MAX_STEPS:,}, not {steps}")
    if not 0 < learning_rate < math.inf:
        raise InputError(f"the learning rate must be positive and finite, not {learning_rate}")
    rates = ((each, learning_rate if prune(each).reads(LR) else None) for each in programs)
    rules = [(each.name, optimizer(each, rate), False) for each, rate in rates]
    if lbfgs:
        rules.append(("L-BFGS", optax.lbfgs(), True))
    if not rules:
        raise InputError("give at least one program")
    paths = []
    for name, rule, reference in rules:
        points, losses = _follow(rule, surface, start, steps)
        sound = np.isfinite(losses) & (np.abs(points) <= FARTHEST).all(axis=1)
        end = len(sound) if sound.all() else sound.argmin()
        paths.append(Trajectory(name, points[:end], losses[:end], not sound.all(), reference))
    return Landscape(function, start, steps, learning_rate, tuple(paths))


def _follow(
    rule: optax.GradientTransformationExtraArgs, surface: Surface, start: Point, steps: int
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    def loss(point: jax.Array) -> Any:
        return surface.loss(point[0], point[1])

    def step(carry: tuple[jax.Array, Any], _: None) -> tuple[tuple[jax.Array, Any], Any]:
        point, state = carry
        value, grad = jax.value_and_grad(loss)(point)
        update, state = rule.update(grad, state, point, value=value, grad=grad, value_fn=loss)
        return (point + update, state), (point, value)

    first = jnp.array(start, jnp.float32)
    _, (points, losses) = jax.lax.scan(step, (first, rule.init(first)), length=steps + 1)
    return np.asarray(points), np.asarray(losses)
