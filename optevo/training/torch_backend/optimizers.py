"""A contestant as PyTorch optimizers on one model."""

from collections.abc import Sequence
from typing import Any

import torch

from optevo.dsl.analysis.prune import prune
from optevo.dsl.export.in_memory import optimizer_class
from optevo.dsl.layouts.modules import tensors_of_module
from optevo.dsl.layouts.overrides import Overrides
from optevo.dsl.program import LR, Program
from optevo.errors import InputError
from optevo.proxy_tasks.torch_model import trained_in
from optevo.training.outside import OutsideContestant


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


def of_outside(contestant: OutsideContestant, model: torch.nn.Module) -> Sequence[Any]:
    assert contestant.make
    given = model if contestant.takes == "model" else trained_in(model)
    made = contestant.make(given, **contestant.keywords(contestant.settings))
    optimizers = made if isinstance(made, list | tuple) else [made]
    if not all(hasattr(each, "param_groups") for each in optimizers):
        raise InputError(f"expected a torch.optim.Optimizer, not {type(made).__name__}")
    return optimizers


def muon_with_adamw(
    model: torch.nn.Module,
    lr: float = 1e-2,
    momentum: float = 0.95,
    weight_decay: float = 0.0,
    adam_lr_factor: float = 0.5,
    adam_betas: tuple[float, float] = (0.9, 0.999),
) -> list[torch.optim.Optimizer]:
    """`torch.optim.Muon` takes only hidden matrices, and leaves the other weights to AdamW."""
    pairs = zip(model.parameters(), tensors_of_module(model), strict=True)
    is_hidden = {p: tensor.role == "hidden" and p.ndim == 2 for p, tensor in pairs}
    hidden, rest = ([p for p in trained_in(model) if is_hidden[p] is x] for x in (True, False))
    return [
        torch.optim.Muon([{"params": hidden}], lr, weight_decay, momentum),
        torch.optim.AdamW(
            [{"params": rest}], lr * adam_lr_factor, adam_betas, weight_decay=weight_decay
        ),
    ]
