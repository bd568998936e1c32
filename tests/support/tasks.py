"""A task that trains in a millisecond, and a config to match. Also a file for `--task`."""

import json
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

import optevo

_x = np.random.default_rng(0).normal(size=(192, 6)).astype(np.float32) * np.float32([3, 2, 1] * 2)
_y = np.sin(_x[:, :2]) + _x[:, 2:4]
# Drawn here, since JAX takes longer to compile its normal distribution than the rest.
_first, _second = (np.random.default_rng(1).normal(0, 0.3, shape) for shape in [(6, 8), (8, 2)])


def init(key):
    scale = jax.random.uniform(key, minval=0.5, maxval=1.5)
    return {"first": scale * _first, "second": scale * _second}


def loss(parameters, batch):
    x, y = batch
    return jnp.mean((jnp.tanh(x @ parameters["first"]) @ parameters["second"] - y) ** 2)


tiny = optevo.Task("tiny", init, loss, (_x[:128], _y[:128]), (_x[128:], _y[128:]), 32, 16)
brief = replace(tiny, name="brief", steps=16)

TINY = f"{__file__}:tiny"
PROGRAMS = 60
SETTINGS = {
    "search.lookahead": 8,
    "search.population": 8,
    "search.round_length": 25,
    "funnel.tune_decay": False,
    **{f"funnel.rungs.{n}.{key}": 1 for n in (1, 10) for key in ("tuning_seeds", "longest")},
}
"""What to change in the smoke preset."""
OPTIONS = [f"--set={key}={json.dumps(value)}" for key, value in SETTINGS.items()]
FUNNEL_OPTIONS = [each for each in OPTIONS if each.startswith("--set=funnel")]
