"""What the benchmarks of a single training run share."""

import time
from dataclasses import replace
from functools import cache


def seconds(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def trainer(task):
    """Trains a program, or the optax optimizer that a function makes from `settings`."""
    from optevo.dsl.program import Program
    from optevo.training.backend import backend_of
    from optevo.training.contestant import ProgramContestant
    from optevo.training.outside_loading import load_outside
    from optevo.training.trial import Trial

    def train(rule, traced=None, **settings):
        if isinstance(rule, Program):
            contestant = ProgramContestant(rule)
        else:
            contestant = replace(outside(rule), settings=settings)
        return backend.train(Trial(contestant, task.name, 0, task.steps), traced)

    backend, outside = backend_of(task), cache(load_outside)
    return train
