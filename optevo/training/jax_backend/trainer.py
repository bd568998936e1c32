"""Trains contestants on a JAX task, compiling once for all programs."""

import ctypes
import math
import platform
import time
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from optevo.dsl.layouts.needs import check_settled
from optevo.dsl.program import Program
from optevo.proxy_tasks.facts import TaskFacts
from optevo.proxy_tasks.flops import training_flops
from optevo.proxy_tasks.identity import code_digest, data_digest
from optevo.proxy_tasks.task import Task, Tree
from optevo.proxy_tasks.tensors import tensors_of
from optevo.training.contestant import Contestant
from optevo.training.jax_backend import engines
from optevo.training.jax_backend.engines import Engine, Leaves
from optevo.training.jax_backend.loop import Loop, Progress, jit
from optevo.training.jax_backend.scoring import Scorer
from optevo.training.result import Result
from optevo.training.trial import Trial

MAX_INTERPRETED_WEIGHTS = 300_000
"""Beyond this the interpreter's registers crowd the cache, and a run dwarfs a compilation."""

_WEIGHT_STEPS_PER_CALL = 2e7
"""Compiled code does not hear Ctrl-C, so a long run returns to Python about this often."""


class _Start(NamedTuple):
    weights: Leaves
    model: Tree
    key: jax.Array
    loss: float


class Trainer:
    """The `Backend` of one task, with its data and compiled code. Every cache in it is bounded."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self._leaves, self._structure = jax.tree.flatten(
            jax.eval_shape(task.init, jax.random.key(0))
        )
        self.tensors = tensors_of(task)
        self._size = sum(leaf.size for leaf in self._leaves)
        self._train = jax.device_put(task.train)
        self._scorer = Scorer(task, self._as_parameters)
        self._initialize = jit(self._initial_values)
        self._start = lru_cache(maxsize=2 if self._size > MAX_INTERPRETED_WEIGHTS else 16)(
            self._new_start
        )
        self._loop = lru_cache(maxsize=8)(lambda engine: Loop(task, engine, self._as_parameters))

    def describe(self, name: str, origin: str) -> TaskFacts:
        task = self.task
        examples = None if task.make_batch else len(jax.tree.leaves(task.train)[0])
        sizes = int(task.steps), int(task.batch_size), self.tensors, examples, training_flops(task)
        digests = data_digest(task), code_digest(task), jax.__version__
        return TaskFacts(name, origin, *sizes, *digests)

    def engine(
        self, contestant: Contestant, traced: bool | None = None, *, widest: bool = False
    ) -> tuple[Engine, Any]:
        """The engine and its data. By default the model's size decides whether to trace."""
        if not isinstance(rule := contestant.rule, Program):
            return engines.Outside(rule), dict(contestant.settings)
        check_settled(rule, self.tensors)
        if traced is None:
            # On a GPU each interpreted instruction is a round trip to the host.
            is_large = self._size > MAX_INTERPRETED_WEIGHTS or jax.default_backend() != "cpu"
            traced = is_large or (not widest and engines.is_better_traced(rule))
        if traced:
            return engines.compiled(rule, self.tensors)
        return engines.interpreted(rule, self.tensors, widest)

    def train(self, trial: Trial, traced: bool | None = None) -> Result:
        # A step is timed as users will run it.
        engine, data = self.engine(
            trial.contestant, bool(trial.timed) or traced, widest=trial.widest
        )
        try:
            return (self._probe if trial.probe else self._run)(engine, data, trial)
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error).lower():
                raise MemoryError from error
            raise

    def _run(self, engine: Engine, data: Any, trial: Trial) -> Result:
        steps, points = trial.steps, max(trial.points, 1)
        start, loop, progress = self._begin(engine, data, trial.seed)
        seconds, curve = 0.0, []
        for mark in sorted({steps * n // points for n in range(1, points + 1)}):
            began = _clocks()
            progress = self._advance(loop, progress, data, start, mark, steps)
            seconds += float(np.min(_clocks() - began))
            result = Result("diverged", steps=int(progress.updates), seconds=seconds)
            if not progress.healthy:
                return result
            weights = progress.scored
            loss, metric = self._scorer.score(weights, progress.model)
            curve.append((mark, loss))
        if not math.isfinite(loss) or not self._scorer.is_trustworthy(
            weights, progress.model, start.loss
        ):
            return result
        result = replace(result, status="ok", loss=loss, metric=_or_none(metric))
        if trial.test and self.task.test is not None:
            loss, metric = self._scorer.score(weights, progress.model, test=True)
            result = replace(result, test_loss=loss, test_metric=_or_none(metric))
        return replace(result, curve=tuple(curve)) if trial.points else result

    def _probe(self, engine: Engine, data: Any, trial: Trial) -> Result:
        start, loop, progress = self._begin(engine, data, trial.seed)
        began = _clocks()
        progress = self._advance(loop, progress, data, start, trial.probe, trial.steps)
        seconds = float(np.min(_clocks() - began))
        weights, steps = progress.weights, int(progress.updates)
        loss = self._scorer.sample_loss(progress.scored, progress.model)
        if not progress.healthy or not math.isfinite(loss):
            return Result("diverged", steps=steps, seconds=seconds)
        pairs = zip(weights, start.weights, strict=True)
        moves = (np.subtract(*pair, dtype=float) for pair in pairs)
        distance = math.sqrt(sum(float(np.sum(move * move)) for move in moves) / self._size)
        fall = (start.loss - loss) / max(abs(start.loss), 1e-30)
        return Result("ok", loss, steps=steps, seconds=seconds, distance=distance, fall=fall)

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
