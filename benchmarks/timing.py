"""What the benchmarks of a single training run share."""

import time
from types import SimpleNamespace


def seconds(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def trainer(task):
    """Trains a program, or the optax optimizer that a function makes from `settings`."""
    from optevo.training.backend import backend_of
    from optevo.training.trial import Trial

    def train(rule, traced=None, **settings):
        contestant = SimpleNamespace(rule=rule, settings=settings)
        return backend.train(Trial(contestant, task.name, 0, task.steps), traced)

    backend = backend_of(task)
    return train
