"""Pre-norm transformers, for images and for text."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optevo.proxy_tasks.models.layers import Random, dense, draw, rms_norm, standardize
from optevo.proxy_tasks.task import Tree

# Small initial weights, as is usual for transformers. With a gain of 1 the proxies cannot tell
# SGD from AdamW.
BLOCK_GAIN = 0.125
EMBEDDING_SPREAD = 0.25


@dataclass(frozen=True)
class Blocks:
    """A stack of attention and ReLU feed-forward blocks, with learned positions and no biases.

    Activations are matrices with a row for each token of each example, as XLA's CPU code for
    products of higher rank is slower.
    """

    width: int
    depth: int
    heads: int
    hidden: int

    def layout(self, inputs: Random, length: int, classes: int) -> Tree:
        """The parameters, for `draw`."""
        block = {
            "attention_gain": jnp.ones(self.width),
            "qkv": dense(self.width, 3 * self.width, gain=BLOCK_GAIN),
            "mix": dense(self.width, self.width, gain=BLOCK_GAIN / (2 * self.depth)),
            "feed_gain": jnp.ones(self.width),
            "up": dense(self.width, self.hidden, gain=BLOCK_GAIN),
            "down": dense(self.hidden, self.width, gain=BLOCK_GAIN / (2 * self.depth)),
        }
        return {
            "embedding": inputs,
            "positions": Random((length, self.width), EMBEDDING_SPREAD),
            "blocks": [block] * self.depth,
            "gain": jnp.ones(self.width),
            "head": dense(self.width, classes, gain=0.25),
        }

    def __call__(self, parameters: Tree, inputs: Array, *, causal: bool) -> Array:
        """Embed the rows of `inputs` and pass them through every block."""
        positions = parameters["positions"]
        x: Array = (inputs @ parameters["embedding"]).reshape(-1, *positions.shape) + positions
        x = x.reshape(-1, self.width)
        for block in parameters["blocks"]:
            qkv = rms_norm(x, block["attention_gain"]) @ block["qkv"]
            x += self._attend(qkv, len(positions), causal=causal) @ block["mix"]
            x += jax.nn.relu(rms_norm(x, block["feed_gain"]) @ block["up"]) @ block["down"]
        return x

    def _attend(self, qkv: Array, length: int, *, causal: bool) -> Array:
        size = self.width // self.heads
        by_head = qkv.reshape(-1, length, 3, self.heads, size).transpose(2, 0, 3, 1, 4)
        queries, keys, values = by_head.reshape(3, -1, length, size)
        scores = jnp.einsum("bqd,bkd->bqk", queries, keys) * size**-0.5
        if causal:
            scores += np.triu(np.full((length, length), -np.inf, np.float32), 1)
        mixed = jnp.einsum("bqk,bkd->bqd", jax.nn.softmax(scores), values)
        return mixed.reshape(-1, self.heads, length, size).swapaxes(1, 2).reshape(-1, self.width)


@dataclass(frozen=True)
class VisionTransformer:
    """A classifier of square images, cut into `grid` by `grid` patches, with mean pooling."""

    blocks: Blocks
    grid: int
    side: int = 14
    channels: int = 1
    classes: int = 10

    @property
    def patch(self) -> int:
        """A patch's side. The image is padded where `grid` does not divide it."""
        return -(-self.side // self.grid)

    def init(self, key: Array) -> Tree:
        """Draw the parameters."""
        embedding = dense(self.patch**2 * self.channels, self.blocks.width)
        return draw(key, self.blocks.layout(embedding, self.grid**2, self.classes))

    def logits(self, parameters: Tree, pixels: Array) -> Array:
        """A row for each image."""
        extra = self.grid * self.patch - self.side
        margins = (extra // 2, extra - extra // 2)
        padded = jnp.pad(pixels, ((0, 0), margins, margins, (0, 0)))
        patches = padded.reshape(-1, self.patch, self.grid, self.patch * self.channels)
        rows = patches.swapaxes(1, 2).reshape(len(pixels) * self.grid**2, -1)
        x = self.blocks(parameters, standardize(rows), causal=False)
        pooled = jnp.mean(x.reshape(len(pixels), self.grid**2, -1), axis=1)
        return jnp.dot(rms_norm(pooled, parameters["gain"]), parameters["head"])


@dataclass(frozen=True)
class LanguageModel:
    """A causal transformer that predicts the next of `symbols` characters."""

    blocks: Blocks
    context: int
    symbols: int = 32

    def init(self, key: Array) -> Tree:
        """Draw the parameters."""
        embedding = Random((self.symbols, self.blocks.width), EMBEDDING_SPREAD)
        return draw(key, self.blocks.layout(embedding, self.context, self.symbols))

    def logits(self, parameters: Tree, tokens: Array) -> Array:
        """A row for each token of each window."""
        x = self.blocks(parameters, jax.nn.one_hot(tokens.reshape(-1), self.symbols), causal=True)
        return jnp.dot(rms_norm(x, parameters["gain"]), parameters["head"])
