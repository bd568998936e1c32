"""Runs bytecode inside compiled code, so that a new program compiles nothing.

The layout here is what keeps XLA from copying a whole bank for each instruction. After any change,
run `benchmarks/candidate_cost.py`, whose empty program shows a relapse at once.
"""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from optevo.dsl import bytecode
from optevo.dsl.bytecode import BRANCHES, COPY, SPREAD, Bank, Bytecode, Capacity
from optevo.dsl.ops import Op, Scope
from optevo.dsl.shapes import Shape


class Banks(NamedTuple):
    """The registers, in the order of `Bank`. They hold the weights and the program's state."""

    small: jax.Array
    factors: jax.Array
    rows: jax.Array


class Interpreter:
    """For weights that are tensors of the given shapes."""

    def __init__(self, tensors: Sequence[tuple[int, ...]]) -> None:
        self._tensors = tuple(tensors)
        sides = (Shape.LEFT, Shape.RIGHT)
        self._factor_size = max(1, *(sum(prod(side.of(t)) for t in tensors) for side in sides))

    def start(self, code: Bytecode, capacity: Capacity, weights: Sequence[jax.Array]) -> Banks:
        row = _join(weights)
        return Banks(
            jnp.tile(jnp.asarray(code.small)[:, None], (1, len(self._tensors))),
            jnp.zeros((capacity.factors, self._factor_size), jnp.float32),
            jnp.zeros((capacity.rows, row.size), jnp.float32).at[bytecode.WEIGHTS_ROW].set(row),
        )

    def weights(self, banks: Banks) -> list[jax.Array]:
        return self._split(banks.rows[bytecode.WEIGHTS_ROW], Shape.TREE)

    def step(
        self, code: Bytecode, banks: Banks, gradient: Sequence[jax.Array], lr: Any, count: Any
    ) -> Banks:
        """Update the weights and the slots once."""
        inputs = jnp.stack([lr, count]).astype(jnp.float32)[:, None]
        small = banks.small.at[bytecode.LR_REGISTER : bytecode.STEP_REGISTER + 1].set(inputs)
        # Without the barrier XLA fuses the gradient into a pass over the whole bank.
        row = lax.optimization_barrier(_join(gradient))  # type: ignore[no-untyped-call]
        banks = Banks(small, banks.factors, _write(banks.rows, row, bytecode.GRADIENT_ROW))
        result: Banks = lax.fori_loop(0, code.segments, partial(self._segment, code), banks)
        return result

    def _segment(self, code: Bytecode, segment: jax.Array, banks: Banks) -> Banks:
        arrays = list(banks)
        for bank in Bank:
            first, end = (_read(code.starts[:, bank], segment + n) for n in (0, 1))
            run = partial(self._instruction, bank, code.instructions[bank], Banks(*arrays))
            arrays[bank] = lax.fori_loop(first, end, run, arrays[bank])
        return Banks(*arrays)

    def _instruction(
        self, bank: Bank, lines: Any, banks: Banks, position: jax.Array, registers: jax.Array
    ) -> jax.Array:
        line = _read(lines, position)
        banks = banks._replace(**{Banks._fields[bank]: registers})
        branches = [partial(self._branch, bank, op) for op in BRANCHES[bank]]
        # A branch returns one register, since a write inside the switch would copy the bank.
        return _write(registers, lax.switch(line[0], branches, line, banks), line[1])

    def _branch(self, bank: Bank, op: Op, line: jax.Array, banks: Banks) -> jax.Array:
        def operand(source: Bank, index: int) -> jax.Array:
            register, scale, offset = (line[2 + 3 * index + n] for n in range(3))
            value = _read(banks[source], register)
            if source is Bank.SMALL:
                return value
            return value * _read(banks.small, scale)[0] + _read(banks.small, offset)[0]

        if op is COPY:
            return operand(bank, 0)
        if op is SPREAD:
            return self._pack(bank, list(operand(Bank.SMALL, 0)))
        assert op.kernel
        if op.scope is Scope.ELEMENT:
            return jnp.asarray(op.kernel(jnp, *(operand(bank, n) for n in range(op.arity))))
        shapes = [dict(op.requires).get(name, Shape.TREE) for name in op.parameters]
        values = [operand(bytecode.bank_of(shape), n) for n, shape in enumerate(shapes)]
        if op.scope is Scope.GLOBAL:
            return jnp.full(len(self._tensors), op.kernel(jnp, *values))
        leaves = zip(*map(self._split, values, shapes), strict=True)
        return self._pack(bank, [op.kernel(jnp, *each) for each in leaves])

    def _split(self, register: jax.Array, shape: Shape) -> list[jax.Array]:
        shapes = [shape.of(tensor) for tensor in self._tensors]
        ends = accumulate(map(prod, shapes))
        return [register[end - prod(s) : end].reshape(s) for s, end in zip(shapes, ends, strict=True)]

    def _pack(self, bank: Bank, leaves: Sequence[Any]) -> jax.Array:
        if bank is Bank.ROW:
            return _join(list(map(jnp.broadcast_to, leaves, self._tensors)))
        joined = _join(leaves)
        return jnp.pad(joined, (0, self._factor_size - joined.size)) if bank else joined


def _join(leaves: Sequence[Any]) -> jax.Array:
    return jnp.concatenate([jnp.asarray(leaf, jnp.float32).ravel() for leaf in leaves])


def _read(array: Any, index: Any) -> jax.Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def _write(array: jax.Array, value: jax.Array, index: Any) -> jax.Array:
    return lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False)
