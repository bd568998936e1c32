"""Exported files against the engine, and against the libraries' own optimizers."""

import ast
import copy
import io
import json
import math
import runpy
import subprocess
import sys
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import torch
from typer.testing import CliRunner

import optevo
from optevo.cli import app
from optevo.dsl.analysis.prune import prune
from optevo.dsl.export import export
from optevo.dsl.library import BUILT_IN
from optevo.dsl.ops import OPS, SPELLINGS, Op, Scope
from optevo.dsl.shapes import Shape
from optevo.errors import InputError
from tests.support.commands import ROOT
from tests.support.exports import (
    EVERY_ROLE,
    TARGETS,
    agrees_if_stable,
    assert_agrees,
    module,
    problem,
    to_torch,
    train_torch,
)
from tests.support.programs import case, program_using, random_programs


def off_ties(program):
    """At some steps the period of `lynx` divides the step exactly, and rounding then decides."""
    return program.with_constants(c2=0.2137) if ("c2", 0.2) in program.constants else program


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_ins_agree_with_the_engine(name):
    assert_agrees(off_ties(optevo.load(name)), shapes=EVERY_ROLE, weight_decay=0.1)


@pytest.mark.parametrize("first", range(0, len(OPS), 7))
def test_every_op_agrees_with_the_engine(first):
    # Seven ops to a program, since compiling is what takes the time.
    parts = [program_using(name) for name in list(OPS)[first : first + 7]]
    lines = ["def train(w, g, m, lr=0.01):", "old = m", "sum = 0"]
    for part in parts:
        lines += ["m = old", *str(part).splitlines()[1:-1], f"sum += {part.returns[0]}"]
    text = "\n    ".join([*map(str.strip, lines), "return sum / 7, m"])
    text = text.replace("x / y", "x / (y + 2)")  # A path across a pole would be chaotic.
    assert_agrees(optevo.parse(text), tolerance=1e-4)


def test_random_programs_agree_with_the_engine():
    assert sum(map(agrees_if_stable, map(off_ties, random_programs(24, seed=0)))) >= 12


@pytest.mark.parametrize(
    "body",
    [
        "return a * lr, b, g",
        "c = a + g; return (a - b) * lr, c, c",
        "return (a - b) * lr, w, a",
        "a = a * 0.9 + g; u = precondition(a, left_gram(g) + left_identity(g), right_gram(g)); "
        "a = a * 0.5; return u * b * lr, a, 1",
        "w = w * 0.5; g = g + w; lr = lr * b; return g * lr + a, mean(g) * lr, b + 1 / step",
        "a = a * 0.5 + dot(g, w); b = row_mean(g) + b * 0.5; return a * lr * mean(b), a, b",
        "return lr * (a + b), 1, columns(g)",
        "a = interp(log(g), a, 0.9); return g / (sqrt(a) + 1) * lr, a, b",
        "return (tanh(log(a) / abs(a)) + g / (abs(g) + c)) * lr, g, b",
    ],
)
def test_values_that_share_memory_or_are_smaller_than_the_weights(body):
    assert_agrees(
        optevo.parse(f"@as_written\ndef train(w, g, a, b, step, lr=0.01, *, c=0.0): {body}"),
        steps=20,
    )


def test_the_raw_discovery_agrees_with_the_engine():
    assert_agrees(case("raw-discovery"), weight_decay=1e-4)


@pytest.mark.parametrize("name", ["adafactor", "muon", "shampoo"])
def test_scalars_and_long_sides_agree_with_the_engine(name):
    assert_agrees(optevo.load(name), shapes=((513, 2), (3,), (), (2, 513)), steps=3)


