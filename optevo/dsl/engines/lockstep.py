"""The interpreter for many programs at once. It runs only under a `vmap` over the programs.

It follows a `Timetable`: each turn gathers the operands of instructions of one kind from the
programs' banks, computes them together, and scatters the results.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from optevo.dsl.engines import bytecode
from optevo.dsl.engines.bytecode import Bytecode
from optevo.dsl.engines.interpreter import Banks, Interpreter, read
from optevo.dsl.engines.timetable import Kind, Timetable, kinds, timetable

_NUMBERS_IN_A_TURN = 8e6
"""At 3 TB a second, a few passes over this many take about as long as beginning a turn."""
_SMALL_PER_PROGRAM = 4


class Lockstep(Interpreter):
    """Needs the widest capacity."""

    heeds_masks = False

    def timetable(self, programs: Sequence[Bytecode], places: int) -> Timetable:
        """In arrays whose sizes depend on `places` alone, so that all share their compiled code."""
        room = [self._room(kind, places) for kind in kinds(self._capacity)]
        lines, turns, length = timetable([x.instructions for x in programs], self._capacity, room)
        size = places * (self._capacity.instructions + _SMALL_PER_PROGRAM)
        lines, turns = (np.pad(each, ((0, size - len(each)), (0, 0))) for each in (lines, turns))
        return Timetable(lines, turns, length)

    def execute(self, lines: Any, banks: Banks) -> Banks:
        together = custom_vmap(lambda _, banks: banks)
        everyone = jax.jit(self._everyone)  # Each loop around it would trace it again.
        together.def_vmap(lambda _, axes, *given: (everyone(*given), axes[1]))
        return together(lines, banks)  # type: ignore[no-any-return]

    def _everyone(self, table: Timetable, apart: Banks) -> Banks:
        places = len(apart.rows)
        branches = [partial(self._of_kind, kind, places) for kind in kinds(self._capacity)]

        def turn(number: jax.Array, banks: Banks) -> Any:
            kind, first, count = read(table.turns, number)
            return lax.switch(kind, branches, table.lines, first, count, banks)

        joined = jax.tree.map(lambda bank: lax.collapse(bank, 0, 2), apart)
        done = lax.fori_loop(0, table.length, turn, joined)
        return Banks._make(bank.reshape(like.shape) for bank, like in zip(done, apart, strict=True))

    def _of_kind(
        self, kind: Kind, places: int, lines: Any, first: Any, count: Any, banks: Banks
    ) -> Banks:
        unit, room = kind.unit, self._room(kind, places)
        forms, size = bytecode.forms(unit, self._capacity), self._widths[unit]

        def value(line: jax.Array) -> Any:
            values = [self._branch(unit, forms[n], size, line, banks) for n in kind.branches]
            return lax.select_n(jnp.sum(line[1] > np.int32(kind.branches[:-1])), *values)

        spare = jnp.arange(room) >= count
        own = jnp.where(spare[:, None], 0, lax.dynamic_slice_in_dim(lines, first, room))
        # Fused with the write, the reads would make XLA copy the whole bank.
        values = lax.optimization_barrier(jax.vmap(value)(own))
        targets = jnp.where(spare, len(banks[unit]) + jnp.arange(room), own[:, 2])
        written = banks[unit].at[targets].set(values, mode="drop", unique_indices=True)
        return banks.holding(unit, written)

    def _room(self, kind: Kind, places: int) -> int:
        """How many instructions a turn takes. It is fixed, so no result depends on the others."""
        if kind == kinds(self._capacity)[0]:
            return _SMALL_PER_PROGRAM * places
        operands = bytecode.forms(kind.unit, self._capacity)[kind.branches[0]].operands
        width = max(self._widths[bank] for bank in (kind.unit, *map(bytecode.bank_of, operands)))
        return min(places, 1 << round(math.log2(max(_NUMBERS_IN_A_TURN / width, 1))))
