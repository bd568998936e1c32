"""A choice of learning rate, decay and other constants, in terms that suit any contestant."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import geometric_mean, median_low


@dataclass(frozen=True)
class Setting:
    """It carries over between contestants, and between lengths of run.

    Attributes:
        scale: The factor on the update.
        decay: The total decay of a run: peak learning rate times weight decay times steps. So
            weight decay rises as the rate falls, as Lion needs. None leaves the contestant's own.
        constants: Values for other named constants.
    """

    scale: float = 1.0
    decay: float | None = 0.0
    constants: dict[str, float] = field(default_factory=dict)

    @staticmethod
    def middle(each: Sequence["Setting"]) -> "Setting":
        """One setting to stand for those that suited several tasks."""
        return Setting(
            geometric_mean(setting.scale for setting in each),
            None if each[0].decay is None else median_low(s.decay or 0.0 for s in each),
            {name: median_low(s.constants[name] for s in each) for name in each[0].constants},
        )


def rescaled(setting: Setting, factor: float) -> Setting:
    """Rounded in its logarithm, so that two routes to a rate give one trial."""
    exponent = round(1024 * math.log2(setting.scale * factor)) / 1024
    return setting if factor == 1 else replace(setting, scale=2**exponent)


def near_one(gap: float, digits: int = 3) -> float:
    """The number that is `gap` below 1, with the gap rounded."""
    return round(1 - rounded(gap, digits), 8)


def rounded(number: float, digits: int = 3) -> float:
    return float(f"{number:.{digits}g}")
