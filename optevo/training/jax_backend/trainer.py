"""Trains contestants on a JAX task, compiling once for all programs."""

import ctypes
import os
import platform
from functools import lru_cache
from importlib.metadata import version
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from optevo.dsl.layouts.needs import check_settled
from optevo.proxy_tasks.facts import TaskFacts
from optevo.proxy_tasks.flops import training_flops
from optevo.proxy_tasks.identity import code_digest, data_digest, gradient_digest
from optevo.proxy_tasks.task import Task, Tree
from optevo.proxy_tasks.tensors import tensors_of
from optevo.proxy_tasks.user_code import blaming
from optevo.training.contestant import Contestant
from optevo.training.course import result_of
from optevo.training.jax_backend import engines
from optevo.training.jax_backend.engines import Engine, Leaves
from optevo.training.jax_backend.loop import Loop, jit
from optevo.training.jax_backend.outside import outside_engine
from optevo.training.jax_backend.run import Run, Start
from optevo.training.jax_backend.scoring import Scorer
from optevo.training.outside import OutsideContestant
from optevo.training.result import Result
from optevo.training.trial import Trial

MAX_INTERPRETED_WEIGHTS = 300_000
"""Beyond this the interpreter's registers crowd the cache, and a run dwarfs a compilation."""

_ROUNDING = "enable_x64", "default_matmul_precision", "default_prng_impl", "threefry_partitionable"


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

    def context(self) -> str | None:
        config = [jax.config.values.get(f"jax_{name}") for name in _ROUNDING]
        flags = [os.environ.get(name) for name in ("XLA_FLAGS", "PJRT_NPROC")]
        versions = [version(name) for name in ("jax", "jaxlib", "optax")]
        digest = gradient_digest(self.task)
        return digest and repr((digest, versions, config, flags))

    def engine(
        self, contestant: Contestant, traced: bool | None = None, *, widest: bool = False
    ) -> tuple[Engine, Any]:
        """The engine and its data. By default the model's size decides whether to trace."""
        if isinstance(contestant, OutsideContestant):
            with blaming(f"{self.task.label} with {contestant.name}"):
                return outside_engine(contestant, self._structure, tuple(self._leaves))
        check_settled(rule := contestant.rule, self.tensors)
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
            return result_of(self._begin(engine, data, trial), trial)
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error).lower():
                raise MemoryError from error
            raise

    def _begin(self, engine: Engine, data: Any, trial: Trial) -> Run:
        start, loop = self._start(trial.seed), self._loop(engine)
        run = Run(loop, self._scorer, data, self._train, start, trial.steps)
        if not loop.is_compiled:  # Now, so that it is not timed as training.
            run.advance(0)
            loop.is_compiled = True
            _release_memory()
        return run

    def _new_start(self, seed: int) -> Start:
        weights, model, key = self._initialize(np.uint32(seed))
        return Start(weights, model, key, self._scorer.sample_loss(weights, model))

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
