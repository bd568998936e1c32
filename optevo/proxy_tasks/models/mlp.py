"""Multilayer perceptrons, on pixels and on bags of words."""

from dataclasses import dataclass
from itertools import pairwise

import jax
import jax.numpy as jnp
from jax import Array

from optevo.proxy_tasks.models.layers import Random, dense, draw, standardize
from optevo.proxy_tasks.task import Tree


@dataclass(frozen=True)
class MLP:
    """An image classifier. `widths` runs from the number of pixels to the number of classes."""

    widths: tuple[int, ...]

    def init(self, key: Array) -> Tree:
        """Draw the parameters."""
        return draw(key, _layers(self.widths))

    def logits(self, parameters: Tree, pixels: Array) -> Array:
        """A row for each image."""
        return forward(parameters, standardize(pixels.reshape(len(pixels), -1)))


@dataclass(frozen=True)
class BagOfWords:
    """A text classifier on mean embeddings. A word outside the batch gets a zero gradient."""

    words: int
    widths: tuple[int, ...]

    def init(self, key: Array) -> Tree:
        """Draw the parameters."""
        embedding = Random((self.words, self.widths[0]), 0.1)
        return draw(key, {"embedding": embedding, "layers": _layers(self.widths)})

    def logits(self, parameters: Tree, words: Array) -> Array:
        """A row for each passage."""
        return forward(parameters["layers"], jnp.mean(parameters["embedding"][words], axis=1))


def _layers(widths: tuple[int, ...]) -> Tree:
    return [{"weight": dense(a, b), "bias": jnp.zeros(b)} for a, b in pairwise(widths)]


def forward(layers: Tree, x: Array) -> Array:
    """Dense layers with ReLU between them."""
    for i, layer in enumerate(layers):
        x = (jax.nn.relu(x) if i else x) @ layer["weight"] + layer["bias"]
    return x
