"""Fits a program's instructions into few registers, and packs them into arrays."""

from functools import lru_cache

import numpy as np

from optevo.dsl.analysis.prune import prune
from optevo.dsl.engines.assembler import Assembly, Instruction, Small, Value, View, assemble
from optevo.dsl.engines.bytecode import (
    BRANCHES,
    COPY,
    END,
    INSTRUCTION_WIDTH,
    Bank,
    Bytecode,
    Capacity,
)
from optevo.dsl.program import Program

_BRANCH_NUMBERS = {bank: {op: n for n, op in enumerate(ops)} for bank, ops in BRANCHES.items()}


@lru_cache(maxsize=8)
def encode(program: Program) -> tuple[Bytecode, Capacity]:
    """The bytecode, and the capacity it needs: the default one, for all but huge programs."""
    assembly = assemble(prune(program))
    places, instructions = _allocate(assembly)
    numbers: dict[float, int] = {}

    def small(value: Small | float) -> int:
        if isinstance(value, Small):
            return value.register
        return numbers.setdefault(value, assembly.small_registers + len(numbers))

    def fields(value: Value) -> list[int]:
        if isinstance(value, View):
            return [places[value.register], small(value.scale), small(value.offset)]
        return [small(value), 0, 0]

    lines = []
    for each in sorted(instructions, key=lambda each: (each.segment, each.bank)):
        target = each.target if each.bank is Bank.SMALL else places[each.target]
        line = [each.bank, _BRANCH_NUMBERS[each.bank][each.op], target]
        line += [number for operand in each.operands for number in fields(operand)]
        lines.append(line + [0] * (INSTRUCTION_WIDTH - len(line)))

    def registers(bank: Bank) -> int:
        return max((line[2] + 1 for line in lines if line[0] == bank), default=0)

    smalls = assembly.small_registers + len(numbers)
    needed = Capacity(len(lines) + 1, smalls, registers(Bank.FACTOR), registers(Bank.ROW))
    capacity = Capacity(*map(_rounded_up, Capacity(), needed))
    bytecode = Bytecode(
        np.full((capacity.instructions, INSTRUCTION_WIDTH), END, np.int32),
        np.zeros(capacity.small, np.float32),
    )
    bytecode.instructions[: len(lines)] = lines
    bytecode.small[list(numbers.values())] = list(numbers)
    return bytecode, capacity


def _allocate(assembly: Assembly) -> tuple[dict[int, int], list[Instruction]]:
    """Where each row and factor lives, and the instructions with the closing moves added."""
    instructions = list(assembly.instructions)
    last_read = {}
    for position, instruction in enumerate(instructions):
        for operand in instruction.operands:
            if isinstance(operand, View):
                last_read[operand.register] = position
    homes = {value.register: home for home, value in assembly.carried.items()}
    places: dict[int, int] = {}
    held: dict[Bank, list[int]] = {Bank.FACTOR: [], Bank.ROW: []}
    """For each place in a bank, the position until which it is in use."""
    for view in assembly.inputs:
        places[view.register] = len(held[view.bank])
        held[view.bank].append(len(instructions))

    for position, each in enumerate(assembly.instructions):
        if each.bank is Bank.SMALL:
            continue
        home = homes.get(each.target)
        if home and last_read.get(home.register, 0) <= position:
            places[each.target] = places[home.register]
            continue
        bank = held[each.bank]
        place = next((n for n, until in enumerate(bank) if until <= position), len(bank))
        until = len(assembly.instructions) if home else last_read.get(each.target, position)
        bank[place : place + 1] = [until]
        places[each.target] = place
        if home:
            # A factor's move needs a segment of its own, as the last rows may still read it.
            assembly.segment += each.bank is Bank.FACTOR
            moved = (View(each.bank, each.target),)
            instructions.append(
                Instruction(each.bank, COPY, home.register, moved, assembly.segment)
            )
    return places, instructions


def _rounded_up(size: int, needed: int) -> int:
    while size < needed:
        size = max(4 * size, 8)
    return size
