"""Simplification by ablation, with real training unless a test takes the made-up `world`."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import optevo
from optevo.dsl.algebra.exact import simplify_exact
from optevo.dsl.algebra.numeric import updates
from optevo.dsl.algebra.same import same
from optevo.dsl.algebra.scenarios import realistic_scenario
from optevo.dsl.analysis.cost import work
from optevo.dsl.parsing.parser import parse
from optevo.dsl.tensors import Tensor
from optevo.studies import simplification
from optevo.studies.cuts import cuts
from optevo.training.procedure import run_in_turn
from optevo.training.result import Result
from tests.studies.padding import padded
from tests.support.commands import command
from tests.support.made_up import World, loss_of
from tests.support.programs import CASES, case, rule

RAW = CASES / "raw-discovery.opt"


def ops(program):
    return {each.op for each in program.statements}


def assert_is_lion(found):
    program = parse(found.source)
    constants = dict(program.constants)
    assert (len(program.slots), len(program.statements)) == (1, 6)
    assert ops(program) == {"interpolate", "sign", "multiply", "add"}
    assert (constants["b1"], constants["b2"]) == (0.9, pytest.approx(0.998, abs=3e-4))
    assert found.relative.startswith("this is `lion` with b1=0.9, b2=0.998")


def test_the_raw_discovery_comes_out_as_lion():
    found = optevo.simplify(RAW, workers=0)
    assert_is_lion(found)
    [cut] = [each for each in found.steps if each.kept and each.description.startswith("drop")]
    assert cut.description == "drop clip, arcsin"
    assert cut.effect.low < cut.effect.gain < cut.effect.high


def test_so_it_does_on_another_seed_and_without_stopping_at_a_built_in(monkeypatch):
    monkeypatch.setattr(simplification, "_is_known", lambda _: False)
    assert_is_lion(optevo.simplify(RAW, tasks="mlp", seed=1, workers=0))


@pytest.mark.parametrize(("name", "seed"), [("adamw", 1), ("rmsprop", 0), ("signum", 3)])
def test_a_padded_built_in_comes_back_to_its_own_length_and_is_named(name, seed):
    own = optevo.load(name)
    found = optevo.simplify(padded(own, seed), tasks="mlp", workers=0)
    assert found.steps[1].statements > len(own.statements) == len(parse(found.source).statements)
    assert found.relative == f"this is `{name}`"


def test_a_built_in_is_left_as_it_is_without_training(world):
    found = optevo.simplify("adamw", **world.where)
    assert (found.relative, world.trials) == ("this is `adamw`", [])
    assert same(parse(found.source), optevo.load("adamw")).verdict == "equivalent"


def test_what_training_needs_is_kept_and_the_try_is_shown(world):
    world.loss_of = lambda trial: (
        loss_of(trial) * (1 if "tanh" in ops(trial.contestant.rule) else 1.02)
    )
    found = optevo.simplify(rule("sin(tanh(g)) * lr", "lr"), tasks="mlp", **world.where)
    assert ops(parse(found.source)) == {"tanh", "multiply"}
    assert {each.description for each in found.steps if not each.kept} >= {"drop tanh"}


def test_a_cut_that_harms_only_a_guard_is_not_made():
    def needs_tanh(trial):
        return loss_of(trial) * (
            1.5 if trial.task == "sparse-guard" and "tanh" not in ops(trial.contestant.rule) else 1
        )

    facts = {name: World().describe(name, name, name) for name in ("mlp", "sparse-guard")}
    for guards, kept in [([], set()), (["sparse-guard"], {"tanh"})]:
        job = simplification.simplify(rule("sin(tanh(g)) * lr", "lr"), facts, ["mlp"], 0, guards)
        found = run_in_turn(job, lambda trial: Result("ok", needs_tanh(trial)))
        assert ops(parse(found.source)) == {"multiply", *kept}


def test_a_program_that_diverges_is_only_rewritten(world):
    world.loss_of = lambda _: float("inf")
    found = optevo.simplify(rule("tanh(g) * lr", "lr"), tasks="mlp", **world.where)
    assert "tanh" in ops(parse(found.source))
    assert "diverges" in found.steps[-2].description


def test_the_tries_are_bounded_and_that_is_said(world, monkeypatch):
    monkeypatch.setattr(simplification, "_MAX_STEPS", 4)
    world.loss_of = lambda trial: loss_of(trial) / len(trial.contestant.rule.statements)
    found = optevo.simplify(rule("sin(tanh(sinh(tan(g)))) * lr", "lr"), tasks="mlp", **world.where)
    assert [each.kept for each in found.steps] == [True, True, False, False, True, True]
    assert "used up" in found.steps[-2].description


def test_a_cut_that_changes_the_size_of_updates_is_judged_at_its_own_rate(world):
    def size(program):
        return float(np.abs(updates(program, realistic_scenario())).mean())

    def surface(trial):
        """A dead network beyond 10 times the best size, whose loss shows no way back."""
        return trial.steps**-0.1 + 0.1 * min(
            math.log10(size(trial.contestant.rule) / size(given)) ** 2, 1
        )

    given, world.loss_of = rule("sign(g) * exp(-2 * global_norm(w)) * lr", "lr"), surface
    found = parse(optevo.simplify(given, tasks="mlp", **world.where).source)
    assert ops(found) == {"sign", "multiply"}
    assert 0.4 < size(found) / size(given) < 2.5


def test_constants_are_rounded_where_that_costs_little(world):
    world.loss_of = lambda trial: (
        loss_of(trial) * (1 if "0.8731" in str(trial.contestant.rule) else 1.001)
    )
    found = optevo.simplify(rule("m = interp(g, m, 0.8731); m * lr, m", "m, lr"), **world.where)
    assert dict(parse(found.source).constants) == {"b1": 0.9}


def test_no_cut_makes_a_step_dearer(world):
    seldom = "f = where(step % 4 == 1, left_gram(w), f); (g + f @ g / trace(f) * 20) * lr, f"
    given = rule(seldom, "f, step, lr")
    found = parse(optevo.simplify(given, tasks="mlp", **world.where).source)
    cost = partial(work, tensors=[Tensor.of_shape((25, 40))], steps=300)
    assert any(cost(each.program).time > 1.3 * cost(given).time for each in cuts(given, given))
    assert cost(found).time < 1.1 * cost(given).time


def test_no_cut_makes_a_rule_depend_on_the_scale_of_the_loss():
    given, usual = rule("tanh(g / rms(g) * 0.01) * lr", "lr"), realistic_scenario()
    loud = replace(usual, gradients=usual.gradients * 1000)
    found = [each.program for each in cuts(given, given)]
    assert found
    for each in found:
        np.testing.assert_allclose(updates(each, loud), updates(each, usual), rtol=1e-6)


def test_no_cut_takes_decay_a_slow_average_or_more_memory():
    raw = simplify_exact(case("raw-discovery"), 20)
    for each in cuts(raw, raw):
        assert (len(each.program.slots), each.program.reads("w")) == (1, True)
    rows = rule(
        "v = interp(row_mean(g * g), v, 0.9); m = interp(g, m, 0.9); sign(m) + tanh(v), m, v",
        "m, v",
    )
    assert "drop row_mean" not in {each.description for each in cuts(rows, rows)}


@pytest.mark.parametrize(
    ("term", "name", "default"),
    [
        ("w * weight_decay", "weight_decay", 0.0),
        ("w * weight_decay", "weight_decay", 0.009),
        ("w * wd", "wd", 0.009),
        ("w * is_matrix(w) * weight_decay", "weight_decay", 0.009),
        ("w * weight_decay * 0.1", "weight_decay", 0.009),
        ("w * weight_decay * lr", "weight_decay", 0.009),
        ("w * cos(g) * weight_decay", "weight_decay", 0.009),
    ],
)
def test_no_cut_changes_what_the_rate_or_a_small_decay_does(term, name, default):
    def update(program):
        """At a gradient of zero, and so only the decay."""
        weights = [np.float32([[0.1, -0.2]]), np.float32([0.3])]
        tx = optevo.optimizer(program, 0.25, **{name: 0.5})
        gradient = [np.zeros_like(each) for each in weights]
        return np.concatenate(tx.update(gradient, tx.init(weights), weights)[0], axis=None)

    program = rule(f"(sign(tanh(g)) + {term}) * lr", f"lr=0.01, *, {name}={default}")
    found = list(cuts(program, program))
    assert "drop tanh" in {each.description for each in found}
    for each in found:
        np.testing.assert_allclose(update(each.program), update(program), 1e-5)


def test_an_epsilon_is_tried_after_what_does_nothing():
    program = simplify_exact(padded(optevo.load("rmsprop"), 1), 20)
    order = [each.description for each in cuts(program, program)]
    assert order.index("drop + 1e-08") > 2


def test_the_command_saves_what_it_prints_and_overwrites_nothing(world, tmp_path):
    out = tmp_path / "lion.opt"
    text = command("simplify", RAW, "--out", out, "--task", "mlp", "--workers", 0).out
    assert "drop clip, arcsin" in text
    assert text.endswith(out.read_text())
    saved = out.read_text()
    world.events.clear()
    assert "exists" in command("simplify", "sgd", "--out", out, "--workers", 0).error()
    assert "exists" in command("simplify", "sgd", "--out", out, "--exact").error()
    assert (out.read_text(), world.trials) == (saved, [])


def test_exact_simplification_trains_nothing_and_keeps_the_rule(world):
    found = command("simplify", RAW, "--exact", "--json").json()
    assert same(parse(found["source"]), case("raw-discovery")).verdict == "equivalent"
    assert (ops(parse(found["source"])) >= {"sign", "arcsin"}, world.trials) == (True, [])
    assert "no training" in command("simplify", RAW, "--exact", "--task", "mlp").error()


def test_no_cut_changes_how_an_average_lengthens_but_a_bias_correction_may_go():
    given = optevo.parse("""
        def train(w, g, m, v, step, lr=0.01):
            m = interp(g, m, sqrt(step) / (sqrt(step) + 5))
            v = interp(g * g, v, 0.9)
            return m / sqrt(v / (1 - 0.9 ** step)) * lr, m, v
    """)
    found = [str(each.program) for each in cuts(given, given)]
    assert all("sqrt(step)" in each and "+ 5" in each for each in found)
    assert any("**" not in each for each in found)
