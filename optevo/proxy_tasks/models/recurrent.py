"""A recurrent language model."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from optevo.proxy_tasks.models.layers import Random, dense, draw
from optevo.proxy_tasks.task import Tree


@dataclass(frozen=True)
class GRU:
    """One layer of gated recurrent units that predicts the next of `symbols` characters."""

    width: int
    context: int
    symbols: int = 32

    def init(self, key: Array) -> Tree:
        """Draw the parameters."""
        layout = {
            "embedding": Random((self.symbols, 3 * self.width), 0.5),
            "recurrent": dense(self.width, 3 * self.width),
            "head": dense(self.width, self.symbols),
            "bias": jnp.zeros(self.symbols),
        }
        return draw(key, layout)

    def logits(self, parameters: Tree, tokens: Array) -> Array:
        """A row for each token of each window."""

        def advance(state: Array, embedded: Array) -> tuple[Array, Array]:
            x_reset, x_keep, x_new = jnp.split(embedded, 3, axis=1)
            h_reset, h_keep, h_new = jnp.split(state @ parameters["recurrent"], 3, axis=1)
            new = jnp.tanh(x_new + jax.nn.sigmoid(x_reset + h_reset) * h_new)
            state = new + jax.nn.sigmoid(x_keep + h_keep) * (state - new)
            return state, state

        start = jnp.zeros((len(tokens), self.width))
        _, states = jax.lax.scan(advance, start, parameters["embedding"][tokens.T])
        rows = states.swapaxes(0, 1).reshape(-1, self.width)
        return jnp.add(rows @ parameters["head"], parameters["bias"])
