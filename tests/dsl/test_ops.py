"""Every op, on both paths, against the NumPy reference."""

from itertools import product

import numpy as np
import pytest

from optevo.dsl.analysis.prune import prune
from optevo.dsl.analysis.typecheck import slot_shapes
from optevo.dsl.ops import OP_SETS, OPS
from optevo.dsl.shapes import Shape
from tests.support import reference
from tests.support.engines import TENSORS, problem, run_interpreted, run_traced
from tests.support.programs import program_using, rule

PAPER_OPS = """
    abs negative identity sign square cube sqrt cbrt reciprocal exp exp2 exp10 expm1 log log2 log10
    log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh
    add subtract multiply divide power maximum minimum
    norm global_norm dot cosine_sim clip_by_global_norm interpolate get_pi get_e get_eps
"""
KINDS = ("0.75", "cosine_sim({0}, 1)", "mean({0})", "row_mean({0})", "column_mean({0})", "{0}")
EDGES = (0.0, 1.0, -1.0, 2.0, -2.5, 0.25, -0.5, np.nan)
PLAIN_OPS = [
    name
    for name in OPS
    if name not in (*OP_SETS["algebra"], "left_gram", "right_gram", "precondition", "solve")
]
both_paths = pytest.mark.parametrize("run", [run_traced, run_interpreted])


def calls(name, firsts, seconds):
    scalars = ["0.25", "-1.5", "cosine_sim(w, 1)"]
    second = scalars if OPS[name].requires and OPS[name].arity == 2 else seconds
    choices = [firsts, second, scalars][: OPS[name].arity]
    return [f"{name}({', '.join(operands)})" for operands in product(*choices)]


def filled(values):
    """Tensors that hold `values` over and over."""
    sizes = [int(np.prod(shape)) for shape in TENSORS]
    parts = np.split(np.resize(np.float32(values), sum(sizes)), np.cumsum(sizes)[:-1])
    return list(map(np.reshape, parts, TENSORS))


def assert_matches(run, text, weights, gradient):
    program = rule(text)
    wanted = reference.trajectory(program, weights, [gradient])
    actual = run(program, weights, [gradient])
    np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=2e-5, err_msg=text)


def test_the_paper_set_has_exactly_its_45_ops():
    assert len(OP_SETS["paper"]) == 45
    assert sorted(OP_SETS["paper"]) == sorted(PAPER_OPS.split())
    assert sorted(OPS) == sorted(sum(OP_SETS.values(), ()))


@both_paths
@pytest.mark.parametrize("name", OPS)
def test_op_in_a_rule(run, name):
    program, (weights, gradients) = program_using(name), problem(0)
    wanted = reference.trajectory(program, weights, gradients)
    assert name in {statement.op for statement in prune(program).statements}
    assert np.isfinite(wanted).all()
    np.testing.assert_allclose(run(program, weights, gradients), wanted, rtol=1e-4, atol=1e-4)


@both_paths
@pytest.mark.parametrize("name", PLAIN_OPS)
def test_op_at_zeros_negatives_and_nan(run, name):
    weights = filled(EDGES[:-1])
    gradients = [filled(EDGES), filled(np.roll(EDGES[:-1], 2)), filled([0.0]), filled(EDGES[::-1])]
    for text, gradient in product(calls(name, ["g", "w"], ["g", "w", "0", "2"]), gradients):
        assert_matches(run, text, weights, gradient)


@both_paths
@pytest.mark.parametrize("name", PLAIN_OPS)
def test_op_on_every_mix_of_types(run, name):
    # The traced path compiles each op for each pair of shapes, so it gets fewer tensors.
    weights, [gradient] = problem(1, [0.7], TENSORS[:2] if run is run_traced else TENSORS)
    operands = [[kind.format(variable) for kind in KINDS] for variable in "gw"]
    for text in calls(name, *operands):
        assert_matches(run, text, weights, gradient)


@pytest.mark.parametrize("name", reference.ELEMENTWISE)
def test_op_on_numbers_alone(name):
    numbers, zeros = [repr(number) for number in EDGES[:-1]], filled([0.0])
    for text in calls(name, numbers, numbers):
        assert_matches(run_interpreted, text, zeros, zeros)


@both_paths
@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1 / g", 0),
        ("w / g", 0),
        ("g / g", 0),
        ("clip(g, 1)", 0),
        ("cosine_sim(g, w)", 0),
        ("orthogonalize(g)", 0),
        ("precondition(g, left_gram(g), right_gram(g))", 0),
        ("solve(w, left_gram(g), right_gram(g))", 4),
        ("sqrt(-w)", 2),
        ("log2(-w)", 2),
        ("log1p(2 - w)", 0),
        ("interp(w, g, 1.5)", -2),
        ("global_norm(clip(w, 3))", 3),
        ("max(arcsin(w), 0)", np.nan),
        ("min(0, arcsin(w))", np.nan),
        ("max(arcsin(mean(w)), 0)", np.nan),
    ],
)
def test_guards_where_w_is_4_and_g_is_0(run, text, value):
    np.testing.assert_allclose(4 - run(rule(text), filled([4]), [filled([0])]), value, atol=1e-5)


@both_paths
def test_solve_works_in_blocks_of_64_with_a_shorter_last_one(run):
    program = rule("solve(g, left_gram(w), right_gram(w + g))")
    weights, gradients = problem(2, shapes=[(3, 50, 65), (513, 2)])
    wanted = reference.trajectory(program, weights, gradients)
    np.testing.assert_allclose(run(program, weights, gradients), wanted, atol=1e-4)


@pytest.mark.parametrize(
    ("layer", "left", "right"),
    [
        ((768, 768), 768, 768),
        ((3072, 768), 3072, 768),
        ((50257, 768), 0, 768),
        ((8192, 4096), 0, 4096),
    ],
)
def test_the_layers_of_an_ordinary_model_have_kronecker_factors(layer, left, right):
    assert (Shape.LEFT.of(layer), Shape.RIGHT.of(layer)) == ((left, left), (right, right))


def test_products_use_a_long_sides_factor_and_factorizations_do_not():
    program = rule("f = left_gram(g); f @ g / norm(f @ g) + solve(g, f, right_gram(g))")
    weights, gradients = problem(1, shapes=[(513, 103)])
    wanted = reference.trajectory(program, weights, gradients)
    np.testing.assert_allclose(run_traced(program, weights, gradients), wanted, atol=1e-4)


def test_a_long_side_of_a_narrow_matrix_has_no_kronecker_factor():
    program = rule("l = l + left_gram(g); precondition(g, l, right_gram(g)), l", "l")
    weights, gradients = problem(2, shapes=[(513, 2)])
    assert slot_shapes(program) == (Shape.LEFT,)
    assert (Shape.LEFT.of((513, 2)), Shape.LEFT.of((512, 2))) == ((0, 0), (512, 512))
    wanted = reference.trajectory(program, weights, gradients)
    np.testing.assert_allclose(run_traced(program, weights, gradients), wanted, atol=1e-4)
