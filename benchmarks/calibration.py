"""How often a rule is called better or worse than a disguised copy of itself.

    python -m benchmarks.calibration [COUNT] [FIRST_SEED] [SCALE]

Each comparison is the default first rung with a seed of its own. The copy has other names, and
defaults drawn far from the original's: a rate up to 100 times off, and other lengths of average.
Three in four are AdamW against its copy. The rest are Lion as the reference against its copy.
With a SCALE of 10 both go on from `mlp` to `mlp-10x`, and are compared there.
"""

import sys
from random import Random
from statistics import fmean, stdev

from optevo.api.configuring import configure, resolve
from optevo.funnel.ladder import field_of
from optevo.funnel.rung import Contest
from optevo.proxy_tasks.named import TaskSet
from optevo.store.funnel_records import Entrant
from optevo.training.procedure import each_of
from optevo.workers.session import new_or_existing, session

COPIES = {
    "adamw": """def train(p, d, a, b, step, lr={lr}, *, fast={fast}, slow={slow}):
    a = a + (1 - fast) * (d - a)
    b = slow * b + (1 - slow) * d * d
    return lr * a / (1 - fast ** step) / (sqrt(b / (1 - slow ** step)) + 1e-8), a, b""",
    "lion": """def train(p, d, a, lr={lr}, *, fast={fast}, slow={slow}):
    return lr * sign(fast * a + (1 - fast) * d), slow * a + (1 - slow) * d""",
}
LADDERS = [["mlp"], ["lm"], ["regression-guard"], ["mlp", "sparse-guard", "lm"], ["sparse-guard"]]


def comparison(lab, seed, scale):
    random, rule, tasks = Random(seed), "adamw" if seed % 4 else "lion", LADDERS[seed % 5]
    tasks = tasks if scale == 1 else ["mlp"]
    copy = COPIES[rule].format(
        lr=10 ** random.uniform(-5, -1),
        fast=1 - 10 ** random.uniform(-1.5, -0.5),
        slow=1 - 10 ** random.uniform(-3.5 if rule == "adamw" else -2.3, -1.3),
    )
    references = [rule] * (rule != "adamw")
    changes = {"seed": seed, "funnel.rungs.1.tasks": tasks, "funnel.references": references}
    changes["funnel.rungs.10.tasks"] = ["mlp-10x"]
    config = resolve(configure("default", changes), lab.tasks)
    field, rung = field_of(config, [Entrant("copy", copy)]), None
    for each in config.funnel.ladder(scale):
        rung = yield from Contest(config, lab.facts, *each, rung).run(field)
    own = rung.standing("copy")
    found = own.lead.speedup if references else own.speedup
    print(seed, rule, *tasks, found, found.verdict, flush=True)
    return found


def main(count=40, first=0, scale=1):
    config = resolve(configure("default"), tasks := TaskSet())
    with session(config, tasks, new_or_existing(None, config)) as lab:
        lab.prepare(["mlp-10x", *(task for ladder in LADDERS for task in ladder)])
        found = lab.run(each_of([comparison(lab, first + n, scale) for n in range(count)]), "null")
    called, factors = sum(each.verdict != "undecided" for each in found), [e.factor for e in found]
    missed = sum(not each.low <= 1 <= each.high for each in found)
    print(f"{called} of {count} were called better or worse, and {missed} intervals missed 1")
    print(f"speed-ups: mean {fmean(factors):.3f}, standard deviation {stdev(factors):.3f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
