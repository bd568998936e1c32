"""The commands that read a run."""

import os
import shutil
import subprocess
import sys

import pytest

from optevo.store import database as store
from tests.support.commands import COMMAND, ROOT, command, importing

STORED = ROOT / "tests/stored/format-1"
HEAVY = {"jax", "ray", "sympy", "matplotlib", "scipy"}


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED, tmp_path / "a run: é")


def test_status_top_and_lineage_agree(run):
    status = command("status", run, "--json").json()
    assert status["proposed"] == status["cached"] + status["trained"] == 40
    best = command("top", run, "-n", 5, "--json").json()
    assert [each["fitness"] for each in best] == sorted((e["fitness"] for e in best), reverse=True)
    assert len({each["fingerprint"] for each in best}) == 5
    assert (best[0]["id"], best[0]["fitness"]) == (status["best"], status["best_fitness"])
    spec = f"{run}:{best[0]['id']}"
    assert command("show", spec, "--json").json()["source"].startswith("def train")
    line = command("lineage", spec, "--json").json()
    assert [each["parent"] for each in line] == [None, *(each["id"] for each in line[:-1])]
    assert "of a budget of 40 programs" in command("status", run).out


@pytest.mark.parametrize("kind", ["programs", "ops", "tasks", "configs"])
def test_list_prints_the_same_names_as_text_and_as_json(kind):
    names = [entry["name"] for entry in command("list", kind, "--json").json()]
    assert names == [line.split()[0] for line in command("list", kind).out.splitlines()[2:-1]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["status", "{}/none"], "not a run folder"),
        (["top", "{}/run.sqlite"], "not a run folder"),
        (["resume", "{}/none"], "not a run folder"),
        (["resume", "~nobody-at-all"], "not a run folder"),
        (["show", "{}"], "is a run; name one of its programs"),
        (["show", "{}:40"], "ids run from 0 to 39"),
        (["show", "{}:worst"], "a program's id, or 'best'"),
        (["lineage", "best"], "expected RUN:ID"),
        (["eval", "sgd", "--seed", "-1"], "seed must be"),
        (["eval", "sgd", "--set", "lr=fast"], "finite float32 number"),
    ],
)
def test_mistakes_are_named(arguments, message, run):
    assert message in command(*(each.format(run) for each in arguments)).error()


@pytest.mark.parametrize(
    ("arguments", "also_without"),
    [
        (["status", STORED], set()),
        (["top", STORED], set()),
        (["show", f"{STORED}:best"], set()),
        (["list", "ops"], set()),
        (["show", "lion"], {"optevo.configs", "optevo.store", "optevo.search"}),
        (["--version"], {"optevo.dsl"}),
    ],
)
def test_reading_imports_nothing_heavy(arguments, also_without):
    result, imported = importing(*arguments)
    assert result.code == 0 and result.out
    assert not imported & (HEAVY | also_without)


def test_loading_a_program_in_python_imports_no_pydantic():
    code = "import optevo, sys; optevo.load('lion'); sys.exit('pydantic' in sys.modules)"
    assert subprocess.call([sys.executable, "-c", code]) == 0


def test_a_read_only_folder_can_be_read_but_not_resumed(run):
    # Root may write anywhere, unless it gives up that right.
    modest = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)
    if modest and (not shutil.which("setpriv") or subprocess.call([*modest, "true"])):
        pytest.skip("root cannot be kept from writing here")
    (run / store.FILENAME).chmod(0o444)
    run.chmod(0o555)
    status, resume = (
        subprocess.run([*modest, *COMMAND, job, run], capture_output=True, text=True)
        for job in ("status", "resume")
    )
    run.chmod(0o755)
    assert (status.returncode, status.stdout) == (0, command("status", run).out)
    assert (resume.returncode, resume.stderr) == (2, f"error: {run}: Permission denied\n")
