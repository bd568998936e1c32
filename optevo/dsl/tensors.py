"""What a weight tensor is for, and which of its axes are a layer's inputs and outputs."""

from dataclasses import dataclass
from math import prod
from typing import Literal

Role = Literal["hidden", "embedding", "head", "vector"]


@dataclass(frozen=True)
class Tensor:
    """One weight tensor of a model, without its values.

    Attributes:
        inputs: The axes that run over the layer's inputs, which are the rows of its matrix.
        outputs: Those that run over its outputs, which are the columns.
    """

    shape: tuple[int, ...]
    role: Role
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    @staticmethod
    def of_shape(shape: tuple[int, ...]) -> "Tensor":
        """Where nothing else is known, the last axis is the outputs, as Flax lays it out."""
        axes = tuple(range(len(shape)))
        return Tensor(tuple(shape), "hidden" if len(axes) > 1 else "vector", axes[:-1], axes[-1:])

    @property
    def size(self) -> int:
        return prod(self.shape)
