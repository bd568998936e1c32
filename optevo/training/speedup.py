"""Speed-up: how many times the steps tuned AdamW needs, on a schedule of its own, to do as well."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Literal

from optevo.training.procedure import Procedure

SHORTEST = 1 / 4


@dataclass(frozen=True)
class SpeedUp:
    """`bound` says that AdamW was not run long or short enough, and `~` that it was neither."""

    factor: float
    bound: Literal["", ">", "<", "~"] = ""

    def __str__(self) -> str:
        return f"{self.bound}{self.factor:.2f}x"

    @staticmethod
    def mean(each: Sequence["SpeedUp"]) -> "SpeedUp":
        bounds = {one.bound for one in each if one.bound}
        bound = "~" if len(bounds) > 1 else next(iter(bounds), "")
        return SpeedUp(geometric_mean(one.factor for one in each), bound)  # type: ignore[arg-type]


def speedup(
    loss: float, baseline_at: Callable[[float], Procedure[float]], longest: float
) -> Procedure[SpeedUp | None]:
    """Double or halve AdamW's run until its loss passes `loss`, and interpolate in log steps.

    Where AdamW diverges there is nothing to measure against.
    """
    length = 1.0
    here = yield from baseline_at(length)
    if math.isinf(here):
        return None
    if here == loss:
        return SpeedUp(1.0)
    if math.isinf(loss):
        return SpeedUp(SHORTEST, "<")
    ahead = loss < here
    factor = 2 if ahead else 1 / 2
    while SHORTEST <= length * factor <= longest:
        there = yield from baseline_at(length * factor)
        if math.isinf(there):
            break
        if there <= loss if ahead else there >= loss:
            return SpeedUp(length * factor ** ((here - loss) / (here - there)))
        length, here = length * factor, there
    return SpeedUp(length, ">" if ahead else "<")
