"""Roles, time, choice, factors and evaluation weights, in fingerprints and in the algebra."""

import numpy as np
import pytest
from matplotlib.mathtext import MathTextParser

from optevo.dsl.algebra.counterexample import find_counterexample
from optevo.dsl.algebra.difference import difference
from optevo.dsl.algebra.exact import simplify_exact
from optevo.dsl.algebra.formula import latex_lines, math_lines
from optevo.dsl.algebra.naming import with_names
from optevo.dsl.algebra.numeric import Scenario, updates
from optevo.dsl.algebra.proof import proved
from optevo.dsl.algebra.relatives import relative
from optevo.dsl.algebra.same import same
from optevo.dsl.analysis.fingerprint import fingerprint
from optevo.dsl.library import built_in
from optevo.dsl.ops import OP_SETS
from optevo.dsl.printer import source
from optevo.dsl.rewrite import inline_constants
from optevo.studies.cuts import cuts
from tests.support import reference
from tests.support.engines import problem
from tests.support.programs import merged_mutants, program_using, rule

NEW_OPS = (*OP_SETS["choice"], *OP_SETS["algebra"])
NEW_RULES = ("muon", "normuon", "soap", "kl_shampoo", "schedule_free_adamw", "mars")
SHAPES, SPECIAL = ((3, 2), (2, 3), (2, 2, 3), (3,)), ("embedding", "head")
AVERAGED = "eval_weights, lr"
ZERO = "l = left_gram(g) * 0; r = right_gram(g) * 0; "


def timed(written):
    return rule(*written) if isinstance(written, tuple) else rule(written, "step, progress, lr")


@pytest.mark.parametrize("op", NEW_OPS)
def test_the_numpy_run_is_the_reference(op):
    program = program_using(op)
    weights, gradients = problem(0, shapes=SHAPES)
    roles = [*SPECIAL, "hidden", "vector"]
    after = reference.trajectory(program, weights, gradients, roles=roles)
    before = np.array([reference.flat(weights), *after[:-1]])
    given = np.array(list(map(reference.flat, gradients)), float)
    with np.errstate(all="ignore"):
        found = updates(program, Scenario(SHAPES, before, given, np.ones(len(given)), SPECIAL))
    np.testing.assert_allclose(found, before - after, rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("g * (g > w)", "(w < g) * g"),
        ("g if step % 2 == 0 else w", "where(0 == remainder(step, 2), g, w)"),
        ("where(2 > 1, g, arcsin(g))", "g"),
        ("where(g, w, w)", "w"),
        ("is_head(g) * g", "g * is_head(w * 2)"),
        ("trace(left_gram(g) * 2)", "2 * trace(left_gram(-g))"),
        ("abs(progress) * g", "g * progress"),
        (("g, w - g", AVERAGED), ("x = -g; g, x + w", AVERAGED)),
    ],
)
def test_one_fingerprint(a, b):
    assert fingerprint(timed(a)) == fingerprint(timed(b))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("where(step % 2, (g + w) * (g - w), 0)", "where(step % 2, g * g - w * w, 0)"),
        ("(1 - progress) * (g + w)", "g + w - g * progress - progress * w"),
        (("g * lr, w - g * lr", AVERAGED), "g * lr"),
    ],
)
def test_proved(a, b):
    assert same(timed(a), timed(b)).verdict == "equivalent"


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("g * (g < 0) + (g < 0)", "g * (g <= 0) + (g <= 0)"),
        ("g * is_embedding(w)", "g * is_head(w)"),
        ("g * is_matrix(w)", "g * (is_matrix(w) - is_head(w))"),
        ("g * is_matrix(w)", "g * (is_matrix(w) - is_embedding(w))"),
        ("where(1, g, 1)", "where(1, w, 1)"),
        ("g * ((step - 1) % 10 == 0)", "g * ((step - 1) % 20 == 0)"),
        ("g * (progress < 0.99)", "g"),
        ("(left_gram(g) * 2) @ w", "2 * (left_gram(g) @ w)"),
        ("(left_gram(g) @ left_gram(w)) @ w", "(left_gram(w) @ left_gram(g)) @ w"),
        ("trace(left_identity(g))", "trace(right_identity(g))"),
        (ZERO + "trace(eigenbasis(l, l))", ZERO + "trace(eigenbasis(r, r))"),
        (("g * (c < 0.1)", "*, c=0.1"), "g"),
        (("g * lr, w", AVERAGED), "g * lr"),
        (("g * lr, w", AVERAGED), ("g * lr, w", "m, lr")),
        (("g * lr, w", AVERAGED), ("g * lr, interp(w, eval_weights, 0.5)", AVERAGED)),
    ],
)
def test_different(a, b):
    assert same(timed(a), timed(b)).verdict == "different"


