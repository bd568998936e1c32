"""Tunes any program's learning rate and weight decay, on a grid that is the same for all."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, geometric_mean, median_low

from optevo.dsl.program import WEIGHT_DECAY, Program
from optevo.dsl.rewrite import scaled, with_weight_decay
from optevo.proxy_tasks.result import Result
from optevo.proxy_tasks.trial import Procedure, Trial

BETAS = ("b1", "b2")
WIDENINGS = 6
"""How many points a best value on a grid's edge may add to it."""

FIRST_SHRINK = 0.3


@dataclass(frozen=True)
class Setting:
    """A point of the grid, in terms that carry over between programs and lengths of run.

    Attributes:
        scale: The factor on the update.
        shrink: Peak learning rate times weight decay times steps. So decay rises as the rate
            falls, as Lion needs. None leaves the program's own decay.
        constants: Values for other named constants.
    """

    scale: float = 1.0
    shrink: float | None = 0.0
    constants: dict[str, float] = field(default_factory=dict)

    @staticmethod
    def middle(each: Sequence["Setting"]) -> "Setting":
        """One setting to stand for those that suited several tasks."""
        return Setting(
            geometric_mean(setting.scale for setting in each),
            None if each[0].shrink is None else median_low(s.shrink or 0.0 for s in each),
            {name: median_low(s.constants[name] for s in each) for name in each[0].constants},
        )

    def applied(self, program: Program, steps: int) -> Program:
        """The program with this setting baked in, rounded to three digits."""
        program = scaled(program.with_constants(**self.constants), self.scale)
        program = program.with_constants(lr=rounded(program.lr))
        if self.shrink is None or not program.lr:
            return program
        decay = rounded(self.shrink / (abs(program.lr) * steps))
        return with_weight_decay(program).with_constants(**{WEIGHT_DECAY: decay})


@dataclass(frozen=True)
class Tuner:
    """Tunes `program` for the mean logarithm of its losses in the `like` trials."""

    program: Program
    like: Sequence[Trial]

    def trials(self, setting: Setting, like: Iterable[Trial] = ()) -> list[Trial]:
        trials = like or self.like
        return [replace(t, program=setting.applied(self.program, t.steps)) for t in trials]

    def score(self, setting: Setting) -> Procedure[float]:
        results: list[Result] = yield self.trials(setting)
        # Like the logarithm for ordinary losses, and still defined for zero and negative ones.
        return fmean(math.asinh(result.loss * 1e12) for result in results)

    def tune(self, start: Setting, *, wide: bool, betas: bool = False) -> Procedure[Setting]:
        """The learning rate, then decay, then AdamW's betas if asked, then the rate more finely."""
        best = start
        if wide:  # Nothing is known yet, so cover a factor of 4,000.
            best = yield from self.rate(best, 4, reach=3)
        best = yield from self.rate(best, 2)
        if best.shrink is not None:
            best = yield from self._decay(best)
        for name in BETAS if betas else ():
            best = yield from self._beta(best, name)
        return (yield from self.rate(best, math.sqrt(2), widenings=2))

    def rate(
        self, start: Setting, factor: float, *, reach: int = 1, widenings: int = WIDENINGS
    ) -> Procedure[Setting]:
        def point(n: int) -> Setting:
            # Kept to powers of the root of 2, so that two routes to a point give one trial.
            return replace(start, scale=2 ** (round(2 * math.log2(start.scale * factor**n)) / 2))

        return self._line(point, range(-reach, reach + 1), widenings)

    def _decay(self, start: Setting) -> Procedure[Setting]:
        centre, none = start.shrink or FIRST_SHRINK, replace(start, shrink=0.0)
        line = self._line(lambda n: replace(start, shrink=centre * 3**n), range(2), 3, floor=none)
        return (yield from line)

    def _beta(self, start: Setting, name: str) -> Procedure[Setting]:
        gap = 1 - start.constants.get(name, dict(self.program.constants)[name])
        factor = 2 if name == BETAS[0] else 4

        def point(n: int) -> Setting:
            beta = round(1 - rounded(min(max(gap * factor**n, 1e-5), 1)), 8)
            return replace(start, constants={**start.constants, name: beta})

        return self._line(point, range(-1, 2), 3)

    def _line(
        self,
        point: Callable[[int], Setting],
        grid: Sequence[int],
        widenings: int,
        floor: Setting | None = None,
    ) -> Procedure[Setting]:
        """The best point on a line, which grows while that is an end. `floor` lies below it all."""
        found = yield [
            self.score(each) for each in (*map(point, grid), *[floor] * bool(floor)) if each
        ]
        scores = dict(zip(grid, found, strict=False))
        for _ in range(widenings):
            best = _best(scores)
            if min(scores) < best < max(scores) or (floor and found[-1] <= scores[best]):
                break
            beyond = best - 1 if best == min(scores) else best + 1
            scores[beyond] = yield from self.score(point(beyond))
        best = _best(scores)
        return floor if floor and found[-1] <= scores[best] else point(best)


def _best(scores: dict[int, float]) -> int:
    """Of equals the most central, but where all diverged the lowest, so the line grows downward."""
    return min(scores, key=lambda n: (scores[n], n if scores[n] == math.inf else abs(n)))


def rounded(number: float, digits: int = 3) -> float:
    return float(f"{number:.{digits}g}")
