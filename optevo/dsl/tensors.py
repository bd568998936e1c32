"""What a weight tensor is for, and which of its axes are a layer's inputs and outputs."""

from dataclasses import dataclass, field
from math import prod
from typing import Any, Literal

Role = Literal["hidden", "embedding", "head", "vector"]
ROLES: tuple[Role, ...] = ("hidden", "embedding", "head", "vector")
Doubt = Literal["embedding", "head", "axes", "sides"]


@dataclass(frozen=True)
class Tensor:
    """One weight tensor of a model, without its values.

    Ops see it in its canonical form: (stack..., rows, columns) for a matrix, and (stack..., n)
    for a vector. Axes that are neither inputs nor outputs are the stack, of separate layers.

    Attributes:
        inputs: The axes that run over the layer's inputs, which are the rows of its matrix,
            slowest first. A vector has none.
        outputs: Those that run over its outputs, which are the columns.
        view: The shape whose axes those are, if the array must be reshaped first: (3, 8, 8) for
            three layers that are stored as one array of (24, 8).
        doubts: What the evidence left open: whether it is an "embedding" or the "head", which
            "axes" make one layer, or which of its two "sides" is the inputs.
        name: Its path in the model, with dots between the parts.
    """

    shape: tuple[int, ...]
    role: Role
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    view: tuple[int, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    name: str = field(default="", compare=False)

    @staticmethod
    def of_shape(shape: tuple[int, ...], name: str = "") -> "Tensor":
        """Where nothing else is known, the last axis is the outputs, as Flax lays it out."""
        axes = tuple(range(len(shape)))
        role: Role = "hidden" if len(axes) > 1 else "vector"
        return Tensor(tuple(shape), role, axes[:-1], axes[-1:], name=name)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_matrix(self) -> bool:
        return self.role != "vector"

    @property
    def stack(self) -> tuple[int, ...]:
        """The lengths of the axes that run over layers: none for a single layer."""
        return self._lengths(self._stacked)

    @property
    def layer(self) -> tuple[int, ...]:
        """The canonical shape of one layer: (rows, columns), or (n,) for a vector or a scalar."""
        columns = prod(self._lengths(self.outputs))
        return (prod(self._lengths(self.inputs)), columns) if self.is_matrix else (columns,)

    def to_canonical(self, xp: Any, x: Any) -> Any:
        """The stored array `x` with the shape (*stack, *layer). `xp` is its array library."""
        order, natural = self._order, tuple(sorted(self._order))
        if order != natural:
            x = xp.moveaxis(x.reshape(self._lengths(natural)), order, natural)
        return x.reshape(self.stack + self.layer)

    def from_canonical(self, xp: Any, x: Any) -> Any:
        """The inverse of `to_canonical`."""
        order, natural = self._order, tuple(sorted(self._order))
        if order != natural:
            x = xp.moveaxis(x.reshape(self._lengths(order)), natural, order)
        return x.reshape(self.shape)

    @property
    def _stacked(self) -> tuple[int, ...]:
        axes = range(len(self.view or self.shape))
        return tuple(axis for axis in axes if axis not in self.inputs + self.outputs)

    @property
    def _order(self) -> tuple[int, ...]:
        return self._stacked + self.inputs + self.outputs

    def _lengths(self, axes: tuple[int, ...]) -> tuple[int, ...]:
        return tuple((self.view or self.shape)[axis] for axis in axes)
