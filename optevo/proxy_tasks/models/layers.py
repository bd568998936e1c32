"""What the models share: initial weights, normalization, and the figures they are scored on."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from optevo.proxy_tasks.task import Tree

EPSILON = 1e-5


@dataclass(frozen=True)
class Random:
    """A tensor that `draw` fills uniformly, with mean 0 and the standard deviation `spread`."""

    shape: tuple[int, ...]
    spread: float


def dense(*shape: int, gain: float = 1.0) -> Random:
    """A weight or kernel that multiplies the variance of its inputs by `gain`."""
    return Random(shape, math.sqrt(gain / math.prod(shape[:-1])))


def draw(key: Array, tree: Tree) -> Tree:
    """Fill each `Random` in `tree`, from a single draw, since XLA compiles every draw anew."""
    leaves, structure = jax.tree.flatten(tree)
    sizes = {i: math.prod(leaf.shape) for i, leaf in enumerate(leaves) if isinstance(leaf, Random)}
    bound = math.sqrt(3)
    numbers = jax.random.uniform(key, (sum(sizes.values()),), jnp.float32, -bound, bound)
    for i, part in zip(sizes, jax.lax.split(numbers, list(sizes.values())), strict=True):
        leaves[i] = part.reshape(leaves[i].shape) * leaves[i].spread
    return jax.tree.unflatten(structure, leaves)


def standardize(pixels: Array) -> Array:
    """Bytes as floats, at about mean 0 and variance 1 for photographs of clothes or things."""
    return (pixels.astype(jnp.float32) - 80) * (1 / 80)


def rms_norm(x: Array, gain: Array) -> Array:
    """Scale each row to a root mean square of 1, then by `gain`."""
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + EPSILON) * gain


def cross_entropy(logits: Array, labels: Array) -> Array:
    """The mean loss in nats, of a row of logits for each label."""
    # The usual logsumexp(logits) - logits[label] rounds to 0 for huge logits, and a search finds
    # that within a minute. log_softmax subtracts the maximum first.
    chosen = jax.nn.one_hot(labels.reshape(-1), logits.shape[-1]) * jax.nn.log_softmax(logits)
    return -jnp.sum(chosen) / labels.size


def accuracy(logits: Array, labels: Array) -> Array:
    """The share of rows whose largest logit is the label's."""
    return jnp.mean(jnp.argmax(logits, axis=-1) == labels.reshape(-1))
