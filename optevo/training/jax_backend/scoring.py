"""Scores weights on held-out data."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from optevo.proxy_tasks.task import Task, Tree
from optevo.training.course import JITTER
from optevo.training.jax_backend.compiling import jit
from optevo.training.jax_backend.engines import Leaves


class HeldOut:
    """A task's splits on the device, in chunks, from when each is first used."""

    def __init__(self, task: Task) -> None:
        self.task = task

    @cached_property
    def validation(self) -> list[Tree]:
        return self._chunks(self.task.validation)

    @cached_property
    def test(self) -> list[Tree]:
        return self._chunks(self.task.test)

    def _chunks(self, split: Tree) -> list[Tree]:
        """Of one size if possible, since each size is compiled."""
        examples = len(jax.tree.leaves(split)[0])
        most = min(max(16 * self.task.batch_size, 64), 512)
        size = next((n for n in range(most, most // 4, -1) if examples % n == 0), most)
        return [
            jax.device_put(jax.tree.map(lambda array, at=at: array[at : at + size], split))
            for at in range(0, examples, size)
        ]


class Scorer:
    def __init__(
        self, data: HeldOut, as_parameters: Callable[[Leaves], Tree], *, side_by_side: bool = False
    ) -> None:
        self._task, self._data, self._as_parameters = data.task, data, as_parameters
        score, jittered = self._score_chunk, _jittered
        if side_by_side:  # Then each method takes several runs' weights, and gives a list.
            score, jittered = jax.vmap(score, (0, 0, None, None)), jax.vmap(jittered)
        self._score, self.jittered = jit(score, scores=True), jit(jittered)
        self._key = jax.random.key(0)

    def score(self, weights: Leaves, model: Tree, *, test: bool = False) -> Any:
        """The loss and the metric, which is NaN if the task has none."""
        if test and self._task.test is None:
            return None
        chunks = self._data.test if test else self._data.validation
        scores = [self._score(weights, model, chunk, self._key) for chunk in chunks]
        sizes = [len(jax.tree.leaves(chunk)[0]) for chunk in chunks]
        with np.errstate(all="ignore"):
            return np.average(np.array(scores, np.float64), axis=0, weights=sizes).tolist()

    def sample_loss(self, weights: Leaves, model: Tree) -> Any:
        """The loss on a small part of the validation split."""
        return np.asarray(self._score(weights, model, self._data.validation[0], self._key))[
            ..., 0
        ].tolist()

    def _score_chunk(self, weights: Leaves, model: Tree, chunk: Tree, key: Any) -> jax.Array:
        parameters = self._as_parameters(weights)
        loss, _ = self._task.loss_and_state(parameters, model, chunk, key, training=False)
        return jnp.array([loss, self._task.measure(parameters, model, chunk, key)], jnp.float32)


def _jittered(weights: Leaves) -> Leaves:
    def signs(leaf: jax.Array) -> jax.Array:
        # The top bit of a multiplicative hash: random enough, and much quicker to compile.
        position = jnp.arange(leaf.size, dtype=jnp.uint32).reshape(leaf.shape)
        return jnp.where((position * position * jnp.uint32(2654435761)) >> 31, 1.0, -1.0)

    return [leaf * (1 + JITTER * signs(leaf)) for leaf in weights]
