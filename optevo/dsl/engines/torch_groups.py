"""The settings in a parameter group, as `torch.optim` has them. Exported files copy this."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any

import torch

from optevo.errors import InputError


@cache
def known_options() -> set[str]:
    """Those of PyTorch's optimizers that change a step."""
    classes = [x for x in vars(torch.optim).values() if inspect.isclass(x)]
    names = {name for x in classes for name in inspect.signature(x).parameters}
    return names - {"params", "defaults", "foreach", "fused"}


def refuse_strays(group: Mapping[str, Any], own: Collection[str]) -> None:
    """Any other key is the user's own, as it is in `torch.optim`."""
    for name in known_options().intersection(group).difference(own):
        # OneCycleLR and CyclicLR insist on a momentum to cycle, even where a rule names none.
        is_off = group[name] is None or (not group[name] and name not in ("nesterov", "momentum"))
        if not is_off and not (name == "momentum" and "max_momentum" in group):
            raise InputError(f"this rule has no {name!r}; its settings are {', '.join(own)}")


def agree(group: dict[str, Any], alias: str, names: Sequence[str]) -> None:
    """`betas` or `momentum` is another name for some constants. The one that changed holds."""
    given = group.get(alias)
    if given is not None:
        values = tuple(given) if isinstance(given, Sequence) else (given,)
        if len(values) != len(names):
            raise InputError(f"{alias} stands for {' and '.join(names)}, so it cannot be {given}")
        if tuple(map(float, values)) != group.get("agreed"):
            group.update(zip(names, values, strict=True))
    group["agreed"] = own = tuple(float(group[name]) for name in names)
    group[alias] = own if own[1:] else own[0]


def refuse_unfit(p: Any, *, whole: bool) -> None:
    """`whole` tells that the rule needs all of a tensor at once, and in its own shape."""
    if p.is_complex():
        raise InputError("complex weights are not supported: store them with torch.view_as_real")
    is_flat = getattr(p, "_fsdp_flattened", False) or getattr(p, "_is_flat_param", False)
    if whole and (is_flat or hasattr(p, "placements")):
        raise InputError(
            "this rule works on whole layers, but the weights are flattened or sharded, as under "
            "FSDP: use DistributedDataParallel, or a rule that is element-wise"
        )
