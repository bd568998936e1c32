"""`search`, `resume` and `funnel` in this process, where the tiny task compiles only once."""

import json
import os
import shutil
import signal
import sys
import time
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest
import typer

import optevo
from optevo.cli.options import working
from optevo.errors import InputError
from optevo.store import database as store
from optevo.store.search_records import SearchRecord
from optevo.store.tables import TABLES
from optevo.workers.environment import environment
from optevo.workers.progress import Progress
from tests.support.commands import command, files, substance
from tests.support.tasks import FUNNEL_OPTIONS, OPTIONS, SETTINGS, loss, tiny

HERE = "--workers", 0


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    """A file that hands out the same object each time."""
    path = tmp_path_factory.mktemp("task") / "mine.py"
    path.write_text("from tests.support.tasks import tiny")
    return "--task", f"{path}:tiny"


@pytest.fixture(scope="module", autouse=True)
def no_reports():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("optevo.Run.report", lambda run: None)
        yield


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def search(out, **options):
    options = {"programs": None if "minutes" in options else 60} | options
    options = {"tasks": tiny, "overrides": SETTINGS, "workers": 0} | options
    return optevo.run_search("smoke", out, **options)


@pytest.fixture(scope="module")
def finished(no_reports, tmp_path_factory):
    return search(tmp_path_factory.mktemp("finished") / "run").folder


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "a copy")


def test_a_search_refuses_to_overwrite(run, task):
    before = files(run)
    assert "resume it" in command("search", "--out", run, *task, *HERE).error()
    assert "another run" in command("funnel", "lion", "--out", run, *task, *HERE).error()
    assert files(run) == before


def test_a_search_in_parts_is_the_whole_search(finished, task):
    first = command("search", "smoke", *OPTIONS, "--programs", 20, "--no-funnel", *task, *HERE)
    assert "Not validated" in first.out and "runs/run-1" in first.err
    more = command("resume", "runs/run-1", "--programs", 60, "--funnel", "--json", *task, *HERE)
    assert more.json()["rungs_done"] == [1]
    assert substance("runs/run-1") == substance(finished)


@pytest.mark.parametrize("stage", ["baseline", "finalists", "rung 1x"])
def test_a_search_stopped_in_any_stage_resumes_the_same(stage, finished):
    class Stopping(Progress):
        def show(self, line):
            if line.startswith(f"{stage}: 2 runs"):
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        search("run", progress=Stopping())
    assert substance(optevo.resume("run", tasks=tiny, workers=0)) == substance(finished)


def test_resuming_a_finished_run_changes_nothing_and_says_so(run, finished, task):
    result = command("resume", run, *task, *HERE)
    assert "have spent the budget" in result.err and "Verdict: " in result.out
    assert substance(run) == substance(finished)


def test_minutes_replace_the_presets_budget_and_each_search_gets_a_folder():
    runs = [search(None, minutes=1e-9, funnel=False) for _ in range(2)]
    assert [str(run) for run in runs] == ["runs/run-1", "runs/run-2"]
    assert runs[0].status()["budget"] == {"minutes": 1e-9, "programs": None}
    assert runs[0].totals.proposed == 1


def test_programs_in_files_and_runs_are_kept_in_the_new_run(finished):
    Path("my rule.opt").write_text("def train(w, g, lr=0.01): return tanh(g) * lr")
    given = {"search.warm_start": ["my rule.opt"], "funnel.references": [f"{finished}:best"]}
    search("run", overrides=SETTINGS | given, programs=10, funnel=False)
    Path("my rule.opt").unlink()
    run = optevo.resume("run", tasks=tiny, funnel=True, workers=0)
    assert "tanh" in str(run.program(0))
    assert run.funnel.rungs[0].standing(f"{finished}:best")


@pytest.mark.parametrize("limit", ["max_slots=1", "max_state=1.5", "max_statements=3"])
def test_a_warm_start_outside_the_space_leaves_no_folder(limit, task):
    wrong = command("search", "smoke", "--out", "run", "--set", f"search.{limit}", *task, *HERE)
    assert "adamw is outside the search space" in wrong.error()
    assert "baseline:" not in wrong.err and not Path("run").exists()


def test_a_report_that_fails_does_not_hide_the_result(run, task, monkeypatch, caplog):
    monkeypatch.setattr("optevo.Run.report", lambda run: 1 / 0)
    result = command("resume", run, *task, *HERE)
    assert result.code == 0 and "Verdict: " in result.out
    assert "could not write the report" in caplog.text


