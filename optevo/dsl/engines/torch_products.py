"""Matrix products at PyTorch's best speed. Exported files carry copies of this."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from optevo.dsl.engines.torch_batch import Batch, each, like

HALF_FROM = 128


def stacked(function: Callable[..., Any], *operands: Any) -> Batch:
    """Like `each` for layers of one shape, with each of their products in a single call."""
    first = operands[0].tensors
    side = max(n for x in operands if isinstance(x, Batch) for n in (0, *x.tensors[0].shape))
    is_trivial = first[0].ndim < 2 or not first[0].numel()
    if len(first) < 4 or is_trivial or (first[0].is_cpu and side > 256):  # `vmap` would not pay.
        return each(function, *operands)
    given = [
        torch.stack(x.tensors) if isinstance(x, Batch) else like(x, first[0]) for x in operands
    ]
    axes = tuple(0 if isinstance(x, Batch) else None for x in operands)
    return Batch(torch.vmap(function, axes)(*given).unbind())


def product(x: Any, y: Any) -> Any:
    """`x @ y`. On some processors oneDNN takes half the time that the usual library does."""
    is_large = x.numel() * y.shape[-1] > 256**3 and x.is_cpu and x.dtype == torch.float32
    if torch.compiler.is_compiling() or not (is_large and torch.backends.mkldnn.is_available()):
        return x @ y
    return torch.nn.functional.linear(y.T.to_mkldnn(), x).to_dense().T


def in_half(function: Callable[..., Any], x: Batch) -> Batch:
    """A matrix whose sides reach HALF_FROM is worked on in bfloat16, as `torch.optim.Muon` does."""
    first = x.tensors[0]
    is_large = first.ndim > 1 and min(first.shape) >= HALF_FROM and first.dtype == torch.float32
    if not (is_large and has_half(first.device.type)):
        return stacked(function, x)
    found = stacked(function, each(torch.Tensor.bfloat16, x))
    return each(lambda new, old: torch.empty_like(old).copy_(new), found, x)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def has_half(kind: str) -> bool:
    return kind in devices_with_half()


@cache
def devices_with_half() -> list[str]:
    """Those that multiply in bfloat16 natively."""
    cpu = any(x for name, x in torch.cpu.get_capabilities().items() if name.endswith("bf16"))
    cuda = torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return ["cpu"] * cpu + ["cuda"] * cuda
