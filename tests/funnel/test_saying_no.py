"""With real training, the funnel refuses what it should."""

import pytest

import optevo
from optevo.dsl.parsing.parser import parse
from tests.support.programs import case

DISGUISED = """
def train(theta, grad, slow, fast, step, lr=0.37):
    fast = 0.9 * fast + 0.1 * grad
    slow = slow + 0.001 * (grad * grad - slow)
    size = sqrt(slow / (1 - 0.999 ** step)) + 1e-8
    return fast / (1 - 0.9 ** step) / size * lr * 40, slow, fast
"""
# Orthogonalized momentum, which beats AdamW here, with a rate that dies out within 300 steps.
BRIEF = """
def train(w, g, m, step, lr=0.01):
    m = interp(g, m, 0.9)
    return orthogonalize(interp(g, m, 0.9)) * exp(-(step / 260) ** 8) * lr, m
"""
RUNGS = {
    "1": {"tasks": ["mlp"], "seeds": 6, "tuning_seeds": 2, "longest": 2},
    "5": {"tasks": ["mlp"], "stretch": 5, "seeds": 4, "longest": 1},
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    rescaled = optevo.load("adam").with_constants(lr=3e-8)
    programs = [parse(DISGUISED, "disguised"), rescaled, parse(BRIEF, "brief"), case("blow-up")]
    overrides = {"funnel.rungs": RUNGS, "funnel.references": ["lion"]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(optevo.Run, "report", lambda run: None)
        folder = tmp_path_factory.mktemp("run")
        return optevo.run_funnel(programs, folder, overrides=overrides, workers=0)


@pytest.mark.parametrize("name", ["disguised", "adam"])
def test_adamw_in_disguise_is_not_better_yet_is_tuned_to_its_level(run, name):
    first, second = run.funnel.rungs
    assert first.standing(name).effect.verdict != "better"
    assert 0.8 < first.standing(name).speedup.factor < 1.2
    assert second.standing(name) is None


def test_a_rule_that_only_suits_short_runs_is_stopped_on_the_way_up(run):
    first, second = (rung.standing("brief") for rung in run.funnel.rungs)
    assert (first.effect.verdict, second.effect.verdict) == ("better", "worse")
    assert first.speedup.factor > 1 > second.speedup.factor
    assert second.scores[0].steps == 5 * first.scores[0].steps


def test_adamw_and_the_references_run_on_every_rung(run):
    for rung in run.funnel.rungs:
        assert [each.name for each in rung.standings[:2]] == ["adamw", "lion"]
    assert run.funnel.rungs[0].standing("lion").effect.verdict != "better"


def test_a_blow_up_is_never_good(run):
    standing = run.funnel.rungs[0].standings[-1]
    assert standing.effect.verdict == "worse"
    assert min(standing.scores[0].losses) > 2


def test_a_replay_agrees_to_the_last_bit(run):
    replayed = optevo.replay(run, verdicts_only=True, tolerance=0, workers=0)
    assert replayed.agrees
    assert len(replayed.agreements) == 6 + 3
