"""How a long analysis gives up."""

from time import monotonic


class GaveUp(Exception):
    """The time is over, or a number has outgrown a float."""


def check_time(deadline: float) -> None:
    """Give up once `time.monotonic` has passed the deadline."""
    if monotonic() > deadline:
        raise GaveUp
