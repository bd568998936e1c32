"""Which layer makes a model's output, where no trace of the model shows it."""

import re
from collections.abc import Sequence
from dataclasses import replace

from optevo.dsl.layouts.kinds import doubting
from optevo.dsl.layouts.words import HEAD_WORDS, POSITION_WORDS, layer_of, says
from optevo.dsl.tensors import Tensor

INNER_WORDS = "attn|attention|mha|qkv|query|key|cell|lstm|gru|ih|hh|gate|patch|stem"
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
        sure &= len(hidden) == 1 or not any("embedding" in each.doubts for each in candidates)
        for index, tensor in enumerate(tensors):
            if tensor.name in names:
                found[index] = replace(tensor, role="head") if sure else doubting(tensor, "head")
    return found


def last_layers(
    layers: list[Tensor], model: Sequence[Tensor], ordered: bool
) -> tuple[list[Tensor], bool]:
    """Those of `layers` that may come last in `model`, and whether that is sure."""
    tables = [x for x in model if x.role == "embedding" and not says(x.name, POSITION_WORDS)]
    matrices = [x for x in model if x.role == "hidden"]
    widths = {x.layer[1] for x in tables} or {x.layer[0] for x in matrices}
    each = list(enumerate(layers))
    final = {n for n, x in each if not any(is_numbered_before(x, y) for y in layers[n * ordered :])}
    unread = {n for n, x in each if not any(may_feed(x, y) for y in matrices if y is not x)}
    # Outputs that are a multiple of a width may be fused ones, which are split before their use.
    unfused = {n for n, x in each if all(x.layer[1] % width for width in widths if width > 1)}
    in_no_block = {n for n, x in each if not re.search(r"\d.*\.", layer_of(x))}
    numbered = {n for n, x in each if layer_of(x)[-1:].isdigit()}
    vocabulary = {n for n, x in each if any(x.layer[1] == table.layer[0] for table in tables)}
    named = {n for n, x in each if says(layer_of(x), LAST_WORDS)}
    ends, last = final & unread, final & {len(layers) - 1} if ordered else set()
    in_one_list = all(layer_of(x).isdigit() for x in (*tables, *layers))
    # From the strongest evidence down. The first that singles out a layer decides.
    for candidates in (
        final & in_no_block & vocabulary,
        last & in_no_block & vocabulary,
        ends & (unfused | (in_no_block & (numbered | last))) if tables else ends,
        ends & named,
        final & in_no_block & named if not ends and not tables else set(),
        unread & unfused if not ends else set(),
        (last or final) if not unread and (in_one_list or not tables) else set(),
    ):
        if len(candidates) == 1:
            return [layers[n] for n in candidates], True
    if tables and not unread & unfused and not ends & in_no_block:
        return [], True  # All come back to the embedding's width, so the table is the head too.
    return [layers[n] for n in sorted(ends or final | unread)], False


def is_numbered_before(one: Tensor, other: Tensor) -> bool:
    """Whether their paths first differ in a number, as `Dense_0` and `Dense_1` do."""
    # Haiku calls its layers linear, linear_1, linear_2.
    names = (re.sub(r"(?<=[a-z])(?=\.)", "_0", x.name) for x in (one, other))
    for mine, theirs in zip(*(re.split(r"(\d+)", name) for name in names), strict=False):
        if mine != theirs:
            return mine.isdigit() and theirs.isdigit() and int(mine) < int(theirs)
    return False


def may_feed(one: Tensor, other: Tensor) -> bool:
    outputs, inputs = one.layer[1], other.layer[0]
    if len(other.inputs) > 1 and (other.view or other.shape)[other.inputs[-1]] == outputs:
        return True
    is_flattened = len(one.inputs) > 1 and len(other.inputs) == 1
    return inputs == outputs or (is_flattened and outputs > 1 and inputs % outputs == 0)
