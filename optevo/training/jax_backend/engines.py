"""The ways to apply an update rule inside the training loop."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from optevo.dsl.analysis.prune import prune
from optevo.dsl.engines import traced
from optevo.dsl.engines.bytecode import Bytecode, Capacity
from optevo.dsl.engines.encoder import encode
from optevo.dsl.engines.interpreter import Interpreter
from optevo.dsl.engines.lockstep import Lockstep
from optevo.dsl.library import BUILT_IN, built_in
from optevo.dsl.program import EVAL_WEIGHTS, Program, Statement
from optevo.dsl.tensors import Tensor

Leaves = list[jax.Array]


class Clock(NamedTuple):
    """Where a run is: the schedule's value, and the language's `step` and `progress`."""

    factor: Any
    count: Any
    progress: Any


class Engine(Protocol):
    """Equal engines share a compiled loop. What differs between their runs is in `data`."""

    def __hash__(self) -> int: ...

    def start(self, data: Any, weights: Leaves) -> Any:
        """The state, which is a pair of the weights and whatever else the engine keeps."""

    def step(self, data: Any, state: Any, gradient: Leaves, clock: Clock) -> Any:
        """The next state."""

    def eval_weights(self, data: Any, state: Any) -> Leaves | None:
        """After a step, the weights to score, unless they are sure to be the weights themselves."""


@dataclass(frozen=True)
class Interpreted:
    """Runs any program that fits `capacity`."""

    tensors: tuple[Tensor, ...]
    capacity: Capacity
    in_lockstep: bool = False

    def start(self, data: Any, weights: Leaves) -> Any:
        return weights, self._interpreter.start(data[0], weights)

    def step(self, data: Any, state: Any, gradient: Leaves, clock: Clock) -> Any:
        (code, lr), (factor, count, progress) = data, clock
        return self._interpreter.step(code, state[1], gradient, lr * factor, count, progress)

    def eval_weights(self, data: Any, state: Any) -> Leaves | None:
        return self._interpreter.scored(data[0], state[1]) if self.capacity.extended else None

    @property
    def _interpreter(self) -> Interpreter:
        return (Lockstep if self.in_lockstep else Interpreter)(self.tensors, self.capacity)


def stacked(engine: Engine, data: Sequence[Any], places: int) -> Any:
    """The data of runs that go side by side. A spare place repeats the last, or runs nothing."""
    if not isinstance(engine, Interpreted):
        return jax.tree.map(lambda *each: np.stack(each), *data, *[data[-1]] * (places - len(data)))
    table = Lockstep(engine.tensors, engine.capacity).timetable([x[0] for x in data], places)
    own = [(code._replace(instructions=None), lr) for code, lr in data]
    code, lr = jax.tree.map(lambda *each: np.stack(each), *own, *[own[-1]] * (places - len(own)))
    return code._replace(instructions=table), lr


def axes_of(engine: Engine) -> Any:
    """Those of `stacked`, for `vmap`."""
    return (Bytecode(None, 0, 0), 0) if isinstance(engine, Interpreted) else 0  # type: ignore[arg-type]


@dataclass(frozen=True)
class Traced:
    """Runs one program, at any learning rate and with any named constants."""

    program: Program
    tensors: tuple[Tensor, ...]

    def start(self, data: Any, weights: Leaves) -> Any:
        return weights, traced.initial_slots(self.program, weights, self.tensors)

    def step(self, data: Any, state: Any, gradient: Leaves, clock: Clock) -> Any:
        (constants, lr), (weights, slots) = data, state
        update, slots = traced.step(
            self.program,
            weights,
            gradient,
            slots,
            lr=lr * clock.factor,
            count=clock.count,
            progress=clock.progress,
            constants=constants,
            tensors=self.tensors,
        )
        return [w - u for w, u in zip(weights, update, strict=True)], slots

    def eval_weights(self, data: Any, state: Any) -> Leaves | None:
        return dict(zip(self.program.slots, state[1], strict=True)).get(EVAL_WEIGHTS)


def is_better_traced(program: Program) -> bool:
    """A built-in such as `soap` is trained often, and its interpreter is slow to compile."""
    return program.statements in _extended_built_ins()


@cache
def _extended_built_ins() -> set[tuple[Statement, ...]]:
    layers = Tensor.of_shape((2, 2)), Tensor.of_shape((2,))
    return {each.statements for each in map(built_in, BUILT_IN) if encode(each, layers)[1].extended}


def interpreted(
    program: Program, tensors: Sequence[Tensor], widest: bool = False, *, in_lockstep: bool = False
) -> tuple[Engine, Any]:
    code, capacity = encode(program, tuple(tensors), widest or in_lockstep)
    return Interpreted(tuple(tensors), capacity, in_lockstep), (code, np.float32(program.lr))


def compiled(program: Program, tensors: Sequence[Tensor]) -> tuple[Engine, Any]:
    constants = {name: np.float32(value) for name, value in program.constants}
    blank = prune(program).with_constants(lr=1.0, **dict.fromkeys(constants, 0.0))
    return Traced(blank, tuple(tensors)), (constants, np.float32(program.lr))
