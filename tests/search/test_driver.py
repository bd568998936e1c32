"""The real driver and store, with made-up training on workers that answer in any order."""

from contextlib import suppress
from dataclasses import replace
from random import Random
from types import SimpleNamespace

import pytest

from optevo.configs.loading import load_config
from optevo.dsl.analysis.fingerprint import fingerprint
from optevo.dsl.library import built_in
from optevo.errors import InputError, MachineError
from optevo.search import driver
from optevo.search.genome import from_tuned
from optevo.store import children
from optevo.store import database as store
from optevo.store.search_records import Assessment, SearchRecord
from optevo.training.setting import rounded
from optevo.workers.cache import Cache
from tests.support.searches import FACTS

PROGRAMS = 120
SMALL = {"lookahead": 6, "population": 8, "round_length": 50, "independent_rounds": 2}
SMALL |= {"heat": False, "ops": ["paper", "matrix"], "parts": []}


class Shuffling:
    """A pool whose results depend on all that a job is given, and come back at random."""

    def __init__(self, size=1, seed=0, patience=None, loses=()):
        self.size, self.jobs, self.waiting, self.clock = size, {}, [], 0.0
        self._loses, self.capacity, self.is_on = loses, size, False
        self._random, self._patience = Random(seed), patience

    def submit(self, key, job):
        assert key not in self.jobs
        self.jobs[key] = job.args[1].args
        self.waiting.append(key)

    def collect(self):
        assert self.waiting, "the driver waits for nothing"
        if self._patience is not None and self.clock >= self._patience:
            raise KeyboardInterrupt
        self.clock += 1
        keys = self._random.sample(self.waiting, self._random.randint(0, len(self.waiting)))
        keys = keys[: self.size]
        self.waiting = [key for key in self.waiting if key not in keys]
        lost = [key for number, key in enumerate(self.jobs) if number in self._loses]
        return [(k, MachineError("killed") if k in lost else made_up(*self.jobs[k])) for k in keys]


def made_up(program, parent, pace, match):
    random = Random(f"{program} {parent} {pace} {match}")
    outcome = random.choice(["ok"] * 5 + ["stopped", "rejected", "diverged"])
    if outcome != "ok" and parent:
        return Assessment(outcome, program.lr)
    fitness = (parent.fitness if parent else 0) + random.gauss()
    lr = rounded(program.lr * random.choice([1, 2])) if program.constants else program.lr
    return Assessment("ok", lr, fitness, (fitness,), random.random(), random.random(), {"mlp": lr})


def search(opened, pool, preset="default", budget=None, seed=0, **settings):
    """Run to the end of the budget. Gives the stored children, and what was said."""
    overrides = {f"search.{key}": value for key, value in (SMALL | settings).items()}
    budget = budget or {"programs": PROGRAMS}
    config = load_config(preset, overrides | {"budget": budget, "seed": seed})
    starts = [
        config.programs.get(name) or str(from_tuned(built_in(name), 1e-4))
        for name in config.search.warm_start
    ]
    said = []
    lab = SimpleNamespace(
        pool=pool,
        cache=Cache(pool),
        note_processors=lambda: None,
        store=opened,
        handles={},
        facts=FACTS,
        progress=SimpleNamespace(say=said.append, show=lambda line: None, settle=lambda: None),
    )
    driver.Driver(lab, config, SearchRecord(False, starts=starts)).run()
    return [replace(child, elapsed=0) for child in children.select(opened)], said


def fresh(pool, *arguments, **settings):
    with store.creating(None) as opened:
        return search(opened, pool, *arguments, **settings)


@pytest.fixture(scope="module", params=["default", "paper"])
def reference(request):
    return request.param, fresh(Shuffling(), request.param)[0]


@pytest.mark.parametrize("size", [2, 64])
def test_the_order_of_results_and_the_number_of_workers_change_nothing(reference, size):
    preset, expected = reference
    assert fresh(Shuffling(size, seed=size), preset)[0] == expected


def test_the_seed_changes_the_run(reference):
    preset, expected = reference
    assert fresh(Shuffling(), preset, {"programs": 20}, seed=1)[0] != expected[:20]


def test_stops_at_random_moments_change_nothing(reference):
    (preset, expected), random, found, stops = reference, Random(0), None, -1
    with store.creating(None) as opened:
        while not found:
            stops += 1
            pool = Shuffling(random.randint(1, 4), stops, patience=random.randint(0, 10))
            with suppress(KeyboardInterrupt):
                found = search(opened, pool, preset)[0]
    assert found == expected
    assert stops >= 3


def test_a_run_extended_by_one_program_at_a_time_is_the_same_run(reference):
    preset, expected = reference
    with store.creating(None) as opened:
        for count in range(1, PROGRAMS + 1):
            assert search(opened, Shuffling(), preset, {"programs": count})[0] == expected[:count]


