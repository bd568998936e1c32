"""One run of a JAX task, between calls of its compiled loop."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from optevo.proxy_tasks.task import Tree
from optevo.training.jax_backend.engines import Leaves
from optevo.training.jax_backend.loop import Loop
from optevo.training.jax_backend.outside import Outside
from optevo.training.jax_backend.scoring import Scorer

_WEIGHT_STEPS_PER_CALL = 2e7
"""Compiled code does not hear Ctrl-C, so a long run returns to Python about this often."""


class Start(NamedTuple):
    weights: Leaves
    model: Tree
    key: jax.Array
    loss: float


class Run:
    """A `Training`."""

    def __init__(
        self, loop: Loop, scorer: Scorer, data: Any, train: Tree, start: Start, steps: int
    ) -> None:
        self._loop, self._scorer, self._start, self._steps = loop, scorer, start, np.int32(steps)
        self._given = data, train, start.key
        self._size = sum(leaf.size for leaf in start.weights)
        self._progress = loop.start(data, start.weights, start.model)
        self.on_cpu, self.initial_loss = jax.default_backend() == "cpu", start.loss

    def advance(self, stop: int) -> tuple[int, bool]:
        stride = max(16, int(_WEIGHT_STEPS_PER_CALL / self._size))
        while True:
            until = np.int32(min(stop, int(self._progress.updates) + stride))
            now = self._progress = self._loop.advance(
                self._progress, *self._given, until, self._steps
            )
            if not now.healthy or until == stop:
                return int(now.updates), bool(now.healthy)

    def score(self, *, test: bool = False) -> tuple[float, float] | None:
        return self._scorer.score(self._progress.scored, self._progress.model, test=test)

    def sample_loss(self, *, jittered: bool = False) -> float:
        weights = self._progress.scored
        weights = self._scorer.jittered(weights) if jittered else weights
        return self._scorer.sample_loss(weights, self._progress.model)

    def distance(self) -> float:
        pairs = zip(self._progress.weights, self._start.weights, strict=True)
        moves = (np.subtract(*pair, dtype=float) for pair in pairs)
        return math.sqrt(sum(float(np.sum(move * move)) for move in moves) / self._size)

    def state(self) -> float | None:
        if not isinstance(self._loop.engine, Outside):
            return None
        return float(
            sum(x.size for x in jax.tree.leaves(self._progress.rule[1]) if x.ndim) / self._size
        )
