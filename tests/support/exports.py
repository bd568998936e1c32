"""Trains one problem with the engine and with both exported files."""

from functools import partial

import jax
import numpy as np
import optax
import torch

import optevo
from optevo.dsl.analysis.prune import prune
from optevo.dsl.export import export

STEPS = 200
SHAPES = ((2, 3, 4), (5,))
EVERY_ROLE = (*SHAPES, (4, 3), (3, 3))
"""The third is an embedding and the fourth the head, in any list of shapes that `layouts` reads."""
TARGETS = ("optax", "torch")


def module(program, to):
    namespace = {}
    exec(compile(export(optevo.load(program), to), to, "exec"), namespace)
    return namespace


def layouts(shapes, outputs):
    """The override for a list of arrays that have their outputs on that axis."""
    roles = ["hidden", "hidden", "embedding", "head"]
    return {
        str(index): {"role": roles[index], "outputs": outputs}
        | ({"inputs": range(len(shape) - 1, 0, -1)} if outputs == 0 else {})
        for index, shape in enumerate(shapes)
        if len(shape) > 1
    }


def problem(shapes=SHAPES, steps=STEPS, jitter=0.0):
    """Weights, and noise for each step. Where both are zero, so is the gradient."""
    rng, other = np.random.default_rng(0), np.random.default_rng(1)

    def draw(shape, scale):
        values = scale * rng.normal(size=shape) * (1 + jitter * other.normal(size=shape))
        return np.array(values, np.float32)

    weights = [draw(shape, 0.3) for shape in shapes]
    noise = [draw((steps, *shape), 0.1) for shape in shapes]
    weights[1][0] = noise[1][:, 0] = 0
    return weights, noise


def schedule(count):
    return 1 - count / 400


def jax_trainer(make, scored, program, shapes, **settings):
    """Gives the weights that are trained, and then those that are scored."""
    rate = [lambda count: program.lr * schedule(count)] * prune(program).reads("lr")
    tx = make(*rate, total_steps=STEPS, tensors=layouts(shapes, -1), **settings)

    def step(carry, noise):
        params, state = carry
        grads = [0.1 * w + each for w, each in zip(params, noise, strict=True)]
        updates, state = tx.update(grads, state, params)
        return (optax.apply_updates(params, updates), state), None

    def train(weights, noise):
        params, state = jax.lax.scan(step, (weights, tx.init(weights)), noise)[0]
        return params + scored(state, params)

    return jax.jit(train, compiler_options={"xla_backend_optimization_level": 0})


def to_torch(array):
    """Outputs first, and the other axes in another order too, as in a convolution."""
    return torch.tensor(np.array(np.transpose(array), order="C"))


def train_torch(optimizer, params, noise, schedule=schedule):
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, schedule)
    for step in zip(*noise, strict=True):
        for param, each in zip(params, step, strict=True):
            param.grad = 0.1 * param + to_torch(each).to(param.dtype)
        before = [param.grad.clone() for param in params]
        optimizer.step()
        scheduler.step()
        for param, gradient in zip(params, before, strict=True):
            assert torch.equal(param.grad, gradient) or gradient.isnan().any()
    trained = [param.float().numpy().T.copy() for param in params]
    optimizer.eval()
    scored = [param.float().numpy().T.copy() for param in params]
    optimizer.train()
    return trained + scored


def distance(weights, expected, start):
    """The largest error, as a share of how far training moved the weights."""
    found, expected, start = (np.concatenate([np.ravel(x) for x in each], dtype=float)
                              for each in (weights, expected, start * 2))  # fmt: skip
    with np.errstate(invalid="ignore"):
        return np.max(np.abs(found - expected)) / (np.max(np.abs(expected - start)) + 1e-3)


def engine(program, shapes=SHAPES, **constants):
    make = partial(optevo.optimizer, program)
    return jax_trainer(make, optevo.eval_params, program, shapes, **constants)


def assert_agrees(program, expected=None, shapes=SHAPES, steps=STEPS, tolerance=1e-3, **constants):
    weights, noise = problem(shapes, steps)
    expected = expected or engine(program, shapes, **constants)(weights, noise)
    file = module(program, "optax")
    train = jax_trainer(file["optimizer"], file["eval_params"], program, shapes, **constants)
    found = train(weights, noise)
    assert distance(found, expected, weights) < tolerance, export(program, "optax")
    params = [to_torch(each) for each in weights]
    make = module(program, "torch")["Optimizer"]
    optimizer = make(params, total_steps=STEPS, tensors=layouts(shapes, 0), **constants)
    rate = schedule if prune(program).reads("lr") else lambda _: 1
    found = train_torch(optimizer, params, noise, rate)
    assert distance(found, expected, weights) < tolerance, export(program, "torch")


def agrees_if_stable(program):
    """No two back ends agree on a rule that diverges, or that magnifies a rounding error."""
    train, (weights, noise) = engine(program), problem()
    expected = train(weights, noise)
    stable = distance(train(*problem(jitter=1e-6)), expected, weights) < 1e-4
    stable &= max(np.max(np.abs(each)) for each in expected) < 2**24  # As training counts it.
    try:
        if stable:
            assert_agrees(program, expected, tolerance=2e-3)
    except AssertionError:
        # The weight that starts at zero has no jitter, and may be the one that is chaotic.
        moved = engine(program.with_constants(lr=program.lr * (1 + 1e-6)))(weights, noise)
        if distance(moved, expected, weights) < 1e-4:
            raise
        return False
    return stable
