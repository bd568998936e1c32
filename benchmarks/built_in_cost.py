"""What each built-in costs as a candidate, over the same rule written directly in JAX.

    python benchmarks/built_in_cost.py [TASK...]

Everything runs in one process on one core. The floor is already compiled, and is trained and scored
in optevo's own loop. Each candidate is a new program, and so is assembled anew. The two losses show
that both are one rule.
"""

import sys
from statistics import median

from timing import seconds, trainer

import optevo
from optevo.workers.cores import pin
from optevo.workers.jax_settings import prefer_defaults

TURNS = 21
RATE = 0.01


def main():
    pin(1)
    prefer_defaults()
    from direct_rules import direct_rules

    from optevo.proxy_tasks.builtin import build
    from optevo.training.backend import backend_of

    for task in sys.argv[1:] or ("mlp", "vit", "lm"):
        train, tensors = trainer(build(task)), backend_of(build(task)).tensors
        for name, direct in direct_rules([each.role for each in tensors]).items():
            first, *others = (
                optevo.load(name).with_constants(lr=RATE + 1e-8 * n) for n in range(1 + TURNS)
            )
            losses = f"losses {train(first, False).loss:.4f} and {train(direct, lr=RATE).loss:.4f}"
            turns = [
                (seconds(train, each, False), seconds(train, direct, lr=RATE)) for each in others
            ]
            ratio, floor = median(a / b for a, b in turns), median(b for _, b in turns)
            print(f"{task} {name}: {ratio:.2f}x of {floor * 1e3:.0f} ms; {losses}", flush=True)


if __name__ == "__main__":
    main()
