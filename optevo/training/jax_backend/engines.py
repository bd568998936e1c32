"""The ways to apply an update rule inside the training loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import numpy as np

from optevo.dsl.analysis.prune import prune
from optevo.dsl.engines import traced
from optevo.dsl.engines.bytecode import Capacity
from optevo.dsl.engines.encoder import encode
from optevo.dsl.engines.interpreter import Interpreter
from optevo.dsl.program import LR, Program
from optevo.dsl.tensors import Tensor

Leaves = list[jax.Array]


class Engine(Protocol):
    """Equal engines share a compiled loop. What differs between their runs is in `data`."""

    def __hash__(self) -> int: ...

    def start(self, data: Any, weights: Leaves) -> Any:
        """The state, which is a pair of the weights and whatever else the engine keeps."""

    def step(self, data: Any, state: Any, gradient: Leaves, factor: Any, count: Any) -> Any:
        """The next state. `factor` is the schedule's value, and `count` starts at 1."""


@dataclass(frozen=True)
class Interpreted:
    """Runs any program that fits `capacity`."""

    tensors: tuple[tuple[int, ...], ...]
    capacity: Capacity

    def start(self, data: Any, weights: Leaves) -> Any:
        return weights, Interpreter(self.tensors).start(data[0], self.capacity, weights)

    def step(self, data: Any, state: Any, gradient: Leaves, factor: Any, count: Any) -> Any:
        code, lr = data
        return Interpreter(self.tensors).step(code, state[1], gradient, lr * factor, count)


@dataclass(frozen=True)
class Traced:
    """Runs one program, at any learning rate and with any named constants."""

    program: Program

    def start(self, data: Any, weights: Leaves) -> Any:
        return weights, traced.initial_slots(self.program, weights)

    def step(self, data: Any, state: Any, gradient: Leaves, factor: Any, count: Any) -> Any:
        (constants, lr), (weights, slots) = data, state
        update, slots = traced.step(
            self.program, weights, gradient, slots, lr=lr * factor, count=count, constants=constants
        )
        return [w - u for w, u in zip(weights, update, strict=True)], slots


@dataclass(frozen=True)
class Outside:
    """Runs an optax optimizer, which `make` builds from a learning rate and named constants."""

    make: Callable[..., Any]

    def start(self, data: Any, weights: Leaves) -> Any:
        return weights, self._optimizer(data, 1.0).init(weights)

    def step(self, data: Any, state: Any, gradient: Leaves, factor: Any, count: Any) -> Any:
        updates, kept = self._optimizer(data, factor).update(gradient, state[1], state[0])
        return [w + u for w, u in zip(state[0], updates, strict=True)], kept

    def _optimizer(self, settings: Any, factor: Any) -> Any:
        constants = {name: value for name, value in settings.items() if name != LR}
        return self.make(settings[LR] * factor, **constants)


def interpreted(program: Program, tensors: Sequence[Tensor]) -> tuple[Engine, Any]:
    code, capacity = encode(program)
    shapes = tuple(tensor.shape for tensor in tensors)
    return Interpreted(shapes, capacity), (code, np.float32(program.lr))


def compiled(program: Program) -> tuple[Engine, Any]:
    constants = {name: np.float32(value) for name, value in program.constants}
    blank = prune(program).with_constants(lr=1.0, **dict.fromkeys(constants, 0.0))
    return Traced(blank), (constants, np.float32(program.lr))
