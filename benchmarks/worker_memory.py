"""A Ray worker's resident memory after its 1,000th and its 20,000th candidate.

    python benchmarks/worker_memory.py

The worker first holds all that a default search loads. Every candidate is a new mutant on a new
seed. They are trained for 16 steps, since a run's length allocates nothing.
"""

from functools import partial
from random import Random

import psutil

import optevo
from optevo.api.configuring import resolve
from optevo.configs.loading import load_config
from optevo.proxy_tasks.named import TaskSet
from optevo.search.genome import from_tuned
from optevo.search.mutator import mutate
from optevo.search.objective import Objective
from optevo.search.space import Space
from optevo.store import database as store
from optevo.training.contestant import ProgramContestant
from optevo.training.trial import Trial
from optevo.workers import jobs
from optevo.workers.session import session


def resident():
    return psutil.Process().memory_info().rss / 1e6


def candidates(config, facts, first, last):
    space = Space.of(config, Objective.of(config.search, facts))
    start = from_tuned(optevo.load("adamw"), 1e-4)
    tasks = config.search.all_tasks
    program = start
    for number in range(first, last):
        parent = program if number % 8 else start
        _, program = mutate(parent, Random(number), space, config.search.mutations)
        task = tasks[number // 10 % len(tasks) if number % 10 == 0 else 0]
        yield partial(
            jobs.train, task, Trial(ProgramContestant(program), task, number, 16, widest=True)
        )


def main():
    config, sizes = resolve(load_config(), TaskSet()), []
    with session(config, TaskSet(), store.creating(None), workers=1) as lab:
        lab.prepare([*config.search.all_tasks, *config.search.timed_on])
        for first, last in ((0, 1000), (1000, 20_000)):
            lab.gather(list(candidates(config, lab.facts, first, last)))
            sizes += lab.gather([resident])
    print(f"{sizes[0]:.0f} MB, then {sizes[1]:.0f} MB: {sizes[1] / sizes[0] - 1:+.1%}")


if __name__ == "__main__":
    main()
