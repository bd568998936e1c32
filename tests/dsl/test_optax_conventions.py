"""`optevo.optimizer` and the exported one take what `optax.adamw` takes."""

import os
import subprocess
import sys
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import optevo
from tests.support.commands import ROOT
from tests.support.exports import module

PARAMS = {"kernel": jnp.arange(6.0).reshape(2, 3) / 5, "bias": jnp.ones(3)}


def both(program):
    return partial(optevo.optimizer, program), module(program, "optax")["optimizer"]


def trained(tx, params=PARAMS):
    state = tx.init(params)
    for _ in range(3):
        updates, state = tx.update(jax.tree.map(jnp.cos, params), state, params)
        params = optax.apply_updates(params, updates)
    return np.concatenate([np.ravel(x).astype(float) for x in jax.tree.leaves(params)])


@pytest.mark.parametrize(
    "options",
    [
        {"weight_decay": 0.5, "mask": {"kernel": True, "bias": False}},
        {"weight_decay": 0.5, "mask": lambda tree: jax.tree.map(lambda x: x.ndim > 1, tree)},
        {"weight_decay": optax.linear_schedule(0.5, 0.0, 3)},
    ],
)
def test_a_mask_and_a_schedule_for_the_decay(options):
    for make in both("adamw"):
        expected = trained(optax.adamw(0.1, **options))
        np.testing.assert_allclose(trained(make(0.1, **options)), expected, atol=1e-5)


def test_a_mask_reaches_a_decay_inside_the_rule_unless_tensors_share_it():
    options = {"weight_decay": 0.5, "mask": {"kernel": True, "bias": False}}
    for make in both("lamb"):
        expected = trained(optax.lamb(0.1, **options))
        np.testing.assert_allclose(trained(make(0.1, **options)), expected, atol=1e-5)
    shared = "def train(w, g, lr, *, weight_decay=0.1): return clip(g + w * weight_decay, 1) * lr"
    for make in both(optevo.parse(shared)):
        with pytest.raises(ValueError, match="no mask"):
            make(0.1, **options)


def test_an_equinox_model_need_not_be_filtered():
    model = eqx.nn.MLP(3, 2, 4, 1, key=jax.random.key(0))
    grads = eqx.filter_grad(lambda m: m(jnp.ones(3)).sum())(model)
    arrays = eqx.filter(model, eqx.is_array)
    for make in both("muon"):
        tx = make(0.1, weight_decay=0.1)
        found, expected = (tx.update(grads, tx.init(x), x)[0] for x in (model, arrays))
        assert eqx.tree_equal(found, expected)


def test_injected_settings_keep_their_precision_with_half_precision_weights():
    halves = jax.tree.map(lambda x: x.astype(jnp.bfloat16), PARAMS)
    makers = both("adamw")
    for make in (lambda learning_rate, b2: makers[0](learning_rate, b2=b2), makers[1]):
        found = trained(optax.inject_hyperparams(make)(0.125, b2=0.999), halves)
        np.testing.assert_array_equal(found, trained(make(0.125, b2=0.999), halves))


@pytest.mark.parametrize("options", [{"learning_rate": -1}, {"b1": 1.5}, {"weight_decay": -1}])
def test_invalid_settings_and_complex_weights_are_refused(options):
    for make in both("adamw"):
        with pytest.raises(ValueError, match="at least 0"):
            make(**options)
        with pytest.raises(ValueError, match="complex"):
            make().init(jnp.ones(2, jnp.complex64))


SHARDED = """
import jax, numpy as np, optevo
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
plain = {"kernel": np.random.default_rng(0).normal(size=(4, 6)).astype("f")}
for name, kind in [("adamw", AxisType.Auto), ("lynx", AxisType.Auto), ("lynx", AxisType.Explicit)]:
    sharding = NamedSharding(jax.make_mesh((2,), ("x",), (kind,)), P("x", None))
    params, file = jax.device_put(plain, sharding), {}
    exec(optevo.export(name, "optax"), file)
    for tx in (optevo.optimizer(name), file["optimizer"]()):
        def twice(x):
            return tx.update(x, tx.update(x, tx.init(x), x)[1], x)
        updates, state = jax.jit(twice)(params)
        for x in (updates, state.slots["m"], tx.init(params).slots["v"]):
            assert x["kernel"].sharding.is_equivalent_to(sharding, 2), (name, kind, x)
        np.testing.assert_allclose(updates["kernel"], jax.jit(twice)(plain)[0]["kernel"], 1e-3)
"""


def test_state_and_updates_are_sharded_as_the_weights_are():
    variables = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(
        [sys.executable, "-c", SHARDED], env=variables, cwd=ROOT, capture_output=True, text=True
    )
    assert not done.returncode, done.stderr
