"""The types of the language: how many numbers a value holds for each weight tensor."""

from enum import IntEnum
from math import prod

from optevo.dsl.tensors import Tensor


class Shape(IntEnum):
    """The values are bit sets, so that what two shapes broadcast to is their union."""

    SCALAR = 0b00000
    TENSOR = 0b00001
    ROW = 0b00011
    COLUMN = 0b00101
    TREE = 0b00111
    LEFT = 0b01001
    RIGHT = 0b10001

    @property
    def is_factor(self) -> bool:
        return self > Shape.TREE

    @property
    def description(self) -> str:
        return _DESCRIPTIONS[self]

    def of(self, tensor: tuple[int, ...]) -> tuple[int, ...]:
        """The array shape that this takes for one layer, whose weights have the shape `tensor`."""
        if self.is_factor:
            return factor_shape(tensor, int(self is Shape.RIGHT))
        if self is Shape.ROW and tensor:
            return (*tensor[:-1], 1)
        return {Shape.TREE: tensor, Shape.COLUMN: tensor[-1:]}.get(self, ())

    def stored(self, tensor: Tensor) -> tuple[int, ...]:
        """The array shape of a slot: the weights' own for a tree, and else the canonical one."""
        return tensor.shape if self is Shape.TREE else (*tensor.stack, *self.of(tensor.layer))


def matrix_view(tensor: tuple[int, ...]) -> tuple[int, int]:
    """Rows are all the leading axes and columns the last, so a vector is a single row."""
    return prod(tensor[:-1]), prod(tensor[-1:])


def factor_shape(tensor: tuple[int, ...], axis: int) -> tuple[int, int]:
    """A side over 512 has a factor only if that is at most 5 times the weights, up to 4,096."""
    side, other = matrix_view(tensor)[axis], matrix_view(tensor)[1 - axis]
    return (side, side) if len(tensor) > 1 and side <= min(max(512, 5 * other), 4096) else (0, 0)


_DESCRIPTIONS = {
    Shape.SCALAR: "a scalar",
    Shape.TENSOR: "one number per tensor",
    Shape.ROW: "one number per row",
    Shape.COLUMN: "one number per column",
    Shape.TREE: "one number per weight",
    Shape.LEFT: "a left Kronecker factor",
    Shape.RIGHT: "a right Kronecker factor",
}
