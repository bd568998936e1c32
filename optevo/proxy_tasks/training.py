"""Trains programs on a task, compiling once for all of them."""

import ctypes
import gc
import math
import platform
import time
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from optevo.dsl.program import Program
from optevo.proxy_tasks import engines
from optevo.proxy_tasks.engines import Engine, Leaves
from optevo.proxy_tasks.loop import Loop, Progress, jit
from optevo.proxy_tasks.result import Result
from optevo.proxy_tasks.scoring import Scorer
from optevo.proxy_tasks.task import Task, Tree

MAX_INTERPRETED_WEIGHTS = 300_000
"""Beyond this the interpreter's registers crowd the cache, and a run dwarfs a compilation."""

_ALWAYS_KEPT, _MOST_KEPT, _IDLE_SECONDS = 3, 32, 120

_WEIGHT_STEPS_PER_CALL = 2e7
"""Compiled code does not hear Ctrl-C, so a long run returns to Python about this often."""


class _Start(NamedTuple):
    weights: Leaves
    model: Tree
    key: jax.Array
    loss: float


class Trainer:
    """Holds one task's data and compiled code. Every cache in it is bounded."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self._leaves, self._structure = jax.tree.flatten(
            jax.eval_shape(task.init, jax.random.key(0))
        )
        self.tensors = tuple(leaf.shape for leaf in self._leaves)
        self._size = sum(leaf.size for leaf in self._leaves)
        self._train = jax.device_put(task.train)
        self._scorer = Scorer(task, self._as_parameters)
        self._initialize = jit(self._initial_values)
        self._start = lru_cache(maxsize=2 if self._size > MAX_INTERPRETED_WEIGHTS else 16)(
            self._new_start
        )
        self._loop = lru_cache(maxsize=8)(lambda engine: Loop(task, engine, self._as_parameters))

    def engine(self, program: Program, traced: bool | None = None) -> tuple[Engine, Any]:
        """The engine for `program` and its data. By default the model's size decides which."""
        if traced is None:
            # On a GPU each interpreted instruction is a round trip to the host.
            traced = self._size > MAX_INTERPRETED_WEIGHTS or jax.default_backend() != "cpu"
        return engines.compiled(program) if traced else engines.interpreted(program, self.tensors)

    def train(
        self,
        program: Program,
        seed: int,
        *,
        steps: int | None = None,
        points: int = 0,
        test: bool = False,
        traced: bool | None = None,
    ) -> Result:
        """Train for `steps`, on a schedule of that length, with `points` on the learning curve."""
        return self.run(*self.engine(program, traced), seed, steps=steps, points=points, test=test)

    def run(
        self,
        engine: Engine,
        data: Any,
        seed: int,
        *,
        steps: int | None = None,
        points: int = 0,
        test: bool = False,
    ) -> Result:
        steps = steps or self.task.steps
        start, loop, progress = self._begin(engine, data, seed)
        marks = sorted({steps * n // max(points, 1) for n in range(1, max(points, 1) + 1)})
        seconds, curve = 0.0, []
        for mark in marks:
            began = _clocks()
            progress = self._advance(loop, progress, data, start, mark, steps)
            seconds += float(np.min(_clocks() - began))
            result = Result("diverged", steps=int(progress.updates), seconds=seconds)
            if not progress.healthy:
                return result
            weights = progress.weights
            loss, metric = self._scorer.score(weights, progress.model)
            curve.append((mark, loss))
        if not math.isfinite(loss) or not self._scorer.is_trustworthy(
            weights, progress.model, start.loss
        ):
            return result
        result = replace(result, status="ok", loss=loss, metric=_or_none(metric))
        if test and self.task.test is not None:
            loss, metric = self._scorer.score(weights, progress.model, test=True)
            result = replace(result, test_loss=loss, test_metric=_or_none(metric))
        return replace(result, curve=tuple(curve)) if points else result

    def glimpse(self, program: Program, seed: int, updates: int) -> tuple[float, float]:
        """After a run's first updates: how far the weights have moved, and how far the loss fell.

        The first is a root mean square, and the second a fraction. Both are NaN on divergence.
        """
        engine, data = self.engine(program)
        start, loop, progress = self._begin(engine, data, seed)
        progress = self._advance(loop, progress, data, start, updates, self.task.steps)
        if not progress.healthy:
            return math.nan, math.nan
        weights = progress.weights
        moves = [
            np.subtract(*pair, dtype=float) for pair in zip(weights, start.weights, strict=True)
        ]
        distance = math.sqrt(sum(float(np.sum(move * move)) for move in moves) / self._size)
        fall = start.loss - self._scorer.sample_loss(weights, progress.model)
        return distance, fall / max(abs(start.loss), 1e-30)

    def _begin(self, engine: Engine, data: Any, seed: int) -> tuple[_Start, Loop, Progress]:
        start, loop = self._start(seed), self._loop(engine)
        progress = loop.start(data, start.weights, start.model)
        if not loop.is_compiled:  # Now, so that it is not timed as training.
            progress = self._advance(loop, progress, data, start, 0, 1)
            loop.is_compiled = True
            _release_memory()
        return start, loop, progress

    def _advance(
        self, loop: Loop, progress: Progress, data: Any, start: _Start, stop: int, steps: int
    ) -> Progress:
        stride = max(16, int(_WEIGHT_STEPS_PER_CALL / self._size))
        while True:
            until = min(stop, int(progress.updates) + stride)
            progress = loop.advance(
                progress, data, self._train, start.key, np.int32(until), np.int32(steps)
            )
            if not progress.healthy or until == stop:
                return progress

    def _new_start(self, seed: int) -> _Start:
        weights, model, key = self._initialize(np.uint32(seed))
        return _Start(weights, model, key, self._scorer.sample_loss(weights, model))

    def _initial_values(self, seed: jax.Array) -> tuple[Leaves, Tree, jax.Array]:
        for_weights, for_state, for_batches = jax.random.split(jax.random.key(seed), 3)
        leaves = jax.tree.leaves(self.task.init(for_weights))
        model = self.task.init_state(for_state) if self.task.init_state else None
        return [jnp.asarray(leaf, jnp.float32) for leaf in leaves], model, for_batches

    def _as_parameters(self, weights: Leaves) -> Tree:
        """The weights are kept in float32, whatever type the model computes in."""
        pairs = zip(weights, self._leaves, strict=True)
        return jax.tree.unflatten(
            self._structure, [leaf.astype(like.dtype) for leaf, like in pairs]
        )


_trainers: dict[Task, tuple[Trainer, float]] = {}
"""Each with when it was last asked for, the latest last."""


def trainer(task: Task) -> Trainer:
    """The task's trainer, which is kept for as long as it is in use.

    Each holds about 70 MB of compiled code, and a funnel leaves one behind for every lower task.
    """
    now = time.monotonic()
    if task not in _trainers:
        for age, (old, (_, used)) in enumerate(reversed(list(_trainers.items()))):
            if age >= _MOST_KEPT or (age >= _ALWAYS_KEPT and now - used > _IDLE_SECONDS):
                del _trainers[old]
        gc.collect()
    kept = _trainers.pop(task)[0] if task in _trainers else Trainer(task)
    _trainers[task] = kept, now
    return kept


def _release_memory() -> None:
    """A compilation frees hundreds of megabytes, which glibc would otherwise keep."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _clocks() -> np.ndarray:
    """On a CPU the lesser of wall and processor time is the wall time of an idle machine."""
    wall = time.perf_counter()
    return np.array([wall, time.process_time() if jax.default_backend() == "cpu" else wall])


def _or_none(metric: float) -> float | None:
    return None if math.isnan(metric) else metric
