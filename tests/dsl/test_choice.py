"""`where`, roles and layouts: both engines give the reference's result, and skip what they can."""

from random import Random

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from optevo.dsl.analysis.cost import work
from optevo.dsl.analysis.measures import state_size
from optevo.dsl.analysis.plan import Branch, nested, plan
from optevo.dsl.engines import traced
from optevo.dsl.engines.encoder import encode
from optevo.dsl.engines.interpreter import Interpreter
from optevo.dsl.library import built_in
from optevo.dsl.ops import OPS
from optevo.dsl.tensors import Tensor
from optevo.errors import InputError
from tests.support import reference
from tests.support.engines import problem, quick_jit, run_interpreted, run_jitted
from tests.support.programs import rule

LAYOUTS = (
    Tensor((2, 2), "vector", (), (0, 1)),
    Tensor((4, 3), "embedding", (0,), (1,)),
    Tensor((3, 2, 4), "hidden", (2,), (0,)),
    Tensor((2, 3), "head", (1,), (0,)),
    Tensor((2, 3), "vector", (), (1,)),
)
LAYERS = (
    lambda x: [x.ravel()],
    lambda x: [x],
    lambda x: [x[:, 0].T, x[:, 1].T],
    lambda x: [x.T],
    list,
)
"""How each of those falls into plain layers."""
SHAPES = [each.shape for each in LAYOUTS]
GRAM = "(left_gram(g) + left_gram(w) + left_identity(w))"
RULES = {
    "every other step": ("a = where(step % 2 == 1, sin(g) + a, a); a, a", "a, step"),
    "the slot comes first": ("a = where(step % 2, a, sin(g) + a); a, a", "a, step"),
    "the old value is read later": ("b = where(step % 2, sin(g), a); b - a, b", "a, step"),
    "a slot starts at the weights": ("a = where(step == 1, w, a) - g; w - a, a", "a, step"),
    "progress": ("where(progress < 0.5, g, sin(g)) * progress", "progress"),
    "by role": ("where(is_embedding(w), g, where(is_head(w), sin(g), cos(g) * rows(w)))", ""),
    "a slot for one role": ("a = a + g * g; where(is_matrix(w), g, g / sqrt(a)), a", "a"),
    "a role that no tensor has": ("a = a + g; where(rows(w) > 99, a, 0.5) + g, a", "a"),
    "by size": ("where(columns(w) > rows(w), orthogonalize(g), row_mean(g))", ""),
    "by value": ("where(mean(g) > 0, orthogonalize(g), column_mean(w))", ""),
    "a sum under a role": ("where(is_head(w), g / global_norm(sin(g)), g)", ""),
    "a sum under a value": ("where(mean(g) > 0, clip(sin(g), 1), g)", ""),
    "a sum every other step": ("a = where(step % 2, dot(sin(g), w), a); g * a, a", "a, step"),
    "a number for each layer": ("a = where(mean(g) > 0, norm(sin(g)), a); g * a, a", "a"),
    "NaN on the other side": ("where(step > 0, g, arcsin(g + 9)) + where(g < 9, g, 0)", "step"),
    "a named constant": ("where(on, sin(g), cos(g)) + where(on - 1, exp(g), w)", "*, on=1"),
    "work that two choices share": (
        "x = sin(g); a = where(step % 2, x, a); y = cos(a); where(step % 2, x * y, y), a",
        "a, step",
    ),
    "a choice within a choice": (
        "where(step % 2, where(mean(sin(g)) > 0, exp(g), tanh(w)), where(step > 2, cos(g), g))",
        "step",
    ),
    "factors for one role": (
        f"l = l + {GRAM}; q = where(step % 2, eigenbasis(l, q), q);"
        "where(is_head(w), g, q.T @ g), l, q",
        "l, q, step",
    ),
    "factors by value": (f"l = where(mean(g) > 0, {GRAM} / rms(g), l); l @ g / 9, l", "l"),
}


def layers_of(leaves):
    return [layer for leaf, split in zip(leaves, LAYERS, strict=True) for layer in split(leaf)]


def assert_as_separate_layers(program, runs, seed=0):
    weights, gradients = problem(seed, [1.0] * 4, SHAPES)
    roles = [t.role for t, w, split in zip(LAYOUTS, weights, LAYERS, strict=True) for _ in split(w)]
    wanted = reference.expected(program, layers_of(weights), list(map(layers_of, gradients)), roles)
    ends = np.cumsum([each.size for each in LAYOUTS])
    positions = map(np.reshape, np.split(np.arange(ends[-1]), ends[:-1]), SHAPES)
    order = reference.flat(layers_of(list(positions)))
    for run in runs:
        assert wanted.admits(run(program, weights, gradients, LAYOUTS)[:, order]), str(program)
    return wanted.decided


@pytest.mark.parametrize("name", RULES)
def test_a_rule_acts_on_each_layer_by_itself(name):
    runs = [run_interpreted, run_jitted]
    assert assert_as_separate_layers(rule(*RULES[name]), runs) > 0.9


@pytest.mark.parametrize("name", ["normuon", "soap", "kl_shampoo", "mars", "adafactor"])
def test_a_built_in_acts_on_each_layer_by_itself(name):
    program = built_in(name).with_constants(lr=0.1)
    runs = [run_interpreted, *[run_jitted] * (name in ("kl_shampoo", "adafactor"))]
    assert assert_as_separate_layers(program, runs) > 0.2


