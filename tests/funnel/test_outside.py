"""Optimizers of optax and PyTorch as contestants, and PyTorch tasks in every job."""

import json
import shlex
import shutil
import sys
from functools import partial

import optax
import pytest
import torch
from typer.testing import CliRunner

import optevo
from optevo.cli import app
from optevo.report.commands import suggested
from optevo.report.outcome import comparison_json
from optevo.report.snapshot import Snapshot
from optevo.training.outside_loading import load_outside
from optevo.training.setting import Setting
from tests.cases import torch_tasks
from tests.support.commands import ROOT

SMALL = {"seeds": 3, "tuning_seeds": 1, "tuning_trials": 3, "longest": 1}
QUICK = [f"--set=funnel.rungs.1.{key}={value}" for key, value in SMALL.items()]


def run(*arguments):
    return CliRunner().invoke(app, list(arguments), catch_exceptions=False).stdout


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copyfile(ROOT / "tests/cases/torch_tasks.py", tmp_path / "mine.py")


def test_settings_are_read_off_the_signature():
    adamw = load_outside("torch.optim:AdamW")
    assert adamw.constants == {"betas[0]": 0.9, "betas[1]": 0.999, "eps": 1e-8}
    tuned = adamw.with_setting(Setting(2, 0.4, {"betas[0]": 0.5}), 100)
    expected = {"lr": 0.002, "betas": (0.5, 0.999), "eps": 1e-8, "weight_decay": 2.0}
    assert tuned.keywords(tuned.settings) == expected
    assert load_outside("torch.optim:SGD").constants == {"momentum": 0}
    assert "ns_steps" not in load_outside("optax:contrib.muon").constants
    assert not load_outside("optax:adam").decays

    class Passing(torch.optim.AdamW):
        def __init__(self, params, **keywords):
            super().__init__(params, **keywords)

    assert load_outside(Passing).settings == adamw.settings
    assert len({load_outside(partial(optax.sgd, nesterov=x)).code for x in (True, False)}) == 2


@pytest.mark.parametrize("reach", ["helper.RATE", "[Box.rate for _ in 'a'][0]", "held.rate"])
def test_an_edit_is_seen_wherever_the_optimizer_reaches(tmp_path, reach):
    (tmp_path / "rival.py").write_text(
        "import helper, optax, types\n"
        "class Box: rate = helper.RATE\n"
        "held = types.SimpleNamespace(rate=helper.RATE)\n"
        f"def make(lr=1.0): return optax.sgd(lr * {reach})"
    )
    codes = []
    for text in ("RATE = 1", "RATE = 1  # The same.", "RATE = 22"):
        (tmp_path / "helper.py").write_text(text)
        codes.append(load_outside(f"{tmp_path}/rival.py:make").code)
        del sys.modules["helper"]
    assert codes[0] == codes[1] != codes[2]


def test_a_setting_that_an_optimizer_rejects_counts_as_diverged():
    def picky(learning_rate=1e-2, b1=0.9):
        if b1 < 0.85:
            raise ValueError("too low")
        return optax.adam(learning_rate, b1)

    for given, task, name in ((picky, "mlp", "b1"), (torch.optim.Adam, torch_tasks.task, "eps")):
        moved = load_outside(given).with_setting(Setting(constants={name: -1.0}), 9)
        assert optevo.evaluate([moved], task)[0].status == "diverged"


def test_optax_optimizers_train_as_the_programs_that_copy_them():
    def picky(learning_rate=1e-2, b1=0.9):
        return optax.lamb(learning_rate, b1 if b1 > 0 else 0.0)

    lamb = optevo.load("lamb")
    ours, *theirs = optevo.evaluate(
        [lamb, partial(optax.lamb, learning_rate=lamb.lr), picky], "mlp"
    )
    assert [each.loss for each in theirs] == pytest.approx([ours.loss] * 2, rel=1e-3)
    assert theirs[0].state == 2


@pytest.mark.parametrize(
    ("given", "task", "message"),
    [
        ("optax:lamb", torch_tasks.task, "is an optimizer for JAX, and task 'tiny'"),
        ("torch.optim:AdamW", "mlp", "is an optimizer for PyTorch, and task 'mlp'"),
        ("torch.optim:Adamw", "mlp", "did you mean 'AdamW'"),
        ("nowhere:Adam", "mlp", "no run folder nowhere, and no package"),
        ("missing.py:Adam", "mlp", "no file missing.py"),
        ("optax:clip", "mlp", "no parameter lr or learning_rate"),
        (optax.adam(0.1), "mlp", "expected a class or a function"),
        ("torch.optim:LBFGS", torch_tasks.task, "LBFGS: TypeError.*closure"),
    ],
)
def test_what_cannot_be_trained_is_refused(given, task, message):
    with pytest.raises(optevo.InputError, match=message):
        optevo.evaluate([given], task)


