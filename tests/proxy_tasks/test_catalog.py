import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

from optevo.errors import InputError
from optevo.proxy_tasks.builtin import build
from optevo.proxy_tasks.catalog import FULL_SIZE, TASKS
from optevo.proxy_tasks.data import full_size
from optevo.proxy_tasks.data.formats import Splits
from optevo.proxy_tasks.flops import training_flops
from optevo.proxy_tasks.task import Task

KEY = jax.random.key(0)


@pytest.fixture
def blank_full_size_data(monkeypatch):
    def images(*shape):
        return Splits(*[(np.zeros((64, *shape), np.uint8), np.zeros(64, np.uint8))] * 3)

    monkeypatch.setattr(full_size, "fashion_mnist", lambda _: images(28, 28, 1))
    monkeypatch.setattr(full_size, "cifar10", lambda _: images(32, 32, 3))
    monkeypatch.setattr(full_size, "text8", lambda _: Splits(*[np.zeros(999, np.uint8)] * 3))


@pytest.mark.usefixtures("blank_full_size_data")
@pytest.mark.parametrize("name", TASKS)
def test_entry_describes_the_task(name):
    entry, task = TASKS[name], build.__wrapped__(name)  # Blank data stays out of the cache.
    parameters = jax.eval_shape(task.init, KEY)
    assert (task.name, task.steps, task.batch_size) == (name, entry.steps, entry.batch_size)
    assert sum(leaf.size for leaf in jax.tree.leaves(parameters)) == entry.weights
    assert training_flops(task) == pytest.approx(entry.flops, rel=0.05)
    state = jax.eval_shape(task.init_state, KEY) if task.init_state else None
    assert jax.eval_shape(task.measure, parameters, state, task.test, KEY).shape == ()


def test_names_tell_the_scale():
    for name in TASKS.keys() - FULL_SIZE:
        multiple = name.partition("-")[2].removesuffix("guard") or "1x"
        if multiple == "proxy":
            assert 1 < TASKS[name].scale < 5
        else:
            assert TASKS[name].scale == pytest.approx(int(multiple.removesuffix("x")), rel=0.1)


def test_docs_give_each_entry():
    page = (Path(__file__).parents[2] / "docs" / "tasks.md").read_text()
    for entry in TASKS.values():
        figures = f"{entry.scale:,.0f} | {entry.weights:,} | {entry.steps:,} | {entry.batch_size} |"
        assert re.search(f"`{entry.name}`.*{re.escape(figures)}", page), entry.name


def test_the_catalog_loads_no_arrays():
    code = "import sys, optevo.proxy_tasks.catalog; print({'jax', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_name_gives_one_object():
    assert build("mlp") is build("mlp")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("vit-10", "did you mean 'vit-10x'"),
        ("cifar@data", "did you mean 'cifar10'"),
        ("mlp@data", "only fashion-mnist, cifar10, text8 read"),
        ("text8@", "name a folder"),
    ],
)
def test_bad_names(name, message):
    with pytest.raises(InputError, match=message):
        build(name)


def test_flops_match_a_count_by_hand():
    x = np.zeros((500, 200), np.float32)
    task = Task("t", lambda _: x[:200], lambda w, x: ((x @ w) ** 2).mean(), x, x, 10, 50)
    forward = 2 * 50 * 200 * 200
    assert training_flops(task) == pytest.approx(10 * 2 * forward, rel=0.02)
    assert training_flops(replace(task, batch_size=9999)) == pytest.approx(200 * forward, rel=0.02)


def test_flops_count_every_pass_of_nested_scans():
    def loss(w, x):
        def inner(x, _):
            return jax.lax.scan(lambda x, _: (x @ w, None), x, length=3)[0], None

        return jax.lax.scan(inner, x, length=5)[0].sum()

    x = np.zeros((100, 100), np.float32)
    task = Task("t", lambda _: x, loss, x, x, steps=1, batch_size=100)
    assert training_flops(task) == pytest.approx(15 * 3 * 2 * 100**3, rel=0.02)


def test_flops_need_no_device_and_agree_with_xla_on_a_convolution(monkeypatch):
    def loss(w, x):
        return (jax.lax.conv(jax.lax.conv(x, w, (1, 1), "VALID"), w, (2, 2), "VALID") ** 2).sum()

    x, w = np.zeros((4, 16, 65, 65), np.float32), np.zeros((16, 16, 3, 3), np.float32)
    by_xla = jax.jit(jax.value_and_grad(loss)).lower(w, x).compile().cost_analysis()["flops"]
    monkeypatch.setattr(jax.stages.Lowered, "cost_analysis", lambda self: None)  # As on a GPU.
    monkeypatch.setattr(jax.stages.Lowered, "compile", pytest.fail)
    assert training_flops(Task("t", lambda _: w, loss, x, x, 1, 4)) == pytest.approx(
        by_xla, rel=0.05
    )
