"""The built-in programs over 200 steps, against optax or else NumPy."""

from functools import partial

import jax
import numpy as np
import optax
import pytest
from jax import lax

import optevo
from optevo.dsl.library import BUILT_IN, built_in
from tests.support.engines import quick_jit

STEPS = 200
SHAPES = {"tall": (5, 3), "wide": (3, 4), "bias": (4,)}
DECAY = {"weight_decay": 0.1}
IN_OPTAX = {
    "sgd": (optax.sgd, {}),
    "momentum": (optax.sgd, {"momentum": 0.8}),
    "nesterov": (partial(optax.sgd, nesterov=True), {"momentum": 0.8}),
    "adagrad": (optax.adagrad, {}),
    "rmsprop": (optax.rmsprop, {}),
    "adadelta": (optax.adadelta, DECAY),
    "adam": (optax.adam, {}),
    "adamw": (optax.adamw, DECAY),
    "lars": (optax.lars, DECAY),
    "lamb": (optax.lamb, DECAY),
    "lion": (optax.lion, DECAY),
    "adabelief": (optax.adabelief, DECAY),
    "signum": (optax.signum, {}),
    "adafactor": (partial(optax.adafactor, min_dim_size_to_factor=1), {"weight_decay_rate": 1e-3}),
    "muon": (optax.contrib.muon, DECAY),
}


def problems():
    """Ordinary; with no gradient at all; and from zero weights, with gradients that pause."""
    rng = np.random.default_rng(0)
    pauses = (np.arange(STEPS) // 20) % 2
    for size, factors in [(1, np.ones(STEPS)), (1, np.zeros(STEPS)), (0, pauses)]:
        weights = {name: size * rng.standard_normal(shape) for name, shape in SHAPES.items()}
        noise = {name: rng.standard_normal((STEPS, *shape)) for name, shape in SHAPES.items()}
        gradients = {name: ((each + 0.3).T * factors).T for name, each in noise.items()}
        yield jax.tree.map(np.float32, (weights, gradients))


def trainer(transformation):
    def step(carry, gradient):
        weights, state = carry
        update, state = transformation.update(gradient, state, weights)
        return (optax.apply_updates(weights, update), state), update

    return quick_jit(lambda w, series: lax.scan(step, (w, transformation.init(w)), series)[1])


def assert_same_updates(actual, wanted, tolerance):
    for name in SHAPES:
        assert np.isfinite(actual[name]).all()
        size = np.abs(wanted[name]).max()
        np.testing.assert_allclose(actual[name], wanted[name], atol=tolerance * size, err_msg=name)


@pytest.mark.parametrize("name", IN_OPTAX)
def test_matches_optax(name):
    make, constants = IN_OPTAX[name]
    rate = optax.linear_schedule(0.02, 0.005, STEPS)
    ours = trainer(optevo.optimizer(name, rate, **constants))
    theirs = trainer(make(rate, **constants))
    for weights, gradients in problems():
        assert_same_updates(ours(weights, gradients), theirs(weights, gradients), 1e-4)


def sign_rule(gain, weights, gradients):
    momentum = np.zeros(weights.shape)
    for gradient in gradients:
        momentum = 0.9 * momentum + 0.1 * gradient
        yield -0.01 * gain(np.sign(gradient) * np.sign(momentum)) * gradient


def inverse_fourth_root(factor):
    values, vectors = np.linalg.eigh(factor)
    return vectors @ np.diag((values + 1e-5 * values[-1]) ** -0.25) @ vectors.T


def shampoo(weights, gradients):
    momentum = left = right = 0.0
    for gradient in np.float64(gradients):
        direction = momentum = 0.9 * momentum + 0.1 * gradient
        if gradient.ndim == 2 and momentum.any():
            left = 0.95 * left + 0.05 * gradient @ gradient.T
            right = 0.95 * right + 0.05 * gradient.T @ gradient
            direction = inverse_fourth_root(left) @ momentum @ inverse_fourth_root(right)
        update = -0.01 * (direction / (np.sqrt(np.mean(direction**2)) or 1) + 0.1 * weights)
        weights = weights + update
        yield update


def cub(weights, gradients):
    """Newton-Schulz steps keep the singular vectors, so here they act on the singular values."""
    momentum = size = 0.0
    for gradient in np.float64(gradients):
        ahead, momentum = 0.55 * momentum + 0.45 * gradient, 0.86 * momentum + 0.14 * gradient
        flat = ahead / (np.linalg.norm(ahead) + 1e-8)
        if flat.ndim == 2:
            left, values, right = np.linalg.svd(flat, full_matrices=False)
            for _ in range(5):
                values = np.polyval([2.0315, 0, -4.775, 0, 3.4445, 0], values)
            flat = (left * values) @ right
        size = 0.964 * size + 0.036 * flat**2
        update = -0.01 * (flat / np.sqrt(size + 1e-300) + 0.1 * weights)
        weights = weights + update
        yield update


IN_NUMPY = {
    "cub": (cub, DECAY),
    "powersign": (partial(sign_rule, np.exp), {}),
    "addsign": (partial(sign_rule, lambda agreement: 1 + agreement), {}),
    "shampoo": (shampoo, DECAY),
}


@pytest.mark.parametrize("name", IN_NUMPY)
def test_matches_numpy(name):
    updates, constants = IN_NUMPY[name]
    ours = trainer(optevo.optimizer(name, 0.01, **constants))
    for weights, gradients in problems():
        wanted = {key: np.array(list(updates(weights[key], gradients[key]))) for key in SHAPES}
        assert_same_updates(ours(weights, gradients), wanted, 1e-3)


def test_every_built_in_is_checked_and_described():
    assert sorted(BUILT_IN) == sorted([*IN_OPTAX, *IN_NUMPY])
    assert all(built_in(name).summary for name in BUILT_IN)
