import itertools
import random
import time

import numpy as np
import pytest

from optevo.dsl.algebra.counterexample import find_counterexample
from optevo.dsl.algebra.numeric import Scenario, split, updates
from optevo.dsl.algebra.proof import proved
from optevo.dsl.algebra.same import same
from optevo.dsl.analysis import deadline
from optevo.dsl.library import built_in
from optevo.dsl.ops import OP_SETS
from optevo.dsl.printer import source
from tests.support.programs import case, mutant, random_programs, rule

ONE, TWO = "m, lr", "m, v, lr"


def pair(a, b):
    return [rule(*each) if isinstance(each, tuple) else rule(each, "step, lr") for each in (a, b)]


def test_the_cases():
    assert same(case("same-a"), case("same-b")).verdict == "equivalent"
    assert same(case("same-a"), case("late-difference")).verdict == "different"


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("(g + w) * (g - w)", "g * g - w * w"),
        ("tanh(square(g + 1))", "tanh(g * g + 2 * g + 1)"),
        ("g / (abs(w) + 1) + 1", "(g + abs(w) + 1) / (1 + abs(w))"),
        ("expm1(g)", "exp(g) - 1"),
        ("norm(g * -3)", "3 * norm(g)"),
        ("sign(exp(g)) * w", "w"),
        ("g / 3 / 7", "g * 0.04761905"),
        (("g * lr", "lr=0.1"), ("g * lr * 0.5", "lr=0.2")),
        (("m = interp(g, m, 0.9); m, m", ONE), ("m = g + 0.9 * m; m * 0.1, m", ONE)),
        (("m = m + g * g; abs(m), m", ONE), ("m = m + g * g; m, m", ONE)),
        (
            ("m = interp(g, interp(g, m, 0.87654321), 1.1399123); sign(m), m", ONE),
            ("m = interp(g, m, 0.9991824); sign(m), m", ONE),
        ),
        (("m * (v + 1), g, w", TWO), ("v * m + v, w, g", TWO)),
    ],
)
def test_equivalent(a, b):
    assert same(*pair(a, b)).verdict == same(*pair(b, a)).verdict == "equivalent"


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("g / g", "g * 0 + 1"),
        ("g * w / w", "g"),
        ("sqrt(g * g)", "g"),
        ("g + 0 * arcsin(g)", "g"),
        ("tanh(2 * log(w) - log(w))", "tanh(log(w))"),
        ("g / (abs(g) + 1e-12)", "sign(g)"),
        ("min(g, 1e6)", "g"),
        ("g * min(lr, 5)", "g * lr"),
        ("g * max(lr, 0.01)", "g * lr"),
        ("g * min(step, 20000)", "g * step"),
        ("g * 0.1", "g * 0.10001"),
        ("norm(g)", "global_norm(g)"),
        ("row_mean(g)", "column_mean(g)"),
        (("g * lr", "lr=0.1"), ("g * lr", "lr=0.2")),
        (("g + w * c", "*, c=0.0"), ("g + w * c", "*, c=0.001")),
        (("m = m + 1; g * min(m, 1000), m", ONE), ("m = m + 1; g * m, m", ONE)),
        (("m = m + g; abs(m), m", ONE), ("m = m + g; m, m", ONE)),
        (("m, g", ONE), ("v, g, m", TWO)),
        (("m = interp(g, m, 0.999); m, m", ONE), ("m = g * 0.001 + m * 0.99905; m, m", ONE)),
    ],
)
def test_different_with_a_counterexample_that_replays(a, b):
    programs = pair(a, b)
    found = same(*programs).counterexample
    with np.errstate(all="ignore"):
        results = [updates(each, found.scenario)[-1, found.element] for each in programs]
    np.testing.assert_allclose(results, found.results)
    assert not np.isclose(*results, rtol=1e-6, atol=0, equal_nan=True)


@pytest.mark.parametrize("ticks", [0, 100, 3000, 20_000])
def test_every_stage_gives_up_at_the_time_limit(monkeypatch, ticks):
    """The clock stands still for so many readings, and then the time is over."""
    readings = itertools.count()
    monkeypatch.setattr(time, "monotonic", lambda: 0)
    monkeypatch.setattr(deadline, "monotonic", lambda: 21 * (next(readings) >= ticks))
    chain = "m = m + g; " + "m = tanh(m); " * 10
    comparison = same(rule(f"{chain}sign(tanh(m)), m", ONE), rule(f"{chain}sign(m), m", ONE))
    assert str(comparison) == "undecided: no proof or counterexample within 20 seconds"
    assert next(readings) <= ticks + 2


def test_a_counterexample_is_printed_in_full():
    comparison = same(rule("min(g, 50)"), rule("g"))
    (step,) = comparison.as_json()["counterexample"]["steps"][-1:]
    ((g,),) = step["gradients"]
    assert g > 50
    assert f"g = {g}" in str(comparison)
    assert f"is 50 against {g:g}" in str(comparison)


def test_a_small_change_behind_a_sign_is_found():
    lion = built_in("lion")
    assert same(lion, lion.with_constants(b2=0.991)).verdict == "different"


def test_neighbouring_float32_numbers_are_not_proved_the_same():
    assert same(rule("g * 0.9"), rule("g * 0.90000004")).verdict == "undecided"


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("square(sin(g)) + square(cos(g))", "g * 0 + 1"),
        ("sign(tanh(g) - sinh(g) / cosh(g))", "g * 0"),
        ("norm(sign(exp(g) * exp(w) - exp(g + w)))", "g * 0"),
        ("max(g, w)", "(g + w + abs(g - w)) / 2"),
        ("sign(tanh(g))", "sign(g)"),
        ("sign(exp(-g * g) * exp(-w * w))", "sign(exp2(g / (abs(g) + 1)))"),
        ("(tan(g) + 1e20) - 1e20", "sin(g) / cos(g)"),
    ],
)
def test_rounding_noise_and_underflow_are_no_counterexample(a, b):
    assert find_counterexample(*pair(a, b)) is None


def test_no_proof_for_mutants_that_behave_differently_and_no_counterexample_for_proved_ones():
    rng, draws = random.Random(0), np.random.default_rng(0)
    sizes = 10.0 ** draws.integers(-3, 1, 15)
    scenario = Scenario(
        ((3, 4), (3,)), *draws.normal(size=(2, 8, 15)) * sizes, np.linspace(1, 0, 8)
    )
    proofs = []
    for parent in random_programs(80, 2, OP_SETS["paper"]):
        child = mutant(parent, rng, OP_SETS["paper"])
        proofs.append(proved(parent, child, 120))
        if proofs[-1]:
            with np.errstate(all="ignore"):
                a, b = updates(parent, scenario), updates(child, scenario)
            np.testing.assert_allclose(a, b, 1e-4, 1e-12, err_msg=source(parent) + source(child))
            assert find_counterexample(parent, child, long=False) is None
    assert 5 < sum(proofs) < 60


def test_the_numpy_run_is_adam():
    gradients = np.random.default_rng(0).normal(size=(3, 8))
    rows = updates(built_in("adam"), Scenario(((2, 3), (2,)), 0 * gradients, gradients, np.ones(3)))
    m = v = 0
    for step, (g, row) in enumerate(zip(gradients, rows, strict=True), 1):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        expected = 1e-3 * m / (1 - 0.9**step) / (np.sqrt(v / (1 - 0.999**step)) + 1e-8)
        np.testing.assert_allclose(row, expected)
    assert [each.shape for each in split(rows[0], ((2, 3), (2,)))] == [(2, 3), (2,)]
