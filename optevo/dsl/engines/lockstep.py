"""The interpreter for many programs at once, under a `vmap` whose axis is called `TRIALS`.

Each program has its own position. At each turn, all whose next instruction is of one kind run it
together, and the rest wait. Cheap kinds go first, so that programs gather before a dear one.
"""

from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from optevo.dsl.engines import bytecode
from optevo.dsl.engines.bytecode import BANKS, MASK, Capacity, Form, Unit
from optevo.dsl.engines.interpreter import Banks, Interpreter, read

TRIALS = "trials"
_CHEAP = 3
"""Element-wise ops up to this cost are one kind: all are computed, and each program picks one."""


class Kind(NamedTuple):
    unit: Unit
    branches: tuple[int, ...]


class Lockstep(Interpreter):
    """Needs the widest capacity."""

    def execute(self, lines: Any, banks: Banks) -> Banks:
        kinds, table = _kinds(self._capacity)
        units = np.array([kind.unit for kind in kinds])

        def at(position: jax.Array, banks: Banks) -> tuple[Any, ...]:
            line = read(lines, position)
            own = jnp.asarray(table)[line[0], line[1]]
            return position, own, lax.pmin(own, TRIALS), banks

        def instruction(unit: Unit, now: tuple[Any, ...]) -> tuple[Any, ...]:
            position, own, chosen, banks = now
            line, runs = read(lines, position), own == chosen
            if unit is Unit.JUMP:
                skips = runs & ~jnp.any(read(banks.small, line[MASK]) != 0)
                return at(jnp.where(skips, line[2], position + runs), banks)
            branches = [partial(self._of_kind, kind) for kind in kinds if kind.unit is unit]
            value = lax.switch(
                jnp.asarray(np.cumsum(units == unit) - 1)[chosen], branches, line, banks
            )
            target = jnp.where(runs, line[2], len(banks[unit]))  # Past the end, it is dropped.
            written = banks[unit].at[target].set(value, mode="drop", unique_indices=True)
            return at(position + runs, banks.holding(unit, written))

        def is_for(unit: Unit, now: tuple[Any, ...]) -> Any:
            return jnp.asarray(units)[now[2]] == unit

        def turn(now: tuple[Any, ...]) -> tuple[Any, ...]:
            for unit in (Unit.JUMP, *BANKS):
                now = lax.while_loop(partial(is_for, unit), partial(instruction, unit), now)
            return now

        start = at(jnp.int32(0), banks)
        done: Banks = lax.while_loop(lambda now: ~is_for(Unit.END, now), turn, start)[3]
        return done

    def _of_kind(self, kind: Kind, line: jax.Array, banks: Banks) -> Any:
        forms, size = bytecode.forms(kind.unit, self._capacity), self._widths[kind.unit]
        values = [self._branch(kind.unit, forms[n], size, line, banks) for n in kind.branches]
        return jnp.select([line[1] == n for n in kind.branches], values)


@cache
def _kinds(capacity: Capacity) -> tuple[list[Kind], Any]:
    """In the order of their turns, and the place among them of each unit's each branch."""
    cheap, dear = [Kind(Unit.JUMP, (0,))], []
    for unit in BANKS:
        numbered = list(enumerate(bytecode.forms(unit, capacity)))
        limit = np.inf if unit is Unit.SMALL else _CHEAP
        shared = [
            n for n, form in numbered if bytecode.is_elementwise(form) and form.op.cost <= limit
        ]
        cheap.append(Kind(unit, tuple(shared)))
        dear += [(_price(form), Kind(unit, (n,))) for n, form in numbered if n not in shared]
    kinds = [*cheap, *(kind for _, kind in sorted(dear)), Kind(Unit.END, (int(Unit.END),))]
    table = np.zeros(
        (len(Unit), max(len(bytecode.forms(unit, capacity)) for unit in BANKS)), np.int32
    )
    for number, (unit, branches) in enumerate(kinds):
        table[unit, list(branches)] = number
    table[Unit.PART] = table[Unit.ROW]  # Whose first branches are the same, on a whole row.
    return kinds, table


def _price(form: Form) -> float:
    op = form.op
    if not op.products:
        return op.cost
    sides = sum(each.is_factor for each in (*form.operands, op.result) if each)
    return op.products(64, 64, *[64] * sides)
