"""What each newer built-in costs as a candidate, over the same rule written directly in JAX.

    python benchmarks/built_in_cost.py [TASK...]

Everything runs in one process on one core. The floor is already compiled, and is trained and scored
in optevo's own loop. Each candidate is a new program, and so is assembled anew. The two losses show
that both are one rule.
"""

import sys
import time
from statistics import median
from types import SimpleNamespace

import optevo
from optevo.workers.cores import pin
from optevo.workers.jax_settings import prefer_defaults

TURNS = 15
RATE = 0.01


def timed(backend, contestant):
    from optevo.training.trial import Trial

    start = time.perf_counter()
    result = backend.train(Trial(contestant, backend.task.name, 0, backend.task.steps))
    return time.perf_counter() - start, result.loss


def main():
    pin(1)
    prefer_defaults()
    from direct_rules import direct_rules

    from optevo.proxy_tasks.builtin import build
    from optevo.training.backend import backend_of
    from optevo.training.contestant import ProgramContestant

    for task in sys.argv[1:] or ("mlp", "vit", "lm"):
        backend = backend_of(build(task))
        for name, make in direct_rules([each.role for each in backend.tensors]).items():
            direct = SimpleNamespace(rule=make, settings={"lr": RATE})
            programs = (optevo.load(name).with_constants(lr=RATE + 1e-8 * n) for n in range(TURNS))
            turns = [
                (*timed(backend, ProgramContestant(p)), *timed(backend, direct)) for p in programs
            ]
            ratio, floor = median(t[0] / t[2] for t in turns), median(t[2] for t in turns)
            losses = f"losses {turns[0][1]:.4f} and {turns[0][3]:.4f}"
            print(f"{task} {name}: {ratio:.2f}x of {floor * 1e3:.0f} ms; {losses}", flush=True)


if __name__ == "__main__":
    main()
