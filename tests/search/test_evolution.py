"""Who may be a parent: ageing, tournaments, the lookahead and restarts."""

from collections import Counter

import pytest

from optevo.configs.loading import load_config
from optevo.dsl.parsing.parser import parse
from optevo.search.evolution import Evolution, Member
from optevo.store.search_records import Assessment
from tests.support.searches import space_for

START = parse("def train(w, g, lr): return g * 0.5")


def evolution_of(starts=1, **settings):
    settings = {"lookahead": 1, "population": 5, "mutations": {"modify": 1}} | settings
    config = load_config("paper", {f"search.{k}": v for k, v in settings.items()})
    return Evolution(config.search, 0, space_for(config), [START] * starts)


def parents(count, fitness, trained=lambda number: True, **settings):
    """Each child's parent, where `fitness` gives None for one that diverges."""
    evolution, found = evolution_of(**settings), []
    for number in range(count):
        assert evolution.is_ready()
        proposal = evolution.ask()
        evolution.expect(trained=trained(number))
        outcome = "diverged" if fitness(number) is None else "ok"
        evolution.tell(Member(number, START, Assessment(outcome, 1, fitness(number))))
        found.append(proposal.parent and proposal.parent.id)
    return found


def test_the_oldest_leaves_however_fit_it_is():
    found = parents(30, lambda number: -number, tournament=200)
    assert found == [None, *(max(number - 5, 0) for number in range(1, 30))]


def test_a_tournament_of_two_picks_by_rank():
    found = parents(3000, lambda number: number, population=4)
    ages = Counter(number - parent for number, parent in enumerate(found) if number > 4)
    expected = {1: 7 / 16, 2: 5 / 16, 3: 3 / 16, 4: 1 / 16}
    assert {age: n / ages.total() for age, n in ages.items()} == pytest.approx(expected, abs=0.03)


def test_a_child_that_diverged_loses_to_any_other():
    found = parents(40, lambda number: None if number % 2 else -1e30, tournament=200)
    assert all(parent % 2 == 0 for parent in found[1:])


def test_a_selective_population_takes_only_new_children_that_trained_to_the_end():
    found = parents(200, lambda n: None if n % 2 else n, lambda n: n % 3 == 0, selective=True)
    assert all(parent % 6 == 0 for parent in found[1:])
    assert len(set(found)) > 10


def test_the_hurdles_are_set_by_the_better_half_and_not_by_the_parent():
    evolution = evolution_of(population=4, hurdle=0.3)
    for number, fitness in enumerate([0, 9, 1, 5, 3]):
        assert evolution.is_ready()
        evolution.expect(trained=True)
        evolution.tell(Member(number, START, Assessment("ok", 1, fitness, (fitness, -fitness))))
    assert evolution.is_ready()
    pace = evolution.ask().pace
    assert (pace.fitness, pace.gains) == (7, (7, -7))


def test_the_lookahead_counts_children_that_need_training():
    found = parents(40, lambda n: n, lambda n: n % 2 == 0, lookahead=4, tournament=200)
    assert found[10:] == [number - 8 + number % 2 for number in range(10, 40)]


@pytest.mark.parametrize(("trained", "waiting"), [(True, 3), (False, 150)])
def test_it_waits_for_the_warm_starts_and_then_runs_a_bounded_way_ahead(trained, waiting):
    evolution = evolution_of(starts=2, lookahead=3)
    for _ in range(2):
        assert evolution.is_ready()
        evolution.expect(trained=True)
    for number in (1, 0):
        assert not evolution.is_ready()
        evolution.tell(Member(number, START, Assessment("ok", 1, 0)))
    while evolution.is_ready():
        evolution.expect(trained=trained)
    assert evolution.proposed == 2 + waiting


@pytest.mark.parametrize("lookahead", [1, 4])
def test_rounds_begin_at_the_warm_start_and_later_at_the_best_of_all(lookahead):
    rounds = {"round_length": 20, "independent_rounds": 2, "lookahead": lookahead}
    found = parents(80, lambda number: 100 if number == 7 else number, **rounds)
    assert [found[number] for number in (20, 40, 60)] == [0, 7, 7]
    for first, founder in [(20, 0), (40, 7), (60, 7)]:
        assert all(parent == founder or parent >= first for parent in found[first : first + 20])


def test_every_warm_start_founds_a_part_of_the_population():
    found = parents(40, lambda number: 0, starts=3, population=300, tournament=1)
    assert found[:3] == [None] * 3
    assert {0, 1, 2} <= set(found[3:])