def test_every_child_has_one_outcome_and_no_program_is_trained_twice(reference):
    pool = Shuffling(3)
    with store.creating(None) as opened:
        found = search(opened, pool, reference[0])[0]
        totals, champions = children.totals(opened), children.champions(opened)
    new = [child for child in found if child.outcome != "cached"]
    assert [child.id for child in found] == list(range(PROGRAMS))
    assert list(pool.jobs) == [child.key for child in new]
    assert len({child.key for child in found}) == len(new) == totals.trained
    assert (totals.proposed, totals.cached) == (PROGRAMS, PROGRAMS - len(new))
    assert totals.outcomes.keys() >= {"ok", "cached"}
    for child in found:
        assert child.fingerprint == fingerprint(child.program())
        assert (child.fitness is None) or child.outcome in ("ok", "cached")
        if child.outcome == "cached":
            original = found[child.same_as]
            assert (original.key, original.fitness) == (child.key, child.fitness)
            assert original in new and original.id < child.id
    fitnesses = [child.fitness for child in champions]
    assert fitnesses == sorted(set(fitnesses))
    assert totals.best_fitness == max(c.fitness for c in found if c.fitness is not None)
    assert totals.best == champions[-1].id


def test_a_lost_child_has_a_cause_and_no_result_and_is_tried_again_on_resume():
    with store.creating(None) as opened:
        first = search(opened, Shuffling(2, loses={7, 30}))[0]
        lost = [child for child in first if child.outcome == "failed"]
        assert children.totals(opened).failures == {child.id: "killed" for child in lost}
        assert [child.fitness for child in lost] == [None, None]
        second = search(opened, Shuffling(loses={1}))[0]
        assert children.totals(opened).failures == {PROGRAMS + 1: "killed"}
        third = search(opened, Shuffling())[0]
        assert not children.totals(opened).failures
        assert search(opened, Shuffling())[0] == third
    assert (second[:PROGRAMS], third[:-1]) == (first, second)
    for before, again in zip(lost, (third[-3], third[-1]), strict=True):
        assert (again.key[:24], again.parent) == (before.key[:24], before.parent)
        assert again.outcome not in ("failed", "cached")


def test_a_lost_warm_start_stops_the_search_with_nothing_stored():
    with store.creating(None) as opened:
        with pytest.raises(MachineError, match="warm start: killed"):
            search(opened, Shuffling(loses={0}))
        assert search(opened, Shuffling())[0] == fresh(Shuffling())[0]


def test_a_restart_can_find_again_what_an_earlier_round_found():
    settings = {"preset": "paper", "budget": {"programs": 300}, "round_length": 100}
    pool = Shuffling()
    found = fresh(pool, **settings)[0]
    for start in (100, 200):
        own = found[start : start + 100]
        assert all(child.same_as is None or child.same_as >= start for child in own)
        assert {c.fingerprint for c in own if c.assessment} & {c.fingerprint for c in found[:start]}
        assert any(child.outcome == "ok" for child in own)
        founders = {child.parent for child in own if child.parent < start}
        seen = [c for c in found[:start] if c.champion]
        assert founders == {0} if start == 100 else founders <= {c.id for c in seen[1:]}
    assert len(pool.jobs) == len({child.key for child in found})
    with store.creating(None) as opened:
        search(opened, Shuffling(), **settings | {"budget": {"programs": 150}})
        assert search(opened, Shuffling(3), **settings)[0] == found


def test_a_warm_start_that_is_given_twice_breeds_with_its_whole_assessment():
    pool = Shuffling()
    found = fresh(pool, budget={"programs": 30}, warm_start=["lion", "lion"], tournament=1)[0]
    assert found[1].outcome == "cached" and any(child.parent == 1 for child in found)
    assert all(parent.gains for _, parent, *_ in pool.jobs.values() if parent)


def test_minutes_only_choose_where_to_stop_and_count_across_resumes(reference, monkeypatch):
    (preset, expected), pool = reference, Shuffling()
    monkeypatch.setattr(driver, "time", SimpleNamespace(monotonic=lambda: pool.clock))
    with store.creating(None) as opened:
        first = search(opened, pool, preset, {"minutes": 0.1})[0]
        assert 6 <= children.totals(opened).elapsed == pool.clock
        pool.clock += 1000
        again, said = search(opened, pool, preset, {"minutes": 0.1})
        assert again == first and "have spent the budget" in said[0]
        more = {"minutes": (children.totals(opened).elapsed + 5) / 60, "programs": PROGRAMS}
        longer = search(opened, pool, preset, more)[0]
    assert len(first) < len(longer) < PROGRAMS
    assert longer == expected[: len(longer)]


@pytest.mark.parametrize(("size", "lookahead", "warnings"), [(1, 1, 0), (2, 8, 0), (16, 8, 1)])
def test_a_narrow_lookahead_is_pointed_out_once(size, lookahead, warnings):
    said = fresh(Shuffling(size), budget={"programs": 20}, lookahead=lookahead)[1]
    assert ["too narrow" in line for line in said] == [True] * warnings


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM children WHERE id = 4",
        "DELETE FROM children WHERE id = 9",
        "UPDATE children SET assessment = NULL WHERE id = 0",
        "UPDATE children SET assessment = '{}' WHERE id = 0",
        "UPDATE children SET live = 'many' WHERE id = 3",
    ],
)
def test_a_run_with_damaged_children_is_not_extended(damage):
    with store.creating(None) as opened:
        search(opened, Shuffling(), budget={"programs": 10})
        opened.rows(damage)
        with pytest.raises(InputError, match="damaged"):
            search(opened, Shuffling())
