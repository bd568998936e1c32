"""PyTorch's own Muon for a whole model."""

from typing import Any


def torch_muon(
    model: Any,
    lr: float = 1e-2,
    momentum: float = 0.95,
    weight_decay: float = 0.0,
    adam_lr_factor: float = 0.5,
    adam_betas: tuple[float, float] = (0.9, 0.999),
    tensors: Any = None,
    **options: Any,
) -> list[Any]:
    """The two optimizers that `torch.optim:Muon` stands for: Muon, and AdamW for what it refuses.

    Args:
        model: A `torch.nn.Module`. Muon gets its hidden matrices that have two axes.
        lr: Muon's learning rate.
        momentum: Muon's.
        weight_decay: For both.
        adam_lr_factor: AdamW's learning rate over `lr`.
        adam_betas: AdamW's.
        tensors: Corrects the roles that `optevo.tensors(model)` shows.
        options: Any others of `torch.optim.Muon`.

    Example:
        >>> from torch import nn
        >>> muon, adamw = optevo.torch_muon(nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 2)))
        >>> [tuple(p.shape) for p in muon.param_groups[0]["params"]]
        [(8, 4)]
    """
    from torch.optim import AdamW, Muon

    from optevo.dsl.layouts.modules import tensors_of_module

    pairs = zip(model.parameters(), tensors_of_module(model, tensors), strict=True)
    is_hidden = {p: x.role == "hidden" and p.ndim == 2 for p, x in pairs if p.requires_grad}
    hidden, rest = (
        [{"params": [p for p in is_hidden if is_hidden[p] is x]}] for x in (True, False)
    )
    return [
        Muon(hidden, lr, weight_decay, momentum, **options),
        AdamW(rest, lr * adam_lr_factor, adam_betas, weight_decay=weight_decay),
    ]
