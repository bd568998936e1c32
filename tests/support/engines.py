"""Runs a program on a fixed series of gradients, by either path, as `reference.trajectory` does."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np

from optevo.dsl.engines import traced
from optevo.dsl.engines.encoder import encode
from optevo.dsl.engines.interpreter import Interpreter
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


def run_traced(program, weights, gradients):
    """Not under `jit`, so that all programs share the compiled code of each op."""
    weights = list(map(jnp.asarray, weights))
    slots, history = traced.initial_slots(program, weights), []
    for count, gradient in enumerate(gradients, 1):
        leaves = list(map(jnp.asarray, gradient))
        update, slots = traced.step(
            program, weights, leaves, slots, lr=program.lr, count=count, constants={}
        )
        weights = [w - u for w, u in zip(weights, update, strict=True)]
        history.append(flat(map(np.asarray, weights)))
    return np.array(history)


def run_interpreted(program, weights, gradients):
    code, capacity = encode(program)
    start, step = _compiled(tuple(leaf.shape for leaf in weights))
    banks, history = start(code, capacity, weights), []
    for count, gradient in enumerate(gradients, 1):
        weights, banks = step(code, banks, gradient, np.float32(program.lr), np.float32(count))
        history.append(flat(map(np.asarray, weights)))
    return np.array(history)


@cache
def _compiled(shapes):
    interpreter = Interpreter(shapes)
    return jax.jit(interpreter.start, static_argnums=1), jax.jit(interpreter.step)
