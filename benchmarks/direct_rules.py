"""Built-in rules at their defaults, written directly in JAX as floors for their cost.

Each takes one tensor's weights, gradient and state, and gives its direction and next state.
"""

from functools import partial

import jax
import jax.numpy as jnp
import optax
from jax import lax

EPS = 1e-8


def mix(new, old, beta):
    return (1 - beta) * new + beta * old


def adam(g, state, t, b1=0.9, b2=0.999):
    m, v = mix(g, state.get("m", 0), b1), mix(g * g, state.get("v", 0), b2)
    return m / (1 - b1**t) / (jnp.sqrt(v / (1 - b2**t)) + EPS), {"m": m, "v": v}


def cautious_adamw(w, g, state, t, role):
    direction, state = adam(g, state, t)
    agrees = jnp.float32(state["m"] * g > 0)
    return direction * agrees / jnp.maximum(agrees.mean(), 1e-3) + 1e-4 * w, state


def mars(w, g, state, t, role):
    corrected = g + 0.025 * 0.95 / 0.05 * (g - state.get("previous", 0))
    corrected /= jnp.maximum(1, jnp.linalg.norm(corrected))
    direction, state = adam(corrected, state, t, 0.95, 0.99)
    return direction, {**state, "previous": g}


def orthogonal(x):
    if x.shape[0] > x.shape[1]:
        return orthogonal(x.T).T
    x /= jnp.linalg.norm(x) + EPS
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return x


def on_hidden(rule):
    def with_adam(w, g, state, t, role):
        if role != "hidden":
            direction, state = adam(g, state, t)
            return 0.5 * direction, state
        direction, state = rule(g, {**state, "m": mix(g, state.get("m", 0), 0.95)}, t)
        return direction * max(1, g.shape[1] / g.shape[0]) ** 0.5, state

    return with_adam


@on_hidden
def muon(g, state, t):
    return orthogonal(mix(g / (1 - 0.95**t), state["m"] / (1 - 0.95 ** (t + 1)), 0.95)), state


@on_hidden
def normuon(g, state, t):
    x = orthogonal(mix(g, state["m"], 0.95))
    neuron = mix(jnp.mean(x * x, 0), state.get("neuron", 0), 0.95)
    even = x / (jnp.sqrt(neuron) + EPS)
    return even * (jnp.linalg.norm(x) / jnp.linalg.norm(even)), {**state, "neuron": neuron}


def bases(g, state, t):
    if "factors" not in state:
        return [jnp.zeros((n, n)) for n in g.shape], [jnp.eye(n) for n in g.shape]

    def refreshed(factor, basis):
        basis = jnp.where(t == 1, jnp.eye(len(basis)), basis)
        return jnp.linalg.qr(factor @ basis / (jnp.trace(factor) + 1e-30) + 1e-4 * basis)[0]

    factors, kept = state["factors"], state["bases"]
    due = (t <= 2) | (t % 10 == 1)
    return factors, lax.cond(due, lambda: list(map(refreshed, factors, kept)), lambda: kept)


def soap(w, g, state, t, role):
    if g.ndim < 2:
        return adam(g, state, t, 0.95, 0.95)
    (left, right), (p, q) = bases(g, state, t)
    m, v = mix(g, state.get("m", 0), 0.95), mix((p.T @ g @ q) ** 2, state.get("v", 0), 0.95)
    rotated = p.T @ m @ q / (1 - 0.95**t) / (jnp.sqrt(v / (1 - 0.95**t)) + EPS)
    factors = [mix(g @ g.T, left, 0.95), mix(g.T @ g, right, 0.95)]
    return p @ rotated @ q.T, {"m": m, "v": v, "factors": factors, "bases": [p, q]}


def kl_shampoo(w, g, state, t, role):
    m = mix(g, state.get("m", 0), 0.9)
    row, column = (jnp.where(t == 1, 0.1, state.get(name, 0)) for name in ("row", "column"))
    if g.ndim < 2:
        row, column = (
            mix(jnp.mean(g * g / (column + EPS)), row, 0.95),
            mix(g * g / (row + EPS), column, 0.95),
        )
        return m * lax.rsqrt((row + EPS) * (column + EPS)), {"m": m, "row": row, "column": column}
    (left, right), (p, q) = bases(g, state, t)
    a, b = g @ q * lax.rsqrt(column + EPS), p.T @ g * lax.rsqrt(row + EPS)
    row = mix(jnp.mean((p.T @ a) ** 2, 1, keepdims=True), row, 0.95)
    column = mix(jnp.mean((b @ q) ** 2, 0), column, 0.95)
    factors = [mix(a @ a.T, left, 0.95), mix(b.T @ b, right, 0.95)]
    direction = p @ (p.T @ m @ q * lax.rsqrt(row + EPS) * lax.rsqrt(column + EPS)) @ q.T
    return direction, {"m": m, "row": row, "column": column, "factors": factors, "bases": [p, q]}


def optimizer(rule, roles):
    """What makes an optax optimizer of a tree of matrices and vectors from a learning rate."""

    def each(weights, gradient, states, t):
        parts = zip(weights, gradient, states, roles, strict=True)
        return map(list, zip(*(rule(w, g, s, t, role) for w, g, s, role in parts), strict=True))

    def init(weights):
        _, states = each(weights, weights, [{}] * len(weights), 1.0)
        return jnp.float32(0), optax.tree.zeros_like(states)

    def make(lr):
        def update(gradient, state, weights):
            directions, states = each(weights, gradient, state[1], state[0] + 1)
            return [-lr * direction for direction in directions], (state[0] + 1, states)

        def on_tree(gradient, state, weights):
            found, state = update(jax.tree.leaves(gradient), state, jax.tree.leaves(weights))
            return jax.tree.structure(gradient).unflatten(found), state

        return optax.GradientTransformation(lambda tree: init(jax.tree.leaves(tree)), on_tree)

    return make


def direct_rules(roles):
    written = {"muon": muon, "normuon": normuon}
    written |= {rule.__name__: rule for rule in (soap, kl_shampoo, cautious_adamw, mars)}
    return {
        **{name: optimizer(rule, roles) for name, rule in written.items()},
        "schedule_free_adamw": optax.contrib.schedule_free_adamw,
        "ademamix": optax.contrib.ademamix,
        **{name: getattr(optax, name) for name in ("adamw", "adabelief", "lamb", "lars", "lion")},
        "adafactor": partial(optax.adafactor, min_dim_size_to_factor=2),
        "rmsprop": optax.rmsprop,
        "sgd": optax.sgd,
    }
