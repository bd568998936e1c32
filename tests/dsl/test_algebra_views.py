from dataclasses import replace

import pytest
from matplotlib.mathtext import MathTextParser

from optevo.dsl.algebra.difference import Constant, difference
from optevo.dsl.algebra.exact import simplify_exact
from optevo.dsl.algebra.formula import latex_lines, math_lines
from optevo.dsl.algebra.naming import with_names
from optevo.dsl.algebra.proof import proved
from optevo.dsl.algebra.relatives import relative
from optevo.dsl.library import built_in
from optevo.dsl.ops import OPS
from optevo.dsl.parsing.parser import parse
from optevo.dsl.printer import source
from optevo.dsl.rewrite import inline_constants, with_weight_decay
from tests.support.programs import case, program_using, random_programs, rule


def raw_without_clip_and_arcsin():
    raw = case("raw-discovery")
    gone = ("clip_by_global_norm", "arcsin")
    return replace(raw, statements=tuple(x for x in raw.statements if x.op not in gone))


def draw(lines):
    return [MathTextParser("path").parse(f"${line}$").width for line in lines]


def test_lion_as_text_and_as_latex():
    assert math_lines(built_in("lion")) == [
        "η_max = 0.0001, β₁ = 0.9, β₂ = 0.99, λ = 0.001",
        "m_t = β₂ m_{t-1} + (1 - β₂) g_t",
        "w_t = w_{t-1} - η_t (sign(β₁ m_{t-1} + (1 - β₁) g_t) + λ w_{t-1})",
    ]
    assert latex_lines(built_in("momentum"))[1:] == [
        r"m_t = g_t + \mu \, m_{t-1}",
        r"w_t = w_{t-1} - \eta_t \, m_t",
    ]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("g - (w - 1)", "(g_t - (w_{t-1} - 1))"),
        ("g * -2", "(-2 g_t)"),
        ("g / (w * 2)", "g_t / (2 w_{t-1})"),
        ("(-g) ** 2", "(-g_t)^2"),
        ("interp(g, w, 1.25)", "(1.25 w_{t-1} - 0.25 g_t)"),
        ("sqrt(g)", "√|g_t|"),
        ("sqrt(g * g + 1)", "√(g_t² + 1)"),
        ("log1p(g)", "log(|1 + g_t|)"),
    ],
)
def test_brackets_and_bars(written, expected):
    assert math_lines(rule(written)) == [f"w_t = w_{{t-1}} - {expected}"]


def test_a_slot_that_takes_another_slots_old_value():
    assert math_lines(rule("v, g, m", "m, v")) == [
        "m_t = g_t",
        "v_t = m_{t-1}",
        "w_t = w_{t-1} - v_{t-1}",
    ]


def test_mathtext_draws_every_op():
    lines = {line for op in OPS for line in latex_lines(program_using(op))}
    assert all(draw(lines))


def test_names_stay_text_and_stay_apart():
    program = rule(
        "t = t + g; 步 = 步 * b1 + _a_b; t * beta1 * step + 步 * 1e-9, t, 步",
        "t, 步, step, *, b1=0.5, beta1=0.25, _a_b=2.0",
    )
    lines = latex_lines(program)
    assert all(draw(lines))
    assert all(line.isascii() for line in lines)
    assert r"\mathrm{\_a\_b}" in lines[0]
    assert math_lines(program)[:2] == ["β₁ = 0.5, β₁' = 0.25, _a_b = 2", "t'_t = t'_{t-1} + g_t"]


def test_a_difference_ignores_dead_code_and_the_names_of_temporaries():
    a = rule("x = tanh(g); m = m + x; m * x, m", "m")
    b = parse(
        "def train(p, d, m, old):\n junk = exp(p)\n y = tanh(d)\n m = m + y\n return m * y, m, junk"
    )
    assert str(difference(a, b)) == "no difference"


def test_a_new_temporary_changes_only_its_own_lines():
    a = rule("x = tanh(g); m = m + x * x; m * x, m", "m")
    b = rule("y = sin(g); x = tanh(y * y); m = m + x * x; m * x, m", "m")
    changed = [(tag, text.strip()) for tag, text in difference(a, b).lines if tag != "same"]
    assert changed == [
        ("removed", "t1 = tanh(g)"),
        ("added", "t2 = sin(g)"),
        ("added", "t1 = tanh(t2 * t2)"),
    ]


