"""The two exceptions: the input is at fault, or the machine is."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A program, config, task, option or run folder that cannot be used as given.

    The message names the place and the cause. Commands print it alone and exit with 2.

    Example:
        >>> optevo.load("loin")
        Traceback (most recent call last):
        optevo.errors.InputError: unknown program 'loin'; did you mean 'lion'?
    """


class MachineError(RuntimeError):
    """A training run was lost to its machine: a dead worker, a lack of memory or a timeout.

    That says nothing of the optimizer, and is never stored as its result. Commands exit with 3.

    Example:
        >>> try:
        ...     [result] = optevo.evaluate(["sgd"], "mlp")
        ... except optevo.MachineError as error:
        ...     print(f"no result: {error}")
    """


NO_TORCH = "this needs PyTorch, which is optional: pip install 'optevo[torch]'"


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is no known `kind`, with the likeliest spelling or else the choices."""
    choices = sorted(known)
    lowered = {each.lower(): each for each in reversed(choices)}
    if close := get_close_matches(name.lower(), lowered, n=1):
        return f"unknown {kind} {name!r}; did you mean {lowered[close[0]]!r}?"
    listed = f"; choose from {', '.join(choices)}" if 0 < len(choices) <= 24 else ""
    return f"unknown {kind} {name!r}{listed}"
