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
_REACH, _SHORTER = 6.0, -2.5
_RATE_MOVES = (-1, -0.5, 0.5, 1)
_MOVES = (-3, -2, *_RATE_MOVES, 2, 3)


@dataclass(frozen=True)
class Axes:
    """The rate, then the decay unless `start` leaves it alone, then each of `defaults`.

    A constant begins at its value in `start`, and moves as suits its default. Without `defaults`
    none moves.
    """

    start: Setting
    defaults: Mapping[str, float] | None

    @property
    def origin(self) -> Point:
        return (0.0,) * len(self._floors)

    def setting(self, point: Point) -> Setting:
        rate, *rest = point
        found = rescaled(self.start, 2**rate)
        if found.decay is not None:
            decay = (found.decay + _DECAY_UNIT) * 3 ** rest.pop(0) - _DECAY_UNIT
            found = replace(found, decay=rounded(decay) if decay > 1e-6 else 0.0)
        pairs = zip(self._constants.items(), rest, strict=True)
        moved = {k: _moved(x, n, (self.defaults or {}).get(k, x)) for (k, x), n in pairs}
        return replace(found, constants=found.constants | moved)

    def near(self, point: Point, random: Random) -> Point:
        """With one to three of its coordinates moved."""
        moved, floors = list(point), self._floors
        for axis in random.sample(range(len(point)), min(len(point), random.choice((1, 1, 2, 3)))):
            move = random.choice(_MOVES if axis else _RATE_MOVES)
            moved[axis] = min(max(moved[axis] + move, floors[axis]), _REACH)
        return tuple(moved)

    @property
    def _constants(self) -> dict[str, float]:
        return {} if self.defaults is None else {**self.defaults, **self.start.constants}

    @property
    def _floors(self) -> list[float]:
        decay = [] if (now := self.start.decay) is None else [-math.log(1 + now / _DECAY_UNIT, 3)]
        return [-_REACH, *decay, *(-_REACH if x else 0.0 for x in self._constants.values())]


def shortened(defaults: Mapping[str, float]) -> dict[str, float]:
    """Those that are just below 1, as an average's is, all moved the same way down."""
    return {name: _moved(x, _SHORTER, x) for name, x in defaults.items() if 0.5 <= x < 1}


def _moved(value: float, steps: float, default: float) -> float:
    """One that is or began just below 1 moves in its odds, and 0 as the length of an average."""
    if not steps or not value:
        return near_one(2**-steps) if steps else value
    is_share = 0 < value < 1 and 0.5 <= max(value, default) < 1
    odds = value / (1 - value) if is_share else abs(value)
    # Far from 1, as an epsilon is, only the order of magnitude matters.
    moved = math.log(odds) + steps * 0.7 * max(1, abs(math.log(odds)) / 3)
    if is_share:
        return near_one(max(1 / (1 + math.exp(min(moved, 30))), 1e-6))
    return rounded(math.copysign(math.exp(min(max(moved, -80), 80)), value))
