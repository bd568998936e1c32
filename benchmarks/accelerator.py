"""Every check and benchmark of the GPU path, in this process and in under ten minutes.

    python -m benchmarks.accelerator [TASK]

It needs neither Ray nor pytest. Without a GPU, OPTEVO_SIDE_BY_SIDE=8 makes it check the same code
on the CPU, where the timings mean nothing. It exits with 1 if a check fails.
"""

import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec

import optevo
from benchmarks.timing import seconds
from optevo.dsl.analysis.prune import prune
from optevo.training import backend, devices
from optevo.training.contestant import ProgramContestant
from optevo.training.trial import Trial
from optevo.workers.jax_settings import NO_GPU, prefer_defaults

ON_ONE_CORE = """
import sys, optevo
from optevo.workers.cores import pin
pin(1)
print(min(each.seconds for each in optevo.evaluate(["lynx"] * 3, sys.argv[1])))
"""


def check(name, holds):
    print("ok  " if holds else "FAIL", name, flush=True)
    return holds


def children(count):
    """Those of a short search from `lynx`, which is the first check of the whole path."""
    changes = {"search.warm_start": ["lynx"], "search.lookahead": count, "search.heat": False}
    changes |= {"search.tasks": ["mlp"], "search.seeds": 1, "search.timed_on": []}
    changes |= {"search.guard_tasks": [], "search.max_state": 20}
    with tempfile.TemporaryDirectory() as folder:
        run = optevo.run_search(
            "default", folder, programs=2 * count, overrides=changes, funnel=False, workers=0
        )
        return [prune(run.program(n)) for n in range(count, 2 * count)]


def on_one_core(task):
    """The seconds that a run of `lynx` takes there, without scoring or compiling."""
    variables = [f"{name}={value}" for name, value in NO_GPU.items()]
    command = ["env", *variables, sys.executable, "-c", ON_ONE_CORE, task]
    return float(subprocess.check_output(command))


def with_jax(name):
    from optevo.proxy_tasks.builtin import build

    places = backend.backend_of(task := build(name)).places
    programs = [optevo.load("adamw"), *children(max(places, 8))[1:]]
    trials = [Trial(ProgramContestant(each), name, 0, task.steps) for each in programs]
    found = backend.train_all(task, trials, of_search=True)
    began = time.perf_counter()
    again = backend.train_all(task, trials[::-1], of_search=True)[::-1]
    each = (time.perf_counter() - began) / len(trials)
    alone = backend.train(task, trials[0])
    with devices.only_cpu():
        on_cpu = backend.train(task, trials[0])
    sound = [trial for trial, x in zip(trials, found, strict=True) if x.status == "ok"][1:4]
    compiling = sum(seconds(backend.train, task, trial) for trial in sound) / len(sound)
    print(f"{name}: {1 / each:.1f} candidates a second, {places} side by side. That is")
    print(
        f"  {compiling / each:.1f}x compiling each, and {on_one_core(name) / each:.1f}x one core."
    )
    return [
        check("a run repeats, whoever is beside it", found == again),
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


def main():
    prefer_defaults()
    if not devices.most_side_by_side():
        sys.exit(devices.advice() or "JAX has no GPU; set OPTEVO_SIDE_BY_SIDE=8 to use the CPU")
    print("JAX trains on", devices.jax_kind(), flush=True)
    checks = with_jax(sys.argv[1] if sys.argv[1:] else "lm-10x")
    sys.exit(not all([*checks, *(with_torch() if find_spec("torch") else [])]))


if __name__ == "__main__":
    main()
