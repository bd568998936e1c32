"""Heats and races, with the real driver and assessor, on losses that follow a formula."""

import math
from dataclasses import replace
from random import Random
from statistics import fmean
from types import SimpleNamespace

import pytest

import optevo
from optevo.search import driver
from optevo.store.search_records import Race, SearchRecord
from optevo.training.trial import Purpose
from tests.support.commands import command, substance
from tests.support.made_up import loss_of

SEARCH = {"tasks": ["mlp", "lm"], "seeds": 2, "lengths": [1, 4], "heat": 20, "lookahead": 4}
SEARCH |= {"probe": False, "match_scale": False, "length_penalty": 0}


def noisy(speed=lambda program: 1.0, noise=0.005):
    """Each run has luck of its own, of about 0.07 in gain."""

    def loss(trial):
        program = trial.contestant.rule
        luck = Random(f"{program.stored} {trial.task} {trial.seed}").gauss(1, noise)
        return loss_of(trial) * speed(program) ** -0.1 * luck

    return loss


def search(world, folder, programs=100, **settings):
    config = {"extends": "smoke", "search": SEARCH | {"objective": "steps"} | settings}
    return optevo.run_search(config, folder, programs=programs, funnel=False, **world.where)


def counting(op):
    return lambda program: 1.3 ** min(sum(each.op == op for each in program.statements), 3)


def test_among_equals_the_best_score_is_luck_and_the_leaders_rating_is_not(world, tmp_path):
    world.loss_of = noisy()
    run = search(world, tmp_path, 240, mutations={"nudge": 1}, retune=False, hurdle=False)
    races, own = run.records(Race), {each["id"]: each["fitness"] for each in run.programs()}
    pairs = [(own[e.child], e.rating) for race in races for e in race.leaders if e.races == 1]
    born, raced = map(fmean, zip(*pairs, strict=True))
    usual = fmean(own.values())
    assert born - usual > 0.04 > 0.02 > abs(raced - usual)
    assert run.status()["best_fitness"] == races[-1].leaders[0].rating < max(own.values())
    assert [(each.id, each.fitness) for each in run.top(2)] == [
        (each.child, each.rating) for each in races[-1].leaders[:2]
    ]


def test_every_heat_has_fresh_seeds_of_the_same_tasks_and_lengths(world, tmp_path):
    world.loss_of = noisy()
    run = search(world, tmp_path)
    heats = [each.terms for each in (*run.records(SearchRecord), *run.records(Race))]
    assert [each.proposed for each in run.records(Race)] == [20, 40, 60, 80, 100]
    assert {tuple((t.task, t.steps) for t in terms) for terms in heats} == {
        (("mlp", 300), ("lm", 300), ("mlp", 1200), ("lm", 1200))
    }
    seeds = {term.seed for terms in heats for term in terms}
    assert len(seeds) == 2 * len(heats)
    assert not seeds & {*Purpose.VERDICT.seeds(0, 100), *Purpose.SELECTION.seeds(0, 100)}


def test_real_gains_add_up_from_heat_to_heat(world, tmp_path):
    world.loss_of = noisy(counting("abs"))
    run = search(world, tmp_path, ops=["abs", "sign", "tanh"], mutations={"wrap": 1})
    assert counting("abs")(run.program("best")) == pytest.approx(1.3**3)
    assert run.status()["best_fitness"] == pytest.approx(3 * math.log2(1.3), abs=0.2)


@pytest.mark.parametrize("rounds", [{}, {"round_length": 30, "independent_rounds": 2}])
def test_a_run_that_stops_anywhere_and_resumes_is_the_same_run(world, tmp_path, rounds):
    world.loss_of = noisy(counting("abs"))
    whole = search(world, tmp_path / "whole", 70, **rounds)
    parts = search(world, tmp_path / "parts", 7, **rounds)
    for programs in (20, 33, 60):
        optevo.resume(parts, programs=programs, **world.where)
    while parts.totals.proposed < 70 or parts.records(Race)[-1].proposed < 70:
        world.stop_after = len(world.trials) + 70
        try:
            optevo.resume(parts, programs=70, **world.where)
        except KeyboardInterrupt:
            continue
    assert substance(parts)["children"] == substance(whole)["children"]
    races = ([replace(r, elapsed=0) for r in run.records(Race)] for run in (parts, whole))
    assert next(races) == next(races)
    assert parts.totals.best == whole.totals.best


def test_a_restart_owes_nothing_to_earlier_rounds_and_loses_none_of_them(world, tmp_path):
    world.loss_of = noisy(counting("abs"))
    settings = {"round_length": 40, "independent_rounds": 2, "mutations": {"wrap": 1}}
    run = search(world, tmp_path, 82, ops=["abs", "sign"], **settings)
    found, races = list(run.programs()), {each.proposed: each for each in run.records(Race)}
    assert all(e["parent"] == 0 or e["parent"] >= 40 for e in found[40:80])
    assert all(e["same_as"] is None or e["same_as"] >= 40 for e in found[40:80])
    assert {e["fingerprint"] for e in found[40:80] if e["outcome"] == "ok"} & {
        e["fingerprint"] for e in found[:40]
    }
    assert [each.child for each in races[40].leaders] == [0]
    assert races[20].leaders[0].child in [each.child for each in races[80].leaders]


