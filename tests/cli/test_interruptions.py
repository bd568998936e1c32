"""Whole searches as real processes: on any number of workers, stopped or killed, one run.

For a longer soak: OPTEVO_KILLS=50 pytest tests/cli/test_interruptions.py -k random
"""

import os
import pty
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from itertools import count
from random import Random

import psutil
import pytest

from optevo.store import database as store
from tests.support import tasks
from tests.support.commands import (
    command,
    ended,
    importing,
    spawned,
    started,
    stored,
    substance,
    wait_for,
)

KILLS = int(os.environ.get("OPTEVO_KILLS", "3"))


@pytest.fixture(scope="module", autouse=True)
def quick_starts():
    """Commands then keep all that they compile, however small, and start again sooner."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        yield


def search(folder, workers, task=tasks.TINY):
    return (
        "search",
        "smoke",
        *tasks.OPTIONS,
        "--programs",
        60,
        "--out",
        folder,
        "--task",
        task,
        "--workers",
        workers,
    )


def resume(folder, workers):
    return "resume", folder, "--task", tasks.TINY, "--workers", workers


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def are_gone(processes):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return not any(map(is_alive, processes))


@pytest.fixture(scope="module")
def first(quick_starts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("first") / "my run"
    return folder, *importing(*search(folder, 0), "--json")


@pytest.fixture(scope="module")
def expected(first):
    return substance(first[0])


def test_a_search_without_workers_imports_no_ray_and_leaves_a_report(first):
    folder, result, imported = first
    assert "jax" in imported and "ray" not in imported
    found = result.json()
    assert found["proposed"] == found["cached"] + found["trained"] == 60
    assert [rung["scale"] for rung in found["rungs"]] == [1]
    assert "<html" in (folder / "report.html").read_text()
    assert "60 programs, " in result.err and "\x1b" not in result.err


SCORING = """
import os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
from optevo.workers.jax_settings import prefer_defaults
prefer_defaults()
import jax, numpy as np
from optevo.training.jax_backend.loop import jit
from optevo.proxy_tasks.builtin import build
task, random, (x, y) = build("lm"), np.random.default_rng(0), build("lm").validation
shapes, loss = jax.eval_shape(task.init, jax.random.key(0)), jit(task.loss)
weights = jax.tree.map(lambda like: np.float32(random.normal(0, 0.2, like.shape)), shapes)
print([float(loss(weights, (x[n : n + 192], y[n : n + 192]))) for n in range(0, 1200, 50)])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux pins its workers")
def test_sums_round_the_same_on_a_pinned_worker_and_in_a_free_process():
    pinned, free = (subprocess.check_output([sys.executable, "-c", SCORING, n]) for n in "14")
    assert pinned == free


def test_two_workers_without_the_tasks_file_give_the_same_run(expected, tmp_path):
    # Nor may any process import from the working folder, which can be someone else's run.
    for module in ("ray", "jax", "numpy", "psutil"):
        (tmp_path / f"{module}.py").write_text("raise SystemExit('the working folder ran')")
    (tmp_path / "code").mkdir()
    shutil.copy(tasks.__file__, tmp_path / "code")
    (tmp_path / "code/mine.py").write_text("from tasks import tiny")
    terminal, stderr = pty.openpty()
    options = {"cwd": tmp_path, "stderr": stderr, "env": os.environ | {"TERM": "xterm"}}
    with started(*search("run", 2, "code/mine.py:tiny"), **options) as process:
        os.close(stderr)
        screen = os.read(terminal, 1 << 16)
        while b"starting workers" not in screen and b"writing to" not in screen:
            screen += os.read(terminal, 1 << 16)
        shutil.rmtree(tmp_path / "code")
        with suppress(OSError), os.fdopen(terminal, "rb", buffering=0) as rest:
            while chunk := rest.read(1 << 16):
                screen += chunk
        result = ended(process)
    assert result.code == 0, screen
    assert substance(tmp_path / "run") == expected
    assert "Verdict: " in result.out and "\x1b" not in result.out
    # One line is redrawn in place, the last of each stage stays, and the cursor comes back.
    assert b"\x1b[2K" in screen and b"60 programs, " in screen
    assert screen.rfind(b"\x1b[?25h") > screen.rfind(b"\x1b[?25l") >= 0


def test_a_run_stopped_in_each_way_resumes_the_same_and_leaves_no_process(expected, tmp_path):
    run = tmp_path / "run"
    stops = [
        (search(run, 1), lambda: stored(run) >= 5, signal.SIGINT, 130),
        (resume(run, 1), lambda: stored(run, "children") >= 30, signal.SIGKILL, -9),
        (resume(run, 0), lambda: stored(run, "children") >= 60, signal.SIGTERM, 143),
    ]
    for arguments, moment, number, code in stops:
        with started(*arguments) as process:
            wait_for(moment, process)
            process.send_signal(signal.SIGSTOP)  # Holds the run live while it is read.
            others = descendants(process)
            assert command("status", run, "--json").json()["proposed"] == stored(run, "children")
            assert command("top", run).code == 0
            assert "another optevo command" in command(*resume(run, 0)).error()
            os.killpg(process.pid, number)  # As a terminal does.
            process.send_signal(signal.SIGCONT)
            result = ended(process)
        assert result.code == code and "Traceback" not in result.err, result.err
        assert number == signal.SIGKILL or ("optevo resume" in result.err and are_gone(others))
        assert others or not arguments[-1]
        wait_for(lambda others=others: are_gone(others))
    assert spawned(*resume(run, 0)).code == 0
    assert substance(run) == expected


def test_kills_at_random_moments_lose_nothing_and_change_nothing(expected, tmp_path):
    random, kills = Random(os.environ.get("OPTEVO_SEED", "0")), 0
    whole = len(expected["trials"]) + len(expected["children"])
    for run in (tmp_path / f"run-{number}" for number in count()):
        while kills < KILLS and (before := stored(run)) < whole:
            goal = min(before + random.randint(0, whole // max(KILLS // 2, 3)), whole)
            with started(*(resume if store.is_run(run) else search)(run, 0)) as process:
                wait_for(lambda run=run, goal=goal: stored(run) >= goal, process)
                time.sleep(random.uniform(0, 0.01 if goal > before else 2))
                seen = stored(run)
            kills += 1
            assert stored(run) >= seen
        assert spawned(*(resume if store.is_run(run) else search)(run, 0)).code == 0
        assert substance(run) == expected
        if kills >= KILLS:
            return
