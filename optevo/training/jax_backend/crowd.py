"""Runs of one length that are trained side by side, with every pass batched across them."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import jax

from optevo.proxy_tasks.task import Tree
from optevo.training.course import result_of
from optevo.training.jax_backend.engines import stacked
from optevo.training.jax_backend.loop import Loop
from optevo.training.jax_backend.run import Run, Start
from optevo.training.jax_backend.scoring import Scorer
from optevo.training.result import Result
from optevo.training.trial import Trial


def side_by_side(
    loop: Loop,
    scorer: Scorer,
    data: Sequence[Any],
    train: Tree,
    start: Start,
    trials: Sequence[Trial],
) -> list[Result]:
    """`start` has an entry for each of the loop's places, the first being those of `trials`."""
    places = len(start.loss)
    run = Run(
        loop,
        scorer,
        jax.device_put(stacked(loop.engine, data, places)),
        train,
        start,
        trials[0].steps,
    )
    run.advance(0)  # Which compiles, before the clock starts.
    shared = _Shared(run, scores=not trials[0].probe)
    results = [result_of(_Member(shared, place), trial) for place, trial in enumerate(trials)]
    return [replace(each, seconds=shared.seconds / places) for each in results]


class _Shared:
    """Does each thing for all runs when the first asks for it."""

    def __init__(self, run: Run, *, scores: bool) -> None:
        self.run, self._scores, self.seconds = run, scores, 0.0
        self.at = cache(self._at)
        self.tested = cache(lambda: run.score(test=True))
        self.sample_loss, self.distance = cache(run.sample_loss), cache(run.distance)

    def _at(self, stop: int) -> tuple[Any, Any]:
        began = time.perf_counter()
        reached = self.run.advance(stop)
        self.seconds += time.perf_counter() - began
        return reached, self.run.score() if self._scores else None


class _Member:
    """One of the runs, as a `Training`."""

    def __init__(self, shared: _Shared, place: int) -> None:
        self._shared, self._place, self._stop = shared, place, 0
        self.on_cpu, self.initial_loss = False, shared.run.initial_loss[place]

    def advance(self, stop: int) -> tuple[int, bool]:
        self._stop = stop
        updates, healthy = self._shared.at(stop)[0]
        return updates[self._place], healthy[self._place]

    def score(self, *, test: bool = False) -> tuple[float, float] | None:
        found = self._shared.tested() if test else self._shared.at(self._stop)[1]
        return found and found[self._place]  # type: ignore[no-any-return]

    def sample_loss(self, *, jittered: bool = False) -> float:
        return float(self._shared.sample_loss(jittered=jittered)[self._place])

    def distance(self) -> float:
        return float(self._shared.distance()[self._place])

    def state(self) -> float | None:
        return self._shared.run.state()
