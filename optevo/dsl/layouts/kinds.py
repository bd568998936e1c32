"""The usual ways in which a layer is stored. `stack` counts leading axes that run over layers."""

from dataclasses import replace

from optevo.dsl.tensors import Doubt, Tensor


def as_vector(leaf: Tensor, stack: int = 0) -> Tensor:
    return replace(leaf, role="vector", inputs=(), outputs=tuple(range(stack, len(leaf.shape))))


def outputs_last(leaf: Tensor, stack: int = 0, outputs: int = 1) -> Tensor:
    axes = tuple(range(stack, len(leaf.shape)))
    return replace(leaf, role="hidden", inputs=axes[:-outputs], outputs=axes[-outputs:])


def outputs_first(leaf: Tensor, stack: int = 0) -> Tensor:
    """A convolution's rows run over its window and then its channels, as they do in Flax."""
    inputs = (*range(stack + 2, len(leaf.shape)), stack + 1)
    return replace(leaf, role="hidden", inputs=inputs, outputs=(stack,))


def as_table(leaf: Tensor, stack: int = 0) -> Tensor:
    return replace(outputs_last(leaf, stack), role="embedding")


def doubting(tensor: Tensor, *doubts: Doubt) -> Tensor:
    return replace(tensor, doubts=tuple(dict.fromkeys((*tensor.doubts, *doubts))))


def sure_of(tensor: Tensor, *settled: Doubt) -> Tensor:
    return replace(tensor, doubts=tuple(each for each in tensor.doubts if each not in settled))


def long_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)
