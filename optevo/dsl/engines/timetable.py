"""Sorts the instructions of many programs into turns, each of which does one kind of work.

A turn costs a GPU about the same whether it has one instruction or a hundred, so there must be few.
The programs share four banks, in which each has a stretch of registers.
"""

from collections.abc import Sequence
from functools import cache
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from optevo.dsl.engines import bytecode
from optevo.dsl.engines.bytecode import BANKS, MASK, OPERANDS, Capacity, Unit, bank_of

Lines = NDArray[np.int32]

_CHEAP = 3
"""Element-wise ops up to this cost are one kind, and the others another."""


class Kind(NamedTuple):
    """All its branches are computed, and each instruction picks one."""

    unit: Unit
    branches: tuple[int, ...]


class Timetable(NamedTuple):
    lines: Lines
    """In the order of their turns."""
    turns: Lines
    """For each, the number of its kind, its first line, and how many lines it has."""
    length: np.int32


@cache
def kinds(capacity: Capacity) -> list[Kind]:
    found: dict[tuple[Unit, object], list[int]] = {}
    for unit in BANKS:
        for number, form in enumerate(bytecode.forms(unit, capacity)):
            is_cheap = form.op.cost <= _CHEAP or unit is Unit.SMALL
            key = is_cheap if bytecode.is_elementwise(form) else form
            found.setdefault((unit, key), []).append(number)
    return [Kind(unit, tuple(branches)) for (unit, _), branches in found.items()]


def timetable(programs: Sequence[Lines], capacity: Capacity, room: Sequence[int]) -> Timetable:
    """`room` is how many instructions of each kind fit in one turn."""
    # Nothing reads what a jump or a mask would skip, so it does no harm to compute it.
    own = [each[each[:, 0] < Unit.JUMP, :MASK] for each in programs]
    lines, (kind_of, banks_of) = np.concatenate(own), _tables(capacity)
    kind, banks = kind_of[lines[:, 0], lines[:, 1]], banks_of[lines[:, 0], lines[:, 1]]
    sizes = np.array([capacity.small, capacity.factors, capacity.factors, capacity.rows])
    owner = np.repeat(np.arange(len(own)), list(map(len, own)))
    # What an instruction does not read is register 0, which so stays in the processor's cache.
    lines[:, 2:] = np.where(banks < 0, 0, lines + owner[:, None] * sizes[banks])[:, 2:]
    registers = np.where(banks < 0, -1, lines * len(BANKS) + banks)[:, 2:]
    order, turns = _in_turns(kind.tolist(), _followers(registers.tolist()), room)
    return Timetable(lines[order], np.array(turns, np.int32), np.int32(len(turns)))


@cache
def _tables(capacity: Capacity) -> tuple[Lines, Lines]:
    """For each unit and branch: its kind, and the bank that each field of a line names, or -1."""
    shape = len(Unit), max(len(bytecode.forms(unit, capacity)) for unit in BANKS)
    kind_of = np.zeros(shape, np.int32)
    banks = np.full((*shape, MASK), -1, np.int32)
    for number, (unit, branches) in enumerate(kinds(capacity)):
        for branch in branches:
            read = []
            for bank in map(bank_of, bytecode.forms(unit, capacity)[branch].operands):
                read += [bank, *[-1 if bank is Unit.SMALL else Unit.SMALL] * 2]
            kind_of[unit, branch] = number
            banks[unit, branch, 2 : OPERANDS + len(read)] = unit, *read
    for table in (kind_of, banks):  # A part is done as a whole row, whose first branches it has.
        table[Unit.PART] = table[Unit.ROW]
    return kind_of, banks


def _followers(registers: list[list[int]]) -> list[list[int]]:
    """For each instruction, given as its target and what it reads, those that must wait for it."""
    followers: list[list[int]] = [[] for _ in registers]
    writer: dict[int, int] = {}
    readers: dict[int, list[int]] = {}
    for number, (target, *fields) in enumerate(registers):
        read = {*fields} - {-1}
        before = {writer[each] for each in (target, *read) if each in writer}
        for each in before.union(readers.pop(target, ())):
            followers[each].append(number)
        for each in read - {target}:
            readers.setdefault(each, []).append(number)
        writer[target] = number
    return followers


def _in_turns(
    kind: list[int], followers: list[list[int]], room: Sequence[int]
) -> tuple[list[int], list[tuple[int, int, int]]]:
    """List scheduling. A full turn goes first, and else that with the longest chain behind it."""
    behind, awaited = [0] * len(kind), [0] * len(kind)
    for number in reversed(range(len(kind))):
        for each in followers[number]:
            behind[number] = max(behind[number], behind[each] + 1)
            awaited[each] += 1
    ready: list[list[tuple[int, int]]] = [[] for _ in room]
    for number in (number for number, count in enumerate(awaited) if not count):
        heappush(ready[kind[number]], (-behind[number], number))
    order: list[int] = []
    turns = []
    while open_ := [n for n, each in enumerate(ready) if each]:
        chosen = min(open_, key=lambda n: (len(ready[n]) < room[n], ready[n][0][0], -len(ready[n])))
        taken = [heappop(ready[chosen])[1] for _ in range(min(len(ready[chosen]), room[chosen]))]
        turns.append((chosen, len(order), len(taken)))
        order += taken
        for each in (each for number in taken for each in followers[number]):
            awaited[each] -= 1
            if not awaited[each]:
                heappush(ready[kind[each]], (-behind[each], each))
    return order, turns
