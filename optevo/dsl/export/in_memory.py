"""The exported PyTorch optimizer of a program, without a file."""

import inspect
from functools import lru_cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from optevo.dsl.export import export
from optevo.dsl.program import LR, Program
from optevo.errors import NO_TORCH, InputError, unknown

if TYPE_CHECKING:
    import torch


@lru_cache(maxsize=64)
def optimizer_class(program: Program) -> Any:
    if not find_spec("torch"):
        raise InputError(NO_TORCH)
    names: dict[str, Any] = {}
    exec(compile(export(program, "torch", standalone=False), "<optevo rule>", "exec"), names)
    # No module holds the class, so a pickle holds the program.
    names["Optimizer"].__reduce__ = lambda self: (_unpickled, (program,), self.__getstate__())
    return names["Optimizer"]


def _unpickled(program: Program) -> Any:
    return object.__new__(optimizer_class(program))


def optimizer_of(
    program: Program, params: Any, lr: Any, model: Any, settings: dict[str, Any]
) -> "torch.optim.Optimizer":
    """See `optevo.torch_optimizer`."""
    make = optimizer_class(program)
    known = {*inspect.signature(make).parameters} - {"params", "model"}
    for name in settings.keys() - known:
        raise InputError(f"{program.name}: {unknown('setting', name, known)}")
    made: torch.optim.Optimizer = make(
        params, model=model, **settings, **({} if lr is None else {LR: lr})
    )
    return made
