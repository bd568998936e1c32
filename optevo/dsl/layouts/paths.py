"""Layouts from nothing but the paths and shapes of a model's tensors."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from optevo.dsl.layouts.kinds import (
    as_table,
    as_vector,
    doubting,
    long_axes,
    outputs_first,
    outputs_last,
)
from optevo.dsl.layouts.words import (
    CONVOLUTION_WORDS,
    DENSE_WORDS,
    HEAD_WORDS,
    OUT_WORDS,
    POSITION_WORDS,
    QKV_WORDS,
    STACK_WORDS,
    TABLE_WORDS,
    VECTOR_WORDS,
    label_of,
    layer_of,
    parent_of,
    says,
)
from optevo.dsl.tensors import Tensor

LARGEST_WINDOW = 16


def from_paths(leaves: Sequence[Tensor], known: Mapping[int, Tensor], usual: str) -> list[Tensor]:
    """Every role but the head, for tensors of which only the name and the shape are known.

    Args:
        known: By index, those that their layer's class has already settled.
        usual: Where a matrix has its outputs if nothing tells: "last", "first" or "unknown".
    """
    biases, stacked = biases_of(leaves), stacked_among(leaves)
    biases = {weight: bias for weight, bias in biases.items() if weight not in known}
    if usual == "first":
        # In PyTorch's flat list, what fits an embedding's last axis is the gain of the next norm.
        biases = {w: b for w, b in biases.items() if leaves[w].shape[:1] == leaves[b].shape}
    else:
        usual = side_of_outputs(leaves, known, biases) or usual
    found = []
    for index, leaf in enumerate(leaves):
        bias = leaves[biases[index]] if index in biases else None
        stack = int(index in stacked)
        if index in known or len(leaf.shape) < 2:
            found.append(known.get(index, leaf))
        elif len(leaf.shape) - stack < 2 or (is_named_vector(leaf) and not bias):
            found.append(as_vector(leaf, stack))
        elif len(long_axes(leaf.shape)) < 2 and not bias and is_token(leaf):
            found.append(as_vector(leaf))
        elif not bias and is_named_table(leaf):
            found.append(as_table(leaf, stack))
        else:
            found.append(in_attention(leaf, leaves) or as_matrix(leaf, bias, stack, usual))
    for weight, index in biases.items():
        if len(leaves[index].shape) > 1:
            found[index] = as_vector(leaves[index], len(found[weight].stack))
    return found


def is_named_vector(leaf: Tensor) -> bool:
    return says(label_of(leaf), VECTOR_WORDS) and not says(label_of(leaf), f"table|{DENSE_WORDS}")


def is_token(leaf: Tensor) -> bool:
    """Whether a tensor with one long axis is a padded vector, and no layer with one output."""
    return says(label_of(leaf), "cls|class|token") or (
        len(leaf.shape) > 2 and not says(leaf.name, f"kernel|weight|w|{CONVOLUTION_WORDS}")
    )


def is_named_table(leaf: Tensor) -> bool:
    label = label_of(leaf)
    multiplies = leaf.name.endswith("kernel") or says(label, f"patch|proj|out|{HEAD_WORDS}")
    return says(label, f"{TABLE_WORDS}|{POSITION_WORDS}") and not multiplies


def biases_of(leaves: Sequence[Tensor]) -> dict[int, int]:
    """For each weight that has a bias, their indices: `w1` and `b1`, or neighbours in a list."""
    named, found = {}, {}
    for index, leaf in enumerate(leaves):
        rest, count = re.subn(r"(?i)bias(es)?|(?<![a-z])b(?=[a-z]{0,2}(?![a-z]))", "", leaf.name)
        if count:
            named[re.sub(r"[._]", "", rest)] = index
    for index, leaf in enumerate(leaves):
        rest = re.sub(r"(?i)kernels?|weights?|(?<![a-z])w(?=[a-z]{0,2}(?![a-z]))", "", leaf.name)
        other = named.get(re.sub(r"[._]", "", rest))
        parent, _, place = leaf.name.rpartition(".")
        for after in leaves[index + 1 : index + 2] if place.isdigit() else ():
            # In one flat list, a matrix after a larger tensor is more likely the next layer.
            if parent_of(after.name) == parent and (parent or len(after.shape) == 1):
                other = index + 1
        if other is not None and other != index and fitting(leaf, leaves[other]):
            found[index] = other
    return found


def fitting(leaf: Tensor, bias: Tensor) -> list[Tensor]:
    """The layouts under which `bias` has one number for each output of `leaf`."""
    shape, rank = leaf.shape, len(leaf.shape)
    if rank < 2 or not bias.shape:
        return []
    lengths = bias.shape
    if len(lengths) >= rank or (lengths[0] == 1 != shape[0]):  # Padded so as to broadcast.
        lengths = long_axes(lengths) or (1,)
    options, is_column = [], bias.shape == (shape[0], 1) != (1, 1)
    for stack in range(len(lengths)) if len(lengths) < rank and not is_column else ():
        if lengths == shape[:stack] + shape[rank - len(lengths) + stack :]:
            options.append(outputs_last(leaf, stack, len(lengths) - stack))
    if len(lengths) < rank and lengths == shape[: len(lengths)]:
        options.append(outputs_first(leaf, len(lengths) - 1))
    if not options and rank > 2 and lengths == shape[-2:-1] and says(leaf.name, "transpose"):
        options.append(replace(leaf, inputs=(*range(rank - 2), rank - 1), outputs=(rank - 2,)))
    return options


def stacked_among(leaves: Sequence[Tensor]) -> set[int]:
    """The indices of the tensors whose first axis runs over layers."""
    below: dict[str, list[int]] = defaultdict(list)
    beside: dict[tuple[str, tuple[int, ...]], list[int]] = defaultdict(list)
    for index, leaf in enumerate(leaves):
        parts = leaf.name.split(".")
        for depth in range(len(parts) + 1):
            below[".".join(parts[:depth])].append(index)
        if len(leaf.shape) > 2 or is_named_vector(leaf):
            beside[parent_of(leaf.name), leaf.shape[:1]].append(index)
    found: set[int] = set()
    for path, indices in [*below.items(), *(("", each) for each in beside.values())]:
        group = [leaves[index] for index in indices]
        ranks = [len(leaf.shape) for leaf in group]
        if len({leaf.shape[:1] for leaf in group}) > 1 or min(ranks) < 2 or max(ranks) < 3:
            continue
        named = says(path.rpartition(".")[2], STACK_WORDS) and not any(
            says(leaf.name, CONVOLUTION_WORDS) or re.match(r"\.\d", leaf.name[len(path) :])
            for leaf in group
        )
        if named or any(is_named_vector(leaf) and leaf.shape[-1] > 1 for leaf in group):
            found.update(indices)
    return found


def side_of_outputs(
    leaves: Sequence[Tensor], known: Mapping[int, Tensor], biases: dict[int, int]
) -> str | None:
    """Where the plain matrices have their outputs, if their biases or their sequence tell."""
    plain = {i: x for i, x in enumerate(leaves) if len(x.shape) == 2 and "kernel" not in x.name}
    plain = {index: leaf for index, leaf in plain.items() if index not in known}
    fits = [fitting(leaf, leaves[biases[i]]) for i, leaf in plain.items() if i in biases]
    axes = {options[0].outputs[0] for options in fits if len(options) == 1}
    if not axes and len({re.sub(r"\d", "", leaf.name) for leaf in plain.values()}) == 1:
        pairs = list(pairwise(leaf.shape for leaf in plain.values()))
        axes = {axis for axis in (0, 1) if all(a[axis] == b[1 - axis] for a, b in pairs)}
        axes = axes if len(axes) == 1 else set()
    return None if not axes else "unknown" if len(axes) > 1 else "last" if 1 in axes else "first"


def in_attention(leaf: Tensor, leaves: Sequence[Tensor]) -> Tensor | None:
    """Queries, keys and values are (width, heads, size), and the output is (heads, size, width)."""
    stack = len(leaf.shape) - 3
    if stack < 0 or not says(label_of(leaf), f"{QKV_WORDS}|{OUT_WORDS}"):
        return None
    near = [x for x in leaves if parent_of(layer_of(x)) == parent_of(layer_of(leaf))]
    starts = {x.shape[:-1] for x in near if says(label_of(x), OUT_WORDS)}
    if not any(x.shape[:-3] + x.shape[-2:] in starts for x in near if says(label_of(x), QKV_WORDS)):
        return None
    return outputs_last(leaf, stack, 2 if says(label_of(leaf), QKV_WORDS) else 1)


def as_matrix(leaf: Tensor, bias: Tensor | None, stack: int, usual: str) -> Tensor:
    label, shape = label_of(leaf), leaf.shape
    is_flax = leaf.name.endswith("kernel")
    if len(shape) == 3 and says(label, DENSE_WORDS) and not says(label, "general|conv"):
        stack = int(stack or (not bias and usual != "first"))
    options = fitting(leaf, bias) if bias else []
    options = [each for each in options if len(each.stack) >= stack] or options
    if not options:
        options = [outputs_last(leaf, stack), outputs_first(leaf, stack)]
    if len(options) == 1:
        return options[0]
    stack = len(options[0].stack)
    window = len(shape) - stack - 2
    front, back = shape[stack : stack + window], shape[len(shape) - window :]
    at_front, at_back = (
        window > 1 and len(set(each)) == 1 and each[0] <= LARGEST_WINDOW for each in (front, back)
    )
    is_convolution = at_front or at_back or says(leaf.name, CONVOLUTION_WORDS)
    if is_flax or at_front != at_back:
        usual = "last" if is_flax or at_front else "first"
    found = options[-1] if usual == "first" else options[0]
    if window and not (bias or is_convolution or usual == "first"):
        found = doubting(found, "axes")
    if usual == "unknown":
        found = doubting(found, "axes" if window else "sides")
    layers = f"w[a-z]?|kernel|proj|qkv|hidden|attn|attention|{DENSE_WORDS}|{HEAD_WORDS}"
    is_layer = says(label, f"{layers}|layers?|weights?|{QKV_WORDS}|{OUT_WORDS}")
    in_block = re.search(r"\d\.[A-Za-z]", layer_of(leaf))
    if len(shape) == 2 and not (bias or is_layer or in_block or is_flax or leaf.name[-2:] == ".w"):
        found = doubting(found, "embedding")
    return found
