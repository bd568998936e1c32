"""Time of an exported optimizer's step over that of the library's own version of the same rule.

    python benchmarks/export_step.py [optax] [torch]

Both sides run in one process on one core, in turns, on the same weights and gradients. A ratio is
the median over the turns, with the quartiles in brackets.
"""

import os
import runpy
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import optevo
from optevo.dsl.export import export

TURNS = 21
MODELS = {"small": (32, 2, 20), "large": (512, 3, 1)}
"""The width and depth of a transformer, and the steps in one turn."""


def tensors(width, depth, seed):
    block = [(3 * width, width), (width, width), (4 * width, width), (width, 4 * width)]
    block += [(3 * width,), (4 * width,), *[(width,)] * 6]
    rng = np.random.default_rng(seed)
    return [0.1 * rng.standard_normal(shape, np.float32) for shape in block * depth]


def exported(name, to):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{name}.py")
        path.write_text(export(optevo.load(name), to))
        return runpy.run_path(str(path))


def optax_pairs(weights, gradients):
    import jax
    import optax

    def stepper(tx):
        def step(params, state, grads):
            updates, state = tx.update(grads, state, params)
            return optax.apply_updates(params, updates), state

        step = jax.jit(step, donate_argnums=(0, 1))
        params, grads = ([jax.numpy.array(x) for x in each] for each in (weights, gradients))
        carry = [params, tx.init(params)]

        def run():
            carry[:] = jax.block_until_ready(step(*carry, grads))

        return run

    references = {
        "adamw": optax.adamw(1e-3),
        "lion": optax.lion(1e-3),
        "momentum": optax.sgd(1e-3, momentum=0.9),
        "rmsprop": optax.rmsprop(1e-3),
    }
    for name, reference in references.items():
        yield name, stepper(exported(name, "optax")["optimizer"](1e-3)), stepper(reference)


def torch_pairs(weights, gradients):
    import torch

    torch.set_num_threads(1)

    def stepper(optimizer, **settings):
        params = [torch.tensor(x) for x in weights]
        for param, gradient in zip(params, gradients, strict=True):
            param.grad = torch.tensor(gradient)
        return optimizer(params, 1e-3, **settings).step

    references = {
        "adamw": (torch.optim.AdamW, {"weight_decay": 1e-4}),
        "momentum": (torch.optim.SGD, {"momentum": 0.9}),
        "rmsprop": (torch.optim.RMSprop, {"alpha": 0.9}),
    }
    for name, (reference, settings) in references.items():
        yield name, stepper(exported(name, "torch")["Optimizer"]), stepper(reference, **settings)


def seconds(step, steps):
    start = time.perf_counter()
    for _ in range(steps):
        step()
    return (time.perf_counter() - start) / steps


def main():
    if hasattr(os, "sched_setaffinity"):  # XLA has no other dependable limit on its threads.
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    libraries = {"optax": optax_pairs, "torch": torch_pairs}
    for library in sys.argv[1:] or libraries:
        for model, (width, depth, steps) in MODELS.items():
            weights, gradients = tensors(width, depth, 0), tensors(width, depth, 1)
            size = sum(each.size for each in weights)
            print(f"{library}, {model} model: {size:,} weights in {len(weights)} tensors")
            for name, *pair in libraries[library](weights, gradients):
                turns = [[seconds(step, steps) for step in pair] for _ in range(3 + TURNS)]
                ours, theirs = np.array(turns[3:]).T
                low, ratio, high = np.percentile(ours / theirs, [25, 50, 75])
                reference = f"{1e3 * np.median(theirs):.3f} ms"
                print(f"  {name:9} {ratio:.2f} ({low:.2f} to {high:.2f}) of {reference}")


if __name__ == "__main__":
    main()