def test_a_counterexample_says_what_else_it_depends_on():
    assert "tensors: embedding, head, hidden" in str(same(timed("g * is_head(w)"), timed("g * 0")))
    assert "in a run of 6 steps" in str(same(timed("g * progress"), timed("g * 0")))
    assert "the evaluation offset is" in str(same(rule("g, w", AVERAGED), rule("g")))


def test_what_is_merged_or_proved_has_no_counterexample():
    ops = [*NEW_OPS, "add", "multiply", "subtract", "log", "left_gram", "right_gram"]
    parents = [
        rule("f = f + left_gram(g); x = f @ g; x, f", "f"),
        rule(
            "x = where(progress < 0.5, g, w); y = x + eval_weights; x, y", "eval_weights, progress"
        ),
    ]
    pairs = merged_mutants(parents, ops, 600, 3)
    assert len(pairs) > 15
    for first, second in pairs:
        assert find_counterexample(first, second, long=False) is None, f"{first}\n{second}"


def test_simplifying_keeps_the_evaluation_weights_and_sees_through_a_fixed_choice():
    average = "eval_weights = 0.5 * eval_weights + 0.5 * w; "
    program = rule(f"{average}where(1 < 2, g / abs(g), w) * lr, eval_weights", AVERAGED)
    assert source(simplify_exact(program, 120)).splitlines()[2:] == [
        "    eval_weights = interp(w, eval_weights, 0.5)",
        "    update = sign(g) * lr",
        "    return update, eval_weights",
    ]


@pytest.mark.parametrize("name", NEW_RULES)
def test_the_built_ins_survive_simplifying_and_naming(name):
    program = inline_constants(built_in(name))
    named = with_names(simplify_exact(program, 0.5))
    assert proved(program, named, 120)
    assert 10 not in dict(named.constants).values()
    assert all(MathTextParser("path").parse(f"${x}$").width for x in latex_lines(built_in(name)))


def test_a_cut_keeps_the_evaluation_weights():
    average = "eval_weights = interp(w, eval_weights, 0.9); "
    program = rule(f"{average}tanh(g) * lr, eval_weights", AVERAGED)
    assert [each.description for each in cuts(program, program)] == ["drop tanh"]


def test_a_difference_shows_the_evaluation_weights():
    found = difference(rule("g, w - g * 2", AVERAGED), rule("g"))
    assert (found.slots_removed, found.equivalent) == (("eval_weights",), False)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("g * (g >= w)", "g_t [g_t ≥ w_{t-1}]"),
        ("(step - 1) % 10 + step % (2 * lr)", "(((t - 1) mod 10) + (t mod (2 η_t)))"),
        ("g if progress < 0.5 else w", "where([τ_t < 0.5], g_t, w_{t-1})"),
        ("left_identity(g).T @ (g * 2) @ right_identity(g)", "Iᵀ \u00d7 (2 g_t) \u00d7 I"),
        ("lr * (left_identity(g) @ g)", "η_t (I \u00d7 g_t)"),
    ],
)
def test_formulas(written, expected):
    assert math_lines(timed(written))[-1] == f"w_t = w_{{t-1}} - {expected}"


@pytest.mark.parametrize(
    ("name", "constants"),
    [
        ("muon", {"adam_lr_factor": 0.1}),
        ("soap", {"precondition_frequency": 5}),
        ("schedule_free_adamw", {}),
        ("cautious_adamw", {"b2": 0.95}),
    ],
)
def test_a_new_built_in_is_recognized(name, constants):
    found = relative(inline_constants(built_in(name).with_constants(lr=0.02, **constants)))
    assert (found.name, found.identical) == (name, True)
