"""Runs a program on a fixed series of gradients, by either path, as `reference.trajectory` does."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np

from optevo.dsl.engines import traced
from optevo.dsl.engines.encoder import encode
from optevo.dsl.engines.interpreter import Interpreter
from optevo.dsl.tensors import Tensor
from optevo.training.backend import backend_of
from optevo.training.contestant import ProgramContestant
from optevo.training.trial import Trial
from tests.support.reference import flat

quick_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
"""Compiles in about half the time, for code that runs once."""

TENSORS = ((2, 2, 3), (3,), (), (3, 4), (2, 1, 1, 3))


def tensors(rng, scale=1.0, shapes=TENSORS):
    return [np.asarray(scale * rng.standard_normal(shape), np.float32) for shape in shapes]


def problem(seed, scales=(1.0, 0.3, 1.0), shapes=TENSORS):
    """Weights, and one gradient for each of `scales`."""
    rng = np.random.default_rng(seed)
    return tensors(rng, 0.5, shapes), [tensors(rng, scale, shapes) for scale in scales]


def train_on(task, program, seed=0, *, steps=None, traced=None, **more):
    trial = Trial(ProgramContestant(program), task.name, seed, steps or task.steps, **more)
    return backend_of(task).train(trial, traced)


def described(weights, layouts=None):
    return tuple(layouts or (Tensor.of_shape(leaf.shape) for leaf in weights))


def run_traced(program, weights, gradients, layouts=None, step=traced.step):
    """Not under `jit`, so that all programs share the compiled code of each op."""
    weights, layouts = list(map(jnp.asarray, weights)), described(weights, layouts)
    slots, history = traced.initial_slots(program, weights, layouts), []
    for count, gradient in enumerate(gradients, 1):
        leaves = list(map(jnp.asarray, gradient))
        scalars = {"lr": program.lr, "count": count, "progress": (count - 1) / len(gradients)}
        update, slots = step(
            program, weights, leaves, slots, constants={}, tensors=layouts, **scalars
        )
        weights = [w - u for w, u in zip(weights, update, strict=True)]
        history.append(flat(map(np.asarray, weights)))
    return np.array(history)


def run_jitted(program, weights, gradients, layouts=None):
    """The traced path with its conditions unknown, as they are in training."""
    step = quick_jit(traced.step, static_argnums=0, static_argnames="tensors")
    return run_traced(program, weights, gradients, layouts, step)


def run_interpreted(program, weights, gradients, layouts=None):
    code, capacity = encode(program, described(weights, layouts))
    start, step = _compiled(described(weights, layouts), capacity)
    banks, history = start(code, weights), []
    for count, gradient in enumerate(gradients, 1):
        scalars = np.float32([program.lr, count, (count - 1) / len(gradients)])
        weights, banks = step(code, banks, gradient, *scalars)
        history.append(flat(map(np.asarray, weights)))
    return np.array(history)


@cache
def _compiled(layouts, capacity):
    interpreter = Interpreter(layouts, capacity)
    return quick_jit(interpreter.start), quick_jit(interpreter.step)
