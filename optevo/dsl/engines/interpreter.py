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

from optevo.dsl.engines import bytecode
from optevo.dsl.engines.bytecode import BRANCHES, COPY, SPREAD, Bank, Bytecode, Capacity
from optevo.dsl.ops import Op, Scope
from optevo.dsl.shapes import Shape


class Banks(NamedTuple):
    """The registers, in the order of `Bank`. They hold the weights and the program's state."""

    small: jax.Array
    factors: jax.Array
    rows: jax.Array

    def holding(self, bank: Bank, registers: jax.Array) -> "Banks":
        return self._replace(**{self._fields[bank]: registers})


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

    def step(
        self, code: Bytecode, banks: Banks, gradient: Sequence[jax.Array], lr: Any, count: Any
    ) -> tuple[list[jax.Array], Banks]:
        """The next weights and banks.

        The caller must carry these weights to the next gradient. If it read them from the bank
        there, XLA would copy the whole bank to order that read before the gradient's write.
        """
        inputs = jnp.stack([lr, count]).astype(jnp.float32)[:, None]
        small = banks.small.at[bytecode.LR_REGISTER : bytecode.STEP_REGISTER + 1].set(inputs)
        rows, offset = banks.rows, 0
        for leaf in gradient:  # One by one, as a concatenation fused into the write is slow.
            rows = lax.dynamic_update_slice(
                rows, leaf.reshape(1, -1), (bytecode.GRADIENT_ROW, offset)
            )
            offset += leaf.size
        _, banks = lax.while_loop(
            lambda now: _read(code.instructions, now[0])[0] != bytecode.END,
            lambda now: self._segment(code.instructions, *now),
            (jnp.int32(0), Banks(small, banks.factors, rows)),
        )
        return self._split(banks.rows[bytecode.WEIGHTS_ROW], Shape.TREE), banks

    def _segment(self, lines: Any, position: jax.Array, banks: Banks) -> tuple[jax.Array, Banks]:
        for bank in (bank for bank in Bank if len(banks[bank])):
            position, registers = self._run(bank, lines, position, banks)
            banks = banks.holding(bank, registers)
        return position, banks

    def _run(self, bank: Bank, lines: Any, first: jax.Array, banks: Banks) -> tuple[Any, Any]:
        """Run instructions for as long as they write to `bank`."""
        ops = [op for op in BRANCHES[bank] if len(banks.factors) or not op.requires]
        branches = [partial(self._branch, bank, op) for op in ops]

        def instruction(now: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            position, registers = now
            line = _read(lines, position)
            # A branch returns one register, since a write inside the switch would copy the bank.
            value = lax.switch(line[1], branches, line, banks.holding(bank, registers))
            return position + 1, _write(registers, value, line[2])

        start = first, banks[bank]
        return lax.while_loop(lambda now: _read(lines, now[0])[0] == bank, instruction, start)

    def _branch(self, bank: Bank, op: Op, line: jax.Array, banks: Banks) -> Any:
        def operand(source: Bank, index: int) -> Any:
            register, scale, offset = (line[3 + 3 * index + n] for n in range(3))
            value = _read(banks[source], register)
            if source is Bank.SMALL:
                return value
            return value * _read(banks.small, scale)[0] + _read(banks.small, offset)[0]

        if op is COPY:
            return operand(bank, 0)
        if op is SPREAD:
            return self._pack(bank, list(operand(Bank.SMALL, 0)))
        assert op.kernel
        if op.scope is Scope.ROLE:
            return _join([float(len(each) > 1) for each in self._tensors])
        if op.scope is Scope.ELEMENT:
            return jnp.asarray(op.kernel(jnp, *(operand(bank, n) for n in range(op.arity))))
        shapes = op.operand_shapes
        values = [operand(bytecode.bank_of(shape), n) for n, shape in enumerate(shapes)]
        if op.scope is Scope.GLOBAL:
            return jnp.full(len(self._tensors), op.kernel(jnp, *values))
        leaves = zip(*map(self._split, values, shapes), strict=True)
        return self._pack(bank, [op.kernel(jnp, *each) for each in leaves])

    def _split(self, register: jax.Array, shape: Shape) -> list[jax.Array]:
        shapes = [shape.of(tensor) for tensor in self._tensors]
        ends = accumulate(map(prod, shapes))
        return [
            register[end - prod(s) : end].reshape(s) for s, end in zip(shapes, ends, strict=True)
        ]

    def _pack(self, bank: Bank, leaves: Sequence[Any]) -> jax.Array:
        if bank is Bank.ROW:
            return _join(list(map(jnp.broadcast_to, leaves, self._tensors)))
        joined = _join(leaves)
        return jnp.pad(joined, (0, self._factor_size - joined.size)) if bank else joined


def _join(leaves: Sequence[Any]) -> jax.Array:
    return jnp.concatenate([jnp.asarray(leaf, jnp.float32).ravel() for leaf in leaves])


def _read(array: Any, index: Any) -> Any:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def _write(array: jax.Array, value: jax.Array, index: Any) -> Any:
    return lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False)
