"""The one tuner. It finds any contestant's setting, on a grid that is the same for all."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

from optevo.training.contestant import Contestant
from optevo.training.procedure import Procedure
from optevo.training.setting import Setting, near_one, rounded
from optevo.training.trial import Trial

BETAS = {"b1": 2, "beta": 2, "momentum": 2, "b2": 4}
"""The constants that set the length of an average, and their grids' steps in that length."""

WIDENINGS = 6
"""How many points a best value on a grid's edge may add to it."""

FIRST_DECAY = 0.3


@dataclass(frozen=True)
class Tuner:
    """Tunes a contestant on a task, for its mean loss over `seeds`."""

    contestant: Contestant
    task: str
    seeds: Sequence[int]
    steps: int
    batch_size: int | None = None

    def at(self, setting: Setting) -> Contestant:
        return self.contestant.with_setting(setting, self.steps)

    def losses(self, setting: Setting, seeds: Sequence[int] = ()) -> Procedure[list[float]]:
        """By default on the seeds that tuning uses."""
        run = partial(Trial, self.at(setting), self.task)
        results = yield [run(seed, self.steps, self.batch_size) for seed in seeds or self.seeds]
        return [result.loss for result in results]

    def longer(self, times: float) -> "Tuner":
        return replace(self, steps=max(round(self.steps * times), 1))

    def score(self, setting: Setting) -> Procedure[float]:
        return fmean((yield from self.losses(setting)))

    def tune(self, start: Setting, *, wide: bool, betas: bool = False) -> Procedure[Setting]:
        """The learning rate, then decay, then any betas if asked, then the rate more finely."""
        best = (yield from self.scan(start)) if wide else start
        best = yield from self.rate(best, 2)
        best = yield from self.decay(best)
        own = self.contestant.settings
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

    def rate_between(self, start: Setting, widenings: int) -> Procedure[Setting]:
        """The vertex of a parabola through the best of some rates 2 apart, and its neighbours."""
        scores = yield from self._scores(partial(_rescaled, start, 2), range(-1, 2), widenings)
        best = _best(scores)
        low, high = (scores.get(best + n, math.inf) for n in (-1, 1))
        bend = low - 2 * scores[best] + high
        return _rescaled(start, 2, best + ((low - high) / bend / 2 if 0 < bend < math.inf else 0))

    def decay(self, start: Setting) -> Procedure[Setting]:
        if start.decay is None:
            return start
        centre, none = start.decay or FIRST_DECAY, replace(start, decay=0.0)

        def point(n: int) -> Setting:
            return replace(start, decay=rounded(centre * 3**n, 6))

        without, *found = yield [self.score(each) for each in (none, point(0), point(1))]
        # Zero may beat a large decay and yet lose to a smaller one, which is then looked for.
        if without <= min(found) and centre <= FIRST_DECAY:
            return none
        best = yield from self._line(point, range(2), 3)
        return none if without <= (yield from self.score(best)) else best

    def _beta(self, start: Setting, name: str) -> Procedure[Setting]:
        gap = 1 - start.constants.get(name, self.contestant.settings[name])

        def point(n: int) -> Setting:
            beta = near_one(min(max(gap * BETAS[name] ** n, 1e-5), 1))
            return replace(start, constants={**start.constants, name: beta})

        return self._line(point, range(-1, 2), 3)

    def _line(
        self, point: Callable[[int], Setting], grid: Sequence[int], widenings: int, below: int = 1
    ) -> Procedure[Setting]:
        return point(_best((yield from self._scores(point, grid, widenings, below))))

    def _scores(
        self, point: Callable[[int], Setting], grid: Sequence[int], widenings: int, below: int = 1
    ) -> Procedure[dict[int, float]]:
        """Of a line, which grows until one point lies above the best and `below` below it."""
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
        return scores


def _rescaled(start: Setting, factor: float, n: float) -> Setting:
    """Rounded in its logarithm, so that two routes to a point give one trial."""
    exponent = round(1024 * math.log2(start.scale * factor**n)) / 1024
    return replace(start, scale=2**exponent) if n else start


def _best(scores: dict[int, float]) -> int:
    """Of equals the most central, but where all diverged the lowest, so the line grows downward."""
    return min(scores, key=lambda n: (scores[n], n if scores[n] == math.inf else abs(n)))
