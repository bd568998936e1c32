import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from optevo.dsl.algebra.counterexample import find_counterexample
from optevo.dsl.algebra.exact import simplify_exact
from optevo.dsl.algebra.numeric import Scenario, updates
from optevo.dsl.algebra.same import same
from optevo.dsl.analysis.prune import prune
from optevo.dsl.library import built_in
from optevo.dsl.ops import OP_SETS, OPS
from optevo.dsl.parsing.parser import parse
from optevo.dsl.printer import source
from optevo.dsl.program import Statement
from optevo.dsl.rewrite import inline_constants
from tests.support.programs import case, program_using, random_programs, rule

PATIENT = 120.0


def simplified(program):
    return simplify_exact(program, PATIENT)


def body(program):
    return "; ".join(line.strip() for line in source(program).partition("):\n")[2].splitlines())


def behaviour(program):
    rng = np.random.default_rng(7)
    weights, gradients = rng.normal(0, 0.3, (2, 5, 15))
    with np.errstate(all="ignore"):
        return updates(
            program, Scenario(((3, 4), (3,)), weights, gradients, np.linspace(1, 0.2, 5))
        )


def test_the_raw_discovery_shows_a_sign_and_two_interpolations_of_the_old_slot():
    program = simplified(case("raw-discovery"))
    (slot,) = program.slots
    mixes = [line.operands for line in program.statements if line.op == "interpolate"]
    assert [mix[1:] for mix in mixes] == [(slot, 0.9), (slot, pytest.approx(0.99822, abs=1e-6))]
    assert "(sign(t3) + w * 0.46019784) * 0.00021717617 * lr" in source(program)
    assert same(case("raw-discovery"), program).verdict == "equivalent"


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("g / abs(g)", "sign(g)"),
        ("(g + w) / sqrt(square(w + g))", "sign(g + w)"),
        ("g / abs(g + w) + w / abs(g + w)", "sign(g + w)"),
        ("sign(g * 3)", "sign(g)"),
        ("sqrt(g) * sqrt(g)", "abs(g)"),
        ("cbrt(g) * cbrt(g) * cbrt(g) + w", "g + w"),
        ("g * 2 * 3 / 4", "g * 1.5"),
        ("g * sqrt(4) + g", "g * 3.0"),
        ("0.25 * g + 0.75 * w", "interp(g, w, 0.75)"),
        ("g + lr * (w - g)", "interp(g, w, lr)"),
        ("g * minimum(1, 2 / sqrt(dot(g, g)))", "clip(g, 2.0)"),
        ("dot(g, w) / (global_norm(w) * global_norm(g))", "cosine_sim(g, w)"),
        ("exp(g) - 1", "expm1(g)"),
        ("log(1 + g * g)", "log1p(g * g)"),
        ("cos(-g)", "cos(g)"),
        ("tan(arctan(g)) + log(exp(w))", "g + w"),
        ("max(g * g, 0)", "g * g"),
        ("(g + w) * (g - w) + w * w", "square(g)"),
        ("g * g + 2 * g * w + w * w", "square(w + g)"),
        ("g * (abs(w) + 1) / (1 + abs(w)) + w", "g + w"),
        ("mean(g * 2) / 2", "mean(g)"),
        ("tanh(g) * lr * 0.01 + w * lr * 0.001", "(tanh(g) + w * 0.1) * 0.01 * lr"),
    ],
)
def test_rewrites(written, expected):
    assert body(simplified(rule(written, "lr"))) == f"update = {expected}; return update"


@pytest.mark.parametrize(
    "written",
    ["g / g", "g * w / w", "sin(arcsin(g))", "g + 0 * log(w)", "exp(log(g))", "(g ** 0.5) ** 2"],
)
def test_guards_and_domains_are_kept(written):
    program = rule(written)
    weights, gradients = np.array([[[0.0, 1, -2, 3]], [[2.0, 0, -0.5, -3]]])
    scenario = Scenario(((4,),), weights, gradients, np.ones(1))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            updates(simplified(program), scenario), updates(program, scenario)
        )


def test_slots_that_are_zero_or_copies_go():
    program = rule(
        "a = interp(g, a, 0.9); b = 0.9 * b + g * 0.2; z = z * g; tanh(a) + b + z, a, b, z",
        "a, b, z",
    )
    assert len(simplified(program).slots) == 1


def test_merged_constants_are_proved_although_they_were_rounded():
    program = rule(
        "c = interp(g, m, 0.87654321); m = interp(g, c, 1.1399123); sign(c) * lr, m", "m, lr"
    )
    assert "interp(g, m, 0.9991823)" in source(simplified(program))


def test_named_constants_are_never_folded():
    program = rule("g * one * 2 * 3 + w * zero", "*, one=1.0, zero=0.0")
    result = simplified(program)
    assert len(result.statements) == 4
    assert result.constants == program.constants
    others = {"one": 0.3, "zero": 0.7}
    np.testing.assert_allclose(
        behaviour(result.with_constants(**others)), behaviour(program.with_constants(**others))
    )


def test_a_shorter_form_that_would_cancel_in_float32_is_refused():
    program = rule("s = sign(norm(w)); s * norm(g) * 1e-6 + (1 - s)")
    assert "1.0 - " in source(simplified(program))


@pytest.mark.parametrize("name", ["adamw", "lion", "nesterov", "shampoo"])
def test_a_plain_built_in_is_left_as_written(name):
    assert simplified(built_in(name)) == built_in(name)


@pytest.mark.parametrize("name", ["lion", "adamw", "rmsprop"])
def test_neutral_padding_comes_off(name):
    rng, plain = random.Random(name), inline_constants(built_in(name))
    pads = [
        [("multiply", 4.0), ("divide", 4.0)],
        [("add", plain.weights), ("subtract", plain.weights)],
        [("negative",), ("multiply", -1.0)],
        [("arcsinh",), ("sinh",)],
        [("cube",), ("cbrt",)],
    ]
    statements = []
    for line in plain.statements:
        pad = rng.choice(pads) if rng.random() < 0.6 else []
        statements += [line, *(Statement(line[0], op, (line[0], *x)) for op, *x in pad)]
    assert len(statements) > len(plain.statements)
    result = simplified(replace(plain, statements=tuple(statements)))
    assert len(result.statements) <= len(plain.statements)


def test_without_time_the_pruned_program_comes_back_in_any_thread():
    program = case("raw-discovery")
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(simplify_exact, program, 0.0).result() == prune(program)
        assert pool.submit(simplified, program).result() == simplified(program)


@pytest.mark.parametrize("line", ["x = square(x + w) * 1.1", "x = x * x * 1.0000001"])
def test_a_program_that_would_swell_when_multiplied_out(line):
    program = rule("; ".join(["x = g", *[line] * 40, "x"]))
    assert len(simplify_exact(program, 0.5).statements) <= len(program.statements)


def test_every_op_keeps_its_behaviour():
    for program in map(program_using, OPS):
        np.testing.assert_allclose(behaviour(simplified(program)), behaviour(program), 1e-5, 1e-9)


def test_random_programs_keep_their_behaviour_and_never_grow():
    saved = 0
    for index, program in enumerate(random_programs(30, 1, OP_SETS["paper"])):
        program = inline_constants(program) if index % 2 else program
        result = simplified(program)
        assert parse(str(result)).statements == result.statements
        assert len(result.statements) <= len(prune(program).statements)
        assert find_counterexample(program, result, long=False) is None, source(program)
        saved += len(prune(program).statements) - len(result.statements)
    assert saved > 10
