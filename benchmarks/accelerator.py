"""Every check and benchmark of the GPU path, in this process and in under ten minutes.

    python -m benchmarks.accelerator [TASK...]

It needs neither Ray nor pytest. Without a GPU, OPTEVO_SIDE_BY_SIDE=8 makes it check the same code
on the CPU, where the timings mean nothing. It exits with 1 if a check fails.
"""

import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context
from statistics import fmean

import optevo
from benchmarks.timing import seconds
from optevo.dsl.analysis.prune import prune
from optevo.training import backend, devices
from optevo.training.contestant import ProgramContestant
from optevo.training.trial import Trial
from optevo.workers.cores import pin
from optevo.workers.jax_settings import NO_GPU, prefer_defaults

TASKS = "lm-10x", "vit-10x", "words-10x"
ON_ONE_CORE, COMPILED = 24, 3
"""How many of the children are also trained in those ways."""


def check(name, holds):
    print("ok  " if holds else "FAIL", name, flush=True)
    return holds


def children(count):
    """The last of a search from AdamW on `mlp`, which is the first check of the whole path."""
    changes = {"search.tasks": ["mlp"], "search.seeds": 1, "search.guard_tasks": []}
    changes |= {"search.lookahead": count, "search.heat": False}
    began, wanted = time.perf_counter(), 3 * count
    with tempfile.TemporaryDirectory() as folder:
        run = optevo.run_search(
            "default", folder, programs=wanted, overrides=changes, funnel=False, workers=0
        )
        sources = [each["source"] for each in run.programs() if each["outcome"] != "cached"]
    print(f"A search of {wanted} children took {time.perf_counter() - began:.0f} s.", flush=True)
    return [prune(optevo.parse(each)) for each in sources[-count:]]


def on_one_core(trials):
    """The mean seconds for a trial, as a search's worker trains it once it has compiled."""
    os.environ.update(NO_GPU)
    pin(1)
    from optevo.proxy_tasks.builtin import build

    train = partial(backend.train, build(trials[0].task))
    return fmean([seconds(train, each) for each in trials][1:])


def with_jax(name, programs):
    from optevo.proxy_tasks.builtin import build

    task = build(name)
    places = backend.backend_of(task).places
    field = [optevo.load("adamw"), *programs[1:]]
    trials = [Trial(ProgramContestant(each), name, 0, task.steps, widest=True) for each in field]
    few = backend.train_all(task, trials[::-100], of_search=True)  # Which compiles.
    began = time.perf_counter()
    found = backend.train_all(task, trials, of_search=True)
    each = (time.perf_counter() - began) / len(trials)
    print(f"{name}: {1 / each:.1f} candidates a second, {places} side by side.", flush=True)
    alone = backend.train(task, trials[0])
    with devices.only_cpu():
        on_cpu = backend.train(task, replace(trials[0], widest=False))
    compiling = fmean(seconds(backend.train, task, trial) for trial in trials[-COMPILED:])
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        core = process.submit(on_one_core, trials[: ON_ONE_CORE + 1]).result()
    print(f"That is {compiling / each:.0f}x compiling each ({compiling:.1f} s),", end=" ")
    print(f"and {core / each:.1f}x one core ({core:.2f} s).")
    print(f"AdamW's loss: {found[0].loss:.6f}, alone {alone.loss:.6f}, on a CPU {on_cpu.loss:.6f}")
    return [
        check("a run repeats, whoever is beside it", found[::-100] == few),
        check("a run alone repeats", alone == backend.train(task, trials[0])),
        check("side by side agrees with alone", abs(found[0].loss / alone.loss - 1) < 1e-3),
        check("the device agrees with the CPU", abs(alone.loss / on_cpu.loss - 1) < 1e-3),
    ]


def with_torch():
    from examples.torch_gpt import task

    first, again = optevo.evaluate(["lynx", "lynx"], task)
    with devices.only_cpu():
        [on_cpu] = optevo.evaluate(["lynx"], task)
    print(
        f"PyTorch on {backend.backend_of(task).kind}: {on_cpu.seconds / again.seconds:.1f}x a core"
    )
    return [
        check("a PyTorch run repeats", first == again),
        check("PyTorch agrees with the CPU", abs(first.loss / on_cpu.loss - 1) < 0.02),
    ]


def main(names):
    if not devices.most_side_by_side():
        sys.exit(devices.advice() or "JAX has no GPU; set OPTEVO_SIDE_BY_SIDE=8 to use the CPU")
    print("JAX trains on", devices.jax_kind(), flush=True)
    programs = children(devices.most_side_by_side())
    checks = [each for name in names for each in with_jax(name, programs)]
    sys.exit(not all([*checks, *(with_torch() if find_spec("torch") else [])]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:  # Or a second run would compile nothing.
        os.environ["XDG_CACHE_HOME"] = cache
        prefer_defaults()
        main(sys.argv[1:] or TASKS)
