"""What a rule computes with in PyTorch. Exported files carry copies of this.

A scalar is a Python float, and under `torch.compile` a tensor, so that one graph serves all steps.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import torch


def foreach(name: str) -> Callable[..., "Batch"]:
    """The method of tensors that has this name, as one of a `Batch`."""
    together, alone = getattr(torch, f"_foreach_{name}"), getattr(torch.Tensor, name)

    def method(self: "Batch", *others: Any, **scale: Any) -> "Batch":
        if torch.compiler.is_compiling():  # No tensor can be an `alpha` or a `value`.
            for factor in scale.values():
                others = others[0].mul(factor), *others[1:]
            return each(alone, self, *others)
        given = [x.tensors if isinstance(x, Batch) else x for x in others]
        result = together(self.tensors, *given, **scale)
        return self if name.endswith("_") else Batch(result)

    return method


class Batch:
    """Tensors of one type and device, which take each op together.

    It has no operators, since `torch.compile` could not follow them.
    """

    def __init__(self, tensors: Any) -> None:
        self.tensors = tensors

    add, add_, sub, sub_ = map(foreach, ("add", "add_", "sub", "sub_"))
    mul, mul_, div, div_ = map(foreach, ("mul", "mul_", "div", "div_"))
    abs, abs_, sign, sign_ = map(foreach, ("abs", "abs_", "sign", "sign_"))
    exp, exp_, neg, neg_ = map(foreach, ("exp", "exp_", "neg", "neg_"))
    lerp, lerp_, sqrt_, pow = map(foreach, ("lerp", "lerp_", "sqrt_", "pow"))
    addcmul, addcmul_ = map(foreach, ("addcmul", "addcmul_"))
    addcdiv, addcdiv_ = map(foreach, ("addcdiv", "addcdiv_"))

    def clone(self) -> "Batch":
        return Batch([x.clone() for x in self.tensors])

    def typed_as(self, other: "Batch") -> "Batch":
        return Batch([x.to(other.tensors[0].dtype) for x in self.tensors])

    def filled(self, number: Any) -> "Batch":
        """That scalar, once for each tensor."""
        first = self.tensors[0]
        one = torch.as_tensor(number, dtype=first.dtype, device=first.device)
        return Batch([one] * len(self.tensors)).clone()


def each(function: Callable[..., Any], *operands: Any) -> "Batch":
    """Calls `function` tensor by tensor. An operand that is no `Batch` goes to every call."""
    first = next(x for x in operands if isinstance(x, Batch)).tensors
    given = [
        x.tensors if isinstance(x, Batch) else [like(x, first[0])] * len(first) for x in operands
    ]
    return Batch([function(*row) for row in zip(*given, strict=True)])


def like(number: Any, tensor: Any) -> Any:
    return number.to(tensor.dtype) if isinstance(number, torch.Tensor) else number


def choose(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any], _: Batch) -> Any:
    """Runs only the side that is taken. A rule whose tensors may disagree gets one at a time."""
    condition = condition.tensors[0] if isinstance(condition, Batch) else condition
    if not (torch.compiler.is_compiling() and isinstance(condition, torch.Tensor)):
        return then() if condition else otherwise()

    def plain(side: Callable[[], Any]) -> list[Any]:
        """`torch.cond` takes only new tensors, laid out alike on both sides."""
        new = partial(torch.clone, memory_format=torch.contiguous_format)
        number = partial(torch.as_tensor, dtype=torch.float64)
        return [[*map(new, x.tensors)] if isinstance(x, Batch) else new(number(x)) for x in side()]

    found = torch.cond(condition != 0, lambda: plain(then), lambda: plain(otherwise))
    return [x if isinstance(x, torch.Tensor) else Batch(x) for x in found]


def scalar(function: Callable[..., Any], *numbers: Any) -> Any:
    """A function of scalars that gives infinity or NaN where Python's own would raise."""
    if torch.compiler.is_compiling():
        return function(*[torch.as_tensor(x, dtype=torch.float64) for x in numbers])
    if function is torch.pow and 0 < numbers[0] <= 1 and numbers[1] >= 0:  # A bias correction.
        return numbers[0] ** numbers[1]
    return of_floats(function, *numbers)


@lru_cache(maxsize=256)
def of_floats(function: Callable[..., Any], *numbers: float) -> Any:
    return function(*torch.tensor(numbers, dtype=torch.float64, device="cpu")).item()


def quotient(x: Any, y: Any) -> Any:
    if isinstance(y, torch.Tensor):
        return torch.where(y == 0, 0.0, x / y)
    return x / y if y else 0.0


def in_range(x: Any) -> Any:
    """PyTorch refuses a coefficient that is too large for float32, unless it is infinite."""
    return x if isinstance(x, torch.Tensor) or abs(x) < 3.4e38 else x * math.inf


def shrink(w: Batch, share: Any) -> None:
    if isinstance(share, torch.Tensor) or share:
        w.mul_(1 - share)


def divisor(y: Batch, floor: Any = 0.0) -> Batch:
    """Puts infinity for each zero of `y`, which is at least `floor`, so that x / 0 gives 0."""
    if isinstance(floor, torch.Tensor) or floor < 0:
        return each(lambda x: x.masked_fill_(x == 0, math.inf), y)
    return y if floor > 1e-37 else each(torch.threshold_, y, 0.0, math.inf)
