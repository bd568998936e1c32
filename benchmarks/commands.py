"""Every command and API entry, on a small input and on one ten times as large.

    python -m benchmarks.commands [WORD...]

A command is timed as a new process. An API entry is timed in this one, after a call on another
input has loaded what it needs. Training is in-process, and `eval` is run once before it is timed,
which puts compiled code in the cache. WORDs choose the rows that hold them.
"""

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
    "statements: 11, 92": [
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
    "programs in the run: 5,000, 50,000": [
        "status {run}",
        "top {run}",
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
    "none": ["list ops"],
}


def program_text(terms, eps="1e-8"):
    slots = ", ".join(f"m{n}, v{n}" for n in range(terms))
    body = "".join(TERM.format(n=n) for n in range(terms)).replace("1e-8", eps)
    return (
        f"def train(w, g, {slots}, lr=0.01):\n    u = w * 0.01{body}\n    return u * lr, {slots}\n"
    )


def sizes():
    for name, terms, task in [("short", 1, "mlp"), ("long", 10, "mlp-10x")]:
        Path(f"{name}.opt").write_text(program_text(terms))
        Path(f"{name}-2.opt").write_text(program_text(terms, "1e-7"))
        full_run(Path(name), 5000 * terms, 0.3, tasks=("mlp", "vit", "lm"))
        files = {"program": f"{name}.opt", "other": f"{name}-2.opt", "run": name}
        yield files | {"task": task, "count": 100 * terms}


def timed(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def run(line):
    done = subprocess.run([sys.executable, "-m", "optevo", *line.split()], capture_output=True)
    if done.returncode > line.startswith("same"):
        sys.exit(f"{line}: {done.stderr.decode()}")


def first_step(program):
    import jax

    weights = [jax.numpy.ones((64, 64))] * 8
    tx = optevo.optimizer(program)
    jax.block_until_ready(jax.jit(tx.update)(weights, tx.init(weights), weights))


def api(program, run, **_):
    return {
        "load": lambda: optevo.load(program),
        "fingerprint": lambda: optevo.fingerprint(optevo.load(program)),
        "export": lambda: optevo.export(program, "optax"),
        "optimizer, to the first compiled step": lambda: first_step(program),
        "evaluate": lambda: optevo.evaluate(program, "mlp"),
        "landscape": lambda: optevo.landscape(program),
        "show, of a run": lambda: optevo.show(optevo.Run(run))._repr_html_(),
        "Run.programs": lambda: list(optevo.Run(run).programs()),
    }


def row(name, what, small, large):
    print(
        f"| `{name}` | {what} | {small:.3g} s | {large:.3g} s | {large / small:.1f}x |", flush=True
    )


def main(words):
    pair = list(sizes())
    for group, (what, lines) in enumerate(COMMANDS.items()):
        for line in (each for each in lines if any(word in each for word in words)):
            times = []
            for number, size in enumerate(pair):
                if line.startswith("eval"):
                    run(line.format(**size))
                times.append(timed(run, line.format(**size, out=f"out-{group}-{number}")))
            row(line.partition(" --out")[0].removesuffix(f" {HERE}"), what, *times)
    warm, small, large = (api(**each) for each in [pair[0] | {"program": "lamb"}, *pair])
    for name in (each for each in warm if any(word in each for word in words)):
        warm[name]()
        row(f"optevo.{name}", "as above", timed(small[name]), timed(large[name]))


if __name__ == "__main__":
    prefer_defaults()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        main(sys.argv[1:] or [""])
