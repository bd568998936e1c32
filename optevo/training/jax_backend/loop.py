"""The compiled training loop of one task and one engine."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from optevo.dsl.engines.optax_state import progress_after
from optevo.proxy_tasks.schedules import schedule
from optevo.proxy_tasks.task import Task, Tree
from optevo.training.course import BLOCK, GROWTH_LIMIT
from optevo.training.jax_backend.compiling import jit
from optevo.training.jax_backend.engines import Clock, Engine, Leaves, axes_of

_TRIALS = "trials"


class Progress(NamedTuple):
    """`lasted` counts a run's updates until it diverged, and `updates` those of all beside it."""

    updates: Any
    lasted: Any
    healthy: Any
    largest_allowed: Any
    rule: Any
    model: Tree
    eval_weights: Leaves | None

    @property
    def weights(self) -> Leaves:
        return list(self.rule[0])

    @property
    def scored(self) -> Leaves:
        return self.eval_weights or self.weights


class Loop:
    """The program's data, the seed and the length of a run are all arguments, not constants."""

    def __init__(
        self,
        task: Task,
        engine: Engine,
        as_parameters: Callable[[Leaves], Tree],
        *,
        side_by_side: bool = False,
    ) -> None:
        self._task, self.engine, self._as_parameters = task, engine, as_parameters
        self.side_by_side, self.is_compiled = side_by_side, False
        start, advance = self._start, self._advance
        if side_by_side:
            each, data = Progress._make([None, *[0] * 6]), axes_of(engine)
            start = jax.vmap(start, (data, 0, 0), each)
            advance = jax.vmap(advance, (each, data, None, 0, None, None), each, _TRIALS)
        self.start, self.advance = jit(start), jit(advance, donate_argnums=0)

    def _start(self, data: Any, weights: Leaves, model: Tree) -> Progress:
        allowed = GROWTH_LIMIT * jnp.maximum(1.0, _largest(weights))
        rule = self.engine.start(data, weights)
        scored = self.engine.eval_weights(data, rule) and weights
        return Progress(jnp.int32(0), jnp.int32(0), jnp.bool_(True), allowed, rule, model, scored)

    def _advance(
        self, progress: Progress, data: Any, train: Tree, key: jax.Array, stop: Any, steps: Any
    ) -> Progress:
        """Train until `stop` updates have been made, in a run that is to last `steps`."""
        task = self._task
        factor = _schedule(task, steps)

        def step(batch_of: Any, keys: jax.Array, count: jax.Array, carry: Any) -> Any:
            rule, model, total = carry
            batch = batch_of(count % BLOCK)

            def loss(weights: Leaves) -> tuple[jax.Array, Tree]:
                parameters = self._as_parameters(weights)
                dropout = keys[count % BLOCK]
                return task.loss_and_state(parameters, model, batch, dropout, training=True)

            (value, model), gradient = jax.value_and_grad(loss, has_aux=True)(rule[0])
            clock = Clock(factor(count), count + 1, progress_after(count, steps))
            rule = self.engine.step(data, rule, gradient, clock)
            return rule, model, total + value.astype(jnp.float32)

        def block(now: Progress) -> Progress:
            number = now.updates // BLOCK
            keys = jax.random.split(jax.random.fold_in(key, number), (2, BLOCK))
            end = jnp.minimum(stop, (number + 1) * BLOCK)
            body = partial(step, _batches(task, train, keys[0]), keys[1])
            carry = now.rule, now.model, jnp.float32(0)
            rule, model, total = lax.fori_loop(now.updates, end, body, carry)
            scored = self.engine.eval_weights(data, rule)
            small = _largest([*rule[0], *(scored or [])]) <= now.largest_allowed
            healthy = now.healthy & small & jnp.isfinite(total)
            lasted = jnp.where(now.healthy, end, now.lasted)
            return Progress(end, lasted, healthy, now.largest_allowed, rule, model, scored)

        def goes_on(now: Progress) -> Any:
            healthy = (
                lax.pmax(jnp.int32(now.healthy), _TRIALS) > 0 if self.side_by_side else now.healthy
            )
            return healthy & (now.updates < stop)

        result: Progress = lax.while_loop(goes_on, block, progress)
        return result


def _schedule(task: Task, steps: Any) -> Callable[[Any], Any]:
    """A task's own function is written for its own length, and so is stretched to this run's."""
    if isinstance(own := task.schedule, str):
        return schedule(own, steps)

    def stretched(count: Any) -> Any:
        scaled = jnp.minimum((count * (task.steps / steps)).astype(jnp.int32), task.steps - 1)
        return own(jnp.where(steps == task.steps, count, scaled))

    return stretched


def _batches(task: Task, train: Tree, keys: jax.Array) -> Callable[[jax.Array], Tree]:
    """A function from the position in a block to that step's batch."""
    if make_batch := task.make_batch:
        return lambda position: make_batch(train, keys[position], task.batch_size)
    examples = len(jax.tree.leaves(train)[0])
    if task.batch_size >= examples:
        return lambda _: train
    chosen = jax.random.randint(keys[0], (BLOCK, task.batch_size), 0, examples)
    return lambda position: jax.tree.map(lambda array: array[chosen[position]], train)


def _largest(weights: Leaves) -> jax.Array:
    """The largest magnitude, and infinity if there is a NaN, which a maximum may skip."""
    sizes = jnp.abs(jnp.concatenate([leaf.ravel() for leaf in weights]))
    return jnp.max(jnp.where(jnp.isnan(sizes), jnp.inf, sizes))
