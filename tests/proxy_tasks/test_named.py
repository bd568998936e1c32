"""Which tasks a job may use, and how they travel to workers."""

import subprocess
import sys
import threading
from dataclasses import replace

import pytest

from optevo.errors import InputError
from optevo.proxy_tasks.named import TaskSet, load_task
from optevo.proxy_tasks.user_code import pickled
from optevo.workers import jobs, pool
from tests.support.tasks import TINY, tiny


def test_a_task_is_taken_in_once_with_its_larger_versions():
    tasks, task = TaskSet(), replace(tiny, larger=[replace(tiny, name="big")])
    assert [tasks.add(each) for each in (task, task, "tiny", "mlp")] == ["tiny"] * 3 + ["mlp"]
    assert tasks.larger["tiny"] == ["big"]
    assert (tasks.get("tiny"), tasks.get("mlp")) == (("python", task), ("mlp", None))
    with pytest.raises(InputError, match="two tasks are called 'tiny'"):
        tasks.add(TINY)


@pytest.mark.parametrize("name", ["mlp", "cifar10"])
def test_an_own_task_never_passes_for_a_built_in(name):
    assert TaskSet().add(replace(tiny, name=name)) == f"own {name}"


@pytest.mark.parametrize("name", [TINY, "tiny", "cifar10", "text8@folder"])
def test_only_what_was_named_is_loaded(name, monkeypatch):
    monkeypatch.setattr("optevo.proxy_tasks.named.load_task", pytest.fail)
    with pytest.raises(InputError, match="only if you name it"):
        TaskSet().get(name)


@pytest.mark.parametrize("task", [None, 3, {"name": "mine"}])
def test_what_is_no_task_is_refused(task):
    with pytest.raises(InputError, match=r"expected an optevo\.Task"):
        TaskSet().add(task)


def test_a_task_travels_with_the_users_modules_and_packages(tmp_path):
    (tmp_path / "my_parts").mkdir()
    sources = {
        "my_parts/scale.py": "def halve(x): return x / 2",
        "my_helper.py": "OFFSET = 1",
        "mine.py": "import my_helper, my_parts.scale, numpy as np, optevo\n"
        "loss = lambda w, x: my_parts.scale.halve(w * x).sum() + my_helper.OFFSET\n"
        "task = optevo.Task('mine', lambda key: 1.0, loss, np.ones(64), np.ones(64))",
    }
    for name, text in sources.items():
        (tmp_path / name).write_text(text)
    payload = pickled(load_task(f"{tmp_path}/mine.py:task"), "task")
    code = "import pickle, sys; t = pickle.load(sys.stdin.buffer); print(t.loss(2, t.train))"
    assert subprocess.check_output([sys.executable, "-P", "-c", code], input=payload) == b"65.0\n"


def test_a_task_that_cannot_travel_says_what_to_do(monkeypatch):
    lock = threading.Lock()
    with pytest.raises(InputError, match=r"cannot be sent to workers.*--workers 0"):
        pickled(replace(tiny, metric=lambda parameters, batch: lock), "task")
    monkeypatch.setitem(pool._shared, "own/lacking", b"cno_such_package\ntask\n.")
    with pytest.raises(InputError, match="No module named 'no_such_package'; install it there"):
        jobs.describe("own/lacking", "mine", "python")
