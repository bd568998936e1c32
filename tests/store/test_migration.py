"""Run folders that earlier releases stored open, report, replay and resume.

Never make these folders again: add some when a format is released. Each is the `run.sqlite` that
its release left, with `--workers 0` and the config tests/stored/format-1.toml:

- format-1: `optevo search`. release-0.1.0: the same with `--no-funnel`.
- release-0.4.0/finished: a search of 60 programs with seed 2 and `finalists.simplify`.
- release-0.4.0/stopped: a search, stopped by Ctrl-C during evolution.
- release-0.4.0/swept: `optevo funnel signum` to 1x with a batch sweep, then `optevo compare sgd`.
- release-0.4.0/hidden: `finished`, then `optevo funnel --seed 5`, stopped by Ctrl-C.
"""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

import optevo
from optevo.store import database, trials
from optevo.store.search_records import Selection
from optevo.store.study_records import Comparison, SweepRecord
from optevo.store.tables import FORMAT_VERSION, TABLES
from tests.support.commands import ROOT, command, files

STORED = ROOT / "tests/stored"
RELEASED = [f"release-0.4.0/{name}" for name in ("finished", "stopped", "swept", "hidden")]
ALL = ["format-1", "release-0.1.0", *RELEASED]
HERE = "--workers", 0


@pytest.fixture
def copy(tmp_path):
    def copied(name):
        name = name if name in ALL else f"release-0.4.0/{name}"
        return optevo.Run(shutil.copytree(STORED / name, tmp_path / "a run: é"))

    return copied


def execute(folder, query, *parameters):
    with closing(sqlite3.connect(folder / "run.sqlite")) as file, file:
        return file.execute(query, parameters).fetchall()


def document(run, name):
    return json.loads(execute(run.folder, "SELECT json FROM documents WHERE name = ?", name)[0][0])


def contents(run):
    with database.reading(run.folder) as store:
        kept = [store.all(kind) for kind in TABLES]
        return kept, list(run.programs()), list(trials.recorded(store))


@pytest.mark.parametrize("name", ALL)
def test_it_reads_the_same_before_and_after_it_is_migrated_and_only_writing_changes_it(name, copy):
    run = copy(name)
    rows = [execute(run.folder, f"SELECT count(*) FROM {t}")[0][0] for t in ("children", "trials")]
    before = contents(run)
    assert [len(each) for each in before[1:]] == rows
    assert command("status", run).code == 0
    assert files(run.folder) == files(STORED / name)
    with database.writing(run.folder):
        pass
    assert execute(run.folder, "PRAGMA user_version") == [(FORMAT_VERSION,)]
    assert contents(run) == before


def test_a_finished_search_keeps_its_verdict_its_best_and_its_simplification(copy):
    run = copy("finished")
    old = document(run, "funnel")["rungs"][0]["standings"][-1]
    _, standing = run.funnel.standings(old["name"])[-1]
    assert vars(standing.effect) == old["effect"] | {"of_loss": True}
    assert standing.speedup.factor == old["speedup"]["factor"]
    assert str(run.program("best")) == old["showings"][0]["source"]
    [selection] = run.records(Selection)
    assert selection.finalists[0].child == run.lineage()[-1].id
    page = run.report().read_text()
    assert all(each in page for each in (str(standing.effect), "Version 0.4.0", "rewrite exactly"))
    before = run.funnel
    assert "Verdict: " in command("resume", run, *HERE).out
    assert run.funnels == [before]


def test_a_stopped_search_goes_on_to_a_verdict(copy):
    run = copy("stopped")
    before = list(run.programs())
    assert "Not validated yet" in run.report().read_text()
    result = command("resume", run, *HERE)
    assert "search was 3 and is" in result.err and "Verdict: " in result.out
    assert list(run.programs())[: len(before)] == before
    assert len(before) < run.totals.proposed == 40 and run.funnel.finished


def test_a_search_goes_on_whose_own_op_has_a_name_that_the_language_has_taken(copy):
    run = copy("stopped")
    config = document(run, "config")
    config["search"]["custom_ops"] = "def trace(x): return x * x\ndef twice(x): return trace(x) * 2"
    execute(run.folder, "UPDATE documents SET json = ? WHERE name = 'config'", json.dumps(config))
    assert command("resume", run, "--no-funnel", *HERE).code == 0
    assert run.totals.proposed == 40 and "return own_trace(x) * 2" in run.config.search.custom_ops


def test_a_run_of_the_first_release_goes_on_under_its_own_settings(copy):
    run = copy("release-0.1.0")
    assert command("resume", run, "--programs", 50, "--no-funnel", *HERE).code == 0
    assert run.totals.proposed == 50
    assert (run.config.search.guard_tasks, run.config.search.retune) == ([], False)


def test_a_funnel_with_studies_reports_resumes_and_is_judged_again(copy):
    run = copy("swept")
    sweep, [first] = document(run, "sweeps")[0], run.funnels
    assert [p.losses for p in run.records(SweepRecord)[0].points] == [
        p["losses"] for p in sweep["points"]
    ]
    assert run.records(Comparison)[0].recommended == "sgd"
    assert "Batch size on mlp" in run.report().read_text()
    assert "Batch size on mlp" in command("resume", run, *HERE).out
    assert optevo.run_funnel(run, up_to=10, workers=0).funnel.rungs == first.rungs  # None won.
    again = optevo.run_funnel(run, seed=1, up_to=1, workers=0).funnel
    assert run.funnels[0].rungs == first.rungs and not again.rungs[0].standings[1].effect.of_loss


def test_a_verdict_that_a_stopped_funnel_hid_is_shown_again(copy):
    run, finished = copy("hidden"), optevo.Run(STORED / RELEASED[0])
    assert [each.finished for each in run.funnels] == [True, False]
    assert (run.funnel, run.program("best")) == (finished.funnel, finished.program("best"))


@pytest.mark.parametrize("name", RELEASED[:3])
def test_it_replays(name):
    before = files(STORED / name)
    # The tolerance is for processors of another kind than the one that made these.
    found = optevo.replay(STORED / name, workers=0)
    verdicts = [each for each in found.agreements if each.kind == "verdict"] or found.agreements
    assert all(each.replayed == pytest.approx(each.recorded, rel=0.05) for each in verdicts)
    assert verdicts and not found.conflicts and files(STORED / name) == before


def test_a_run_that_the_old_release_lost_is_no_verdict_and_is_tried_again(copy):
    run = copy("swept")
    funnel = document(run, "funnel")
    score = funnel["rungs"][0]["standings"][-1]["showings"][0]
    score["results"][0] = lost = {"status": "failed", "loss": float("inf")}
    execute(run.folder, "UPDATE documents SET json = ? WHERE name = 'funnel'", json.dumps(funnel))
    text = json.dumps(lost, separators=(",", ":"))
    execute(run.folder, "UPDATE trials SET result = ? WHERE source = ?", text, score["source"])
    assert (list(run.funnel.failures), run.funnel.ranking) == (["signum"], [])
    assert all(each.result.status != "failed" for each in contents(run)[2])
    assert optevo.resume(run, workers=0).funnel.ranking == ["signum"]


def test_a_damaged_record_is_refused_and_left_as_it_is(copy):
    run = copy("swept")
    execute(run.folder, "UPDATE documents SET json = '[1]' WHERE name = 'funnel'")
    before = files(run.folder)
    assert "damaged" in command("status", run).error()
    assert "damaged" in command("compare", "sgd", "--out", run, *HERE).error()
    assert files(run.folder) == before
