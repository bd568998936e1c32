"""Which layer makes a model's output, where no trace of the model shows it."""

import re
from collections.abc import Sequence
from dataclasses import replace

from optevo.dsl.layouts.kinds import doubting
from optevo.dsl.layouts.words import HEAD_WORDS, POSITION_WORDS, label_of, layer_of, says
from optevo.dsl.tensors import Tensor

INNER_WORDS = "attn|attention|mha|qkv|query|key|cell|lstm|gru|ih|hh|gate"
LAST_WORDS = "w?out|output|final|last|decoder|dec"


def with_head(tensors: Sequence[Tensor], *, ordered: bool, whole: bool) -> list[Tensor]:
    """The same tensors, with the head marked, or else with a doubt on each that may be it.

    Args:
        ordered: Whether they come in the order in which the model declares them.
        whole: Whether they are all of the model's.
    """
    hidden = [x for x in tensors if x.role == "hidden" and not x.stack]
    outer = [x for x in hidden if not says(x.name, INNER_WORDS)]
    named: dict[str, list[Tensor]] = {}
    for tensor in outer:
        parts = tensor.name.split(".")
        for depth in [depth for depth, part in enumerate(parts) if says(part, HEAD_WORDS)][:1]:
            named.setdefault(".".join(parts[: depth + 1]), []).append(tensor)
    choices = [last_layers(group, group, ordered) for group in named.values()]
    if not named:
        choices = [last_layers(outer, tensors, ordered)]
    found = list(tensors)
    for candidates, sure in choices:
        names, sure = {each.name for each in candidates}, sure and (whole or bool(named))
        for index, tensor in enumerate(tensors):
            if tensor.name in names:
                found[index] = replace(tensor, role="head") if sure else doubting(tensor, "head")
    return found


def last_layers(
    layers: list[Tensor], model: Sequence[Tensor], ordered: bool
) -> tuple[list[Tensor], bool]:
    """Those of `layers` that may come last in `model`, and whether that is sure."""
    tables = [x.layer for x in model if x.role == "embedding" and not says(x.name, POSITION_WORDS)]
    matrices = [x for x in model if x.role == "hidden"]
    finals = [x for x in layers if not any(is_numbered_before(x, y) for y in layers)]
    unread = [x for x in layers if not any(may_feed(x, y) for y in matrices if y is not x)]
    # Outputs that are a multiple of a width may be fused ones, which are split before their use.
    widths = {width for _, width in tables} or {x.layer[0] for x in matrices}
    unfused = [x for x in unread if all(x.layer[1] % width for width in widths if width > 1)]
    ends = [x for x in finals if is_among(x, unread)]
    shallow = [x for x in finals if not re.search(r"\d.*\.", layer_of(x))]
    for candidates in (
        [x for x in shallow if any(x.layer == table[::-1] for table in tables)],
        [x for x in ends if is_among(x, unfused) or not tables],
        [x for x in ends or shallow if says(layer_of(x).rstrip("0123456789."), LAST_WORDS)
         and (is_among(x, ends) or not tables or says(label_of(x), "output"))],
        [] if ends else unfused,
    ):  # fmt: skip
        if len(candidates) == 1:
            return candidates, True
    if tables and not unfused and not any(is_among(x, shallow) for x in ends):
        return [], True  # All come back to the embedding's width, so the table is the head too.
    if not unread and (len(finals) == 1 or (ordered and finals and finals[-1] is layers[-1])):
        return finals[-1:], True
    return ends or finals + unread, False


def is_numbered_before(one: Tensor, other: Tensor) -> bool:
    """Whether their paths first differ in a number, as `Dense_0` and `Dense_1` do."""
    for mine, theirs in zip(*(re.split(r"(\d+)", x.name) for x in (one, other)), strict=False):
        if mine != theirs:
            return mine.isdigit() and theirs.isdigit() and int(mine) < int(theirs)
    return False


def may_feed(one: Tensor, other: Tensor) -> bool:
    outputs, inputs = one.layer[1], other.layer[0]
    if len(other.inputs) > 1 and (other.view or other.shape)[other.inputs[-1]] == outputs:
        return True
    is_flattened = len(one.inputs) > 1 and len(other.inputs) == 1
    return inputs == outputs or (is_flattened and outputs > 1 and inputs % outputs == 0)


def is_among(tensor: Tensor, others: list[Tensor]) -> bool:
    """By identity, as two layers of one shape are equal."""
    return any(tensor is other for other in others)
