"""Whether AdamW still improves on each task of the ladder, at every length that a funnel may run.

    python -m benchmarks.longer_runs [UP_TO]

It has no weight decay, which is the case most likely to overfit, and one rate and seed throughout.
"""

import sys

import optevo
from optevo.api.configuring import configure, resolve
from optevo.proxy_tasks.named import TaskSet
from optevo.training.contestant import ProgramContestant
from optevo.training.procedure import each_of
from optevo.training.trial import Trial
from optevo.workers.session import new_or_existing, session

ADAMW = ProgramContestant(optevo.load("adamw").with_constants(lr=3e-3, weight_decay=0))


def row(lab, task, longest):
    steps = [lab.facts[task].steps * 2**n for n in range(longest.bit_length())]
    results = yield [Trial(ADAMW, task, 0, each) for each in steps]
    print(task, *(f"{each.loss:.3f}" for each in results), f"({results[0].seconds:.2f} s)")


def main(up_to=1000):
    config = resolve(configure("default"), tasks := TaskSet())
    longest = {task: r.longest for _, r in config.funnel.ladder(up_to) for task in r.tasks}
    with session(config, tasks, new_or_existing(None, config)) as lab:
        lab.prepare(longest)
        lab.run(each_of([row(lab, *each) for each in longest.items()]), "longer")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