def test_the_last_heat_of_a_round_is_not_lost(world, tmp_path):
    world.loss_of = noisy(counting("abs"))
    settings = {"round_length": 20, "mutations": {"wrap": 1}, "ops": ["abs", "sign"]}
    run = search(world, tmp_path, 21, **settings)
    assert 0 < run.totals.best < 20 and counting("abs")(run.program("best")) > 1


def test_time_that_runs_out_in_a_race_does_not_repeat_its_seeds(world, tmp_path, monkeypatch):
    def clock():
        return 99.0 * any(trial.seed > 1024 for trial in world.trials)

    world.loss_of = noisy()
    monkeypatch.setattr(driver, "time", SimpleNamespace(monotonic=clock))
    config = {"extends": "smoke", "search": SEARCH}
    run = optevo.run_search(config, tmp_path, minutes=1, funnel=False, **world.where)
    assert [(each.proposed, each.closing) for each in run.records(Race)] == [
        (20, False),
        (21, True),
    ]


@pytest.mark.parametrize("key", ["retune", "leaders"])
def test_what_only_acts_at_a_race_is_refused_without_one(world, tmp_path, key):
    with pytest.raises(optevo.InputError, match="no race is run"):
        optevo.run_search("paper", tmp_path, overrides={f"search.{key}": 2}, **world.where)


def test_the_references_are_placed_on_proxies_that_no_rung_has(world, tmp_path):
    config = {"extends": "smoke", "search": SEARCH | {"objective": "steps"}}
    config["finalists"] = {"simplify": False}
    run = optevo.run_search(config, tmp_path, programs=8, **world.where)
    assert run.records(SearchRecord)[0].references == {
        "lion": pytest.approx(math.log2(0.7), abs=0.1)
    }


def test_a_leader_that_diverges_on_fresh_seeds_is_out(world, tmp_path):
    def fragile(trial):
        is_fresh = trial.seed > 1024 and counting("abs")(trial.contestant.rule) > 1
        return math.inf if is_fresh else noisy(counting("abs"))(trial)

    world.loss_of = fragile
    run = search(world, tmp_path, 40, ops=["abs", "sign"], mutations={"wrap": 1})
    first, last = run.records(Race)
    out = {each.child for each in first.leaders if each.rating is None}
    assert out and not out & {each.child for each in last.leaders}
    assert not out & {each["parent"] for each in run.programs() if each["id"] >= 20}
    assert counting("abs")(run.program("best")) == 1
    assert not {each.id for each in run.top(99)} & out


def test_an_entrant_that_is_far_ahead_gets_a_rate_for_each_task(world, tmp_path):
    def loss(trial):
        program = trial.contestant.rule
        factor = 2 if trial.task == "lm" and counting("abs")(program) > 1 else 1
        slower = replace(trial.contestant, rule=replace(program, lr=program.lr / factor))
        return noisy(lambda each: 9 if counting("abs")(each) > 1 else 1, 0)(
            replace(trial, contestant=slower)
        )

    world.loss_of = loss
    run = search(world, tmp_path, 20, ops=["abs"], mutations={"wrap": 1})
    rates = run.records(Race)[0].leaders[0].assessment.rates
    assert rates["lm"] / rates["mlp"] == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize(
    ("settings", "orthogonalizes"),
    [({}, True), ({"objective": "time"}, False), ({"max_cost": 1.2}, False)],
)
def test_a_gain_that_costs_more_time_than_it_saves_wins_only_in_steps(
    world, tmp_path, settings, orthogonalizes
):
    world.loss_of = noisy(lambda p: 1.2 if counting("orthogonalize")(p) > 1 else 1, 0)
    options = {"ops": ["orthogonalize", "abs"], "mutations": {"wrap": 1}, "hurdle": False}
    run = search(world, tmp_path, 20, timed_on=["sparse-guard"], **options, **settings)
    assert (counting("orthogonalize")(run.program("best")) > 1) == orthogonalizes
    front = run.front()
    assert (front[0].cost > 1.2) == ("max_cost" not in settings)
    assert [each.gain for each in front] == sorted((each.gain for each in front), reverse=True)
    assert [each.cost for each in front] == sorted((each.cost for each in front), reverse=True)
    assert f"{front[-1].cost:.2f}x" in command("top", run, "--front").out


def test_a_winners_report_names_the_built_ins_that_its_parts_came_from(world, tmp_path):
    world.loss_of = noisy(counting("sign"))
    run = search(world, tmp_path, 20, parts=["lion"], mutations={"borrow": 1})
    assert "borrow lion" in [each.mutation for each in run.lineage("best")]
    assert "parts from lion" in command("resume", run, "--workers", "0").out
