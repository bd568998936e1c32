"""Joins the evidence: known layers first, paths for the rest, and a user's word over both."""

from collections.abc import Mapping, Sequence

from optevo.dsl.layouts.head import with_head
from optevo.dsl.layouts.overrides import Overrides, overridden
from optevo.dsl.layouts.paths import from_paths
from optevo.dsl.layouts.table import Tensors
from optevo.dsl.tensors import Tensor


def assembled(
    leaves: Sequence[Tensor],
    known: Mapping[int, Tensor],
    overrides: Overrides | None,
    *,
    usual: str,
    ordered: bool,
    whole: bool,
    tied: bool,
) -> Tensors:
    """`known` is by index, and `tied` tells that an embedding is known to serve as the head."""
    found = from_paths(leaves, known, usual)
    # Twice, since the layouts that a user gives are evidence of the head, which a user may deny.
    found = overridden(found, overrides)
    if not tied and not any(tensor.role == "head" for tensor in found):
        found = with_head(found, ordered=ordered, whole=whole)
    return Tensors(overridden(found, overrides))
