"""One run of a JAX task, between calls of its compiled loop."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from optevo.proxy_tasks.task import Tree
from optevo.training.course import BLOCK
from optevo.training.devices import jax_gpu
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
    loss: Any


class Run:
    """A `Training`. If its loop runs several side by side, each figure is a list."""

    def __init__(
        self, loop: Loop, scorer: Scorer, data: Any, train: Tree, start: Start, steps: int
    ) -> None:
        self._loop, self._scorer, self._start, self._steps = loop, scorer, start, np.int32(steps)
        self._given = data, train, start.key
        self._size = sum(leaf.size for leaf in start.weights)
        self._runs = np.shape(start.loss)
        self._progress = loop.start(data, start.weights, start.model)
        self.on_cpu, self.initial_loss = not jax_gpu(), start.loss

    def advance(self, stop: int) -> tuple[Any, Any]:
        stride = max(BLOCK, int(_WEIGHT_STEPS_PER_CALL / self._size * (1 if self.on_cpu else 100)))
        while True:
            until = np.int32(min(stop, int(self._progress.updates) + stride))
            now = self._progress = self._loop.advance(
                self._progress, *self._given, until, self._steps
            )
            if not (healthy := np.asarray(now.healthy)).any() or until == stop:
                return np.asarray(now.lasted).tolist(), healthy.tolist()

    def score(self, *, test: bool = False) -> Any:
        return self._scorer.score(self._progress.scored, self._progress.model, test=test)

    def sample_loss(self, *, jittered: bool = False) -> Any:
        weights = self._progress.scored
        weights = self._scorer.jittered(weights) if jittered else weights
        return self._scorer.sample_loss(weights, self._progress.model)

    def distance(self) -> Any:
        pairs = zip(self._progress.weights, self._start.weights, strict=True)
        moves = (np.subtract(*pair, dtype=float) for pair in pairs)
        squares = sum(np.square(move).reshape(*self._runs, -1).sum(-1) for move in moves)
        return np.sqrt(squares / (self._size // math.prod(self._runs))).tolist()

    def state(self) -> float | None:
        if not isinstance(self._loop.engine, Outside):
            return None
        return float(
            sum(x.size for x in jax.tree.leaves(self._progress.rule[1]) if x.ndim > len(self._runs))
            / self._size
        )
