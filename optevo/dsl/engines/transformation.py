"""Any program as an optax gradient transformation."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from optevo.dsl.analysis.constants import kinds_of, sums_its_decay
from optevo.dsl.analysis.prune import prune
from optevo.dsl.analysis.typecheck import slot_shapes
from optevo.dsl.engines import traced
from optevo.dsl.engines.optax_conventions import conventional
from optevo.dsl.engines.optax_state import evaluation_weights, progress_after
from optevo.dsl.layouts.needs import needs_of
from optevo.dsl.layouts.trees import settled_in
from optevo.dsl.program import LR, PROGRESS, WEIGHT_DECAY, Program, finite_number
from optevo.dsl.rewrite import with_weight_decay
from optevo.dsl.settings import check_settings, check_total_steps, refuse_mask, refuse_rate
from optevo.dsl.tensors import Tensor
from optevo.errors import InputError


class ProgramState(NamedTuple):
    updates: jax.Array
    """How many updates have been made."""
    slots: dict[str, Any]
    """By name: a scalar, or a tree with the structure of the parameters."""


def optimizer(
    program: Program, learning_rate: optax.ScalarOrSchedule | None = None, **constants: Any
) -> optax.GradientTransformationExtraArgs:
    """See `optevo.optimizer`."""
    if isinstance(constants.get("constants"), dict):  # How inject_hyperparams passes **constants.
        constants |= constants.pop("constants")
    if LR in constants:
        raise InputError("pass the learning rate as learning_rate, not as lr")
    if learning_rate is not None and not prune(program).reads(LR):
        refuse_rate()
    total_steps, overrides, mask = _options(program, constants)
    if WEIGHT_DECAY in constants:
        program = with_weight_decay(program)
    if mask is not None and sums_its_decay(program):
        refuse_mask()
    # Schedules, and arrays such as the tracers of inject_hyperparams, stay inputs of the step.
    inputs = {name: x for name, x in constants.items() if callable(x) or isinstance(x, jax.Array)}
    rule = prune(program.with_constants(**constants | dict.fromkeys(inputs, 0.0)))
    rate = rule.lr if learning_rate is None else learning_rate
    if not callable(rate) and not isinstance(rate, jax.Array):
        rate = finite_number(rate, "learning_rate, if it is no optax schedule,")
    check_settings(constants | {LR: rate}, kinds_of(program))
    if rule.reads(PROGRESS):
        check_total_steps(total_steps)
    needs, seen = needs_of(rule), dict[Any, Any]()

    def tensors_in(tree: Any) -> Sequence[Tensor] | None:
        return settled_in(tree, overrides, needs, seen) if any(needs.values()) else None

    def as_trees(structure: Any, slots: list[traced.Value]) -> dict[str, Any]:
        return {
            name: structure.unflatten(slot) if isinstance(slot, list) else slot
            for name, slot in zip(rule.slots, slots, strict=True)
        }

    def init(params: optax.Params) -> ProgramState:
        leaves, structure = _flatten(params)
        slots = traced.initial_slots(rule, leaves, tensors_in(params))
        return ProgramState(jnp.zeros((), jnp.int32), as_trees(structure, slots))

    def update(
        updates: optax.Updates, state: ProgramState, params: optax.Params, now: dict[str, Any]
    ) -> tuple[optax.Updates, ProgramState]:
        if params is None and rule.reads(rule.weights):
            raise InputError(f"{rule.name} reads the weights: call update(grads, state, params)")
        gradient, structure = _flatten(updates)
        weights = gradient if params is None else _flatten(params)[0]
        slots = [
            structure.flatten_up_to(state.slots[name]) if shape else state.slots[name]
            for name, shape in zip(rule.slots, shapes, strict=True)
        ]
        count = optax.safe_increment(state.updates)
        change, slots = traced.step(
            rule,
            weights,
            gradient,
            slots,
            lr=now[LR],
            count=count,
            constants=now,
            progress=progress_after(state.updates, total_steps) if rule.reads(PROGRESS) else 0.0,
            tensors=tensors_in(updates),
        )
        negated = structure.unflatten([-leaf for leaf in change])
        return negated, ProgramState(count, as_trees(structure, slots))

    shapes = slot_shapes(rule)
    return conventional(init, update, inputs | {LR: rate}, dict(program.constants), mask)


def eval_params(state: Any, params: optax.Params) -> optax.Params:
    """See `optevo.eval_params`."""
    return evaluation_weights(state, params, ProgramState)


def _options(program: Program, keywords: dict[str, Any]) -> tuple[Any, ...]:
    """Takes out `total_steps`, `tensors` and `mask`, unless it is a constant's number."""
    own = dict(program.constants)
    total_steps = keywords.get("total_steps", own.get("total_steps"))
    if "total_steps" not in own:
        keywords.pop("total_steps", None)
    constants = {name for name in own if isinstance(keywords.get(name), Real | jax.Array)}
    return total_steps, *(
        None if x in constants else keywords.pop(x, None) for x in ("tensors", "mask")
    )


def _flatten(tree: Any) -> tuple[list[jax.Array], Any]:
    leaves, structure = jax.tree.flatten(tree)
    return [jnp.asarray(leaf) for leaf in leaves], structure
