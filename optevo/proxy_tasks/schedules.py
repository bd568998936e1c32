"""Learning-rate schedules, as factors that peak at 1."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from optevo.errors import InputError, unknown

WARM_UP_PARTS = 10
"""A warm-up takes the first tenth of a run."""

# optax's schedules need the length as a Python number, and here it may be traced, so that a run
# of another length compiles nothing.


def _cosine(count: Any, steps: Any) -> Any:
    warm_up = jnp.maximum(steps // WARM_UP_PARTS, 1)
    # Counting this update in the warm-up, and not in the decay, wastes no update on a zero rate.
    progress = (count + 1 - warm_up) / (steps + 1 - warm_up)
    decay = 0.5 + 0.5 * jnp.cos(jnp.pi * progress)
    return jnp.where(progress < 0, (count + 1) / warm_up, decay)


def _step(count: Any, steps: Any) -> Any:
    return jnp.where(count < 0.5 * steps, 1.0, jnp.where(count < 0.75 * steps, 0.1, 0.01))


_FACTORS: dict[str, Callable[[Any, Any], Any]] = {
    "cosine": _cosine,
    "linear": lambda count, steps: 1 - count / steps,
    "constant": lambda count, steps: jnp.ones_like(count),
    "step": _step,
    "exponential": lambda count, steps: 0.01 ** (count / steps),
    "inverse": lambda count, steps: 1 / (1 + 9 * count / steps),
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
    if name not in _FACTORS:
        raise InputError(unknown("schedule", name, SCHEDULES))

    def factor(count: Any) -> Any:
        return _FACTORS[name](jnp.minimum(count, steps).astype(jnp.float32), steps)

    return factor
