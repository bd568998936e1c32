"""The one tuner. It treats every contestant alike, whatever its constants are called."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from statistics import fmean

from optevo.training.axes import Axes, shortened
from optevo.training.contestant import Contestant
from optevo.training.procedure import Procedure
from optevo.training.setting import Setting, rescaled
from optevo.training.surrogate import Surrogate
from optevo.training.trial import Trial

WIDENINGS = 6
"""How many rates a best one on the edge may add to those tried."""

_SCAN = 16
_SCAN_REACH = 10
_PROPOSALS = 60


@dataclass(frozen=True)
class Tuner:
    """Tunes a contestant on a task, for its mean loss over `seeds`."""

    contestant: Contestant
    task: str
    seeds: Sequence[int]
    steps: int
    batch_size: int | None = None
    widest: bool = False
    traced: bool = False

    def at(self, setting: Setting) -> Contestant:
        return self.contestant.with_setting(setting, self.steps)

    def losses(self, setting: Setting, seeds: Sequence[int] = ()) -> Procedure[list[float]]:
        """By default on the seeds that tuning uses."""
        run = partial(Trial, self.at(setting), self.task, widest=self.widest, traced=self.traced)
        results = yield [run(seed, self.steps, self.batch_size) for seed in seeds or self.seeds]
        return [result.loss for result in results]

    def longer(self, times: float) -> "Tuner":
        return replace(self, steps=max(round(self.steps * times), 1))

    def tune(self, start: Setting, trials: int, *, constants: bool = True) -> Procedure[Setting]:
        """Search all axes at once, and end at a rate whose double and half do worse."""
        return (yield from self.rate((yield from self.search(start, trials, constants=constants))))

    def afresh(self, given: Setting, *, constants: bool = True) -> Procedure[Setting]:
        """A start for the search: `given`, the default constants, or those with shorter averages.

        Each is judged at its best rate. Defaults suit long runs, and the search, which moves few
        constants at a time, can stall where only one of two averages is short.

        It mends a rate that is 2 times off. With one further off it would bend the constants to
        make up for it.
        """
        shorter = shortened(self.contestant.constants) if constants else {}
        starts = [given, *(replace(given, constants=x) for x in ({}, shorter))]
        found = yield [self._alone._bracket(each, 2, WIDENINGS) for each in starts]
        start, scores = min(zip(starts, found, strict=True), key=lambda x: min(x[1].values()))
        return rescaled(start, 2 ** _best(scores)) if abs(_best(scores)) > 1 else start

    def scan(self, start: Setting) -> Procedure[Setting]:
        """The rate to within a factor of 4, from a start that may be wrong by many orders."""
        # The loss is flat but for noise both where no weight moves and where the network is dead.
        # So the scan goes up until a run diverges, and down until three rates lie below the best.
        alone = self._alone
        scores = yield from alone._scores(start, _SCAN, range(-2, 2))
        while True:
            low, high = min(scores), max(scores)
            wanted = [high + 1] * (scores[high] < math.inf) + [low - 1] * (_best(scores) < low + 3)
            if not (wanted := [n for n in wanted if abs(n) <= _SCAN_REACH]):
                return (yield from alone.rate(rescaled(start, _SCAN ** _best(scores)), 4))
            scores |= yield from alone._scores(start, _SCAN, wanted)

    def rate(self, start: Setting, factor: float = 2) -> Procedure[Setting]:
        """The best of some rates that are `factor` apart."""
        scores = yield from self._bracket(start, factor, WIDENINGS)
        return rescaled(start, factor ** _best(scores))

    def rate_between(self, start: Setting, widenings: int = WIDENINGS) -> Procedure[Setting]:
        """The vertex of a parabola through the best of some rates 2 apart, and its neighbours."""
        scores = yield from self._bracket(start, 2, widenings)
        best = _best(scores)
        low, high = (scores.get(best + n, math.inf) for n in (-1, 1))
        bend = low - 2 * scores[best] + high
        shift = (low - high) / bend / 2 if 0 < bend < math.inf else 0
        # In sixteenths of a doubling, so that rounding in the loss seldom changes the rate.
        return rescaled(start, 2 ** (best + round(16 * shift) / 16))

    def search(self, start: Setting, trials: int, *, constants: bool = True) -> Procedure[Setting]:
        """Spend `trials` runs, each where a model of the earlier ones has most hope."""
        start = start if self.contestant.decays else replace(start, decay=None)
        axes = Axes(start, self.contestant.constants if constants else None)
        random, origin = Random(self.seeds[0]), axes.origin
        points, seeds = [(rate, *origin[1:]) for rate in (0.0, -1.0, 1.0)], [self.seeds[0]] * 3
        found = yield [self.losses(axes.setting(point), seeds[:1]) for point in points]
        while True:
            model = Surrogate(points, seeds, [loss for [loss] in found])
            best, seed = model.lowest(points), self.seeds[len(points) % len(self.seeds)]
            tried = {point for point, used in zip(points, seeds, strict=True) if used == seed}
            near = (axes.near(best, random) for _ in range(_PROPOSALS))
            if len(points) >= trials or not (new := [each for each in near if each not in tried]):
                return axes.setting(model.nearest_as_low(best))
            points.append(model.lowest(new, hope=2))
            seeds.append(seed)
            found.append((yield from self.losses(axes.setting(points[-1]), [seed])))

    @property
    def _alone(self) -> "Tuner":
        return replace(self, seeds=self.seeds[:1])

    def _bracket(
        self, start: Setting, factor: float, widenings: int
    ) -> Procedure[dict[int, float]]:
        """The scores of a line of rates, which grows until the best has a neighbour each side."""
        scores = yield from self._scores(start, factor, range(-1, 2))
        for _ in range(widenings):
            if not (beyond := {_best(scores) - 1, _best(scores) + 1} - scores.keys()):
                break
            scores |= yield from self._scores(start, factor, [*beyond])
        return scores

    def _scores(
        self, start: Setting, factor: float, at: Sequence[int]
    ) -> Procedure[dict[int, float]]:
        found = yield [self.losses(rescaled(start, factor**n)) for n in at]
        return dict(zip(at, map(fmean, found), strict=True))


def _best(scores: dict[int, float]) -> int:
    """Of equals the most central, but where all diverged the lowest, so the line grows downward."""
    return min(scores, key=lambda n: (scores[n], n if scores[n] == math.inf else abs(n)))
