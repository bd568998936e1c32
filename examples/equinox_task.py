"""An Equinox model with dropout as a task. It needs `pip install equinox`.

optevo compare adamw lion muon --task examples/equinox_task.py:task
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import optevo


class Model(eqx.Module):
    body: eqx.nn.MLP
    dropout: eqx.nn.Dropout
    head: eqx.nn.Linear

    def __init__(self, key):
        for_body, for_head = jax.random.split(key)
        self.body = eqx.nn.MLP(8, 32, width_size=32, depth=1, key=for_body)
        self.dropout = eqx.nn.Dropout(0.05)
        self.head = eqx.nn.Linear(32, "scalar", key=for_head)

    def __call__(self, x, key, training):
        return self.head(self.dropout(jax.nn.relu(self.body(x)), key=key, inference=not training))


# The optimizer sees only the arrays. The rest of the model is the same for every seed.
_, rest = eqx.partition(Model(jax.random.key(0)), eqx.is_inexact_array)


def init(key):
    return eqx.filter(Model(key), eqx.is_inexact_array)


def loss(parameters, batch, key, training):
    model, (x, y) = eqx.combine(parameters, rest), batch
    predictions = jax.vmap(model, (0, 0, None))(x, jax.random.split(key, len(x)), training)
    return jnp.mean((predictions - y) ** 2)


x = np.random.default_rng(0).normal(size=(9216, 8)).astype(np.float32)
y = np.sin(x[:, 0]) + x[:, 1] * x[:, 2]
task = optevo.Task("equinox", init, loss, (x[1024:], y[1024:]), (x[:1024], y[:1024]), steps=300)
