"""The built-in programs over 200 steps, against optax or else NumPy."""

from functools import partial

import jax
import numpy as np
import optax
import pytest
from jax import lax

import optevo
from optevo.dsl.library import BUILT_IN, built_in
from tests.support import papers
from tests.support.engines import quick_jit

STEPS = 200
SHAPES = {"tall": (5, 3), "wide": (3, 4), "bias": (4,)}
EVERY_ROLE = SHAPES | {"embedding": (6, 5), "head": (4, 2)}
HIDDEN = ("tall", "wide")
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
    "ademamix": (optax.contrib.ademamix, {"b3": 0.99, **DECAY}),
}


def built(name, rate, shapes=SHAPES, **constants):
    roles = {key: "hidden" if key in HIDDEN else key for key in shapes if key != "bias"}
    return optevo.optimizer(name, rate, tensors=roles, **constants)


def problems(shapes=SHAPES):
    """Ordinary; with no gradient at all; and from zero weights, with gradients that pause."""
    rng = np.random.default_rng(0)
    pauses = (np.arange(STEPS) // 20) % 2
    for size, factors in [(1, np.ones(STEPS)), (1, np.zeros(STEPS)), (0, pauses)]:
        weights = {name: size * rng.standard_normal(shape) for name, shape in shapes.items()}
        noise = {name: rng.standard_normal((STEPS, *shape)) for name, shape in shapes.items()}
        gradients = {name: ((each + 0.3).T * factors).T for name, each in noise.items()}
        yield jax.tree.map(np.float32, (weights, gradients))


def trainer(transformation, seen=lambda update, state, weights: update):
    def step(carry, gradient):
        weights, state = carry
        update, state = transformation.update(gradient, state, weights)
        weights = optax.apply_updates(weights, update)
        return (weights, state), seen(update, state, weights)

    return quick_jit(lambda w, series: lax.scan(step, (w, transformation.init(w)), series)[1])


def assert_same_updates(actual, wanted, tolerance):
    for name in wanted:
        assert np.isfinite(actual[name]).all()
        size = np.abs(wanted[name]).max()
        np.testing.assert_allclose(actual[name], wanted[name], atol=tolerance * size, err_msg=name)


@pytest.mark.parametrize("name", IN_OPTAX)
def test_matches_optax(name):
    make, constants = IN_OPTAX[name]
    rate = optax.linear_schedule(0.02, 0.005, STEPS)
    ours = trainer(built(name, rate, **constants))
    theirs = trainer(make(rate, **constants))
    for weights, gradients in problems():
        assert_same_updates(ours(weights, gradients), theirs(weights, gradients), 1e-4)


def test_muon_is_optax_muon_on_hidden_matrices_and_adamw_on_the_rest():
    rate = optax.linear_schedule(0.02, 0.005, STEPS)
    parts = {
        True: optax.contrib.muon(rate, **DECAY),
        False: optax.adamw(lambda count: 0.2 * rate(count), **DECAY),
    }
    theirs = trainer(optax.partition(parts, {name: name in HIDDEN for name in EVERY_ROLE}))
    ours = trainer(built("muon", rate, EVERY_ROLE, adam_lr_factor=0.2, **DECAY))
    for weights, gradients in problems(EVERY_ROLE):
        assert_same_updates(ours(weights, gradients), theirs(weights, gradients), 1e-4)


def test_schedule_free_has_the_iterates_and_the_average_of_optax():
    def run(transformation, average):
        return trainer(transformation, lambda _, state, w: (w, average(state, w)))

    # optax reads the rate for its average one step ahead, so this one has no slope at first.
    rate = optax.linear_schedule(0.02, 0.005, STEPS, transition_begin=2)
    ours = run(built("schedule_free_adamw", rate, **DECAY), optevo.eval_params)
    theirs = run(
        optax.contrib.schedule_free_adamw(rate, **DECAY), optax.contrib.schedule_free_eval_params
    )
    for weights, gradients in problems():
        for pair in zip(ours(weights, gradients), theirs(weights, gradients), strict=True):
            assert_same_updates(*pair, 1e-4)


def with_decay(directions, weights, rate=0.01, decay=0.1):
    rows = []
    for direction in directions:
        rows.append(-rate * (direction + decay * weights))
        weights = weights + rows[-1]
    return np.array(rows)


IN_NUMPY = {
    "cub": (papers.cub, DECAY),
    "lynx": (papers.lynx, DECAY),
    "pride": (papers.pride, DECAY),
    "powersign": (partial(papers.sign_rule, np.exp), {}),
    "addsign": (partial(papers.sign_rule, lambda agreement: 1 + agreement), {}),
    "shampoo": (papers.shampoo, DECAY),
    "soap": (papers.soap, DECAY),
    "kl_shampoo": (papers.kl_shampoo, DECAY),
    "cautious_adamw": (papers.cautious_adam, DECAY),
    "mars": (papers.mars, DECAY),
}


@pytest.mark.parametrize("name", IN_NUMPY)
def test_matches_numpy(name):
    rule, constants = IN_NUMPY[name]
    ours, decay = trainer(built(name, 0.01, **constants)), constants.get("weight_decay", 0)
    for weights, gradients in problems():
        wanted = {
            key: with_decay(rule(np.float64(gradients[key])), weights[key], decay=decay)
            for key in SHAPES
        }
        assert_same_updates(ours(weights, gradients), wanted, 1e-3)


def test_normuon_matches_numpy_on_hidden_matrices_and_is_adamw_on_the_rest():
    ours = trainer(built("normuon", 0.01, EVERY_ROLE, adam_lr_factor=0.2, **DECAY))
    for weights, gradients in problems(EVERY_ROLE):
        wanted = {}
        for key, series in gradients.items():
            rule, rate = (papers.normuon, 0.01) if key in HIDDEN else (papers.adam, 0.002)
            wanted[key] = with_decay(rule(np.float64(series)), weights[key], rate)
        assert_same_updates(ours(weights, gradients), wanted, 1e-3)


def test_every_built_in_is_checked_and_described():
    alone = "muon", "normuon", "schedule_free_adamw"
    assert sorted(BUILT_IN) == sorted([*IN_OPTAX, *IN_NUMPY, *alone])
    assert all(built_in(name).summary for name in BUILT_IN)
