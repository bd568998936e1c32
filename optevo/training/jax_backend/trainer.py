"""Trains contestants on a JAX task, compiling once for all programs."""

import ctypes
import math
import os
import platform
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from importlib.metadata import version
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from optevo.dsl.layouts.needs import check_settled
from optevo.errors import InputError
from optevo.proxy_tasks.facts import TaskFacts
from optevo.proxy_tasks.flops import training_flops
from optevo.proxy_tasks.identity import code_digest, data_digest, gradient_digest
from optevo.proxy_tasks.task import Task, Tree
from optevo.proxy_tasks.tensors import tensors_of
from optevo.proxy_tasks.user_code import blaming
from optevo.training.contestant import Contestant
from optevo.training.course import result_of
from optevo.training.devices import jax_gpu, jax_kind, most_side_by_side
from optevo.training.jax_backend import engines
from optevo.training.jax_backend.compiling import jit
from optevo.training.jax_backend.crowd import side_by_side
from optevo.training.jax_backend.engines import Engine, Leaves
from optevo.training.jax_backend.loop import Loop
from optevo.training.jax_backend.outside import outside_engine
from optevo.training.jax_backend.run import Run, Start
from optevo.training.jax_backend.scoring import HeldOut, Scorer
from optevo.training.outside import OutsideContestant
from optevo.training.result import Result
from optevo.training.trial import Trial

MAX_INTERPRETED_WEIGHTS = 300_000
"""Beyond this the interpreter's registers crowd the cache, and a run dwarfs a compilation."""

_FLOPS_AT_ONCE, _WEIGHTS_AT_ONCE = 4e10, 4e7
_FEW = 8
"""Places for the trials of a funnel, where each tuner waits for its last result."""

_ROUNDING = "enable_x64", "default_matmul_precision", "default_prng_impl", "threefry_partitionable"


class Trainer:
    """The `Backend` of one task, with its data and compiled code. Every cache in it is bounded."""

    def __init__(self, task: Task) -> None:
        self.task, self.kind = task, jax_kind()
        self._leaves, self._structure = jax.tree.flatten(
            jax.eval_shape(task.init, jax.random.key(0))
        )
        self.tensors = tensors_of(task)
        self._size = sum(leaf.size for leaf in self._leaves)
        with _minding_memory():
            self._train = jax.device_put(task.train)
        self._scorer = Scorer(held_out := HeldOut(task), self._as_parameters)
        self._crowd_scorer = Scorer(held_out, self._as_parameters, side_by_side=True)
        self._initialize = jit(self._initial_values)
        self._start = lru_cache(maxsize=2 if self._size > MAX_INTERPRETED_WEIGHTS else 16)(
            self._new_start
        )
        # A funnel's contestants take turns, so with too few kept each trial would compile.
        self._loop = lru_cache(maxsize=16 if self._size > MAX_INTERPRETED_WEIGHTS else 256)(
            partial(Loop, task, as_parameters=self._as_parameters)
        )
        self._fitting: dict[Engine, int] = {}
        """For an engine that has run out of memory, how many runs side by side to try."""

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
            # On a GPU each interpreted instruction is a round trip, too dear for one run alone.
            is_large = self._size > MAX_INTERPRETED_WEIGHTS or bool(jax_gpu())
            traced = is_large or (not widest and engines.is_better_traced(rule))
        if traced:
            return engines.compiled(rule, self.tensors)
        return engines.interpreted(rule, self.tensors, widest)

    def train(self, trial: Trial, traced: bool | None = None) -> Result:
        if self._rejects(trial.contestant):
            return Result("diverged")
        # A step is timed as users will run it.
        traced = bool(trial.timed) or trial.traced or traced
        engine, data = self.engine(trial.contestant, traced, widest=trial.widest)
        with _minding_memory():
            return result_of(self._begin(engine, data, trial), trial)

    def train_all(self, trials: Sequence[Trial], *, of_search: bool) -> list[Result | None]:
        """Side by side. The number of places is fixed, so no result depends on its neighbours."""
        groups: dict[Engine, list[tuple[int, Any]]] = defaultdict(list)
        results: dict[int, Result] = {}
        for number, trial in enumerate(trials):
            if self._rejects(trial.contestant):
                results[number] = Result("diverged")
                continue
            if isinstance(given := trial.contestant, OutsideContestant) or not (
                of_search or trial.widest
            ):
                engine, data = self.engine(given, traced=True)
            else:
                check_settled(given.rule, self.tensors)
                engine, data = engines.interpreted(given.rule, self.tensors, in_lockstep=True)
            groups[engine].append((number, data))
        for engine, waiting in groups.items():
            while waiting:
                places = min(
                    self.places, self._fitting.get(engine, self.places), *[_FEW] * (not of_search)
                )
                numbers, data = zip(*waiting[:places], strict=True)
                try:
                    found = self._side_by_side(engine, data, [trials[n] for n in numbers], places)
                except MemoryError:
                    if places > 1:
                        self._fitting[engine] = places // 2
                        continue
                    found = []
                results.update(zip(numbers, found, strict=False))
                del waiting[:places]
        return list(map(results.get, range(len(trials))))

    def _rejects(self, contestant: Contestant) -> bool:
        """Whether the tuner has left the range that an outside optimizer accepts."""
        if not isinstance(contestant, OutsideContestant) or not contestant.is_moved:
            return False
        try:
            self.engine(contestant)
        except InputError as error:
            if not isinstance(error.__cause__, ValueError | AssertionError):
                raise
            self.engine(replace(contestant, settings=contestant.defaults))
            return True
        return False

    @cached_property
    def places(self) -> int:
        """A power of two. A larger model fills the device with fewer runs."""
        per_step = max(training_flops(self.task) / self.task.steps, 1)
        filling = min(_FLOPS_AT_ONCE / per_step, _WEIGHTS_AT_ONCE / self._size)
        return min(most_side_by_side(), 1 << int(math.log2(max(filling, 1))))

    def _side_by_side(
        self, engine: Engine, data: Sequence[Any], trials: Sequence[Trial], places: int
    ) -> list[Result]:
        padded = [min(place, len(trials) - 1) for place in range(places)]
        with _minding_memory():
            seeds, rows = np.unique([trials[n].seed for n in padded], return_inverse=True)
            starts = [self._start(int(seed)) for seed in seeds]
            arrays = jax.tree.map(lambda *each: jnp.stack(each)[rows], *(x[:3] for x in starts))
            start = Start(arrays[0], arrays[1], arrays[2], [starts[row].loss for row in rows])
            loop = self._loop(engine, side_by_side=True)
            return side_by_side(loop, self._crowd_scorer, data, self._train, start, trials)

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


@contextmanager
def _minding_memory() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error).lower():
            raise MemoryError from error
        raise


def _release_memory() -> None:
    """A compilation frees hundreds of megabytes, which glibc would otherwise keep."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
