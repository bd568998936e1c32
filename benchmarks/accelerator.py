"""The interpreter, the traced path and batches of candidates, on whatever device JAX has.

    python benchmarks/accelerator.py [TASK...]

Times are for one new candidate with what it has to compile, over an already compiled traced run.
A batch is the interpreter under `vmap`, with 16 different programs, and is divided by 16.
"""

import sys

import jax
import numpy as np
from timing import seconds, trainer

import optevo
from optevo.proxy_tasks.builtin import build
from optevo.training.backend import backend_of
from optevo.training.jax_backend import engines
from optevo.training.jax_backend.loop import Loop

NAMES = ("adamw", "lion", "rmsprop", "adabelief")
BATCH = 16


def batched(task, programs):
    key = jax.random.key(0)
    weights, structure = jax.tree.flatten(task.init(key))
    pairs = [engines.interpreted(each, backend_of(task).tensors) for each in programs]
    loop = Loop(task, pairs[0][0], structure.unflatten)

    def one(data, train):
        start = loop.start.__wrapped__(data, weights, None)
        return loop.advance.__wrapped__(start, data, train, key, task.steps, task.steps).weights

    run = jax.jit(jax.vmap(one, in_axes=(0, None)))
    data = jax.tree.map(lambda *each: np.stack(each), *(data for _, data in pairs))
    arguments = jax.device_put((data, task.train))
    jax.block_until_ready(run(*arguments))
    return seconds(lambda: jax.block_until_ready(run(*arguments))) / len(programs)


def main():
    print(jax.devices()[0].device_kind, "with JAX", jax.__version__)
    programs = [optevo.load(name) for name in NAMES]
    for name in sys.argv[1:] or ("mlp", "lm"):
        train = trainer(build(name))
        for traced in (True, False):
            train(optevo.load("adam"), traced=traced)
        times = {
            "traced, compiling each": np.median([seconds(train, p, traced=True) for p in programs]),
            "interpreter": np.median([seconds(train, p, traced=False) for p in programs]),
            "batch": batched(build(name), programs * (BATCH // len(programs))),
        }
        floor = np.median([seconds(train, p, traced=True) for p in programs])
        ratios = ", ".join(f"{label} {value / floor:.1f}x" for label, value in times.items())
        print(f"{name}: compiled {floor * 1e3:.0f} ms; {ratios}", flush=True)


if __name__ == "__main__":
    main()
