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
    return names["Optimizer"]


def optimizer_of(
    program: Program, params: Any, lr: Any, settings: dict[str, Any]
) -> "torch.optim.Optimizer":
    """See `optevo.torch_optimizer`."""
    make = optimizer_class(program)
    known = {*inspect.signature(make).parameters} - {"params", "model"}
    module = None if "module" in known else settings.pop("module", None)
    for name in settings.keys() - known:
        raise InputError(f"{program.name}: {unknown('setting', name, known)}")
    made: torch.optim.Optimizer = make(
        params, model=module, **settings, **({} if lr is None else {LR: lr})
    )
    return made
