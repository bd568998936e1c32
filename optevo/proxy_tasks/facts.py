"""What a run records of each task, and all that the driver needs to know of it."""

from dataclasses import dataclass
from functools import lru_cache
from statistics import geometric_mean

from optevo.configs.schema import BASELINE
from optevo.dsl.analysis.cost import work
from optevo.dsl.library import built_in
from optevo.dsl.program import Program
from optevo.dsl.tensors import Tensor

_PER_TENSOR = 2.4e5
"""What a gradient spends on each tensor besides its operations, in their units."""


@dataclass(frozen=True)
class TaskFacts:
    """A task without its code and data.

    Attributes:
        origin: How it was named: a built-in's name, `name@FOLDER`, `file.py:name` or `python`.
        examples: The length of its training split, unless it makes its own batches.
        data: A digest of its three splits.
        code: A digest of its model and loss, which holds within one `version` of its `library`.
        has_layouts: False in a run of version 0.4.0, which knew only the shapes of `tensors`.
    """

    name: str
    origin: str
    steps: int
    batch_size: int
    tensors: tuple[Tensor, ...]
    examples: int | None
    flops: float
    data: str
    code: str
    version: str
    has_layouts: bool = True
    library: str = "jax"

    @property
    def weights(self) -> int:
        return sum(tensor.size for tensor in self.tensors)

    def slowdown(self, program: Program) -> float:
        """A whole training step's time over that with AdamW, by the model of cost."""
        own = work(program, self.tensors, self.steps).time
        return (self._gradient_time + own) / (self._gradient_time + _of_adamw(self.tensors))

    @property
    def _gradient_time(self) -> float:
        return self.flops / self.steps + _PER_TENSOR * len(self.tensors)

    def change_from(self, before: "TaskFacts") -> str | None:
        """What is no longer as it was, if anything."""
        if before.data != self.data:
            return "data"
        if (before.steps, before.batch_size) != (self.steps, self.batch_size):
            return "steps or batch size"
        old, new = ([tensor.shape for tensor in each.tensors] for each in (before, self))
        if old != new or (before.version == self.version and before.code != self.code):
            return "model or loss"
        if before.has_layouts and before.tensors != self.tensors:
            return "tensors' roles or layouts"
        return None


@lru_cache(maxsize=8)
def mean_slowdown(program: Program, tasks: tuple[TaskFacts, ...]) -> float:
    return geometric_mean(task.slowdown(program) for task in tasks)


@lru_cache(maxsize=32)
def _of_adamw(tensors: tuple[Tensor, ...]) -> float:
    return work(built_in(BASELINE), tensors, 1).time