def test_an_outside_optimizer_is_no_program():
    with pytest.raises(optevo.InputError, match="can only be trained"):
        optevo.export("optax:lamb", "torch")
    with pytest.raises(optevo.InputError, match="can only be trained"):
        optevo.run_search("smoke", overrides={"search.warm_start": ["optax:lamb"]}, workers=0)


def test_eval_takes_settings_by_the_optimizers_own_names(mine):
    settings = "--set=lr=0.05", "--set=weight_decay=0.1", "--task=mine.py:task", "--json"
    [theirs] = json.loads(run("eval", "torch.optim:AdamW", "--set=betas=[0.5,0.999]", *settings))
    [ours] = json.loads(run("eval", "adamw", "--set=b1=0.5", *settings))
    assert theirs["loss"] == pytest.approx(ours["loss"], rel=1e-5)


def test_compare_tunes_them_alike_and_its_advice_runs():
    found = optevo.compare(
        ["torch.optim:AdamW", partial(torch.optim.RMSprop, centered=True)],
        torch_tasks.task,
        seeds=3,
        workers=0,
    )
    rows = {each["name"]: each for each in comparison_json(found)["programs"]}
    assert rows["torch.optim:AdamW"]["verdict"] == "undecided"
    assert rows["torch.optim:AdamW"]["state"] == 2
    names = {"torch": torch, "optevo": optevo, "model": torch_tasks.model()}
    for name in ("adamw", "torch.optim:AdamW", "torch.optim:RMSprop"):
        advised = type(found)(**vars(found) | {"recommended": name})
        made = eval(comparison_json(advised)["call"], names)
        assert made.param_groups[0]["lr"] == next(iter(rows[name]["settings"].values()))
    assert made.defaults["centered"]


def test_a_run_imports_nothing_until_its_optimizers_are_named_again(mine):
    options = "--task=mine.py:task", "--workers=0"
    references = '--set=funnel.references=["torch.optim:Muon"]'
    run("funnel", "mine.py:Signs", "--out=run", "--up-to=1", references, *QUICK, *options)
    for job in ("replay", "resume", "funnel"):
        with pytest.raises(optevo.InputError, match=r"pass --optimizer torch\.optim:Muon"):
            run(job, "run", *options)
    stored = Snapshot.of(mine.with_name("run"))
    again = shlex.split(suggested("resume", "run", [stored.config], stored.origins))
    assert "Verdict" in run(*again[1:], "--workers=0")
    replay = "replay", *again[2:], "--workers=0", "--verdicts-only"
    assert "The replay agrees" in run(*replay)
    assert "mine.py:Signs" in optevo.Run("run").report(force=True).read_text()
    with pytest.raises(optevo.InputError, match="is the outside optimizer"):
        optevo.load("run:best")
    mine.write_text("# A comment changes nothing.\n" + mine.read_text())
    assert "Since the record" not in run(*replay)
    mine.write_text(mine.read_text().replace("p.grad.sign()", "p.grad"))
    assert "the code or the version of mine.py:Signs changed" in run(*replay)
    with pytest.raises(optevo.InputError, match="changed since this run recorded it"):
        run(*again[1:], "--workers=0")


def test_a_search_mixes_both_libraries_and_resumes(mine):
    given = ["mine.py:task", "mlp"]
    first = optevo.run_search("smoke", "run", programs=6, tasks=given, funnel=False, workers=0)
    optevo.resume(first, programs=10, tasks=given, workers=0)
    assert first.status()["proposed"] == 10 and first.status()["best_fitness"] is not None
    padded = optevo.parse("def train(w, g, lr=0.1): return (g + g * g * 1e-9) * lr")
    assert "this is `sgd`" in optevo.simplify(padded, tasks=given[0], workers=0).relative


def test_workers_need_neither_the_file_of_the_task_nor_that_of_the_optimizer(mine):
    given = "batch", ["mine.py:Signs"], "mine.py:task"
    here, there = (optevo.sweep(*given, batch_sizes=[4], workers=n) for n in (0, 1))
    assert here == there and "mine" not in sys.modules
