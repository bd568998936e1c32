"""The settings around a start, on axes along which one step matters about equally.

A constant is stepped by its value alone, so its name plays no part.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from random import Random

from optevo.training.setting import Setting, near_one, rescaled, rounded
from optevo.training.surrogate import Point

_DECAY_UNIT = 0.15
"""The total decay runs 0, 0.3, 1.2, 3.9 and so on."""
_REACH = 6.0
_RATE_MOVES = (-1, -0.5, 0.5, 1)
_MOVES = (-3, -2, *_RATE_MOVES, 2, 3)


@dataclass(frozen=True)
class Axes:
    """The rate, then the decay unless `start` leaves it alone, then each of `constants`."""

    start: Setting
    constants: Mapping[str, float]

    @property
    def origin(self) -> Point:
        return (0.0,) * len(self._floors)

    def setting(self, point: Point) -> Setting:
        rate, *rest = point
        found = rescaled(self.start, 2**rate)
        if found.decay is not None:
            decay = (found.decay + _DECAY_UNIT) * 3 ** rest.pop(0) - _DECAY_UNIT
            found = replace(found, decay=rounded(decay) if decay > 1e-6 else 0.0)
        pairs = zip(self.constants.items(), rest, strict=True)
        return replace(found, constants=found.constants | {k: _moved(x, n) for (k, x), n in pairs})

    def near(self, point: Point, random: Random) -> Point:
        """With one to three of its coordinates moved."""
        moved, floors = list(point), self._floors
        for axis in random.sample(range(len(point)), min(len(point), random.choice((1, 1, 2, 3)))):
            move = random.choice(_MOVES if axis else _RATE_MOVES)
            moved[axis] = min(max(moved[axis] + move, floors[axis]), _REACH)
        return tuple(moved)

    @property
    def _floors(self) -> list[float]:
        decay = [] if (now := self.start.decay) is None else [-math.log(1 + now / _DECAY_UNIT, 3)]
        return [-_REACH, *decay, *(-_REACH if x else 0.0 for x in self.constants.values())]


def _moved(value: float, steps: float) -> float:
    """A number just below 1 is moved in its odds, and 0 as if it were the length of an average."""
    if not steps or not value:
        return near_one(2**-steps) if steps else value
    odds = value / (1 - value) if 0.5 <= value < 1 else abs(value)
    # Far from 1, as an epsilon is, only the order of magnitude matters.
    moved = math.log(odds) + steps * 0.7 * max(1, abs(math.log(odds)) / 3)
    if 0.5 <= value < 1:
        return near_one(max(1 / (1 + math.exp(min(moved, 30))), 1e-6))
    return rounded(math.copysign(math.exp(min(max(moved, -80), 80)), value))
