"""The user's cache of baselines and references, on made-up training."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import jax
import pytest

import optevo
from optevo.proxy_tasks.identity import gradient_digest
from optevo.store import shared_trials
from optevo.store.shared_trials import SharedTrials
from optevo.training.result import Result
from tests.support.commands import substance
from tests.support.made_up import CONFIG, loss_of, rival
from tests.support.tasks import tiny

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="others ignore XDG_CACHE_HOME")


@pytest.fixture(autouse=True)
def file(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("OPTEVO_CACHE")
    return tmp_path / "optevo/trials.sqlite"


@pytest.fixture
def trained(world, tmp_path):
    def names(folder, **options):
        world.events.clear()
        options = {"config": CONFIG, "up_to": 1, **options, **world.where}
        optevo.run_funnel(rival("fast", 2), tmp_path / folder, **options)
        return {each.contestant.name for each in world.trials}

    return names


def test_a_later_run_trains_only_its_candidate_and_holds_all_that_replay_needs(
    world, trained, tmp_path
):
    assert (trained("cold"), trained("warm")) == ({"adamw", "lion", "fast"}, {"fast"})
    assert substance(tmp_path / "warm") == substance(tmp_path / "cold")
    world.loss_of = lambda trial: loss_of(trial) * (1.1 if trial.contestant.name == "lion" else 1)
    assert not optevo.replay(tmp_path / "warm", **world.where).agrees


@pytest.mark.parametrize("change", ["data", "context", "seed", "code", "off"])
def test_whatever_decides_a_result_is_in_its_key(world, trained, change, monkeypatch):
    trained("first")
    if change in ("data", "context"):
        setattr(world, change, "other")
    if change == "code":
        monkeypatch.setattr("optevo.workers.lab.own_code", lambda: "edited")
    if change == "off":
        monkeypatch.setenv("OPTEVO_CACHE", "off")
    assert "adamw" in trained("second", seed=int(change == "seed"))


def test_a_damaged_cache_costs_only_time_and_is_made_anew(trained, file):
    file.parent.mkdir()
    file.write_text("not a database" * 99)
    assert ["adamw" in trained(name) for name in "abc"] == [True, True, False]


def test_the_trials_used_longest_ago_go_first(monkeypatch):
    monkeypatch.setattr(shared_trials, "MOST_TRIALS", 2)
    for keep, find in (("ab", ""), ("c", "a")):
        with closing(SharedTrials()) as cache:
            [cache.keep(key, Result("ok", 1.0)) for key in keep], [*map(cache.find, find)]
    with closing(SharedTrials()) as cache:
        assert [bool(cache.find(key)) for key in "abc"] == [True, False, True]


WRITER = """
import sys
from optevo.store.shared_trials import Result, SharedTrials
cache = SharedTrials()
for n in range(200):
    cache.keep(f"{sys.argv[1]} {n}", Result("ok", n))
    assert cache.find(f"{sys.argv[1]} {n}").loss == n
cache.close()
"""


def test_two_commands_at_once_lose_nothing(file):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, name]) for name in "ab"]
    assert [each.wait() for each in writers] == [0, 0]
    with closing(sqlite3.connect(file)) as opened:
        assert opened.execute("SELECT count(*) FROM trials").fetchone() == (400,)


def test_a_task_that_calls_back_into_python_has_no_digest():
    def make_batch(train, key, size):
        batch = jax.tree.map(lambda array: array[:size], train)
        return jax.pure_callback(lambda same: same, batch, batch)

    assert gradient_digest(tiny) and not gradient_digest(replace(tiny, make_batch=make_batch))


def test_a_task_without_a_digest_is_never_shared(world, trained):
    world.context = None
    assert "adamw" in trained("first") & trained("second")
