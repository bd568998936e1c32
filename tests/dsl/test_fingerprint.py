"""The fingerprint merges what it should, and nothing that behaves differently."""

import os
import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from optevo.dsl.analysis.fingerprint import FINGERPRINT_VERSION, fingerprint
from optevo.dsl.library import BUILT_IN, built_in
from optevo.dsl.ops import OPS, Fact
from optevo.dsl.program import EVAL_WEIGHTS, Statement
from optevo.dsl.rewrite import single_assignment
from tests.support import reference
from tests.support.engines import problem
from tests.support.programs import case, merged_mutants, random_programs, rule

PROBES = [
    problem(0, [0.2, 0.2, 0.2, 0.2], [(2, 3), (3,)]),
    problem(1, [300, 300, 1, 1], [(2, 3), (3,)]),
    problem(2, [0, 0, 1, 0], [(2, 3), (3,)]),
]
SAME = [
    ("g + w", "w + g"),
    ("g * w", "w * g"),
    ("max(g, w) + min(g, 1)", "min(1, g) + maximum(w, g)"),
    ("dot(g, w) * cosine_sim(g, w)", "cosine_sim(w, g) * dot(w, g)"),
    ("(g + w) + sin(g)", "g + (sin(g) + w)"),
    ("a = sin(g); b = cos(w); a - b", "b = cos(w); a = sin(g); a - b"),
    ("a = sin(g); a + cos(a)", "sin(g) + cos(sin(g))"),
    ("a = log(w); a = arcsin(a); g", "g"),
    ("g * (2 * 3 + cos(0))", "g * 7"),
    ("g * 0.1", "g * 0.10000000149011612"),
    ("g + get_eps()", "g + 1e-8"),
    ("g * 1", "identity(g) + 0"),
    ("log(g) * 1", "log(g)"),
    ("g * g", "square(g)"),
    ("g ** 3", "cube(g)"),
    ("g / abs(g)", "sign(g)"),
    ("(g + w) / sqrt(square(g + w))", "sign(w + g)"),
    ("arcsin(g) / abs(arcsin(g))", "sign(arcsin(g))"),
    ("-(-g)", "g"),
    ("tanh(-g) * cos(-w)", "-tanh(g) * cos(w)"),
    ("g - g + w * 0", "0"),
    ("interp(g, w, 0.9)", "0.1 * g + 0.9 * w"),
    ("is_matrix(g)", "is_matrix(w)"),
    ("(g / (1 - 0.9 ** step)) * 0 + step ** -0.5 * 0", "0"),
]
DIFFERENT = [
    ("g / g", "1"),
    ("g * w / w", "g"),
    ("sqrt(g * g)", "g"),
    ("square(sqrt(g))", "g"),
    ("exp(log(g))", "g"),
    ("g ** 0.5", "sqrt(g)"),
    ("g ** -1", "1 / g"),
    ("norm(g)", "global_norm(g)"),
    ("row_mean(g)", "column_mean(g)"),
    ("g * 0.1", "g * 0.10000001"),
    ("g + 1e-30", "g"),
    ("arcsin(g) * 0", "0"),
    ("arcsin(g) - arcsin(g)", "0"),
    ("arcsin(g) / 0", "arcsin(g) * 0"),
    ("arcsin(w * 9) / g", "arcsin(w * 9) * (1 / g)"),
    ("1 / (1 / log(g))", "log(g)"),
    ("log(g) / abs(log(g))", "sign(log(g))"),
    ("tanh(2 * log(g) - log(g))", "tanh(log(g))"),
    ("sign(log(g) * g)", "sign(log(g)) * sign(g)"),
    ("sign(0.1 * g + 0.2 * g - 0.3 * g)", "sign(g)"),
]
SAME_WITH_SLOTS = [
    ("a = a + g; b = b * 0.5 + w; a * b, a, b", "b = b + g; a = a * 0.5 + w; a * b, a, b"),
    ("a = a + g; a, a, tanh(b + w)", "a = a + g; a, a, b"),
    ("a = a + g; b = b + g; a * b, a, b", "a = a + g; a * a, a, 0"),
    ("g + a, a * g, sin(b)", "g, a, b"),
    ("a + (b - b), g, b + w", "b, w, g"),
]
DIFFERENT_WITH_SLOTS = [
    ("a = a + g; a, a, b", "a, a + g, b"),
    ("a, b, g", "a, g, g"),
    ("a - b, b + g, a", "a - b, a + g, b"),
    ("a - b, a + g, b * 0.5 + g", "0, a, b"),
    ("g + a, cos(a), b", "g, a, b"),
    ("g + a * 0, b, arcsin(g)", "g, a, b"),
    ("a / abs(a), b, log(g)", "sign(a), b, log(g)"),
]


def behave_alike(first, second):
    return all(
        reference.expected(first, *probe).admits(reference.trajectory(second, *probe))
        or reference.expected(second, *probe).decided == 0
        for probe in PROBES
    )


