"""Ops of a user's own, in a program's file and in a search."""

from random import Random

import numpy as np
import pytest

import optevo
from optevo.configs.loading import load_config
from optevo.dsl.library import built_in
from optevo.dsl.parsing.parser import parse
from optevo.search.genome import from_tuned
from optevo.search.mutator import mutate
from tests.support import tasks
from tests.support.commands import ROOT, command
from tests.support.searches import space_for

EXAMPLE = ROOT / "examples/custom_op.toml"
OPS = load_config(EXAMPLE).search.custom_ops
TRAIN = "def train(w, g, lr):\n    return g * lr"


def test_calls_compute_what_numpy_does_and_touch_no_variable_of_the_caller():
    program = parse(f"""{OPS}
def both(x, y):
    x = agreeing(softsign(x), y)
    return x

def train(w, g, lr=1):
    mask = w * 3
    t1 = g
    return both(g, w) + mask + t1
""")
    w, g = np.random.default_rng(0).normal(size=(2, 5, 3)).astype(np.float32)
    kept = g * w > 0
    expected = g / (abs(g) + np.sqrt(np.mean(g * g))) * kept / kept.mean() + 3 * w + g
    tx = optevo.optimizer(program)
    np.testing.assert_allclose(-tx.update(g, tx.init(w), w)[0], expected, rtol=1e-5)
    assert parse(str(program)) == program and "softsign" not in str(program)


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("def sqrt(x):\n    return x", "line 1: there is already an op called 'sqrt'"),
        ("def f(x):\n    return x\ndef f(x):\n    return x", "line 3: there is already an op"),
        ("def f(x):\n    return f(x)", "line 2: unknown op 'f'"),
        ("def f(x):\n    return x * g", "line 2: unknown variable 'g'"),
        ("def f(x):\n    return x, x", "line 2: an op must end by returning one value"),
        ("def f(x):\n    x = x * 2", "line 2: an op must end by returning one value"),
        ("def f(x, a=2):\n    return x * a", "line 1: an op takes one or more plain parameters"),
        ("def f():\n    return 1", "line 1: an op takes one or more plain parameters"),
        ("def f(x):\n    return x\ndef h(x):\n    return f(x, x)", "line 4: f takes 1 positional"),
        ("def f(x):\n    return x * step", "line 1: .* an op has no 'lr' or 'step'"),
        ("def first(w, g):\n    return g", "line 1: nothing calls 'first'"),
        (TRAIN, "line 1: only a file's last function is a program"),
    ],
)
def test_a_mistake_in_an_op_is_named(op, message):
    with pytest.raises(optevo.InputError, match=message):
        parse(f"{op}\n{TRAIN}")


def test_ops_that_double_each_other_are_refused_at_the_limit_on_statements():
    doubling = "".join(f"def f{n + 1}(x):\n    return f{n}(f{n}(x))\n" for n in range(60))
    with pytest.raises(optevo.InputError, match="limit of 2,000 statements"):
        parse(f"def f0(x):\n    return sin(x)\n{doubling}{TRAIN}")


@pytest.mark.parametrize("mutation", ["wrap", "swap", "insert", "random"])
def test_mutations_bring_them_in_written_out(mutation):
    space = space_for(load_config(EXAMPLE, {"search.ops": ["add"]}))
    start, random = from_tuned(built_in("adamw"), 0), Random(0)
    found = [mutate(start, random, space, {mutation: 1})[1] for _ in range(40)]
    assert all(parse(str(child)) == child for child in found)
    assert {"rms", "sign"} <= {each.op for child in found for each in child.statements}


def test_the_example_searches_and_its_run_needs_no_file(tmp_path):
    options = "--task", tasks.TINY, "--programs", 100, "--no-funnel", "--workers", 0
    assert command("search", EXAMPLE, "--out", tmp_path, *options).code == 0
    programs = (parse(each["source"]) for each in optevo.Run(tmp_path).programs())
    found = [{statement.op for statement in each.statements} for each in programs]
    assert any({"sign", "maximum", "mean"} <= ops for ops in found)


def test_a_mistake_in_a_config_is_found_before_a_run_is_made(tmp_path):
    bad = "--set", 'search.custom_ops="def f(x): return sqroot(x)"'
    error = command("search", "smoke", "--out", tmp_path / "run", *bad).error()
    assert "search.custom_ops, line 1: unknown op 'sqroot'" in error
    assert not (tmp_path / "run").exists()
