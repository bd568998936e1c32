"""Neither a second funnel nor a failure of the machine takes a verdict away, or makes one."""

import math
import shlex

import pytest

import optevo
from optevo.report.outcome import verdict_line
from optevo.store import database, trials
from tests.support.commands import command
from tests.support.made_up import CONFIG, loss_of, rival

FAST, SLOW = rival("fast", 2), rival("slow", 0.6)
HERE = "--workers", 0


@pytest.fixture
def run(world, tmp_path):
    return optevo.run_funnel(
        [FAST, SLOW], tmp_path / "a run", config=CONFIG, up_to=10, **world.where
    )


def stopped(world, after, *arguments, **options):
    world.stop_after = len(world.trials) + after
    with pytest.raises(KeyboardInterrupt):
        optevo.run_funnel(*arguments, **options, **world.where)
    world.stop_after = math.inf


def losing(world, lost):
    def surface(trial):
        if lost(trial):
            raise optevo.MachineError("it ran out of memory")
        return loss_of(trial)

    world.loss_of = surface


@pytest.mark.parametrize("change", [{"seed": 5}, {"up_to": 100}])
def test_a_stopped_funnel_hides_no_finished_one(world, run, change):
    first, best = run.funnel, run.program("best")
    stopped(world, 10, run, **change)
    assert (run.funnel, run.program("best")) == (first, best)
    assert [(e["finished"], e["current"]) for e in run.status()["funnels"]] == [
        (True, True),
        (False, False),
    ]
    status = command("status", run).out
    assert f"verdict   {verdict_line(first)}" in status and ": Unfinished, and planned" in status
    assert optevo.resume(run, **world.where).funnel.number == 2
    assert run.funnels[0] == first
    assert verdict_line(first) in command("status", run).out


def test_a_funnel_that_lost_its_candidate_hides_no_whole_one(world, run):
    first, best = run.funnel, run.program("best")
    losing(world, lambda trial: trial.contestant.name == "fast")
    assert command("funnel", run, "--seed", 5, "--up-to", 10, *HERE).code == 3
    assert (run.funnel, run.program("best")) == (first, best)
    world.loss_of = loss_of
    assert optevo.resume(run, **world.where).funnel.number == 2


def test_the_best_follows_the_funnel_that_finished_last(world, run):
    stopped(world, 10, run, seed=5)
    assert optevo.run_funnel(run, seed=6, **world.where).funnel.number == 3
    assert optevo.run_funnel(run, seed=5, **world.where).funnel.number == 2
    world.events.clear()
    assert optevo.run_funnel(run, seed=0, **world.where).funnel.number == 1
    assert (len(run.funnels), world.trials) == (3, [])


def test_an_unfinished_funnel_says_so_where_it_is_all_there_is(world, run, tmp_path, caplog):
    on_first_rung = sum(each.task == "mlp" for each in world.trials)
    stopped(world, on_first_rung + 1, [FAST, SLOW], tmp_path / "cut", config=CONFIG, up_to=10)
    cut = optevo.Run(tmp_path / "cut")
    assert verdict_line(cut.funnel).startswith("Unfinished, and planned up to 10x. fast beats")
    assert dict(cut.program("best").constants)["speed"] == 2
    assert "from an unfinished funnel" in caplog.text


@pytest.mark.parametrize("name", ["fast", "lion"])
@pytest.mark.parametrize("task", ["mlp", "mlp-10x"])
@pytest.mark.parametrize("points", [0, 5], ids=["tuning", "verdict"])
def test_a_lost_run_gives_no_verdict_and_is_tried_again(world, run, tmp_path, name, task, points):
    losing(world, lambda t: (t.contestant.name, t.task, t.points) == (name, task, points))
    lost = optevo.run_funnel([FAST, SLOW], tmp_path / "b", config=CONFIG, up_to=10, **world.where)
    cause = f"a run of {name} on {task}: it ran out of memory"
    assert lost.funnel.failures == {name: cause} and cause in verdict_line(lost.funnel)
    assert lost.funnel.rungs[task != "mlp"].standing(name) is None
    assert len({each.funnel.rungs[0].standing("slow").effect for each in (lost, run)}) == 1
    with database.reading(lost.folder) as store:
        assert all(r.result.loss == loss_of(r.trial) for r in trials.recorded(store))
    again = command("resume", lost, *HERE)
    assert again.code == 3 and cause in again.out

    world.loss_of = loss_of
    suggested = again.out.partition("To try again: ")[2].splitlines()[0]
    assert command(*shlex.split(suggested)[1:], *HERE).code == 0
    assert [f.ranking for f in lost.funnels] == [run.funnel.ranking]
    for mine, theirs in zip(lost.funnel.rungs, run.funnel.rungs, strict=True):
        assert (mine.baselines, mine.failures) == (theirs.baselines, {})
        assert mine.standings == theirs.standings


def test_without_adamw_there_is_no_rung(world, tmp_path):
    losing(world, lambda trial: trial.contestant.name == "adamw" and trial.points)
    ended = command("funnel", "sgd", "--config", "smoke", "--up-to", 1, "--out", tmp_path, *HERE)
    assert ended.code == 3 and "optevo resume" in ended.err
    assert ended.err.endswith("error: a run of adamw on mlp: it ran out of memory\n")
    assert optevo.Run(tmp_path).funnel.rungs == []


def test_no_study_makes_a_result_of_a_lost_run(world, run):
    losing(world, lambda trial: trial.contestant.name != "adamw")
    found = optevo.compare(["adamw", "sgd"], **world.where)
    assert (found.ranking, list(found.rung.failures)) == (["adamw"], ["sgd"])
    ended = command("compare", "adamw", "sgd", *HERE)
    assert ended.code == 3 and "no verdict on sgd" in ended.out
    padded = optevo.parse("def train(w, g, lr): return tanh(g) * lr")
    for study in (
        lambda: optevo.sweep("batch", "sgd", **world.where),
        lambda: optevo.simplify(padded, **world.where),
        lambda: optevo.replay(run, **world.where),
    ):
        with pytest.raises(optevo.MachineError, match="out of memory"):
            study()