@pytest.mark.parametrize(
    ("change", "what"),
    [
        ({"validation": tiny.train}, "data"),
        ({"steps": 33}, "steps or batch size"),
        ({"loss": lambda parameters, batch: 2 * loss(parameters, batch)}, "model or loss"),
    ],
)
def test_a_changed_task_is_refused_with_the_run_as_it_was(change, what, run, finished):
    changed = {"tasks": replace(tiny, **change), "workers": 0}
    with pytest.raises(InputError, match=f"the {what} of task 'tiny' changed"):
        optevo.resume(run, programs=99, **changed)
    assert substance(run) == substance(finished)
    with pytest.raises(InputError, match=f"the {what} of task 'tiny' changed"):
        optevo.run_funnel(run, overrides={"funnel.margin": 0.5}, **changed)
    assert substance(run) == substance(finished)


def test_a_replay_notices_a_changed_task(finished):
    options = {"rung": 1, "program": "adamw", "verdicts_only": True, "workers": 0}
    assert optevo.replay(finished, tasks=tiny, **options).agrees
    changed = optevo.replay(finished, tasks=replace(tiny, schedule="constant"), **options)
    assert not changed.agrees and "task 'tiny' changed" in changed.changes[0]


def test_resume_refuses_a_task_that_the_run_does_not_use(run):
    assert "does not use the task 'lm'" in command("resume", run, "--task", "lm", *HERE).error()


def test_other_versions_are_pointed_out(run, task):
    with store.writing(run) as opened:
        opened.put(replace(opened.one(SearchRecord), versions={"search": "0"}))
    assert "search was 0 and is" in command("resume", run, *task, *HERE).err


@pytest.mark.parametrize("name", ["theirs.py:task", "cifar10", "text8@theirs"])
@pytest.mark.parametrize("job", ["resume", "funnel", "replay"])
def test_someone_elses_run_starts_no_code_and_no_download(job, name, run, monkeypatch):
    Path("theirs.py").write_text("raise KeyboardInterrupt")
    monkeypatch.setattr("optevo.proxy_tasks.builtin.build", pytest.fail)
    with store.writing(run) as opened:
        opened.rows("UPDATE trials SET task = ?", name)
        for old, table in product(("tiny", "python"), TABLES.values()):
            opened.rows(f"UPDATE {table} SET json = replace(json, ?, ?)", f'"{old}"', f'"{name}"')
        opened.insert("trials", [])
    assert "only if you name it" in command(job, run, *HERE).error()
    assert command("status", run).code == command("show", f"{run}:best").code == 0


def test_a_funnel_on_a_run_takes_its_task_again_and_files_named_by_set(run, task):
    Path("other.py").write_text("raise ValueError('it was loaded')")
    rung = "--set", "funnel.rungs.10.tasks=[other.py:task]"
    assert "it was loaded" in command("funnel", run, *rung, *task, *HERE).error()
    found = command("funnel", run, "--up-to", 10, "--json", *task, *HERE).json()
    assert [rung["scale"] for rung in found["rungs"]] == [1]  # No finalist beats AdamW there.


def test_with_references_alone_a_task_without_larger_versions_is_trained_longer(task):
    options = "--config", "smoke", *FUNNEL_OPTIONS, "--up-to", 10, "--out", "run"
    assert command("funnel", "lion", *options, *task, *HERE).code == 0
    low, high = (rung.standing("lion").scores[0].steps for rung in optevo.Run("run").funnel.rungs)
    assert high == 10 * low


def test_funnel_compare_and_eval_take_an_own_task(task):
    options = "--config", "smoke", *FUNNEL_OPTIONS, "--up-to", 1, "--out", "run", "--json"
    found = command("funnel", "sgd", *options, *task, *HERE).json()
    assert [each["name"] for each in found["programs"]] == ["adamw", "lion", "sgd"]
    assert "proposed" not in command("status", "run").out
    assert command("resume", "run", "--json", *task, *HERE).json() == found
    assert "holds no search" in command("resume", "run", "--programs", 9, *task, *HERE).error()
    assert "tiny" in json.dumps(command("compare", "sgd", "--json", *task, *HERE).json())
    (blown,) = command("eval", "sgd", "--set", "lr=1e9", "--json", *task).json()
    assert (blown["status"], blown["loss"]) == ("diverged", None)


def test_an_interrupt_that_python_drops_is_sent_again():
    class Dropping:
        def __del__(self):
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(60)

    before = signal.getsignal(signal.SIGTERM), sys.unraisablehook
    with environment(os.environ), pytest.raises(typer.Exit) as stop, working(0, None):
        Dropping()
        time.sleep(60)
    assert stop.value.exit_code == 143
    assert (signal.getsignal(signal.SIGTERM), sys.unraisablehook) == before
