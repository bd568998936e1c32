"""The engine that runs an optax optimizer."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import jax
import numpy as np
import optax

from optevo.dsl.program import LR
from optevo.errors import InputError
from optevo.training.jax_backend.engines import Clock, Engine, Leaves
from optevo.training.outside import OutsideContestant


@dataclass(frozen=True)
class Outside:
    """Its data is the settings, so that one compilation serves all but those that are `fixed`."""

    make: Any
    structure: Any
    fixed: tuple[tuple[str, float], ...]
    contestant: OutsideContestant = field(compare=False)

    def start(self, data: Any, weights: Leaves) -> Any:
        return weights, self._optimizer(data, 1.0).init(self.structure.unflatten(weights))

    def step(self, data: Any, state: Any, gradient: Leaves, clock: Clock) -> Any:
        grads, params = map(self.structure.unflatten, (gradient, state[0]))
        updates, kept = self._optimizer(data, clock.factor).update(grads, state[1], params)
        # A traced setting can change a type, which a loop does not allow.
        kept = jax.tree.map(
            lambda new, old: jax.numpy.asarray(new, jax.numpy.result_type(old)), kept, state[1]
        )
        return jax.tree.leaves(optax.apply_updates(params, updates)), kept

    def eval_weights(self, data: Any, state: Any) -> Leaves | None:
        for part in filter(_is_schedule_free, jax.tree.leaves(state[1], _is_schedule_free)):
            params = self.structure.unflatten(state[0])
            return jax.tree.leaves(optax.contrib.schedule_free_eval_params(part, params))
        return None

    def _optimizer(self, data: Any, factor: Any) -> Any:
        settings = {name: data[name] for name in self.contestant.settings} | dict(self.fixed)
        made = self.make(**self.contestant.keywords(settings | {LR: data[LR] * factor}))
        if not hasattr(made, "update"):
            raise InputError(f"expected an optax transformation, not {type(made).__name__}")
        return made


def outside_engine(
    contestant: OutsideContestant, structure: Any, like: tuple[Any, ...]
) -> tuple[Engine, Any]:
    """One that looks at the values of its constants is compiled anew for each."""
    data = {name: np.float32(value) for name, value in contestant.settings.items()}
    engine = Outside(contestant.make, structure, (), contestant)
    if not _traces(engine, like):
        fixed = tuple(each for each in contestant.settings.items() if each[0] != LR)
        if not _traces(engine := Outside(contestant.make, structure, fixed, contestant), like):
            raise InputError("it must take its learning rate as an array")
    return engine, data


@lru_cache(maxsize=32)
def _traces(engine: Outside, like: tuple[Any, ...]) -> bool:
    def once(data: Any, weights: Leaves) -> Any:
        return engine.step(data, engine.start(data, weights), weights, Clock(data[LR], 1, 0.0))

    try:
        jax.eval_shape(
            once, engine.contestant.settings, [jax.ShapeDtypeStruct(x.shape, "f") for x in like]
        )
    except jax.errors.ConcretizationTypeError:
        return False
    return True


def _is_schedule_free(state: Any) -> bool:
    return isinstance(state, optax.contrib.ScheduleFreeState)
