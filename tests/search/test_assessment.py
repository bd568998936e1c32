"""The probe, the hurdles, and the guards, on losses that follow a formula."""

import math
from functools import cache

import pytest

from optevo.configs.loading import load_config
from optevo.search.assessment import Assessor
from optevo.search.genome import framed
from optevo.search.objective import Objective
from optevo.store.search_records import Term
from optevo.training.gain import Baseline
from optevo.training.procedure import run_in_turn
from optevo.training.result import Result
from tests.support.programs import rule
from tests.support.searches import FACTS

PROXIES, GUARD = ("small", "large"), "guard"
ADAMW = Baseline({-1: [1.1], 0: [1.0]})
TERMS = [
    *(Term(task, seed, 60, ADAMW, 0.25, 1.0) for seed in (0, 1) for task in PROXIES),
    Term(GUARD, 0, 60, ADAMW, 0.2, 1.0, guard=True),
]


def genome(expression):
    return framed(rule(expression), 0.01, 0.0)


PARENT, CHILD, SHORTER = genome("sin(sin(g))"), genome("tan(sin(g))"), genome("abs(g)")


class World:
    """The parent is AdamW's equal at a rate of 0.01. Any other program is as the fields say."""

    def __init__(self):
        self.gains, self.rates, self.size, self.fall = {}, {}, 1.0, 0.4
        self.runs = []

    def train(self, trial):
        program, task = trial.contestant.rule, trial.task
        is_parent = program.statements == PARENT.statements
        if trial.probe:
            size, fall = (1.0, 0.5) if is_parent else (self.size, self.fall)
            return Result("ok", distance=program.lr * size, fall=fall)
        gains, rates = ({}, {}) if is_parent else (self.gains, self.rates)
        self.runs.append(task)
        off = math.log2(program.lr / rates.get(task, 0.01))
        return Result("ok", 1 - 0.1 * (gains.get(task, 0) - 0.2 * off**2))

    def assess(self, child=CHILD, **settings):
        settings = {"tasks": list(PROXIES), "guard_tasks": [GUARD], "objective": "steps"} | settings
        search = load_config("default", {f"search.{k}": v for k, v in settings.items()}).search
        assessor = Assessor(search, TERMS, Objective.of(search, FACTS))
        self.parent = run_in_turn(assessor.assess(PARENT, None, None, False), self.train)
        self.runs.clear()
        found = run_in_turn(
            assessor.assess(child, self.parent, self.parent, True), cache(self.train)
        )
        self.gained = found.fitness and found.fitness - self.parent.fitness
        return found


@pytest.fixture
def world():
    return World()


def test_a_child_with_larger_updates_gets_a_lower_rate(world):
    world.size, world.rates = 100, dict.fromkeys([*PROXIES, GUARD], 1e-4)
    assert (world.assess(probe=False).lr, world.gained) == (1e-4, pytest.approx(0))
    assert world.assess(match_scale=False).outcome == "stopped"


def test_a_child_that_hardly_descends_is_not_trained(world):
    world.fall = 0.2
    assert (world.assess().outcome, world.runs) == ("rejected", [])


@pytest.mark.parametrize(("behind", "runs"), [(0.4, 1), (0.15, 2), (0.05, 3)])
def test_the_further_behind_a_child_is_the_sooner_it_is_stopped(world, behind, runs):
    world.gains = dict.fromkeys(PROXIES, -behind)
    assert (world.assess().outcome, len(world.runs)) == ("stopped", runs)
    assert (world.assess(hurdle=False).outcome, world.gained) == ("ok", pytest.approx(-behind))


def test_a_child_that_begins_as_its_parent_did_is_judged_by_its_own_runs(world):
    world.fall, world.gains = 0.5, {"large": 0.2}
    assert (world.assess().outcome, world.gained) == ("ok", pytest.approx(0.1))


def test_a_child_that_does_just_what_its_parent_did_is_trained_only_if_it_is_shorter(world):
    world.fall = 0.5
    assert (world.assess().outcome, world.runs) == ("rejected", list(PROXIES))
    assert (world.assess(SHORTER).outcome, len(world.runs)) == ("ok", len(TERMS))
    assert world.gained == pytest.approx(load_config("default").search.length_penalty)


@pytest.mark.parametrize(("gain", "counted"), [(5, 0), (-1, -0.1), (-1e6, -0.16)])
def test_a_guard_counts_only_against_a_child_and_only_so_much(world, gain, counted):
    world.gains = {GUARD: gain}
    world.assess(probe=False)
    assert world.gained == pytest.approx(counted, abs=1e-4)


def test_a_guard_is_judged_at_its_own_rate(world):
    world.rates = {GUARD: 0.04}
    assert (world.assess(probe=False).rates, world.gained) == ({GUARD: 4}, pytest.approx(0))
