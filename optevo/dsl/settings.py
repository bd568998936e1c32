"""Checks of an optimizer's settings. Exported files carry copies of them."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from optevo.errors import InputError


def check_total_steps(total_steps: Any) -> None:
    """An array passes, since `optax.inject_hyperparams` makes a tracer of every number."""
    if total_steps is None:
        raise InputError("this rule reads progress: pass total_steps=, the updates in the run")
    is_array = hasattr(total_steps, "aval")
    if not is_array and not (hasattr(total_steps, "real") and 1 <= total_steps < float("inf")):
        raise InputError(f"total_steps must be a number of at least 1, not {total_steps!r}")


def refuse_rate() -> None:
    raise InputError(
        "this rule never reads lr, so a learning rate would do nothing: "
        "add lr to the program's parameters, and multiply its update by it"
    )


def refuse_mask() -> None:
    raise InputError("this rule sums its weight decay over all tensors, so it can take no mask")


def check_settings(settings: Mapping[str, Any], kinds: Mapping[str, str]) -> None:
    """`kinds` says which must be a `share` or a `size`. Arrays and schedules pass."""
    for name, value in settings.items():
        if not isinstance(value, Real):
            continue
        if not math.isfinite(value):
            raise InputError(f"{name} must be a finite number, not {value}")
        if kinds.get(name) == "share" and not 0 <= float(value) < 1:
            raise InputError(f"{name} must be at least 0 and below 1, not {value}")
        if kinds.get(name) == "size" and value < 0:
            raise InputError(f"{name} must be at least 0, not {value}")
