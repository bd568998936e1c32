"""A rule from a textbook trains as its author meant, or is refused with its fix."""

import inspect
import math
import re
from dataclasses import replace

import numpy as np
import pytest

import optevo
from optevo.configs.loading import load_config
from optevo.dsl.algebra.numeric import Scenario, updates
from optevo.dsl.algebra.readable import readable
from optevo.dsl.analysis.fingerprint import fingerprint
from optevo.dsl.kernels import orthogonalize
from optevo.dsl.library import BUILT_IN, built_in
from optevo.dsl.parsing.parser import parse, restore
from optevo.dsl.printer import source
from tests.support.programs import CASES, case, random_programs, rule

_FOUND = re.findall(
    r"^=== (.*?): (.*?)\n(.*?)(?=^===|\Z)", (CASES / "pasted.txt").read_text("utf-8"), re.M | re.S
)
READ = {name: (how, text) for name, how, text in _FOUND if not how.startswith("refused")}
REFUSED = {name: (how, text) for name, how, text in _FOUND if name not in READ}
SCHEDULE = np.array([1, 0.5, 2, 0.25, 1])
WEIGHTS, GRADIENTS = np.random.default_rng(0).normal(size=(2, len(SCHEDULE), 3, 4))


def in_python(text, returns, rate="lr", count="", state="", library="numpy"):
    """What Python itself takes off the weights at each step, when called as the author would."""
    array = pytest.importorskip(library).asarray
    names = {"np": np, "math": math, "clip": np.clip}
    names["orthogonalize"] = lambda x: orthogonalize(np, x)
    exec(f"rule = {text}" if text.startswith("lambda") else text, names)
    function = list(names.values())[-1]
    default = getattr(inspect.signature(function).parameters.get(rate), "default", None)
    peak = default if isinstance(default, float) else 1.0
    slots = {name: 0 if name == "t" else array(0 * WEIGHTS[0]) for name in state.split(",") if name}
    for step, (w, g, factor) in enumerate(zip(WEIGHTS, GRADIENTS, SCHEDULE, strict=True), 1):
        given = {name: x for name, x in [(rate, float(peak * factor)), (count, step)] if name}
        result = function(array(w.copy()), array(g.copy()), **given, **slots)
        first, *rest = result if slots else [result]
        slots = dict(zip(slots, rest, strict=True))
        yield w - np.asarray(first) if returns == "weights" else np.asarray(first)


@pytest.mark.parametrize("name", READ)
def test_it_does_what_python_does(name):
    how, text = READ[name]
    returns, *options = how.split()
    wanted = np.array(list(in_python(text, returns, **dict(x.split("=") for x in options))))
    # A rate that stands above the function follows the schedule too, which Python's cannot.
    schedule = SCHEDULE ** ("LEARNING_RATE" not in text)
    rows = (each.reshape(len(each), -1) for each in (WEIGHTS, GRADIENTS))
    found = updates(parse(text), Scenario(((3, 4),), *rows, schedule))
    np.testing.assert_allclose(found.reshape(wanted.shape), wanted, rtol=1e-5, atol=1e-6)
    assert "@as_written" not in str(parse(text))


@pytest.mark.parametrize("name", REFUSED)
def test_it_is_refused_with_its_fix(name):
    how, text = REFUSED[name]
    with pytest.raises(optevo.InputError, match=re.escape(how.removeprefix("refused "))):
        parse(text)


def test_the_cases():
    rmsprop = "v = 0.99 * v + 0.01 * g * g; lr * g / (sqrt(v) + 1e-8), v"
    assert fingerprint(case("returns-weights")) == fingerprint(rule(rmsprop, "v, lr=0.01"))
    assert fingerprint(case("textbook-names")) == fingerprint(built_in("adam").with_constants(lr=1))
    for name, message in [("gradient-last", "'g' is a slot"), ("swapped-slots", "update, m, v")]:
        with pytest.raises(optevo.InputError, match=message):
            case(name)


def test_constants_can_be_tuned_wherever_they_were_written():
    program = parse(READ["momentum with constants above"][1])
    assert (program.lr, program.constants) == (0.05, (("BETA", 0.8),))
    program = parse(READ["rmsprop where alpha is a decay"][1])
    assert dict(program.constants) == {"alpha": 0.99, "eps": 1e-8}


def test_the_signs_of_a_typeset_formula():
    typeset = parse(
        "```python\n"
        "def adam(θ, g, m, v, η=0.001, β₁=0.9):\n"
        '    """Kingma\u2013Ba."""\n'
        "    m ← β₁·m + (1 \u2212 β₁) \u00d7 g\n"
        "    v ← 0.99 ⋅ v + 0.01 ⋅ g²\n"
        "    return θ \u2212 η ⊙ m ÷ (√v + √(v)) * (g ≠ 0), m, v\n"
        "```\n"
    )
    plain = (
        "m = interp(g, m, 0.9); v = interp(g * g, v, 0.99); lr * m / 2 / sqrt(v) * (g != 0), m, v"
    )
    assert fingerprint(typeset) == fingerprint(rule(plain, "m, v, lr=0.001"))
    assert typeset.summary == "Kingma\u2013Ba."


def test_the_listings_of_the_paper_and_the_built_ins_need_no_mark():
    texts = [text for name in ("paper", "lion") for text in load_config(name).programs.values()]
    for program in [*map(parse, texts), case("raw-discovery"), *map(built_in, BUILT_IN)]:
        assert str(program).startswith("def ") or "eval_weights" in program.slots


def test_whatever_is_printed_of_an_evolved_program_reads_back_as_it():
    mutants = random_programs(250, 11)
    mutants += [
        replace(each, returns=each.returns[::-1]) for each in map(built_in, ["adam", "lion"])
    ]
    mutants += [rule(body, "lr") for body in ("w - lr * g", "-g * lr", "w + g", "w")]
    for program in mutants:
        assert parse(str(program)) == restore(str(program)) == program
        for shown in (source(program), source(readable(program))):
            assert fingerprint(parse(shown)) == fingerprint(program), shown
    marked = sum(str(each).startswith("@as_written") for each in mutants)
    assert 20 < marked < len(mutants) / 2


@pytest.mark.parametrize(
    ("stored", "meaning"),
    [
        ("(w, g, lr):\n t1 = lr * g\n w = w - t1\n return w", ("w - lr * g", "lr")),
        ("(w, g, m, lr):\n return g, m", ("g", "lr")),
        ("(w, g, lr, *, learning_rate=2.0):\n g = g * learning_rate\n return g", ("g * 2", "")),
        ("(w, g, progress, lr):\n return progress, g", ("m, g", "m")),
        ("(w, g, lr, *, progress=0.5):\n g = g * progress\n return g", ("g / 2", "")),
        ("(progress, g, lr):\n progress1 = progress * g\n return progress1", ("w * g", "")),
        ("(w, g, lr):\n progress = g * g\n return progress", ("g * g", "")),
        ("(w, g, eval_weights, lr):\n return eval_weights, g", ("m, g", "m")),
        ("(w, g, step, progress, lr):\n return progress", ("progress", "progress")),
    ],
)
def test_stored_text_keeps_its_meaning(stored, meaning):
    program = restore(f"def train{stored}")
    assert fingerprint(program) == fingerprint(rule(*meaning))
    assert parse(str(program)) == restore(str(program)) == program


def test_stored_evaluation_weights_stay_so():
    program = parse("def train(w, g, eval_weights, lr): return lr * g, w")
    assert restore(str(program)).slots == restore(source(program)).slots == ("eval_weights",)
