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

TURNS, LATER = 5, 500
MODELS = {"small": (64, 4, 24), "large": (512, 3, 6)}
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


def optax_pairs(width, depth):
    import jax
    import optax

    weights, gradients = tensors(width, depth, 0), tensors(width, depth, 1)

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


def transformer(width, depth):
    """Only its layers, which tell a rule what each tensor is."""
    from torch import nn

    sides = [(1, 3), (1, 1), (1, 4), (4, 1)]
    blocks = [
        nn.ModuleList([*(nn.Linear(a * width, b * width) for a, b in sides), *norms])
        for norms in ([nn.LayerNorm(width), nn.LayerNorm(width)] for _ in range(depth))
    ]
    return nn.Sequential(nn.Embedding(256, width), *blocks, nn.Linear(width, 256))


def torch_pairs(width, depth):
    import torch

    torch.set_num_threads(1)

    def stepper(make):
        torch.manual_seed(0)
        model = transformer(width, depth)
        for param in model.parameters():
            param.grad = 0.1 * torch.randn_like(param)
        return make(model)

    def plain(optimizer, **settings):
        return lambda model: optimizer(model.parameters(), 1e-3, **settings).step

    def muon(model):
        """As its documentation has it: on the hidden matrices, with AdamW for the rest."""
        hidden = [p for p in model[1:-1].parameters() if p.ndim == 2]
        rest = [p for p in model.parameters() if all(p is not each for each in hidden)]
        both = torch.optim.Muon(hidden, 1e-3), torch.optim.AdamW(rest)
        return lambda: [each.step() for each in both]

    def ours(name):
        def make(model):
            optimizer = exported(name, "torch")["Optimizer"](model, 1e-3)
            for _ in range(2):
                optimizer.step()
            for state in optimizer.state.values():  # Some rules do less work as a run goes on.
                state["step"] = float(LATER)
            return optimizer.step

        return make

    references = {
        "adamw": plain(torch.optim.AdamW),
        "momentum": plain(torch.optim.SGD, momentum=0.9),
        "rmsprop": plain(torch.optim.RMSprop, alpha=0.9),
        **dict.fromkeys(("muon", "cub", "lynx", "pride"), muon),
    }
    for name, reference in references.items():
        yield name, stepper(ours(name)), stepper(reference)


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
            print(f"{library}, {model} model: {depth} blocks of width {width}")
            for name, *pair in libraries[library](width, depth):
                turns = [[seconds(step, steps) for step in pair] for _ in range(1 + TURNS)]
                ours, theirs = np.array(turns[1:]).T
                low, ratio, high = np.percentile(ours / theirs, [25, 50, 75])
                reference = f"{1e3 * np.median(theirs):.3f} ms"
                print(f"  {name:9} {ratio:.2f} ({low:.2f} to {high:.2f}) of {reference}")


if __name__ == "__main__":
    main()
