"""A contestant as PyTorch optimizers on one model."""

from collections.abc import Sequence
from typing import Any

import torch

from optevo.dsl.analysis.prune import prune
from optevo.dsl.export.in_memory import optimizer_class
from optevo.dsl.layouts.overrides import Overrides
from optevo.dsl.program import LR, Program
from optevo.errors import InputError
from optevo.proxy_tasks.torch_model import trained_in
from optevo.training.outside import OutsideContestant
from optevo.training.torch_backend.muon import torch_muon


def of_program(program: Program, model: torch.nn.Module, overrides: Overrides | None) -> Any:
    """One class serves all settings. With negative defaults it checks none, as JAX does not."""
    live = prune(program)
    make = optimizer_class(
        live.with_constants(lr=-1.0, **dict.fromkeys(dict(live.constants), -1.0))
    )
    optimizer = make(trained_in(model), total_steps=1, model=model, tensors=overrides)
    pairs = zip(make.CONSTANTS, [(LR, live.lr), *live.constants], strict=False)
    optimizer.param_groups[0] |= {key: value for key, (name, value) in pairs if live.reads(name)}
    return optimizer


def of_outside(
    contestant: OutsideContestant, model: torch.nn.Module, overrides: Overrides | None
) -> Sequence[Any]:
    assert contestant.make
    given = model if contestant.takes == "model" else trained_in(model)
    roles = {"tensors": overrides} if getattr(contestant.make, "func", None) is torch_muon else {}
    made = contestant.make(given, **contestant.keywords(contestant.settings), **roles)
    optimizers = made if isinstance(made, list | tuple) else [made]
    if not all(hasattr(each, "param_groups") for each in optimizers):
        raise InputError(f"expected a torch.optim.Optimizer, not {type(made).__name__}")
    return optimizers
