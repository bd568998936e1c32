"""A task in plain JAX, with a larger version of itself for the funnel.

optevo search smoke --task examples/jax_task.py:task
"""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np

import optevo


def spirals(count, seed):
    """Points on three noisy arms, and which arm each is on."""
    random = np.random.default_rng(seed)
    arm, radius = random.integers(3, size=count), random.uniform(0.1, 1, count)
    angle = 2 * np.pi * arm / 3 + 6 * radius + random.normal(0, 0.4, count)
    return np.float32([radius * np.cos(angle), radius * np.sin(angle)]).T * 2, arm


def logits(layers, x):
    for weights, bias in layers[:-1]:
        x = jax.nn.relu(x @ weights + bias)
    weights, bias = layers[-1]
    return x @ weights + bias


def loss(layers, batch):
    x, arm = batch
    return -jnp.take_along_axis(jax.nn.log_softmax(logits(layers, x)), arm[:, None], 1).mean()


def accuracy(layers, batch):
    x, arm = batch
    return (logits(layers, x).argmax(1) == arm).mean()


def sized(name, width, steps, larger=()):
    def init(key):
        shapes = pairwise([2, width, width, 3])
        return [
            (jax.random.normal(part, (rows, columns)) / rows**0.5, jnp.zeros(columns))
            for part, (rows, columns) in zip(jax.random.split(key, 3), shapes, strict=True)
        ]

    return optevo.Task(
        name,
        init,
        loss,
        train=spirals(20_000, seed=0),
        validation=spirals(2048, seed=1),
        test=spirals(2048, seed=2),
        metric=accuracy,
        steps=steps,
        batch_size=32,
        larger=larger,
    )


task = sized("spirals", width=24, steps=150, larger=[sized("spirals-large", width=56, steps=330)])
