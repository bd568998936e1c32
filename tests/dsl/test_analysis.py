"""Types, pruning, printing and rewriting."""

from dataclasses import replace
from itertools import filterfalse

import numpy as np
import pytest

from optevo.dsl import rewrite
from optevo.dsl.analysis.fingerprint import fingerprint
from optevo.dsl.analysis.prune import prune
from optevo.dsl.analysis.typecheck import slot_shapes
from optevo.dsl.library import BUILT_IN, built_in
from optevo.dsl.parsing.parser import parse
from optevo.dsl.printer import source
from optevo.dsl.program import Statement
from optevo.dsl.shapes import Shape
from optevo.errors import InputError
from tests.support import reference
from tests.support.engines import problem
from tests.support.programs import case, random_programs, rule

WEIGHTS, GRADIENTS = problem(0, [0.5, 0.5, 0.5], [(2, 3), (3,)])
PROGRAMS = [
    *map(built_in, BUILT_IN),
    case("raw-discovery"),
    case("blow-up"),
    rule("update = t1 * 1; t2 = 3; t1 = g; update + t2, t1, t2", "t1, t2"),
    rule("weight_decay = g * lr; update_scale = sqrt(lr); weight_decay * update_scale", "lr=0.3"),
    *random_programs(100, seed=4),
]


def path(program, gradients=GRADIENTS):
    return reference.trajectory(program, WEIGHTS, gradients)


def first_update(program):
    return reference.flat(WEIGHTS) - path(program, GRADIENTS[:1])[0]


def assert_close(actual, wanted, program):
    np.testing.assert_allclose(actual, wanted, rtol=1e-6, atol=1e-9, err_msg=str(program))


@pytest.mark.parametrize(
    ("body", "shapes"),
    [
        ("a + b, step, dot(g, w)", "SCALAR SCALAR"),
        ("a + b, norm(g) + b, g", "TREE TREE"),
        ("a + b, row_mean(g) * norm(w), column_mean(g) + step", "ROW COLUMN"),
        ("a, row_mean(g) + column_mean(g), rms(a)", "TREE TENSOR"),
        ("precondition(g, a, b), a * 0.9 + left_gram(g), right_gram(g) / step", "LEFT RIGHT"),
    ],
)
def test_a_slot_has_the_smallest_type_that_holds_it(body, shapes):
    assert slot_shapes(rule(body, "a, b, step")) == tuple(Shape[name] for name in shapes.split())


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x = g; interp(g, w, x), m", r"line 4: a in interp\(x, y, a\) must be a scalar"),
        ("clip(g, norm(w)), m", "must be a scalar, but is one number per tensor"),
        ("x = clip(g, m); x, g", "line 3: c in clip"),
        ("left_gram(g), m", "apply it with precondition"),
        ("g, sqrt(left_gram(g))", "sqrt cannot take"),
        ("g, left_gram(g) + right_gram(g)", "add cannot take"),
        ("g, left_gram(g) + 1", "add cannot take"),
        ("precondition(g, right_gram(g), left_gram(g)), m", "must be a left Kronecker factor"),
    ],
)
def test_type_errors(body, message):
    with pytest.raises(InputError, match=message):
        rule(body, "m")


def test_liveness_is_seen_across_steps():
    raw = prune(case("raw-discovery"))
    assert (raw.slots, len(raw.statements)) == (("v",), 12)
    assert prune(rule("a, b, g, c + a", "a, b, c")).slots == ("a", "b")


def test_pruning_keeps_a_named_constant_at_zero():
    assert prune(built_in("lamb")).reads("weight_decay")


def test_flat_text_parses_to_the_same_program():
    for program in [*PROGRAMS, *random_programs(300, seed=5)]:
        assert parse(str(program)) == program


def test_numbers_of_any_type_or_sign_print_as_plain_numbers():
    powers = [Statement("g", "power", (number, "g")) for number in (-0.0, np.float64(-2.5))]
    program = replace(rule("g"), statements=tuple(powers))
    assert parse(str(program)) == program


@pytest.mark.parametrize(
    "text",
    ["g - (w - g)", "(-g) ** 2.0", "-g ** w ** 2.0", "(g ** w) ** -2.0", "g / (w * g)", "-(-g)"],
)
def test_nested_text_has_only_the_brackets_that_it_needs(text):
    assert f"x = {text}\n" in source(rule(f"x = {text}; x"))


@pytest.mark.parametrize(
    "change",
    [
        prune,
        rewrite.single_assignment,
        rewrite.tidy,
        rewrite.inline_constants,
        rewrite.with_weight_decay,
        pytest.param(lambda program: parse(source(program)), id="source"),
        pytest.param(lambda program: parse(source(rewrite.tidy(program))), id="tidy_source"),
    ],
)
def test_keeps_behaviour(change):
    for program in PROGRAMS:
        if change is rewrite.with_weight_decay and "weight_decay" in dict(program.constants):
            program = program.with_constants(weight_decay=0)
        changed = change(program)
        assert parse(str(changed)) == changed
        wanted, actual = path(program), path(changed)
        if change is rewrite.with_weight_decay:  # It may move lr, which changes the rounding.
            assert reference.expected(program, WEIGHTS, GRADIENTS).admits(actual), str(program)
        else:
            np.testing.assert_array_equal(actual, wanted, str(program))
            assert fingerprint(changed) == fingerprint(program)


def test_a_rule_with_evaluation_weights_is_scaled_by_its_own_rate():
    averaged = rule("u = g * lr; u, interp(w - u, eval_weights, 0.5)", "eval_weights, lr=0.25")
    for program in (built_in("schedule_free_adamw"), averaged):
        assert rewrite.scaled(program, 2) == program.with_constants(lr=2 * program.lr)
        assert rewrite.proportional(program) == program


def test_scaling_multiplies_the_update():
    for program in filterfalse(rewrite.needs_own_rate, PROGRAMS):
        twice = rewrite.scaled(rewrite.scaled(program, 2), 4)
        assert_close(first_update(twice), 8 * first_update(program), program)


def test_scaling_covers_decay_that_was_added_after_an_earlier_scaling():
    scaled = rewrite.scaled(rule("g * sqrt(lr)", "lr=0.25"), 2)
    program = rewrite.with_weight_decay(scaled).with_constants(weight_decay=1)
    assert_close(first_update(rewrite.scaled(program, 3)), 3 * first_update(program), program)


def test_added_decay_is_decoupled():
    for program in map(rewrite.inline_constants, PROGRAMS):
        decayed = rewrite.with_weight_decay(program).with_constants(weight_decay=0.5)
        wanted = first_update(program) + 0.5 * program.lr * reference.flat(WEIGHTS)
        assert_close(first_update(decayed), wanted, program)


def test_proportional_keeps_the_rule_at_its_peak_rate():
    for program in filterfalse(rewrite.needs_own_rate, PROGRAMS):
        changed = rewrite.proportional(program)
        assert rewrite.is_proportional(changed)
        assert_close(path(changed), path(program), program)
        halved = changed.with_constants(lr=changed.lr / 2)
        assert_close(first_update(halved), first_update(program) / 2, program)


def test_of_the_built_ins_only_two_keep_lr_in_their_state():
    others = [name for name in BUILT_IN if not rewrite.is_proportional(built_in(name))]
    assert others == ["lars", "schedule_free_adamw"]
