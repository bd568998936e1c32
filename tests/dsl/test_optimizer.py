"""`optevo.optimizer` as users of optax put it to work."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax

import optevo
from tests.support.engines import quick_jit
from tests.support.programs import case, rule

PARAMS = {"kernel": np.float32([[1, -2, 3], [0.5, 0, -1]]), "bias": np.float32([0.5, -1, 2])}


def train(transformation, params=PARAMS):
    def step(carry, _):
        params, state = carry
        gradient = jax.tree.map(lambda leaf: jnp.sin(3 * leaf) + 0.25, params)
        update, state = transformation.update(gradient, state, params)
        return (optax.apply_updates(params, update), state), None

    return quick_jit(lambda p: lax.scan(step, (p, transformation.init(p)), length=8)[0])(params)


def assert_trains_alike(ours, theirs):
    actual, wanted = train(ours)[0], train(theirs)[0]
    for name in PARAMS:
        np.testing.assert_allclose(actual[name], wanted[name], atol=1e-5)


def first_update(transformation, gradient=PARAMS):
    return transformation.update(gradient, transformation.init(PARAMS), PARAMS)[0]["bias"]


def test_in_a_chain_with_a_schedule():
    rate = optax.warmup_cosine_decay_schedule(0.0, 0.1, 2, 8)

    def chained(inner):
        return optax.chain(optax.clip_by_global_norm(1.0), inner, optax.ema(0.5))

    assert_trains_alike(
        chained(optevo.optimizer("adamw", rate, b1=0.8, weight_decay=0.1)),
        chained(optax.adamw(rate, b1=0.8, weight_decay=0.1)),
    )


def test_inject_hyperparams_sets_the_learning_rate():
    rate = optax.linear_schedule(0.1, 0.01, 8)
    injected = optax.inject_hyperparams(optevo.optimizer)("lion", rate, b1=0.5)
    assert_trains_alike(injected, optax.lion(rate, b1=0.5))


def test_inject_hyperparams_sets_constants_through_a_function_that_names_them():
    def lion(learning_rate, b1, weight_decay):
        return optevo.optimizer("lion", learning_rate, b1=b1, weight_decay=weight_decay)

    settings = {"learning_rate": 0.1, "b1": optax.linear_schedule(0.9, 0.1, 8), "weight_decay": 1}
    ours, theirs = (optax.inject_hyperparams(make)(**settings) for make in (lion, optax.lion))
    assert_trains_alike(ours, theirs)


def test_the_rate_defaults_to_the_programs_own():
    np.testing.assert_allclose(first_update(optevo.optimizer("sgd")), -0.1 * PARAMS["bias"])


def test_weight_decay_is_added_to_a_program_without_it():
    ours = optevo.optimizer("adam", 0.1, weight_decay=0.2)
    assert_trains_alike(ours, optax.adamw(0.1, weight_decay=0.2))


def test_added_decay_leaves_a_term_without_lr_alone():
    program = rule("g * lr + w * pull", "lr=0.1, *, pull=0.0")
    update = first_update(optevo.optimizer(program, weight_decay=2.0, pull=0.5))
    np.testing.assert_allclose(update, -(0.1 + 0.5 + 0.2) * PARAMS["bias"], rtol=1e-6)


def test_bfloat16_parameters_keep_their_type_and_get_float32_state():
    half = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.bfloat16), PARAMS)
    params, state = train(optevo.optimizer("adam", 0.05), half)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(params)} == {"bfloat16"}
    assert {leaf.dtype.name for leaf in jax.tree.leaves(state.slots)} == {"float32"}
    wanted = train(optax.adam(0.05))[0]
    np.testing.assert_allclose(np.float32(params["kernel"]), wanted["kernel"], atol=0.05)


def test_none_leaves_and_masked_parameters():
    params = {**PARAMS, "absent": None}
    mask = {"kernel": True, "bias": False, "absent": None}
    actual = train(optax.masked(optevo.optimizer("lion", 0.1), mask), params)[0]
    wanted = train(optax.masked(optax.lion(0.1), mask), params)[0]
    assert actual["absent"] is None
    np.testing.assert_allclose(actual["kernel"], wanted["kernel"], atol=1e-6)


def test_scalar_and_per_tensor_slots_keep_their_types_in_a_scan():
    program = rule("g * a * b * c, 0.5, is_matrix(w), step", "a, b, c, step")
    _, state = train(optevo.optimizer(program))
    assert jax.tree.map(float, state.slots) == {"a": 0.5, "b": {"kernel": 1, "bias": 0}, "c": 8}


@pytest.mark.parametrize(
    ("program", "numbers"),
    [
        ("sgd", 0),
        ("lion", 3 * 3 * 20 * 50),
        (case("raw-discovery"), 3 * 3 * 20 * 50),
        ("adafactor", 180 + 50),
        ("muon", 180 * 50),
        ("shampoo", 180 * 50 + 180 * 180 + 50 * 50),
    ],
)
def test_a_slot_takes_only_the_memory_of_its_shape(program, numbers):
    tx = optevo.optimizer(program, tensors={"*": "hidden"})
    state = jax.eval_shape(tx.init, np.zeros((3, 3, 20, 50), np.float32))
    assert sum(leaf.size for leaf in jax.tree.leaves(state.slots)) == numbers


def test_parameters_are_needed_only_by_a_rule_that_reads_them():
    sgd, lion = optevo.optimizer("sgd", 1.0), optevo.optimizer("lion")
    np.testing.assert_array_equal(sgd.update(PARAMS, sgd.init(PARAMS))[0]["bias"], -PARAMS["bias"])
    with pytest.raises(optevo.InputError, match="reads the weights"):
        lion.update(PARAMS, lion.init(PARAMS))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lr": 0.1}, "as learning_rate"),
        ({"weight_dacay": 0.1}, "did you mean 'weight_decay'"),
        ({"b1": "0.9"}, "b1 must be a finite"),
        ({"b1": 1e39}, "b1 must be a finite"),
        ({"learning_rate": "1e-3"}, "learning_rate"),
        ({"learning_rate": float("nan")}, "learning_rate"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(optevo.InputError, match=message):
        optevo.optimizer("lion", **settings)
