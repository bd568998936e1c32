"""Tunes any program's learning rate and weight decay, on a grid that is the same for all."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

from optevo.dsl.program import Program
from optevo.training.contestant import ProgramContestant
from optevo.training.procedure import Procedure
from optevo.training.result import Result
from optevo.training.setting import Setting, near_one, rounded
from optevo.training.trial import Trial

BETAS = {"b1": 2, "beta": 2, "momentum": 2, "b2": 4}
"""The constants that set the length of an average, and their grids' steps in that length."""

WIDENINGS = 6
"""How many points a best value on a grid's edge may add to it."""

FIRST_SHRINK = 0.3


@dataclass(frozen=True)
class Tuner:
    """Tunes `program` for the mean logarithm of its losses in the `like` trials."""

    program: Program
    like: Sequence[Trial]

    def trials(self, setting: Setting, like: Iterable[Trial] = ()) -> list[Trial]:
        trials = like or self.like
        return [
            replace(t, contestant=ProgramContestant(self.program).with_setting(setting, t.steps))
            for t in trials
        ]

    def score(self, setting: Setting) -> Procedure[float]:
        results: list[Result] = yield self.trials(setting)
        # Like the logarithm for ordinary losses, and still defined for zero and negative ones.
        return fmean(math.asinh(result.loss * 1e12) for result in results)

    def tune(self, start: Setting, *, wide: bool, betas: bool = False) -> Procedure[Setting]:
        """The learning rate, then decay, then any betas if asked, then the rate more finely."""
        best = (yield from self.scan(start)) if wide else start
        best = yield from self.rate(best, 2)
        best = yield from self.decay(best)
        own = dict(self.program.constants)
        for name in BETAS if betas else ():
            if 0 <= own.get(name, -1) < 1:
                best = yield from self._beta(best, name)
        return (yield from self.rate(best, math.sqrt(2), widenings=2))

    def scan(self, start: Setting) -> Procedure[Setting]:
        """The rate to within a factor of 4, from a start that may be wrong by many orders."""
        # Far too high a rate leaves a dead network, whose loss is flat but for noise over some
        # three orders. So no best value is believed until three points lie below it.
        point = partial(_rescaled, start, 16)
        best = yield from self._line(point, range(-3, 2), WIDENINGS + 2, below=3)
        return (yield from self.rate(best, 4))

    def rate(self, start: Setting, factor: float, widenings: int = WIDENINGS) -> Procedure[Setting]:
        return self._line(partial(_rescaled, start, factor), range(-1, 2), widenings)

    def decay(self, start: Setting) -> Procedure[Setting]:
        if start.decay is None:
            return start
        centre, none = start.decay or FIRST_SHRINK, replace(start, decay=0.0)

        def point(n: int) -> Setting:
            return replace(start, decay=rounded(centre * 3**n, 6))

        without, *found = yield [self.score(each) for each in (none, point(0), point(1))]
        # Zero may beat a large decay and yet lose to a smaller one, which is then looked for.
        if without <= min(found) and centre <= FIRST_SHRINK:
            return none
        best = yield from self._line(point, range(2), 3)
        return none if without <= (yield from self.score(best)) else best

    def _beta(self, start: Setting, name: str) -> Procedure[Setting]:
        gap = 1 - start.constants.get(name, dict(self.program.constants)[name])

        def point(n: int) -> Setting:
            beta = near_one(min(max(gap * BETAS[name] ** n, 1e-5), 1))
            return replace(start, constants={**start.constants, name: beta})

        return self._line(point, range(-1, 2), 3)

    def _line(
        self, point: Callable[[int], Setting], grid: Sequence[int], widenings: int, below: int = 1
    ) -> Procedure[Setting]:
        """The best point on a line, which grows until one point lies above it and `below` below."""
        scores = dict(zip(grid, (yield [self.score(point(n)) for n in grid]), strict=True))
        for _ in range(widenings):
            best, low, high = _best(scores), min(scores), max(scores)
            # A rate too low to move a weight gives one and the same loss at every point.
            is_flat = len(set(scores.values())) == 1 and scores[best] < math.inf
            if best == high or is_flat:
                beyond = high + 1
            elif best - low < below:
                beyond = low - 1
            else:
                break
            scores[beyond] = yield from self.score(point(beyond))
        return point(_best(scores))


def _rescaled(start: Setting, factor: float, n: int) -> Setting:
    """Kept to powers of the root of 2, so that two routes to a point give one trial."""
    return replace(start, scale=2 ** (round(2 * math.log2(start.scale * factor**n)) / 2))


def _best(scores: dict[int, float]) -> int:
    """Of equals the most central, but where all diverged the lowest, so the line grows downward."""
    return min(scores, key=lambda n: (scores[n], n if scores[n] == math.inf else abs(n)))
