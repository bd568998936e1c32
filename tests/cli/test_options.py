"""An option takes effect or is refused, and what a command says and suggests is true."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import optevo
from optevo.api.configuring import combined, configure
from optevo.files import write_new
from optevo.report.tables import number
from tests.support import tasks
from tests.support.commands import ROOT, command
from tests.support.made_up import loss_of

HERE = "--workers", 0


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_options_take_effect_on_the_rungs_of_a_named_task(world):
    options = "--task", "bow-10x", "--set", "funnel.rungs.1.seeds=2", "--json", *HERE
    found = command("funnel", "sgd", "--up-to", 1, *options).json()
    assert [(each["scale"], len(each["seeds"])) for each in found["rungs"]] == [(1, 2)]
    chosen = {"funnel": {"after_search": 1, "rungs": {"10": {"seeds": 2}}}}
    funnel = configure(chosen, {}, ["bow-10x"]).funnel
    assert (funnel.after_search, funnel.rungs["10"].seeds, funnel.rungs["100"].seeds) == (1, 2, 10)


def test_a_budget_of_two_options_has_both():
    config = configure("smoke", combined({"budget.programs": 9}, {"budget.minutes": 2}))
    assert (config.budget.minutes, config.budget.programs) == (2, 9)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("funnel sgd --set finalists.count=3", "no search is among the sources"),
        ("funnel sgd --set search.population=3", "a funnel does not search"),
        ("funnel sgd --set workers.job_timeout=3", "there are no workers"),
        ("funnel sgd --seed 1 --set seed=2", "seed is given twice"),
        ("search --programs 1 --set budget.programs=2", "given twice"),
        ("search --task lm --set search.tasks=[mlp]", "the named tasks take its place"),
        ("sweep sensitivity sgd --examples 9", "for the batch sweep"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(line, cause):
    assert cause in command(*line.split(), *HERE).error()
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("compare sgd", "stopped; nothing new was saved"),
        ("compare sgd --out kept", "is saved; to go on, repeat the command with --out kept"),
        ("funnel sgd", "is saved; to go on: optevo resume runs/run-1"),
    ],
)
def test_a_stopped_command_says_what_was_kept(world, line, said):
    def stop(trial):
        if len(world.trials) > 3:
            signal.raise_signal(signal.SIGTERM)
        return loss_of(trial)

    world.loss_of = stop
    ended = command(*line.split(), *HERE)
    assert ended.code == 143 and ended.err.rstrip().endswith(said)


def test_the_suggested_command_runs(monkeypatch):
    monkeypatch.setattr(optevo.Run, "report", lambda run: None)
    Path("my task.py").write_text("from tests.support.tasks import tiny")
    options = "--programs", 5, "--task", "my task.py:tiny", "--out=-a run", "--no-funnel"
    more = "--set", "funnel.up_to=1", "--set", "funnel.references=[]"
    said = command("search", "smoke", *tasks.OPTIONS, *options, *more, *HERE).out
    suggested = said.partition("To do that: ")[2].splitlines()[0]
    assert suggested == "optevo funnel './-a run' --task 'my task.py:tiny'"
    assert "Verdict: " in command(*shlex.split(suggested)[1:], *HERE).out


def test_losses_keep_their_significant_digits():
    assert [number(x) for x in (1.23456e-6, 0.5, 1000.25)] == ["1.2346e-06", "0.50000", "1000.2"]


@pytest.mark.parametrize(
    "line",
    [
        "export lion --to torch --out old.py",
        "simplify lamb --exact --out old.opt",
        f"programs {ROOT}/tests/stored/format-1 --out old.csv",
    ],
)
def test_a_full_disk_leaves_the_old_file_whole(line):
    (old := Path(line.split()[-1])).write_text("what was there")
    code = "import resource as r, optevo.cli; r.setrlimit(r.RLIMIT_FSIZE, (100, 100))"
    arguments = [sys.executable, "-B", "-c", f"{code}; optevo.cli.main()", *line.split(), "--force"]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (2, f"error: {old}: File too large\n")
    assert (old.read_text(), list(Path().iterdir())) == ("what was there", [old])


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and modes")
def test_a_replaced_file_keeps_its_mode_and_its_links():
    (private := Path("private")).write_text("old")
    private.chmod(0o600)
    Path("link").symlink_to(private)
    write_new(Path("link"), "new", force=True)
    assert (private.read_text(), private.stat().st_mode & 0o777) == ("new", 0o600)
    write_new(Path(os.devnull), "nothing")
    assert Path(os.devnull).is_char_device()
