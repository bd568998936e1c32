"""What one candidate costs, over an already compiled optax run and over compiling it.

    python benchmarks/candidate_cost.py [TASK...]

Everything runs in one process on one core. The floor is `optax.adamw` with a validation pass, in
a plain `lax.scan` or in optevo's own loop, whichever is faster. A candidate's time has all of
optevo in it: assembling the program, training, scoring and the checks for divergence. The evolved
programs are the first 200 that a short search trains to the end, with each op set.
"""

import os
import sys
import tempfile
from functools import partial
from itertools import count
from statistics import fmean, geometric_mean, median, quantiles

from timing import seconds, trainer

import optevo
from optevo.store import children
from optevo.store import database as store
from optevo.workers.cores import pin
from optevo.workers.jax_settings import prefer_defaults

TURNS = 15


def plain_loop(task):
    import jax
    import optax

    rate = optax.warmup_cosine_decay_schedule(0, 0.01, task.steps // 10, task.steps)
    adamw = optax.adamw(rate)

    @jax.jit
    def run(params, train, validation, key):
        def step(carry, drawn):
            params, state = carry
            if task.make_batch:
                batch = task.make_batch(train, drawn, task.batch_size)
            else:
                batch = jax.tree.map(lambda array: array[drawn], train)
            updates, state = adamw.update(jax.grad(task.loss)(params, batch), state, params)
            return (optax.apply_updates(params, updates), state), None

        if task.make_batch:
            draws = jax.random.split(key, task.steps)
        else:
            draws = jax.random.randint(key, (task.steps, task.batch_size), 0, len(train[0]))
        (params, _), _ = jax.lax.scan(step, (params, adamw.init(params)), draws)
        return task.loss(params, validation)

    key = jax.random.key(0)
    arguments = jax.device_put((task.init(key), task.train, task.validation, key))
    return lambda: float(run(*arguments))


def evolved(ops):
    overrides = {"search.ops": ops, "search.hurdle": False, "search.population": 100}
    with tempfile.TemporaryDirectory() as folder:
        run = optevo.run_search(
            "smoke", folder, programs=520, overrides=overrides, funnel=False, workers=0
        )
        with store.reading(run.folder) as opened:
            found = children.select(opened, "WHERE outcome = 'ok' ORDER BY id LIMIT 200")
            return [child.program() for child in found]


def measure(name, populations):
    import optax

    from optevo.proxy_tasks.builtin import build

    train = trainer(build(name))
    floors = plain_loop(build(name)), partial(train, optax.adamw, lr=0.01)
    floor = min(floors, key=lambda each: median(seconds(each) for _ in range(TURNS)))
    adamw, empty = optevo.load("adamw"), optevo.parse("def train(w, g, lr): return 0")
    rates = (0.01 + 1e-6 * n for n in count())  # So that each is a new program.

    def over_floor(program):
        return seconds(train, program.with_constants(lr=next(rates)), False) / seconds(floor)

    over_floor(adamw)
    print(f"{name}: floor {median(seconds(floor) for _ in range(TURNS)) * 1e3:.1f} ms")
    for label, program in (("AdamW", adamw), ("empty program", empty)):
        print(f"  {label}: {median(over_floor(program) for _ in range(TURNS)):.2f}x")
    gains = {}
    for label, programs in populations.items():
        pairs = [(seconds(train, program, False), seconds(floor)) for program in programs]
        deciles = quantiles([own / base for own, base in pairs], n=10)
        compiling = fmean(seconds(train, program, traced=True) for program in programs[60::80])
        gains[label] = compiling / fmean(own for own, _ in pairs)
        print(
            f"  {len(programs)} evolved, {label}: median {deciles[4]:.2f}x, 90% under "
            f"{deciles[8]:.2f}x; {gains[label]:.0f}x the rate of compiling each"
        )
    return gains


def main():
    pin(1)
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # Or compiling each would be a look-up.
    prefer_defaults()
    populations = {"paper ops": evolved(["paper"]), "all ops": evolved(["paper", "matrix"])}
    gains = [measure(name, populations) for name in sys.argv[1:] or ("mlp", "vit", "lm")]
    for label in populations:
        mean = geometric_mean(each[label] for each in gains)
        print(f"candidates a second over compiling each, {label}: {mean:.0f}x")


if __name__ == "__main__":
    main()
