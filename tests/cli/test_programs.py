import json
import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from optevo.cli.common import app
from optevo.dsl.analysis.fingerprint import fingerprint
from optevo.dsl.parsing.parser import parse
from tests.support.commands import ROOT
from tests.support.programs import CASES, case

RAW, SAME_A, SAME_B, LATE = (
    str(CASES / f"{name}.opt") for name in ("raw-discovery", "same-a", "same-b", "late-difference")
)


def run(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_show_prints_a_pruned_program_that_parses_again():
    shown = parse(run("show", RAW).stdout)
    assert (len(shown.statements), len(shown.slots)) == (12, 1)
    assert fingerprint(shown) == fingerprint(case("raw-discovery"))
    assert len(parse(run("show", RAW, "--raw").stdout).statements) == 21


def test_the_manual_shows_what_the_commands_print(monkeypatch):
    monkeypatch.chdir(ROOT)
    page = (ROOT / "docs" / "inspect.md").read_text("utf-8")
    # The one with a pipe is left out: what it prints rests on algebra with a time limit.
    examples = re.findall(r"```console\n\$ optevo ([^|\n]*)\n(.*?)```", page, re.DOTALL)
    assert len(examples) == 3
    for line, printed in examples:
        assert run(*line.split()).stdout == printed


def test_out_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    run("export", "sgd", "--to", "optax", "--out=~/rule.py")
    run("simplify", "sgd", "--exact", "--out=~/rule.opt")
    assert (tmp_path / "rule.py").is_file() and (tmp_path / "rule.opt").is_file()


def test_show_as_json():
    shown = json.loads(run("show", RAW, "--json", "--raw", "--math", "--latex").stdout)
    assert (shown["statements"], shown["state_slots"]) == (12, 1)
    assert shown["fingerprint"] == fingerprint(parse(shown["source"]))
    assert len(shown["math"]) == len(shown["latex"])


def test_show_as_formulas():
    assert run("show", "sgd", "--math").stdout == "η_max = 0.1\nw_t = w_{t-1} - η_t g_t\n"
    latex = run("show", "sgd", "--latex").stdout.splitlines()
    assert latex[-2:] == [r"  w_t &= w_{t-1} - \eta_t \, g_t", r"\end{align*}"]


def test_relatives_are_a_comment():
    text = run("show", "momentum", "--relatives").stdout
    assert text.startswith("# this is `momentum`\n")
    assert parse(text).slots == ("m",)


def test_the_exit_code_of_same_is_its_verdict(tmp_path):
    assert run("same", SAME_A, SAME_B).exit_code == 0
    different = run("same", SAME_A, LATE)
    assert different.exit_code == 1
    assert "step 1: w = " in different.stdout
    for name, update in (("a", "tan(g)"), ("b", "sin(g) / cos(g)")):
        (tmp_path / name).write_text(f"def train(w, g):\n    return {update}\n")
    undecided = run("same", str(tmp_path / "a"), str(tmp_path / "b"), "--json")
    assert (undecided.exit_code, json.loads(undecided.stdout)["verdict"]) == (3, "undecided")


def test_diff():
    assert "lr: 0.03 -> 0.0001\n" in run("diff", "momentum", "signum").stdout
    found = json.loads(run("diff", "adam", "adamw", "--json").stdout)
    assert found["constants"] == [{"name": "weight_decay", "before": None, "after": 1e-4}]
    assert {"tag": "removed", "text": "    update = t1 * lr"} in found["lines"]


@pytest.mark.parametrize("arguments", [["show", "lion", "--math"], ["diff", "adam", "lion"]])
def test_reading_a_program_loads_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "optevo", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not loaded & {"jax", "ray", "sympy"}
