"""Makes a rule take what `optax.adamw` takes. Exported files carry a copy of this."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax

from optevo.errors import InputError


def conventional(
    init: Callable[..., Any],
    update: Callable[..., Any],
    settings: Mapping[str, Any],
    defaults: Mapping[str, float],
    mask: Any,
) -> optax.GradientTransformationExtraArgs:
    """`update` also takes the values of `settings`, each a number or a schedule, at that step."""

    def masked(grads: Any, state: Any, params: Any) -> Any:
        now = {name: value_at(state[0], x, defaults.get(name)) for name, x in settings.items()}
        found = update(grads, state, params, now)
        if mask is None:
            return found
        # XLA computes once what the two have in common.
        none = {name: 0.0 for name in defaults if name.startswith("weight_decay")}
        plain = update(grads, state, params, now | none)
        decays = mask(grads if params is None else params) if is_function(mask) else mask

        def pick(with_decay: Any, without: Any) -> Any:
            if len({jax.tree.structure(x) for x in (without, grads)}) > 1:  # A scalar slot.
                return with_decay
            return jax.tree.map(lambda on, x, y: x if on else y, decays, with_decay, without)

        slots = {name: pick(x, plain[1].slots[name]) for name, x in found[1].slots.items()}
        return pick(found[0], plain[0]), found[1]._replace(slots=slots)

    def step(grads: Any, state: Any, params: Any = None, **_: Any) -> Any:
        if len(jax.tree.leaves(params)) > len(jax.tree.leaves(grads)):  # A whole Equinox model.
            params = jax.tree.map(
                lambda g, p: None if g is None else p, grads, params, is_leaf=lambda g: g is None
            )
        return sharded_alike(masked, grads, state, params)

    return optax.GradientTransformationExtraArgs(lambda params: init(weights_in(params)), step)


def is_function(mask: Any) -> bool:
    """A tree of booleans can be callable too, if it has the form of a model."""
    return callable(mask) and all(map(callable, jax.tree.leaves(mask)))


def value_at(count: Any, setting: Any, default: float | None) -> Any:
    value = setting(count) if callable(setting) else setting
    if isinstance(value, jax.Array) and value.dtype.itemsize < 4:
        # `inject_hyperparams` gives every number the weights' type, in which 0.999 is 1.
        wide = value.astype(jnp.float32)
        return wide if default is None else jnp.where(value == default, default, wide)
    return value


def weights_in(params: Any) -> Any:
    """Of a model that also holds functions or flags, only the floating-point arrays."""
    leaves = jax.tree.leaves(params)
    if any(callable(leaf) or isinstance(leaf, bool | str) for leaf in leaves):
        params = jax.tree.map(lambda leaf: leaf if is_inexact(leaf) else None, params)
    if any(map(jnp.iscomplexobj, jax.tree.leaves(params))):
        raise InputError("complex weights are not supported: store their two parts as real ones")
    return params


def is_inexact(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.inexact)


def sharded_alike(update: Callable[..., Any], grads: Any, state: Any, params: Any) -> Any:
    """Under explicit sharding, JAX would refuse a product over an axis that is sharded."""
    shardings = [jax.typeof(x).sharding for x in jax.tree.leaves(grads)]
    if not (meshes := [each.mesh for each in shardings if any(each.spec)]):
        return update(grads, state, params)
    wanted = jax.tree.map(lambda x: jax.typeof(x).sharding.spec, (grads, state))
    with jax.sharding.use_abstract_mesh(meshes[0]):
        return jax.sharding.auto_axes(update, out_sharding=wanted)(grads, state, params)
