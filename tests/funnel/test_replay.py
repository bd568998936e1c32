"""Replay, on made-up training."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

import optevo
from tests.support.commands import command, files
from tests.support.made_up import CONFIG, loss_of, rival


@pytest.fixture
def run(world, tmp_path):
    programs = [rival("fast", 2), rival("broken", 0)]
    made = optevo.run_funnel(programs, tmp_path / "run", config=CONFIG, up_to=10, **world.where)
    world.recorded = {each for each in world.trials if not each.timed}
    world.events.clear()
    return made


def execute(run, query, *parameters):
    with closing(sqlite3.connect(run.folder / "run.sqlite")) as store, store:
        return store.execute(query, parameters).fetchall()


def alter(run, change):
    [(text,)] = execute(run, "SELECT json FROM funnels")
    change(record := json.loads(text))
    execute(run, "UPDATE funnels SET json = ?", json.dumps(record))


def test_a_whole_replay_trains_every_trial_again_and_agrees(world, run):
    found = command("replay", run, "--workers", 0, "--json").json()
    assert (found["agrees"], found["changes"], found["conflicts"]) == (True, [], [])
    assert all(each["recorded"] == each["replayed"] for each in found["agreements"])
    assert set(world.trials) == world.recorded


def test_one_rung_one_program_or_only_the_verdicts(world, run):
    def replayed(**options):
        world.events.clear()
        assert optevo.replay(run, **options, **world.where).agrees
        return world.trials

    assert {each.task for each in replayed(rung=10)} == {"mlp-10x"}
    assert {each.contestant.rule.name for each in replayed(program="fast")} == {"fast"}
    assert len(replayed(rung=1, program="lion", verdicts_only=True)) == 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--rung", 5], "it has rung 10x, rung 1x"),
        (["--rung", 0], "no stage 'rung 0x'"),
        (["--rung", 10, "--program", "broken"], "it has adamw, fast, lion"),
        (["--tolerance", "nan"], "tolerance must be"),
    ],
)
def test_what_the_run_lacks_is_refused(run, options, cause):
    assert cause in command("replay", run, "--workers", 0, *options).error()


def lion(record):
    return record["rungs"][1]["standings"][1]


def score(record):
    return lion(record)["scores"][0]


@pytest.mark.parametrize(
    "change",
    [
        lambda record: score(record)["results"][0].update(loss=0.1),
        lambda record: score(record)["results"][0].update(test_loss=0.1),
        lambda record: score(record)["results"].pop(),
        lambda record: score(record).update(steps=100),
        lambda record: lion(record)["effect"].update(verdict="better"),
        lambda record: lion(record)["effect"].update(gain=0.5),
        lambda record: record["rungs"][1]["baselines"]["mlp-10x"]["losses"]["-1"].pop(),
    ],
)
def test_an_altered_record_disagrees(run, change):
    alter(run, change)
    ended = command("replay", run, "--workers", 0, "--verdicts-only")
    assert (ended.code, ended.out.splitlines()[-1][:20]) == (1, "The replay DISAGREES")
    assert command("replay", run, "--workers", 0, "--rung", 1, "--verdicts-only").code == 0


def test_an_altered_tuning_run_disagrees(world, run):
    execute(run, "UPDATE trials SET result = json_set(result, '$.loss', 9.0) WHERE rowid = 1")
    assert not optevo.replay(run, **world.where).agrees


def test_the_tolerance_is_relative_and_is_stated(world, run):
    world.loss_of = lambda trial: loss_of(trial) * 1.005
    options = "replay", run, "--workers", 0, "--verdicts-only"
    assert command(*options).code == 1
    ended = command(*options, "--tolerance", 0.01)
    assert (ended.code, ended.out.endswith("at a tolerance of 0.01.\n")) == (0, True)


def test_changed_data_and_versions_are_named(world, run):
    alter(run, lambda record: record["versions"].update(jax="0.1"))
    world.data = "other"
    text = command("replay", run, "--workers", 0, "--rung", 1, "--verdicts-only").out
    assert "jax was 0.1 and is " in text
    assert "the data of task 'mlp' changed" in text


def test_a_read_only_copy_replays_and_stays_as_it_was(world, run, tmp_path):
    copy = shutil.copytree(run.folder, tmp_path / "else where?")
    shutil.rmtree(run.folder)
    before, names = files(copy), sorted(copy.iterdir())
    for path in names:
        path.chmod(0o444)
    copy.chmod(0o555)
    try:
        assert optevo.replay(copy, verdicts_only=True, **world.where).agrees
    finally:
        copy.chmod(0o755)
    assert (files(copy), sorted(copy.iterdir())) == (before, names)
