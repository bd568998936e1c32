"""A search's space and objective, on a small model that is never trained."""

from collections import defaultdict

from optevo.api.configuring import resolve
from optevo.dsl.tensors import Tensor
from optevo.proxy_tasks.facts import TaskFacts
from optevo.proxy_tasks.named import TaskSet
from optevo.search.objective import Objective
from optevo.search.space import Space

TENSORS = tuple(Tensor.of_shape(shape) for shape in ((12, 8), (8,), (8, 3)))
FACTS = defaultdict(lambda: TaskFacts("small", "", 100, 1, TENSORS, 1, 1e6, "", "", ""))


def space_for(config, starts=()):
    return Space.of(resolve(config, TaskSet()), Objective.of(config.search, FACTS), starts)