def test_a_difference_lists_constants_and_slots():
    found = difference(built_in("adamw"), built_in("lion"))
    assert Constant("b2", 0.999, 0.99) in found.constants
    assert Constant("eps", 1e-8, None) in found.constants
    assert "b1" not in [each.name for each in found.constants]
    assert (found.slots_removed, found.slots_added, found.equivalent) == (("v",), (), False)


def test_both_sides_of_a_difference_are_the_programs():
    programs = random_programs(40, 3)
    for a, b in zip(programs[::2], programs[1::2], strict=True):
        lines = difference(a, b).lines
        for program, other in ((a, "added"), (b, "removed")):
            side = parse("\n".join(text for tag, text in lines if tag != other))
            assert proved(program, side, 120)


def test_the_raw_discovery_gets_the_names_of_lion():
    named = with_names(simplify_exact(raw_without_clip_and_arcsin(), 120))
    assert named.slots == ("m",)
    assert named.lr == pytest.approx(0.000217176)
    assert dict(named.constants) == pytest.approx(
        {"b1": 0.9, "b2": 0.99822, "weight_decay": 0.460198}
    )
    assert "update = (sign(t1) + w * weight_decay) * lr" in source(named)


@pytest.mark.parametrize("name", ["adamw", "lion", "nesterov"])
def test_built_ins_get_their_own_names_back(name):
    program = built_in(name)
    named = with_names(inline_constants(program))
    assert (named.slots, dict(named.constants)) == (program.slots, dict(program.constants))


def test_a_factor_moves_into_lr_only_where_nothing_else_reads_lr():
    named = with_names(rule("(g * 0.5 + w * weight_decay) * lr", "lr, *, weight_decay=0.1"))
    assert (named.lr, named.constants) == (0.5, (("weight_decay", 0.2),))
    assert with_names(rule("clip(g, lr) * lr * 0.5", "lr")).lr == 1
    assert with_names(rule("m = (g + m) * lr * 0.5; m, m", "m, lr")).lr == 1


@pytest.mark.parametrize("stored", ["w * weight_decay", "weight_decay"])
def test_a_factor_stays_out_of_a_weight_decay_that_a_slot_holds(stored):
    update = "(sign(g + m) + w * weight_decay * 0.5) * 0.3 * lr"
    program = rule(f"{update}, {stored}", "m, lr, *, weight_decay=0.1")
    assert proved(program, with_names(program), 120)


def test_naming_keeps_behaviour():
    for program in map(inline_constants, random_programs(30, 4)):
        named = with_names(program)
        assert proved(program, parse(source(named)), 120), source(program)


def test_the_raw_discovery_is_lion_but_for_clip_and_arcsin():
    found = relative(raw_without_clip_and_arcsin())
    assert found.description.startswith("this is `lion` with b1=0.9, b2=0.99822, weight_decay=0.46")
    near = relative(case("raw-discovery"))
    assert (near.name, near.identical) == ("lion", False)
    assert "adds arcsin, clip" in near.description


@pytest.mark.parametrize(
    ("name", "constants", "told"),
    [
        ("adam", {}, ""),
        ("adamw", {"b2": 0.95, "weight_decay": 0.1}, " with b1=0.9, b2=0.95, weight_decay=0.1"),
        ("rmsprop", {"decay": 0.97, "lr": 0.02}, " with decay=0.97, lr=0.02"),
        ("signum", {"weight_decay": 0.3}, " with beta=0.9, weight_decay=0.3"),
    ],
)
def test_a_built_in_is_recognized_with_other_constants(name, constants, told):
    program = inline_constants(with_weight_decay(built_in(name)).with_constants(**constants))
    assert relative(program).description == f"this is `{name}`{told}"


@pytest.mark.parametrize("written", ["g * 0", "arccosh(g)"])
def test_a_rule_that_does_nothing_or_fails_has_no_relative(written):
    assert relative(rule(written)).name is None


def test_a_rule_that_only_decays_is_like_no_built_in():
    assert not relative(rule("w * 0.1")).identical
