"""A convolutional network with batch normalization, and the augmentation it trains with."""

from dataclasses import dataclass
from itertools import pairwise

import jax
import jax.numpy as jnp
from jax import Array

from optevo.proxy_tasks.models.layers import EPSILON, dense, draw, standardize
from optevo.proxy_tasks.task import Tree

STATISTICS_DECAY = 0.9


@dataclass(frozen=True)
class ConvNet:
    """3x3 convolutions with batch norm and ReLU, then mean pooling and a linear head.

    `channels` starts with the image's own. `strides` has one entry for each convolution.
    """

    channels: tuple[int, ...]
    strides: tuple[int, ...]
    classes: int = 10

    def init(self, key: Array) -> Tree:
        """Draw the parameters."""
        layers = [
            {"kernel": dense(3, 3, a, b), "gain": jnp.ones(b), "bias": jnp.zeros(b)}
            for a, b in pairwise(self.channels)
        ]
        head = dense(self.channels[-1], self.classes)
        return draw(key, {"layers": layers, "head": head, "bias": jnp.zeros(self.classes)})

    def init_state(self, key: Array) -> Tree:
        """The running statistics of each batch norm."""
        return [{"mean": jnp.zeros(n), "variance": jnp.ones(n)} for n in self.channels[1:]]

    def logits(
        self, parameters: Tree, state: Tree, pixels: Array, *, training: bool
    ) -> tuple[Array, Tree]:
        """A row for each image, and the new statistics."""
        x, new_state = standardize(pixels), []
        for layer, running, stride in zip(parameters["layers"], state, self.strides, strict=True):
            x = convolve(x, layer["kernel"], stride)
            rows, running = batch_norm(x.reshape(-1, x.shape[-1]), running, training=training)
            x = jax.nn.relu(rows * layer["gain"] + layer["bias"]).reshape(x.shape)
            new_state.append(running)
        return jnp.mean(x, axis=(1, 2)) @ parameters["head"] + parameters["bias"], new_state


def convolve(x: Array, kernel: Array, stride: int) -> Array:
    """A 3x3 convolution with one pixel of zero padding."""
    # Inside a loop, XLA's own CPU convolution is about ten times slower than this product.
    patches = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    for axis in (2, 1):
        side = x.shape[axis]
        shifted = [jax.lax.slice_in_dim(patches, i, i + side, stride, axis) for i in range(3)]
        patches = jnp.concatenate(shifted, axis=-1)
    rows = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1])
    return rows.reshape(*patches.shape[:-1], -1)


def batch_norm(rows: Array, running: Tree, *, training: bool) -> tuple[Array, Tree]:
    """Standardize each column: by the batch in training, and otherwise by `running`."""
    used = running
    if training:
        used = {"mean": jnp.mean(rows, axis=0), "variance": jnp.var(rows, axis=0)}
        running = jax.tree.map(lambda old, new: new + STATISTICS_DECAY * (old - new), running, used)
    return (rows - used["mean"]) * jax.lax.rsqrt(used["variance"] + EPSILON), running


def augment(pixels: Array, key: Array) -> Array:
    """Mirror half of the images, and shift each by up to an eighth of its side."""
    reach = pixels.shape[1] // 8
    choices = jax.random.bits(key, (len(pixels), 3), jnp.uint16)

    def one(image: Array, choice: Array) -> Array:
        padded = jnp.pad(image, ((reach, reach), (reach, reach), (0, 0)))
        top, left = (choice[:2] % (2 * reach + 1)).astype(int)
        shifted = jax.lax.dynamic_slice(padded, (top, left, 0), image.shape)
        return jnp.where(choice[2] % 2, shifted[:, ::-1], shifted)

    return jax.vmap(one)(pixels, choices)
