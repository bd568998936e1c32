"""Every command and API entry, on a small input and on a large one.

    python -m benchmarks.commands [WORD...]

A command is timed as a new process. An API entry is timed in this one, after a call on another
input has loaded what it needs. Training is in-process. A command that trains is timed twice: cold,
with an empty cache, and then warm. WORDs choose the rows that hold them.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import optevo
from optevo.workers.jax_settings import prefer_defaults
from tests.support.runs import full_run

TERM = """
    m{n} = interp(g, m{n}, 0.{n}7)
    v{n} = interp(g * g, v{n}, 0.9{n}5)
    u = u + tanh(m{n} / (sqrt(v{n}) + 1e-8)) * 0.{n}3"""

RUNG = "--set funnel.rungs.1.tuning_seeds=1 --set funnel.rungs.1.longest=2 --up-to 1"
HERE = "--workers 0"
COMMANDS = {
    "statements: 11, 200": [
        "show {program}",
        "show {program} --math",
        "show {program} --relatives",
        "diff {program} {other}",
        "same {program} {other}",
        "simplify {program} --exact",
        "export {program} --to optax",
        "export {program} --to torch",
        "landscape {program} --out {out}.png",
        "eval {program} --task mlp",
    ],
    "programs in the run: 5,000, 100,000": [
        "status {run}",
        "top {run}",
        "top {run} --front",
        "lineage {run}:best",
        "report {run} --out {out}.html",
    ],
    "programs proposed: 100, 1,000": [
        f"search smoke --programs {{count}} --no-funnel --out {{out}} {HERE}",
        f"resume {{out}} {HERE}",
    ],
    "task: mlp, mlp-10x": [
        "eval adamw --task {task}",
        f"compare lion signum --task {{task}} {HERE}",
        f"funnel signum --config smoke --task {{task}} {RUNG} --out {{out}} {HERE}",
        f"replay {{out}} {HERE}",
        f"sweep sensitivity lion --task {{task}} {HERE}",
        f"simplify short.opt --task {{task}} {HERE}",
    ],
    "weights: 33,000, 10 million": [
        "tensors --task wide.py:torch_{width}",
        "eval adamw lynx --task wide.py:jax_{width}",
        "eval adamw lynx --task wide.py:torch_{width}",
    ],
    "none": ["list ops"],
}


WIDE = """
import numpy as np, optevo
def data(width):
    return [np.random.default_rng(0).normal(size=(256, width)).astype("f")] * 2
def with_jax(width):
    import jax
    def init(key):
        return [jax.random.normal(k, (width, width)) / width**0.5 for k in jax.random.split(key, 8)]
    def loss(weights, x):
        for w in weights:
            x = jax.nn.tanh(x @ w)
        return (x * x).mean()
    return optevo.Task("wide", init, loss, *data(width), steps=10)
def with_torch(width):
    from torch import nn
    def model():
        return nn.Sequential(*(nn.Linear(width, width) for _ in range(8)))
    return optevo.TorchTask("wide", model, lambda m, x: m(x).square().mean(), *data(width), 10)
def __getattr__(name):
    library, _, width = name.partition("_")
    if not width.isdecimal():
        raise AttributeError(name)
    return lambda: globals()[f"with_{library}"](int(width))
"""
TRAINING = ("eval", "search", "compare", "funnel", "sweep", "simplify short")


def program_text(terms, eps="1e-8"):
    slots = ", ".join(f"m{n}, v{n}" for n in range(terms))
    body = "".join(TERM.format(n=n) for n in range(terms)).replace("1e-8", eps)
    return (
        f"def train(w, g, {slots}, lr=0.01):\n    u = w * 0.01{body}\n    return u * lr, {slots}\n"
    )


def sizes():
    Path("wide.py").write_text(WIDE)
    for name, terms, task in [("short", 1, "mlp"), ("long", 22, "mlp-10x")]:
        Path(f"{name}.opt").write_text(program_text(terms))
        Path(f"{name}-2.opt").write_text(program_text(terms, "1e-7"))
        full_run(Path(name), min(5000 * terms, 100_000), 0.3, tasks=("mlp", "vit", "lm"))
        files = {"program": f"{name}.opt", "other": f"{name}-2.opt", "run": name}
        yield files | {
            "task": task,
            "count": min(100 * terms, 1000),
            "width": 64 if terms == 1 else 1120,
        }


def timed(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def run(line, cache):
    variables = {k: x for k, x in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    variables["XDG_CACHE_HOME"] = str(Path(cache).absolute())
    command = [sys.executable, "-m", "optevo", *line.split()]
    done = subprocess.run(command, capture_output=True, env=variables)
    if done.returncode > line.startswith("same"):
        sys.exit(f"{line}: {done.stderr.decode()}")


def first_torch_step(width):
    import torch

    model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(8)))
    model(torch.ones(width)).sum().backward()
    optevo.torch_optimizer("lynx", model).step()


def first_step(program):
    import jax

    weights = [jax.numpy.ones((64, 64))] * 8
    tx = optevo.optimizer(program)
    jax.block_until_ready(jax.jit(tx.update)(weights, tx.init(weights), weights))


def api(program, run, width, **_):
    return {
        "load": lambda: optevo.load(program),
        "fingerprint": lambda: optevo.fingerprint(optevo.load(program)),
        "export": lambda: optevo.export(program, "optax"),
        "optimizer, to the first compiled step": lambda: first_step(program),
        "torch_optimizer, to the first step, by weights": lambda: first_torch_step(width),
        "evaluate": lambda: optevo.evaluate(program, "mlp"),
        "landscape": lambda: optevo.landscape(program),
        "show, of a run": lambda: optevo.show(optevo.Run(run))._repr_html_(),
        "Run.programs": lambda: list(optevo.Run(run).programs()),
    }


def row(name, what, *times):
    print(f"| `{name}` | {what} |", *(f"{each:.2g} s |" for each in times), flush=True)


def main(words):
    pair = list(sizes())
    for group, (what, lines) in enumerate(COMMANDS.items()):
        for index, line in enumerate(lines):
            if any(word in line for word in words):
                turns = ["warm"] if not line.startswith(TRAINING) else ["cold", "warm"]
                own = [f"cache-{group}-{index if turns[1:] else index - 1}-{n}" for n in (0, 1)]
                times = [
                    timed(run, line.format(**size, out=f"out-{group}-{n}-{turn}"), own[n])
                    for turn in turns
                    for n, size in enumerate(pair)
                ]
                row(line.partition(" --out")[0].removesuffix(f" {HERE}"), what, *times)
    warm, small, large = (api(**each) for each in [pair[0] | {"program": "lamb"}, *pair])
    for name in (each for each in warm if any(word in each for word in words)):
        warm[name]()
        row(f"optevo.{name}", "as above", timed(small[name]), timed(large[name]))


if __name__ == "__main__":
    prefer_defaults()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        main(sys.argv[1:] or [""])
