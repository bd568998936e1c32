"""The tensors of a PyTorch model, or of the parameters that an optimizer is given."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from optevo.dsl.layouts.assembly import assembled
from optevo.dsl.layouts.kinds import as_table, as_vector, long_axes, outputs_first, outputs_last
from optevo.dsl.layouts.overrides import Overrides, refuse_doubts
from optevo.dsl.layouts.table import Tensors
from optevo.dsl.tensors import Tensor
from optevo.errors import InputError


def tensors_of_module(model: Any, overrides: Overrides | None = None) -> Tensors:
    """The role and the layout of each of `model.parameters()`."""
    return tensors_of_groups([{"params": list(model.parameters())}], [model], overrides, "unknown")


def tensors_of_groups(
    groups: Sequence[dict[str, Any]], models: Sequence[Any], overrides: Overrides | None, usual: str
) -> Tensors:
    """For each parameter of an optimizer's groups. `models` hold some or all of them."""
    leaves: dict[Any, Tensor] = {}
    known: dict[Any, Tensor] = {}
    tied = False
    for number, model in enumerate(models):
        prefix = f"{type(model).__name__}{number}" if len(models) > 1 else ""
        modules = dict(model.named_modules(prefix=prefix))
        for path, module in modules.items():
            # A parametrization, such as weight_norm, moves a layer's weight to a module below it.
            above, moved, field = path.partition("parametrizations.")
            owner = modules.get(above.rstrip("."), module) if moved else module
            for name, p in module.named_parameters(path, recurse=False):
                leaf = leaves.setdefault(p, leaf_of(p, name))
                layer = in_torch(leaf, field or name.rpartition(".")[2], owner)
                if layer and p in known and {layer.role, known[p].role} == {"embedding", "hidden"}:
                    tied = True
                if layer and (p not in known or layer.role == "embedding"):
                    known[p] = layer
    for group in groups:
        for p, name in zip(group["params"], names_in(group), strict=True):
            leaves.setdefault(p, leaf_of(p, name or str(len(leaves))))
            if "output_axis" in group and p.ndim > 1:
                known[p] = along(known.get(p, leaves[p]), group["output_axis"], p in known)
    places = {p: index for index, p in enumerate(leaves)}
    found = assembled(
        list(leaves.values()),
        {places[p]: layer for p, layer in known.items()},
        overrides,
        usual=usual,
        ordered=len(models) == 1 or len(groups) == 1,
        whole=True,
        tied=tied,
    )
    return Tensors(found[places[p]] for group in groups for p in group["params"])


def settled_for(
    groups: Sequence[dict[str, Any]],
    model: Any,
    sources: Sequence[Any],
    overrides: Overrides | None,
    needs: Mapping[str, Sequence[str]],
) -> dict[Any, Tensor]:
    """By parameter, unless a doubt matters. Without a `model`, `sources` are `models_behind`."""
    models, usual = (sources, "first") if model is None else ([model], "unknown")
    found = tensors_of_groups(groups, models, overrides, usual)
    refuse_doubts(found, needs, "Pass model=, or" if model is None else "Pass")
    return dict(zip((p for group in groups for p in group["params"]), found, strict=True))


def models_behind(params: Any) -> list[Any]:
    """The modules whose `parameters()`, not yet read, are `params` or those of its groups."""
    given = params if isinstance(params, list | tuple) else [params]
    given = [each["params"] if isinstance(each, dict) else each for each in given]
    found = [inspect.getgeneratorlocals(x).get("self") for x in given if inspect.isgenerator(x)]
    return list(dict.fromkeys(x for x in found if isinstance(x, torch.nn.Module)))


def names_in(group: dict[str, Any]) -> Sequence[str]:
    return group.get("param_names") or [""] * len(group["params"])


def leaf_of(p: Any, name: str) -> Tensor:
    if torch.nn.parameter.is_lazy(p):
        raise InputError(f"{name} has no shape yet: call the model once before this")
    # The wrappers of torch.compile and DistributedDataParallel are no part of a name.
    return Tensor.of_shape(tuple(p.shape), name.replace("_orig_mod.", "").removeprefix("module."))


def along(tensor: Tensor, axis: int, is_known: bool) -> Tensor:
    """With the outputs on a group's `output_axis`, of which -1 is what an embedding has."""
    rank = len(tensor.shape)
    if not isinstance(axis, int) or not -rank <= axis < rank:
        raise InputError(f"output_axis {axis!r} is no axis of a weight of shape {tensor.shape}")
    if is_known and (not tensor.is_matrix or tensor.view or tensor.outputs == (axis % rank,)):
        return tensor
    if axis == -1:
        return outputs_last(tensor) if is_known else as_table(tensor)
    first, *others = (each for each in range(rank) if each != axis % rank)
    return replace(tensor, inputs=(*others, first), outputs=(axis % rank,))


def in_torch(leaf: Tensor, field: str, module: Any) -> Tensor | None:
    nn, shape = torch.nn, leaf.shape
    if isinstance(module, nn.MultiheadAttention) and field.startswith("in_proj"):
        # Queries, keys and values, which other libraries keep apart.
        view = (3, shape[0] // 3, *shape[1:])
        return replace(leaf, view=view, inputs=(2,) * (len(shape) - 1), outputs=(1,))
    if len(shape) < 2:
        return leaf
    is_gain = leaf.name.endswith(("weight_g", "weight.original0")) and len(long_axes(shape)) < 2
    if is_gain or field.startswith("bias") or isinstance(module, nn.LayerNorm | nn.RMSNorm):
        return as_vector(leaf)
    if "weight" not in field:
        return None
    if isinstance(module, nn.Embedding | nn.EmbeddingBag):
        return as_table(leaf)
    if isinstance(module, nn.ConvTranspose1d | nn.ConvTranspose2d | nn.ConvTranspose3d):
        if module.groups == 1:
            return replace(leaf, inputs=(*range(2, len(shape)), 0), outputs=(1,))
        view = (module.groups, shape[0] // module.groups, *shape[1:])
        return replace(leaf, view=view, inputs=(*range(3, len(view)), 1), outputs=(0, 2))
    # All of PyTorch's other layers have their outputs first.
    classes = {each.__module__ for each in type(module).__mro__[:-2]}
    is_layer = any(each.startswith("torch.nn.modules") for each in classes)
    return outputs_first(leaf) if is_layer and "torch.nn.modules.container" not in classes else None