@pytest.mark.parametrize(("first", "second"), SAME)
def test_merges(first, second):
    first, second = rule(first, "step"), rule(second, "step")
    assert fingerprint(first) == fingerprint(second)
    assert behave_alike(first, second)


@pytest.mark.parametrize(("first", "second"), DIFFERENT)
def test_keeps_apart(first, second):
    assert fingerprint(rule(first)) != fingerprint(rule(second))


@pytest.mark.parametrize(("first", "second"), SAME_WITH_SLOTS)
def test_merges_slots(first, second):
    first, second = rule(first, "a, b"), rule(second, "a, b")
    assert fingerprint(first) == fingerprint(second)
    assert behave_alike(first, second)


@pytest.mark.parametrize(("first", "second"), DIFFERENT_WITH_SLOTS)
def test_keeps_slots_apart(first, second):
    first, second = rule(first, "a, b"), rule(second, "a, b")
    assert fingerprint(first) != fingerprint(second)
    assert not behave_alike(first, second)


def test_defaults_count():
    lion = built_in("lion")
    variants = [lion, lion.with_constants(lr=2e-4), lion.with_constants(b1=0.91)]
    assert len({*map(fingerprint, variants)}) == 3
    undecayed = built_in("adamw").with_constants(weight_decay=0)
    assert fingerprint(undecayed) == fingerprint(built_in("adam"))
    assert len({fingerprint(built_in(name)) for name in BUILT_IN}) == len(BUILT_IN)


def test_the_cases():
    same_a, late = case("same-a"), case("late-difference")
    assert fingerprint(same_a) == fingerprint(case("same-b")) != fingerprint(late)
    small, large = (
        [reference.trajectory(program, *probe) for program in (same_a, late)]
        for probe in PROBES[:2]
    )
    assert np.array_equal(*small)
    assert not np.allclose(*large)


def test_numbers_far_past_float32_raise_nothing():
    grown = ["x = g * 1e38 + w", *["x = x * x * 1e38"] * 40, "sqrt(x + g) / x"]
    shrunk = ["x = g * 1e-38", *["x = x * 1e-38 + x * x"] * 40, "mean(x) / x"]
    assert fingerprint(rule(";".join(grown))) != fingerprint(rule(";".join(shrunk)))


def disguised(program, rng):
    """With other names, and another order of slots, statements and commutative operands."""
    program = single_assignment(program)
    own = [program.weights, program.gradient, *program.slots]
    own += [line.target for line in program.statements]
    names = dict(zip(own, (f"x{n}" for n in rng.sample(range(999), len(own))), strict=True))
    names[EVAL_WEIGHTS] = EVAL_WEIGHTS
    waiting, statements = list(program.statements), []
    while waiting:
        unmade = {line.target for line in waiting}
        line = rng.choice([each for each in waiting if unmade.isdisjoint(each.operands)])
        waiting.remove(line)
        operands = [names.get(each, each) for each in line.operands]
        if Fact.COMMUTATIVE in OPS[line.op].facts:
            rng.shuffle(operands)
        statements.append(Statement(names[line.target], line.op, tuple(operands)))
    order = rng.sample(range(len(program.slots)), len(program.slots))
    returns = [program.returns[0], *(program.returns[1 + n] for n in order)]
    return replace(
        program,
        weights=names[program.weights],
        gradient=names[program.gradient],
        slots=tuple(names[program.slots[n]] for n in order),
        statements=tuple(statements),
        returns=tuple(names.get(name, name) for name in returns),
    )


def test_names_and_order_do_not_count():
    rng = random.Random(0)
    for program in random_programs(300, seed=2):
        assert fingerprint(disguised(program, rng)) == fingerprint(program), str(program)


def test_equal_fingerprints_behave_equally():
    # Small programs over few ops collide often, and these are the ops that the algebra sees into.
    ops = ["add", "subtract", "multiply", "divide", "power", "abs", "sign", "sqrt", "reciprocal"]
    ops += ["negative", "square", "log", "arcsin", "tanh", "mean", "dot", "maximum"]
    parents = [rule("m = m + g; tanh(m), m", "m"), built_in("signum").with_constants(lr=0.1)]
    pairs = merged_mutants(parents, ops, 2500, 4)
    assert len(pairs) > 50
    for first, second in pairs:
        assert behave_alike(first, second), f"{first}\n{second}"


def test_stable_across_processes_and_light_to_import():
    script = """if True:
        import sys
        from optevo.dsl.analysis.fingerprint import fingerprint
        from tests.support.programs import random_programs
        print(*map(fingerprint, random_programs(50, seed=3)), *{"jax", "sympy"} & set(sys.modules))
    """
    environment = os.environ | {"PYTHONHASHSEED": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.split() == list(map(fingerprint, random_programs(50, seed=3)))


def test_stored_fingerprints_stay_valid_within_a_version():
    assert (FINGERPRINT_VERSION, fingerprint(built_in("adamw"))) == (1, "e7ca1e93f20d645ad5d9edad")
