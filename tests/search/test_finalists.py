"""Finalists of a made-up search, on made-up training."""

from dataclasses import replace
from random import Random

import optevo
from optevo.api.configuring import resolve
from optevo.configs.loading import load_config
from optevo.proxy_tasks.named import TaskSet
from optevo.report.outcome import overfitting_line
from optevo.search.finalists import larger_tasks
from optevo.store import children
from optevo.store import database as store
from optevo.store.search_records import Child, SearchRecord, Selection, Totals
from optevo.store.tables import RunRecord
from optevo.training.trial import Purpose
from tests.support.commands import files
from tests.support.made_up import CONFIG, loss_of

FORMS = ["g", "sin(cos(g))", "tan(exp(g))", "sinh(log(g))", "cosh(cbrt(g))", "tanh(arctan(g))"]


def searched(folder, speeds, forms=FORMS):
    """Each child is a champion on the proxies, and is as quick as `speeds` says on larger tasks."""
    wanted = {"search": {"objective": "steps"}}
    wanted |= {
        "finalists": {"champions": 6, "count": 2},
        "funnel": {**CONFIG["funnel"], "up_to": 1},
    }
    config = resolve(load_config(CONFIG | wanted), TaskSet())
    totals, line = Totals(), []
    for n, (speed, form) in enumerate(zip(speeds, forms, strict=False)):
        source = f"def train(w, g, lr=4e-3, *, speed={speed}):\n    return {form} * lr"
        known = n - 1 if n else None, "wrap", "ok", None, f"key {n}", f"print {n}"
        line.append(Child(n, *known, n / 10, 3, 3, 0.0, True, 1.0, None, source))
        totals.count(line[-1])
    with store.creating(folder, RunRecord(config), SearchRecord(False)) as opened:
        children.append(opened, line, totals)
    return optevo.Run(folder)


def selection(world, run):
    return optevo.run_funnel(run, **world.where).records(Selection)[-1]


def test_without_champions_the_leaders_go_on_unscored(world, tmp_path):
    run = searched(tmp_path, [1, 2, 4, 3, 1.5, 1.2])
    optevo.run_funnel(run, overrides={"finalists.champions": 0}, **world.where)
    [found] = run.records(Selection)
    assert [each.child for each in found.finalists] == [5, 4] and not found.transfers


def test_finalists_come_from_the_whole_history_and_the_parting_is_found(world, tmp_path):
    run = searched(tmp_path, [1, 2, 4, 3, 1.5, 1.2])
    found = selection(world, run)
    assert [each.child for each in found.finalists] == [2, 3]
    assert found.parted_at.child == 2
    assert overfitting_line(found).startswith("After program 2, proxy fitness went on rising")
    assert (run.totals.best, dict(optevo.load(f"{run}:best").constants)["speed"]) == (5, 4)
    first = [each for each in world.trials if each.task == "mlp-10x"]
    assert {each.seed for each in first} == set(Purpose.SELECTION.seeds(0, 3))


def test_a_search_that_goes_on_improving_has_no_parting(world, tmp_path):
    found = selection(world, searched(tmp_path, [1, 2, 3, 4]))
    assert ([each.child for each in found.finalists], found.parted_at) == ([3, 2], None)


def test_noise_is_seldom_taken_for_a_parting(world, tmp_path):
    def noisy(trial):
        luck = Random(f"{attempt} {trial.seed} {trial.contestant.rule}").gauss(1, 0.01)
        return loss_of(replace(trial, seed=0)) * luck

    world.loss_of, found = noisy, []
    for attempt in range(6):
        found.append(selection(world, searched(tmp_path / str(attempt), [1, 2, 2, 2, 2, 2])))
    assert sum(bool(each.parted_at) for each in found) <= 1
    assert sum(max(t.gain for t in e.transfers) - e.transfers[-1].gain > 0.03 for e in found) >= 3


def test_the_fittest_yields_its_place_only_to_more_than_chance(world, tmp_path):
    found = selection(world, searched(tmp_path, [1, 2, 4.02, 4.03, 4]))
    assert found.finalists[0].child == 4


def test_near_copies_and_the_warm_start_are_no_finalists(world, tmp_path):
    forms = ["g", FORMS[1], "tan(g * 3)", "tan(g * 5)", "tan(g * 7)"]
    found = selection(world, searched(tmp_path, [9, 2, 3, 5, 4], forms))
    assert [each.child for each in found.finalists] == [3, 1]


def test_the_same_ops_in_another_order_are_no_near_copy(world, tmp_path):
    forms = ["g", FORMS[1], "tan(exp(g))", "exp(tan(g))"]
    found = selection(world, searched(tmp_path, [1, 2, 4, 5], forms))
    assert [each.child for each in found.finalists] == [3, 2]


def test_finalists_go_into_another_folder_and_leave_the_search_as_it_was(world, tmp_path):
    run = searched(tmp_path / "search", [1, 2, 4])
    before = files(run.folder)
    other = optevo.run_funnel([run, "sgd"], tmp_path / "other", **world.where)
    assert [each.name for each in other.funnel.ranked] == [f"{run}:2", f"{run}:1", "sgd"]
    assert files(run.folder) == before


def test_a_program_entered_beside_a_search_is_not_its_best(world, tmp_path):
    run = searched(tmp_path, [1, 2, 4])
    guest = optevo.parse("def train(w, g, lr, *, speed=9):\n    return g * speed * lr", "guest")
    assert optevo.run_funnel([run, guest], **world.where).funnel.ranked[0].name == "guest"
    assert dict(optevo.load(f"{run}:best").constants)["speed"] == 4


def test_the_number_of_finalists_can_be_set_for_a_later_funnel(world, tmp_path):
    run = searched(tmp_path, [1, 2, 4, 3])
    assert len(optevo.run_funnel(run, **world.where).funnel.ranking) == 2
    more = optevo.run_funnel(run, overrides={"finalists.count": 3}, **world.where)
    assert [len(each.ranking) for each in more.funnels] == [2, 3]


def test_finalists_are_chosen_on_tasks_that_the_search_never_saw():
    config = load_config("default")
    tasks, _ = larger_tasks(config)
    assert len(tasks) == 2
    assert not {*tasks} & {*config.search.all_tasks}