@pytest.mark.parametrize("eps", [0.0, -1.0])
def test_division_stays_guarded_whatever_epsilon_is(eps):
    program = optevo.parse("def train(w, g, *, c=1e-8): return g / (abs(w) + c)")
    param = torch.tensor([-eps, 3.0])
    param.grad = torch.ones(2)
    module(program, "torch")["Optimizer"]([param], c=eps).step()
    assert param.tolist() == pytest.approx([-eps, 3 - 1 / (3 + eps)])


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("1 / zero", 0),
        ("lr / (step - 1)", 0),
        ("zero ** minus", math.inf),
        ("minus ** 0.5", math.nan),
        ("(step * 10) ** 400", math.inf),
        ("exp(step * 200)", math.inf),
        ("log(zero)", -math.inf),
        ("arcsin(minus * 2)", math.nan),
        ("sqrt(minus * 4)", 2),
        ("cbrt(minus * 8)", -2),
        ("big * big", math.inf),
        ("1e30 * 1e30", math.inf),
    ],
)
def test_scalar_arithmetic_never_raises(value, expected):
    signature = "w, g, step, lr, *, zero=0, minus=-1, big=1e30"
    program = optevo.parse(f"@as_written\ndef train({signature}): return g * ({value})")
    param, ones = torch.zeros(1), jnp.ones(1)
    param.grad = torch.ones(1)
    module(program, "torch")["Optimizer"]([param], zero=0, minus=-1).step()
    tx = module(program, "optax")["optimizer"](zero=0, minus=-1)
    with np.errstate(over="ignore"):
        update, _ = tx.update(ones, tx.init(ones))
    np.testing.assert_allclose([-param.item(), -update.item()], expected, rtol=1e-6)


NAMES = ("torch", "jnp", "jax", "state", "divide", "rule", "float", "math", "group", "total", "p")


@pytest.mark.parametrize("shift", range(3))
def test_a_users_names_clash_with_nothing(shift):
    w, g, m, x, c, d = (NAMES * 2)[4 * shift : 4 * shift + 6]
    program = optevo.parse(f"""
        def train({w}, {g}, {m}, lr=0.01, *, {c}=0.9, {d}=2.0):
            {m} = interp(clip({g}, {d}), {m}, {c})
            sqrt = sqrt({m})
            {x} = sqrt + 1
            __debug__ = tanh({m} / {x}) / {d} ** lr
            return (__debug__ + {w} * sqrt) * lr, {m}
    """)
    assert_agrees(program, steps=5, **{c: 0.5})


def test_a_constant_that_a_signature_cannot_take_gets_an_underscore():
    signature = "w, g, *, self=1, self_=1, params=1, transformation=1, __x=1"
    body = "g * (self + self_ + params + transformation + __x)"
    program = optevo.parse(f"def train({signature}): return {body}")
    param = torch.zeros(1)
    param.grad = torch.ones(1)
    module(program, "torch")["Optimizer"]([param], self__=2, params_=3, _x=4).step()
    tx = module(program, "optax")["optimizer"](self=2, transformation_=3, _x=4)
    assert param.item() == tx.update(jnp.ones(1), tx.init(jnp.ones(1)))[0].item() == -11


@pytest.mark.parametrize("to", TARGETS)
def test_a_name_and_a_summary_stay_text(to):
    text = 'é """ \\N{x} {{ 1 }}\n\x00 raise SystemExit \'\\"'
    source = export(replace(optevo.load("sgd"), name=text, summary=text), to)
    assert ast.get_docstring(ast.parse(source), clean=False).count(text) == 2


