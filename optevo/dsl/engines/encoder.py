"""Fits a program's instructions into few registers, and packs them into arrays."""

from functools import cache, lru_cache
from itertools import groupby
from math import prod

import numpy as np

from optevo.dsl.engines import bytecode
from optevo.dsl.engines.assembler import assemble
from optevo.dsl.engines.assembly import Assembly, Instruction, Small, Value, View
from optevo.dsl.engines.bytecode import BANKS, COPY, SELECT, Bytecode, Capacity, Form, Unit
from optevo.dsl.engines.fusion import fused
from optevo.dsl.program import Program
from optevo.dsl.tensors import Tensor


@lru_cache(maxsize=8)
def encode(
    program: Program, tensors: tuple[Tensor, ...], widest: bool = False
) -> tuple[Bytecode, Capacity]:
    """The bytecode, and the capacity it needs: one of a few, for all but huge programs.

    With `widest` it is one that runs any program, or any that factorizes nothing.
    """
    assembly = assemble(program, tensors)
    if extended := widest or _is_extended(assembly):
        assembly.instructions = fused(assembly)
    places, moves = _allocate(assembly)
    instructions = sorted(assembly.instructions, key=lambda each: (each.segment, each.unit)) + moves
    factors = widest or any(each.bank in (Unit.LEFT, Unit.RIGHT) for each in instructions)
    factorizes = not extended or any(x.form.op.name in bytecode.FACTORIZING for x in instructions)
    branches = _branch_numbers(Capacity(factors=factors, extended=extended, factorizes=factorizes))
    numbers: dict[float, int] = {}

    def small(value: Small | float) -> int:
        if isinstance(value, Small):
            return value.register
        return numbers.setdefault(value, assembly.small_registers + len(numbers))

    def fields(value: Value) -> list[int]:
        if isinstance(value, View):
            return [places[value.register], small(value.scale), small(value.offset)]
        return [small(value), 0, 0]

    def line(head: list[int], mask: Small | float) -> list[int]:
        return [*head, *[0] * (bytecode.MASK - len(head)), small(mask)]

    def condition_of(each: Instruction) -> Value:
        """A choice that overwrites its second side has nothing to do unless the first is taken."""
        if (kept := _kept(each)) is not None and places[kept] == places[each.target]:
            return each.operands[0]
        return assembly.conditions[each.segment]

    lines: list[list[int]] = []
    for condition, group in groupby(instructions, condition_of):
        run = list(group)
        if isinstance(condition, Small):
            lines.append(line([Unit.JUMP, 0, len(lines) + 1 + len(run)], condition))
        for each in run:
            target = each.target if each.unit is Unit.SMALL else places[each.target]
            operands = [number for operand in each.operands for number in fields(operand)]
            head = [each.unit, branches[each.unit, each.form], target, *operands]
            lines.append(line(head, each.mask))

    def registers(*banks: Unit) -> int:
        return max((places[x.target] + 1 for x in instructions if x.bank in banks), default=0)

    smalls = assembly.small_registers + len(numbers)
    sides = max(registers(Unit.LEFT, Unit.RIGHT), int(widest))
    needed = len(lines) + 1, smalls, sides, registers(Unit.ROW)
    capacity = Capacity._make([*map(_rounded_up, Capacity(), needed), extended, factorizes])
    packed = np.full((capacity.instructions, bytecode.INSTRUCTION_WIDTH), Unit.END, np.int32)
    packed[: len(lines)] = lines
    start = np.zeros((capacity.small, len(tensors)), np.float32)
    start[list(numbers.values())] = np.array(list(numbers))[:, None]
    for preset, register in assembly.presets.items():
        start[register.register] = preset
    order = bytecode.order_of(tensors, extended=extended)
    layers = np.repeat(order, [prod(tensors[n].stack) for n in order])
    return Bytecode(packed, start[:, layers], np.int32(places[assembly.scored])), capacity


def _is_extended(assembly: Assembly) -> bool:
    basic = _branch_numbers(Capacity(factors=1))
    lazy = any(each.mask != 1 for each in assembly.instructions) or {*assembly.conditions} != {1}
    new = any((each.unit, each.form) not in basic for each in assembly.instructions)
    return lazy or new or assembly.scored != bytecode.WEIGHTS_ROW


@cache
def _branch_numbers(capacity: Capacity) -> dict[tuple[Unit, Form], int]:
    return {
        (unit, form): number
        for unit in (*BANKS, *[Unit.PART] * capacity.extended)
        for number, form in enumerate(bytecode.forms(unit, capacity))
    }


def _allocate(assembly: Assembly) -> tuple[dict[int, int], list[Instruction]]:
    """Where each row and factor lives, and the moves that close a step."""
    end = len(assembly.instructions)
    last_read = {
        operand.register: position
        for position, each in enumerate(assembly.instructions)
        for operand in each.operands
        if isinstance(operand, View)
    }
    homes = {value.register: home for home, value in assembly.carried.items()}
    places: dict[int, int] = {}
    held: dict[Unit, list[int]] = {bank: [] for bank in BANKS}
    """For each place in a bank, the position until which it is in use."""
    for view in assembly.inputs:
        places[view.register] = len(held[view.bank])
        held[view.bank].append(end)
    busy = {
        (view.bank, places[view.register]): last_read.get(view.register, 0)
        for view in assembly.inputs
    }
    """For the place of each input, until when it cannot take the input's next value."""

    moves = []
    for position, each in enumerate(assembly.instructions):
        if each.bank is Unit.SMALL:
            continue
        home, bank, kept = homes.get(each.target), held[each.bank], _kept(each)
        if home and busy[each.bank, places[home.register]] <= position:
            places[each.target] = places[home.register]
            continue
        place = next((n for n, until in enumerate(bank) if until <= position), len(bank))
        until = end if home else last_read.get(each.target, position)
        if kept is not None and last_read[kept] == position and not home and kept not in homes:
            place = places[kept]
            busy[each.bank, place] = until
            until = max(until, bank[place])
        bank[place : place + 1] = [until]
        places[each.target] = place
        if home:
            moved = View(each.bank, each.target)
            moves.append(
                Instruction(each.bank, Form(COPY, (moved.shape,)), home.register, (moved,), 0)
            )
    return places, moves


def _kept(instruction: Instruction) -> int | None:
    """The register that a choice passes on unchanged where its condition is 0."""
    last = instruction.operands[-1]
    chooses = instruction.form.op is SELECT
    return last.register if chooses and isinstance(last, View) and last.is_plain else None


def _rounded_up(size: int, needed: int) -> int:
    while size < needed:
        size = max(4 * size, 8)
    return size