def random_choices(random):
    """Values that are shared between nested choices of every kind, and kept in slots."""
    conditions = ["step % 2", "step > 2", "is_matrix(w)", "is_head(w)", "rows(w) > 2"]
    values, lines = ["g", "w", "a", "b"], []
    for number in range(random.randint(4, 12)):
        x, y, z = (random.choice(values[-5:] + values[:4]) for _ in range(3))
        condition = random.choice([*conditions, f"mean({z}) > 0.01", f"dot({z}, g) > 0.01"])
        plain = [f"sin({x}) + {y}", f"{x} * 0.5 + 1", f"rms({x}) * g", f"dot({x}, w) / 9"]
        chosen = f"where({condition}, {x}, {y})" if random.random() < 0.5 else random.choice(plain)
        values.append(f"x{number}")
        lines.append(f"{values[-1]} = {chosen}")
    returned = f"{values[-1]} * 0.1, {random.choice(values)}, {random.choice(values)}"
    return rule("; ".join([*lines, returned]), "a, b, step")


def test_random_choices():
    decided = [
        assert_as_separate_layers(
            random_choices(Random(seed)), [run_interpreted, *[run_jitted] * (seed % 15 == 0)], seed
        )
        for seed in range(150)
    ]
    assert np.mean(decided) > 0.9


def interpret(program, weights, gradients):
    code, capacity = encode(program, LAYOUTS)
    interpreter = Interpreter(LAYOUTS, capacity)
    banks, step = interpreter.start(code, weights), quick_jit(interpreter.step)
    for count, gradient in enumerate(gradients, 1):
        banks = step(code, banks, gradient, 1.0, count, 0.0)[1]


@pytest.mark.parametrize("path", ["interpreted", "traced"])
def test_only_the_side_that_is_taken_is_computed(monkeypatch, path):
    calls = []

    def counted(xp, x):
        jax.debug.callback(lambda: calls.append(x.shape))
        return x

    real = OPS["orthogonalize"]
    monkeypatch.setitem(vars(real), "kernel", counted)
    program = rule("where(step % 3 == 0, where(is_head(w), orthogonalize(g), g), w)", "step")
    run = interpret if path == "interpreted" else lambda *given: run_jitted(*given, LAYOUTS)
    run(program, *problem(0, [1.0] * 7, SHAPES))
    jax.effects_barrier()
    assert calls == [(3, 2)] * 2


def test_work_that_only_one_side_needs_is_under_its_condition():
    program = rule("x = sin(g); y = cos(g); where(step % 2, x * y, 0) + y", "step")
    (branch,) = (each for each in nested(plan(program).steps) if isinstance(each, Branch))
    assert [step.statement.op for step in branch.then] == ["sin", "multiply", "identity"]


def test_a_slot_takes_memory_only_where_it_is_used():
    muon, weights = built_in("muon"), list(map(jnp.zeros, SHAPES))
    m, v = traced.initial_slots(muon, weights, LAYOUTS)
    assert [leaf.size for leaf in m] == [4, 12, 24, 6, 6]
    assert [leaf.size for leaf in v] == [4, 12, 0, 6, 6]
    assert state_size(muon, LAYOUTS) == (52 + 28) / 52


def test_cost_counts_how_often_and_where_work_is_done():
    def of(update):
        return work(rule(update, "step, progress"), LAYOUTS, 300).products

    heads = [each for each in LAYOUTS if each.role == "head"]
    always = of("orthogonalize(g)")
    assert of("where(step % 10 == 0, orthogonalize(g), g)") == pytest.approx(always / 10, abs=1)
    assert of("where(progress < 0.5, g, orthogonalize(g))") == pytest.approx(always / 2, abs=1)
    assert of("where(is_head(w), orthogonalize(g), g)") == pytest.approx(
        work(rule("orthogonalize(g)"), heads, 300).products
    )
    assert of("where(mean(g) > 0, orthogonalize(g), g)") >= always


def test_all_programs_of_a_usual_size_share_five_interpreters():
    programs = [rule(*each) for each in RULES.values()]
    programs += map(built_in, ["adamw", "shampoo", "muon", "soap", "kl_shampoo"])
    assert len({encode(program, LAYOUTS)[1] for program in programs}) == 5


@pytest.mark.parametrize(
    ("update", "advice"),
    [
        ("g @ g", "left_gram"),
        ("g @ left_gram(g)", "write left @ x"),
        ("left_gram(g) @ 2", "write left @ x"),
        ("g.T", "takes a Kronecker factor"),
        ("eigenbasis(left_gram(g), right_gram(g)) @ g", "of one side"),
        ("where(g > 0, left_gram(g), left_gram(w)) @ g", "chosen whole"),
        ("newton_schulz(g, g, 1, 1)", "must be a scalar"),
    ],
)
def test_matrix_algebra_that_has_no_meaning_is_refused(update, advice):
    with pytest.raises(InputError, match=advice):
        rule(update)


def test_the_basis_settles_on_the_eigenvectors():
    rng = np.random.default_rng(0)
    vectors = np.linalg.qr(rng.standard_normal((6, 6)))[0]
    factor, basis = (vectors * 2.0 ** -np.arange(6)) @ vectors.T, np.zeros((6, 6))
    for _ in range(30):
        basis = OPS["eigenbasis"].kernel(np, factor, basis)
    np.testing.assert_allclose(abs(basis.T @ vectors), np.eye(6), atol=1e-5)
    assert 0.95 < OPS["largest_eigenvalue"].kernel(np, factor) <= 1