@pytest.mark.parametrize("to", TARGETS)
def test_a_file_is_short_and_has_only_what_it_needs(to):
    allowed = {*sys.stdlib_module_names, *({"jax", "optax"} if to == "optax" else {"torch"})}
    for program in [*map(optevo.load, BUILT_IN), *random_programs(40, seed=1)]:
        source = export(program, to)
        nodes = list(ast.walk(tree := ast.parse(source)))
        imported = {node.names[0].name for node in nodes if isinstance(node, ast.Import)}
        imported |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
        assert {name.partition(".")[0] for name in imported} <= allowed
        defined = {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
        unused = defined - {node.id for node in nodes if isinstance(node, ast.Name)}
        assert unused <= {"optimizer", "eval_params", "tensors"}
        assert max(map(len, source.splitlines())) <= 100, source
        scopes = {OPS[each.op].scope for each in prune(program).statements}
        if not scopes & {Scope.TENSOR, Scope.ROLE}:
            assert source.count("\n") < 500 and "class Tensor" not in source
    assert "update = jnp.sign((1 - b1) * g + b1 * m)" in export(optevo.load("lion"), "optax")


@pytest.mark.parametrize("to", TARGETS)
def test_the_longest_program_exports(to):
    body = "    t1 = g * 1.0001\n    g = t1 + w\n" * 999
    program = optevo.parse(f"def train(w, g):\n{body}    return g")
    assert len(prune(program).statements) == 1998 and "rule" in module(program, to)


SLOPE = 0.25


def _leaky(xp, x):
    return xp.where(x > 0, x, SLOPE * x) / math.sqrt(2)


def test_a_users_op_needs_no_second_definition(monkeypatch):
    peak = Op("peak", "x", "", lambda xp, x: xp.max(_leaky(xp, x)), None, scope=Scope.TENSOR,
              result=Shape.TENSOR)  # fmt: skip
    for op in (Op("rule", "x", "", _leaky), peak, Op("half", "x", "", definition="x / 2")):
        monkeypatch.setitem(OPS, op.name, op)
        monkeypatch.setitem(SPELLINGS, op.name, op)
    assert_agrees(optevo.parse("def train(w, g, lr): return half(rule(g)) * peak(w)"), steps=5)
    monkeypatch.setitem(OPS, "peak", replace(peak, kernel=eval("lambda xp, x: xp.max(x)")))
    with pytest.raises(InputError, match="peak: its kernel must be a plain function in a source"):
        export(optevo.parse("def train(w, g): return peak(g)"), "torch")


@pytest.mark.parametrize(
    ("name", "reference", "settings"),
    [
        ("adamw", torch.optim.AdamW, {"weight_decay": 0.1}),
        ("momentum", torch.optim.SGD, {"momentum": 0.8}),
    ],
)
def test_groups_closures_and_missing_gradients_as_in_torch_optim(name, reference, settings):
    def train(make):
        torch.manual_seed(0)
        first, second, frozen = (torch.randn(3, 2, requires_grad=True) for _ in range(3))
        optimizer = make([first, frozen], lr=0.01, **settings)
        optimizer.add_param_group({"params": [second], "lr": 0.05, "weight_decay": 0.0})

        def closure():
            optimizer.zero_grad()
            loss = first.square().sum() + (second.sin().sum() if step % 3 else 0)
            loss.backward()
            return loss

        for step in range(20):  # noqa: B007
            loss = optimizer.step(closure)
        assert frozen not in optimizer.state
        return first, second, frozen, loss

    torch.testing.assert_close(train(module(name, "torch")["Optimizer"]), train(reference))


def test_sums_span_groups_and_a_group_can_hold_embeddings():
    program = optevo.parse("def train(w, g, lr=0.1): return clip(g * row_mean(w), 0.01) / rows(w)")
    rng = np.random.default_rng(0)
    weights, grads = ([rng.normal(size=(5, 3)).astype("f") for _ in range(2)] for _ in range(2))
    linear, embedding = torch.tensor(weights[0].T), torch.tensor(weights[1])
    linear.grad, embedding.grad = torch.tensor(grads[0].T), torch.tensor(grads[1]).to_sparse()
    groups = [{"params": [linear]}, {"params": [embedding], "output_axis": -1}]
    module(program, "torch")["Optimizer"](groups).step()
    scaled = [g * w.mean(1, keepdims=True) for w, g in zip(weights, grads, strict=True)]
    expected = np.array(weights) - np.array(scaled) * 0.01 / np.linalg.norm(scaled) / 5
    np.testing.assert_allclose([linear.numpy().T, embedding.numpy()], expected, atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("name", ["adamw", "adafactor", "shampoo"])
def test_a_saved_state_goes_on_exactly(name, dtype):
    make = module(name, "torch")["Optimizer"]
    weights, noise = problem(steps=5)
    params = [to_torch(each).to(dtype) for each in weights]
    optimizer = make(params, lr=0.02)
    halfway = train_torch(optimizer, params, noise)
    assert not np.allclose(halfway[0], weights[0], atol=5e-3)
    torch.save(optimizer.state_dict(), file := io.BytesIO())
    copies = copy.deepcopy(params)
    resumed = make(copies)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    tensors = [x for x in resumed.state[copies[0]].values() if torch.is_tensor(x)]
    assert {x.dtype for x in tensors} == {torch.promote_types(dtype, torch.float32)}
    train_torch(optimizer, params, noise), train_torch(resumed, copies, noise)
    assert all(map(torch.equal, params, copies))


def test_factored_slots_are_stored_factored():
    param = torch.ones(30, 20)
    param.grad = torch.ones(30, 20)
    optimizer = module("adafactor", "torch")["Optimizer"]([param])
    optimizer.step()
    state = module("adafactor", "optax")["optimizer"]().init(jnp.ones((20, 30)))
    for slots in (optimizer.state[param], state.slots):
        assert (slots["row"].shape, slots["column"].shape) == ((20, 1), (30,))


def test_optax_chains_injects_and_keeps_types():
    make = optax.inject_hyperparams(module("adamw", "optax")["optimizer"])
    params = {"a": jnp.ones(3, jnp.bfloat16), "b": (jnp.ones((2, 2)), None)}
    tx = optax.chain(optax.clip(1.0), make(0.01, b1=0.5))
    updates, state = jax.jit(tx.update)(params, tx.init(params), params)
    assert updates["a"].dtype == jnp.bfloat16
    assert state[1].inner_state.slots["m"]["a"].dtype == jnp.float32
    np.testing.assert_allclose(updates["b"][0], -0.01, rtol=1e-2)


def test_optax_asks_for_the_weights_only_where_it_reads_them():
    make, grads = module("sgd", "optax")["optimizer"], jnp.ones(2)
    assert make(0.5).update(grads, make().init(grads))[0].tolist() == [-0.5, -0.5]
    for tx in (make(weight_decay=0.1), module("lamb", "optax")["optimizer"]()):
        with pytest.raises(ValueError, match="params"):
            tx.update(grads, tx.init(grads))


def test_the_command_prints_or_writes_and_overwrites_only_by_force(tmp_path):
    def run(*arguments):
        return CliRunner().invoke(app, ["export", *arguments], catch_exceptions=False).stdout

    out, source = tmp_path / "rule.py", export(optevo.load("lion"), "torch")
    assert run("lion", "--to", "torch") == source
    assert json.loads(run("lion", "--to", "torch", "--json"))["source"] == source
    run("sgd", "--to", "optax", "--out", str(out))
    with pytest.raises(InputError, match="--force"):
        run("lion", "--to", "torch", "--out", str(out))
    assert run("lion", "--to", "torch", "--out", str(out), "--force") == ""
    assert out.read_text() == source
    with pytest.raises(InputError, match="did you mean 'torch'"):
        run("lion", "--to", "pytorch")


def test_exporting_imports_neither_library():
    code = (
        "import sys, optevo; from optevo.dsl.export import export;"
        "[export(optevo.load('muon'), to) for to in ('optax', 'torch')];"
        "print({'jax', 'torch', 'sympy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_example_trains_a_torch_model_with_the_shipped_winner(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["torch_training.py"])
    runpy.run_path(str(ROOT / "examples/torch_training.py"))
    first, *_, last = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert first > 2 and last < 0.05
