"""Runs bytecode inside compiled code, so that a new program compiles nothing.

The layout here is what keeps XLA from copying a whole bank for each instruction. After any change,
run `benchmarks/candidate_cost.py`, whose empty program shows a relapse at once.
"""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, starmap
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from optevo.dsl.analysis.typecheck import result_shape
from optevo.dsl.engines import bytecode
from optevo.dsl.engines.bytecode import BANKS, COPY, MASK, Bytecode, Capacity, Form, Unit, bank_of
from optevo.dsl.engines.layers import aligned, canonical, per_layer
from optevo.dsl.ops import Scope
from optevo.dsl.shapes import Shape
from optevo.dsl.tensors import Tensor

_PARTS = 8
"""A masked element-wise instruction works on a row in this many pieces, and skips the others."""


class Banks(NamedTuple):
    """The registers, in the order of `Unit`. They hold the weights and the program's state."""

    small: jax.Array
    left: jax.Array
    right: jax.Array
    rows: jax.Array

    def holding(self, bank: Unit, registers: jax.Array) -> "Banks":
        return self._replace(**{self._fields[bank]: registers})


class Interpreter:
    """For one model's tensors, which lie in its registers in canonical order."""

    heeds_masks = True

    def __init__(self, tensors: Sequence[Tensor], capacity: Capacity) -> None:
        self._stored, self._capacity = tuple(tensors), capacity
        self._order = bytecode.order_of(tensors, extended=capacity.extended)
        self._tensors = [canonical(tensors[n]) for n in self._order]
        self._ends = {
            bank: [0, *accumulate(prod(shape.stored(each)) for each in self._tensors)]
            for bank, shape in BANKS.items()
        }
        self._widths = {bank: max(1, ends[-1]) for bank, ends in self._ends.items()}
        self._widths[Unit.ROW] += -self._widths[Unit.ROW] % _PARTS * capacity.extended

    def start(self, code: Bytecode, weights: Sequence[jax.Array]) -> Banks:
        counts = self._capacity.factors, self._capacity.factors, self._capacity.rows
        left, right, rows = (
            jnp.zeros((count, self._widths[bank]), jnp.float32)
            for count, bank in zip(counts, (Unit.LEFT, Unit.RIGHT, Unit.ROW), strict=True)
        )
        row = self._pack(Unit.ROW, self._canonical(weights))
        return Banks(jnp.asarray(code.small), left, right, rows.at[bytecode.WEIGHTS_ROW].set(row))

    def step(
        self, code: Bytecode, banks: Banks, gradient: Sequence[jax.Array], *scalars: Any
    ) -> tuple[list[jax.Array], Banks]:
        """The next weights and banks. The `scalars` are the values of `lr`, `step` and `progress`.

        The caller must carry these weights to the next gradient. If it read them from the bank
        there, XLA would copy the whole bank to order that read before the gradient's write.
        """
        inputs = jnp.stack(scalars).astype(jnp.float32)[:, None]
        small, rows = banks.small.at[: bytecode.PROGRESS_REGISTER + 1].set(inputs), banks.rows
        # One by one, as a concatenation fused into the write is slow.
        for leaf, offset in zip(self._canonical(gradient), self._ends[Unit.ROW], strict=False):
            at = bytecode.GRADIENT_ROW, offset
            rows = lax.dynamic_update_slice(rows, leaf.reshape(1, -1), at)
        banks = self.execute(code.instructions, banks._replace(small=small, rows=rows))
        return self._weights(banks.rows[bytecode.WEIGHTS_ROW]), banks

    def execute(self, lines: Any, banks: Banks) -> Banks:
        done: Banks = lax.while_loop(
            lambda now: read(lines, now[0])[0] != Unit.END,
            lambda now: self._turn(lines, *now),
            (jnp.int32(0), banks),
        )[1]
        return done

    def scored(self, code: Bytecode, banks: Banks) -> list[jax.Array]:
        """The evaluation weights, or the weights of a program that has none."""
        return self._weights(read(banks.rows, code.scored))

    def _turn(self, lines: Any, position: jax.Array, banks: Banks) -> tuple[jax.Array, Banks]:
        extended = self._capacity.extended
        for unit in (*(bank for bank in BANKS if len(banks[bank])), *[Unit.PART] * extended):
            position, registers = self._run(unit, lines, position, banks)
            banks = banks.holding(min(unit, Unit.ROW), registers)
        if extended:
            line = read(lines, position)
            onward = jnp.where(jnp.any(read(banks.small, line[MASK]) != 0), position + 1, line[2])
            position = jnp.where(line[0] == Unit.JUMP, onward, position)
        return position, banks

    def _run(self, unit: Unit, lines: Any, first: jax.Array, banks: Banks) -> tuple[Any, Any]:
        """Run instructions for as long as they are this unit's."""
        bank, capacity = min(unit, Unit.ROW), self._capacity
        forms = bytecode.forms(unit, capacity)
        size = self._widths[bank] // (_PARTS if unit is Unit.PART else 1)
        branches = [partial(self._branch, bank, form, size) for form in forms]

        def write(line: jax.Array, part: Any, registers: jax.Array) -> Any:
            # A branch returns one register, since a write inside the switch would copy the bank.
            at = [part * size] if unit is Unit.PART else []
            value = lax.switch(line[1], branches, line, banks.holding(bank, registers), *at)
            return lax.dynamic_update_slice(
                registers, value[None], (line[2], part * size), allow_negative_indices=False
            )

        def instruction(now: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            position, registers = now
            line = read(lines, position)
            if unit is not Unit.PART:
                return position + 1, write(line, jnp.int32(0), registers)
            parts = self._parts(read(banks.small, line[MASK]) != 0, size)
            return position + 1, lax.fori_loop(*parts, partial(write, line), registers)

        start = first, banks[bank]
        return lax.while_loop(lambda now: read(lines, now[0])[0] == unit, instruction, start)

    def _parts(self, mask: jax.Array, size: int) -> tuple[Any, Any]:
        """The range of a row's parts that covers the layers in `mask`."""
        sizes = [prod(each.layer) for each in self._tensors for _ in range(prod(each.stack))]
        edges = np.cumsum([0, *sizes], dtype=np.int32)
        first, last = edges[:-1] // size, -(-edges[1:] // size)
        return jnp.min(jnp.where(mask, first, _PARTS)), jnp.max(jnp.where(mask, last, 0))

    def _branch(
        self, bank: Unit, form: Form, size: int, line: jax.Array, banks: Banks, *at: Any
    ) -> Any:
        op, shapes = form
        kernel: Any = op.kernel
        if bytecode.is_elementwise(form):
            start = at[0] if at else 0
            values = [_operand(line, banks, n, each, start, size) for n, each in enumerate(shapes)]
            return values[0] if op is COPY else jnp.asarray(kernel(jnp, *values), jnp.float32)
        if op.scope is Scope.GLOBAL:
            used = self._ends[Unit.ROW][-1]
            values = [_operand(line, banks, n, each, 0, used) for n, each in enumerate(shapes)]
            return jnp.full(size, kernel(jnp, *values))
        parts = range(len(self._tensors))
        return self._pack(bank, [self._on_tensor(bank, form, line, banks, n) for n in parts])

    def _on_tensor(self, bank: Unit, form: Form, line: jax.Array, banks: Banks, index: int) -> Any:
        (op, shapes), tensor, widest = form, self._tensors[index], BANKS[bank]

        def operand(n: int, shape: Shape) -> Any:
            if not shape:
                return _operand(line, banks, n, shape, 0, 1)
            start, end = self._ends[bank_of(shape)][index : index + 2]
            if self._capacity.extended:
                value = _operand(line, banks, n, shape, start, end - start)
            else:  # XLA would round a long sum otherwise, and stored runs would not replay.
                value = _operand(line, banks, n, shape, 0, self._widths[bank_of(shape)])[start:end]
            return value.reshape(shape.stored(tensor))

        def computed() -> Any:
            result = per_layer(op, tensor, list(starmap(operand, enumerate(shapes))), shapes)
            result = aligned(result, result_shape(op, shapes), widest, tensor)
            return jnp.broadcast_to(result, widest.stored(tensor))

        def skipped() -> Any:
            return jnp.zeros(widest.stored(tensor), jnp.float32)

        trivial = not tensor.is_matrix and max(widest, *shapes).is_factor  # A vector has none.
        is_dear = not trivial and (op.cost > 2 or op.products)
        if not (is_dear and self._capacity.extended and self.heeds_masks):
            return computed()
        start, end = self._ends[Unit.SMALL][index : index + 2]
        needed = jnp.any(read(banks.small, line[MASK])[start:end] != 0)
        return lax.cond(needed, computed, skipped)

    def _canonical(self, leaves: Sequence[jax.Array]) -> list[jax.Array]:
        return [self._stored[n].to_canonical(jnp, leaves[n]) for n in self._order]

    def _weights(self, row: jax.Array) -> list[jax.Array]:
        ends = self._ends[Unit.ROW]
        parts = {n: row[ends[at] : ends[at + 1]] for at, n in enumerate(self._order)}
        return [
            each.from_canonical(jnp, parts[n].reshape(each.stack + each.layer))
            for n, each in enumerate(self._stored)
        ]

    def _pack(self, bank: Unit, leaves: Sequence[Any]) -> jax.Array:
        padding = jnp.zeros(self._widths[bank] - self._ends[bank][-1])
        return jnp.concatenate([jnp.asarray(x, jnp.float32).ravel() for x in (*leaves, padding)])


def _operand(line: Any, banks: Banks, index: int, shape: Shape, start: Any, size: int) -> Any:
    """A stretch of the register that an instruction reads."""
    register, scale, offset = (line[bytecode.OPERANDS + 3 * index + n] for n in range(3))
    if not shape:
        return read(banks.small, register)[0]
    at = register, jnp.int32(start)
    value = lax.dynamic_slice(banks[bank_of(shape)], at, (1, size), allow_negative_indices=False)[0]
    if bank_of(shape) is Unit.SMALL:
        return value
    return value * read(banks.small, scale)[0] + read(banks.small, offset)[0]


def read(array: Any, index: Any) -> Any:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)
