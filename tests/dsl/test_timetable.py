"""The order in which a GPU runs many programs' instructions, on registers that hold symbols."""

import numpy as np
import pytest

import optevo
from optevo.dsl.engines import bytecode
from optevo.dsl.engines.bytecode import Unit, bank_of
from optevo.dsl.engines.encoder import encode
from optevo.dsl.engines.timetable import kinds, timetable
from optevo.dsl.library import BUILT_IN
from optevo.dsl.tensors import Tensor
from tests.support.programs import random_programs

TENSORS = Tensor.of_shape((4, 3)), Tensor.of_shape((3,))
CAPACITY = encode(optevo.load("adamw"), TENSORS, True)[1]
SIZES = CAPACITY.small, CAPACITY.factors, CAPACITY.factors, CAPACITY.rows


def codes(programs):
    found = (encode(each, TENSORS, True) for each in programs)
    return [code.instructions for code, capacity in found if capacity == CAPACITY]


def effect(line, registers, place=0):
    """The register that a line writes, and a hash of all that its value comes from."""
    unit = min(Unit(line[0]), Unit.ROW)
    read = []
    for n, shape in enumerate(bytecode.forms(unit, CAPACITY)[line[1]].operands):
        register, scale, offset = line[3 + 3 * n : 6 + 3 * n]
        read.append((bank := bank_of(shape), register))
        read += [(Unit.SMALL, scale), (Unit.SMALL, offset)] * (bank is not Unit.SMALL)
    read = [(bank, number + place * SIZES[bank]) for bank, number in read]
    value = hash((unit, line[1], *(registers.get(each, each) for each in read)))
    return (unit, line[2] + place * SIZES[unit]), value


@pytest.mark.parametrize("room", [1, 3, 1000])
def test_turns_compute_what_each_program_does_in_its_own_order(room):
    programs = codes([*map(optevo.load, BUILT_IN), *random_programs(60, seed=room)])
    expected, found = {}, {}
    for place, lines in enumerate(programs):
        for line in lines[lines[:, 0] < Unit.JUMP].tolist():
            expected.update([effect(line, expected, place)])
    table = timetable(programs, CAPACITY, [room] * len(kinds(CAPACITY)))
    for kind, first, count in table.turns.tolist():
        lines = table.lines[first : first + count].tolist()
        unit, branches = kinds(CAPACITY)[kind]
        assert 0 < count <= room
        assert all(min(line[0], Unit.ROW) == unit and line[1] in branches for line in lines)
        found.update([effect(line, found) for line in lines])
    assert len(programs) > 40 and found == expected


def test_copies_of_a_program_take_no_more_turns_than_it_does():
    [lynx], room = codes([optevo.load("lynx")]), [10_000] * len(kinds(CAPACITY))
    alone, many = (timetable([lynx] * n, CAPACITY, room) for n in (1, 100))
    assert many.length == alone.length < np.sum(lynx[:, 0] < Unit.JUMP)
