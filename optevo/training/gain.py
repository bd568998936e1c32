"""The one measure of gain: how many times the baseline's run must double to reach the same loss.

A gain of 1 is a speed-up of 2. Only the order and spacing of losses count, so no offset or
positive scale of the loss changes it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from statistics import fmean, stdev
from typing import Literal

from optevo.training.procedure import Procedure

LOWEST = -4.0
"""The gain of a run that diverges, or that does as badly."""

_SHORTEST, _SHORTEST_IF_FLAT = -2, -8

Bound = Literal["", ">", "<", "~"]


@dataclass(frozen=True)
class Baseline:
    """An optimizer's final loss against the length of its run.

    Attributes:
        losses: For each number of doublings of the task's length, 0 among them, by seed.
    """

    losses: dict[int, list[float]]

    def gains(self, losses: Sequence[float]) -> list[float]:
        """For runs of the task's length on the first seeds, less those that diverged here."""
        if len(losses) < len(self.losses[0]):
            return self.on_first(len(losses)).gains(losses)
        own = [losses[seed] for seed in self._seeds]
        if not self.learns:
            return [LOWEST if loss == math.inf else 0.0 for loss in own]
        # What a seed does to any run is taken out, by the baseline's runs of about that loss.
        nearest = min(self._means, key=lambda n: (abs(self._means[n] - fmean(own)), abs(n)))
        luck = [self.losses[nearest][seed] - self._means[nearest] for seed in self._seeds]
        zero = self._zero
        places = (self._doublings(x - y) for x, y in zip(own, luck, strict=True))
        # If a shorter run does as well as the whole one, matching that run is no gain.
        return [max(place - max(zero, 0), min(place - zero, 0), LOWEST) for place in places]

    def bound(self, losses: Sequence[float]) -> Bound:
        """Whether the gain of these losses lies beyond the lengths that were run."""
        if len(losses) < len(self.losses[0]):
            return self.on_first(len(losses)).bound(losses)
        if not self.learns:
            return "~"
        mean, (first, *_, last) = fmean(losses[seed] for seed in self._seeds), self._falling
        if mean < self._means[last]:
            return "~" if self.stalls else ">"
        if 0 not in self._falling and last < 0 and mean < self._means[0]:
            return "~"
        return "<" if mean > self._means[first] else ""

    @property
    def stalls(self) -> bool:
        """Whether its longest run was no better than a shorter one."""
        return self._falling[-1:] != [max(self.losses)]

    @property
    def learns(self) -> bool:
        return len(self._falling) > 1

    @property
    def most(self) -> float:
        """The gain of its own best run."""
        if not self.learns:
            return 0.0
        return max(self._falling[-1] - max(self._zero, 0), 0)

    def on_first(self, seeds: int) -> "Baseline":
        return Baseline({n: losses[:seeds] for n, losses in self.losses.items()})

    def of_seed(self, seed: int) -> "Baseline":
        """For judging single runs. The slopes stay those of the mean, which are less noisy."""
        luck = self.losses[0][seed] - self._means[0]
        return Baseline({n: [self._means[n] + luck] for n in {0, *self._falling}})

    @property
    def _zero(self) -> float:
        """Where its run of the task's own length lies on its curve."""
        return self._doublings(self._means[0])

    @cached_property
    def _seeds(self) -> list[int]:
        return [seed for seed, loss in enumerate(self.losses[0]) if math.isfinite(loss)]

    @cached_property
    def _means(self) -> dict[int, float]:
        lengths = sorted(self.losses) if self._seeds else []
        means = {n: fmean(self.losses[n][seed] for seed in self._seeds) for n in lengths}
        return {n: mean for n, mean in means.items() if math.isfinite(mean)}

    @cached_property
    def _falling(self) -> list[int]:
        """The lengths at which the loss is below that of all shorter ones by more than chance."""
        kept = list(self._means)[:1]
        for n in list(self._means)[1:]:
            drops = [self.losses[kept[-1]][seed] - self.losses[n][seed] for seed in self._seeds]
            chance = stdev(drops) / len(drops) ** 0.5 if len(drops) > 1 else 0
            kept += [n] * (fmean(drops) > chance)
        return kept

    def _doublings(self, loss: float) -> float:
        """Straight between two lengths, and beyond the ends along the last stretch."""
        stretches = list(pairwise(self._falling))
        a, b = next((each for each in stretches if loss >= self._means[each[1]]), stretches[-1])
        return a + (b - a) * (self._means[a] - loss) / (self._means[a] - self._means[b])


def measure_baseline(
    losses_at: Callable[[float], Procedure[list[float]]],
    rivals: Sequence[Sequence[float]] = (),
    longest: float = 1,
) -> Procedure[Baseline]:
    """Halve and double the baseline's run until its losses span those of the `rivals`.

    `losses_at` trains it for a multiple of the task's length, which is `longest` at most.
    """
    found = Baseline(dict(zip((0, -1), (yield [losses_at(1), losses_at(1 / 2)]), strict=True)))
    while True:
        bounds = {found.bound(each) for each in rivals if math.inf not in each}
        low, high = min(found.losses), max(found.losses)
        floor = _SHORTEST if found.learns else _SHORTEST_IF_FLAT
        wanted = [low - 1] * (low > floor and ("<" in bounds or not found.learns))
        wanted += [high + 1] * (">" in bounds and 2 ** (high + 1) <= longest)
        if not wanted:
            return found
        more = yield [losses_at(2.0**n) for n in wanted]
        found = Baseline(found.losses | dict(zip(wanted, more, strict=True)))
