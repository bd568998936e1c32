"""Learning-rate schedules, as factors that peak at 1."""

from collections.abc import Callable
from typing import Any

import numpy as np

from optevo.errors import InputError, unknown

WARM_UP_PARTS = 10
"""A warm-up takes the first tenth of a run."""

# optax's schedules need the length as a Python number, and here it may be traced, so that a run
# of another length compiles nothing.


def _cosine(xp: Any, count: Any, steps: Any) -> Any:
    warm_up = xp.maximum(steps // WARM_UP_PARTS, 1)
    # Counting this update in the warm-up, and not in the decay, wastes no update on a zero rate.
    progress = (count + 1 - warm_up) / (steps + 1 - warm_up)
    decay = 0.5 + 0.5 * xp.cos(xp.pi * progress)
    return xp.where(progress < 0, (count + 1) / warm_up, decay)


def _step(xp: Any, count: Any, steps: Any) -> Any:
    return xp.where(count < 0.5 * steps, 1.0, xp.where(count < 0.75 * steps, 0.1, 0.01))


_FACTORS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "cosine": _cosine,
    "linear": lambda xp, count, steps: 1 - count / steps,
    "constant": lambda xp, count, steps: xp.ones_like(count),
    "step": _step,
    "exponential": lambda xp, count, steps: 0.01 ** (count / steps),
    "inverse": lambda xp, count, steps: 1 / (1 + 9 * count / steps),
}
SCHEDULES = tuple(_FACTORS)


def schedule(name: str, steps: Any) -> Callable[[Any], Any]:
    """The optax schedule `name` for a run of `steps` updates, a number that may be traced.

    It maps the number of updates already made to a factor. Past the end it keeps its last value.

    Args:
        name: `cosine`, `linear`, `constant`, `step`, `exponential` or `inverse`.
        steps: The length of the run.

    Example:
        >>> float(schedule("linear", 100)(75))
        0.25
    """
    import jax.numpy as jnp

    return _named(jnp, name, steps)


def factors(given: str | Callable[[int], Any], own_steps: int, steps: int) -> list[float]:
    """For each update of a run of `steps`. A function is written for `own_steps`, and stretched."""
    if isinstance(given, str):
        return [*map(float, _named(np, given, steps)(np.arange(steps)))]
    found = [float(given(count * own_steps // steps)) for count in range(steps)]
    if not all(0 <= each < np.inf for each in found):
        raise InputError("schedule must return a finite factor of at least 0")
    return found


def _named(xp: Any, name: str, steps: Any) -> Callable[[Any], Any]:
    if name not in _FACTORS:
        raise InputError(unknown("schedule", name, SCHEDULES))
    return lambda count: _FACTORS[name](xp, xp.minimum(count, steps).astype(xp.float32), steps)
