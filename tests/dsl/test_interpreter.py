"""Whole programs over several steps: the interpreter, the traced path and the reference agree."""

from random import Random

import numpy as np
import pytest

from optevo.dsl.analysis.prune import prune
from optevo.dsl.engines.bytecode import Capacity
from optevo.dsl.engines.encoder import encode
from optevo.dsl.library import BUILT_IN, built_in
from optevo.dsl.ops import OP_SETS, OPS
from optevo.dsl.tensors import Tensor
from tests.support import reference
from tests.support.engines import TENSORS, problem, run_interpreted, run_traced
from tests.support.programs import case, mutant, program_using, random_programs, rule

LAYOUTS = tuple(map(Tensor.of_shape, TENSORS))
# Sums of several, since the inverse root of a singular factor is mostly rounding.
LEFT, RIGHT = (f"({f}(g) + {f}(w) + {f}(cos(g)))" for f in ("left_gram", "right_gram"))
AWKWARD = {
    "no update": ("0", ""),
    "a number": ("0.25", ""),
    "the weights": ("w", ""),
    "swapped slots": ("a = a + g; b - a * 0.5, b, a", "a, b"),
    "rotated slots": ("a + 2 * b + 3 * c, g, a, b", "a, b, c"),
    "slots hold inputs": ("a - b + c * d, w, g, lr, step", "a, b, c, d, step, lr=0.5"),
    "slots hold numbers": ("a * g + b, 2, k", "a, b, *, k=0.25"),
    "a slot holds itself": ("a + g, a", "a"),
    "one value in all slots": ("x = a * b + g; x, x, x", "a, b"),
    "a slot is read after its next value": ("x = tanh(a + g); y = sin(x) * a; y, x", "a"),
    "a scaled slot": ("x = a * 0.5 + 1; x * g, x + g * 0", "a"),
    "swapped scalars": ("a = a + dot(g, w); g * b, b, a", "a, b"),
    "scalars that follow rows": ("x = g / global_norm(g + a); x * b, dot(x, w), a", "a, b"),
    "per-tensor slot": ("a = interp(rms(g), a, 0.5); g / a, a", "a"),
    "a row slot takes a scalar": ("a + b, row_mean(g) + b, dot(g, w) * 0.1", "a, b"),
    "row and column slots": ("a * b, a + row_mean(g), b - column_mean(g)", "a, b"),
    "overwritten inputs": ("w = w * g; g = g + w; lr = lr * 2; g * lr", "lr=0.1"),
    "a shifted row is scaled": ("((g + 1) * lr + 2) / lr - 3", "lr=0.5"),
    "factors of the step before": (f"precondition(g, l, r), {LEFT}, {RIGHT}", "l, r"),
    "swapped factors": (
        f"a = a * 0.5 + {LEFT}; precondition(w, b / 2, {RIGHT}), b, a",
        "a, b",
    ),
    "a factor is read after its next value": (
        f"x = l + {LEFT}; y = precondition(g, l * lr, {RIGHT}); y, x",
        "l, lr=0.3",
    ),
}


def assert_paths_agree(program, weights, gradients):
    wanted = reference.expected(program, weights, gradients)
    assert wanted.admits(run_interpreted(program, weights, gradients)), str(program)
    assert wanted.admits(run_traced(program, weights, gradients)), str(program)
    return wanted.decided


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_uses_of_registers(name):
    assert assert_paths_agree(rule(*AWKWARD[name]), *problem(0, [1.0] * 5)) > 0.9


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_ins(name):
    program = built_in(name).with_constants(lr=0.1)
    assert assert_paths_agree(program, *problem(1, [1.0, 0.1, 1.0])) > 0.3


def test_the_raw_discovery_runs_as_written():
    assert assert_paths_agree(case("raw-discovery"), *problem(2)) == 1


def test_random_programs_across_all_ops():
    # Chance alone would miss some ops, and seldom gives one the factors that it needs.
    programs = random_programs(110, seed=0)
    used = {line.op for each in programs for line in prune(each).statements}
    rare = [name for name in OPS if name not in used]
    seeded = [mutant(program_using(name), Random(seed)) for name in rare for seed in range(3)]
    programs = [each.with_constants(lr=0.1) for each in programs + seeded]
    decided = [assert_paths_agree(each, *problem(n)) for n, each in enumerate(programs)]
    assert np.mean(decided) > 0.7
    assert {line.op for each in programs for line in prune(each).statements} == set(OPS)


def test_a_program_past_the_default_capacity():
    # Thirty rows are live at once, and each has ten numbers of its own.
    terms = [" + ".join(f"sin(g * {n + k / 10}) / 9" for k in range(10)) for n in range(30)]
    lines = [f"x{n} = {term}" for n, term in enumerate(terms)]
    program = rule("; ".join([*lines, " + ".join(f"x{n} * x{29 - n}" for n in range(30))]))
    capacity, default = encode(program, LAYOUTS)[1], Capacity()
    assert capacity.instructions > default.instructions
    assert capacity.small > default.small
    assert capacity.rows > default.rows
    weights, gradients = problem(3, [0.3, 0.3])
    wanted = reference.trajectory(program, weights, gradients)
    np.testing.assert_allclose(run_interpreted(program, weights, gradients), wanted, atol=1e-4)


def test_programs_without_factors_share_the_default_capacity():
    programs = random_programs(200, seed=1, ops=OP_SETS["paper"])
    programs += [built_in("cub"), built_in("adafactor")]
    assert {encode(program, LAYOUTS)[1] for program in programs} == {Capacity()}
