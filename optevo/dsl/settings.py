"""Checks of an optimizer's settings. Exported files carry copies of them."""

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
