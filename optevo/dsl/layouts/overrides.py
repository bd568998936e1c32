"""What a user says of the tensors, and the refusal to guess where nobody has said."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from math import prod
from typing import Any

from optevo.dsl.layouts.kinds import as_table, as_vector, outputs_last, sure_of
from optevo.dsl.tensors import ROLES, Tensor
from optevo.errors import InputError

Overrides = Mapping[str, str | Mapping[str, Any]]
DOUBTS = {
    "axes": ("which axes are inputs, outputs or a stack of layers", None),
    "sides": ("which axis is the outputs", None),
    "embedding": ("whether it is an embedding", "embedding"),
    "head": ("whether it is the head", "head"),
}


def overridden(tensors: Sequence[Tensor], overrides: Overrides | None) -> list[Tensor]:
    """Each key is a path, or its start, and may hold `*`. Of two that match, the later wins."""
    if not isinstance(overrides, Mapping | None):
        raise InputError(f'tensors must be a dict such as {{"out": "head"}}, not {overrides!r:.60}')
    found, told = list(tensors), set[int]()
    for pattern, given in (overrides or {}).items():
        path = str(pattern).replace("/", ".")
        chosen = [i for i, x in enumerate(found) if fnmatchcase(f"{x.name}.", f"{path}.*")]
        if not chosen:
            names = ", ".join(x.name for x in found[:12]) + ", ..." * (len(found) > 12)
            raise InputError(f"tensors: {pattern!r} matches none of {names}")
        fields = dict(given) if isinstance(given, Mapping) else {"role": given}
        if fields.get("role") != "vector":  # What is said of a layer leaves its bias a vector.
            chosen = [index for index in chosen if found[index].is_matrix] or chosen
        for index in chosen:
            found[index] = as_told(found[index], fields)
        told.update(chosen if "role" in fields else ())
    if any(found[index].role == "head" for index in told):
        found = [
            sure_of(replace(x, role="hidden") if x.role == "head" and i not in told else x, "head")
            for i, x in enumerate(found)
        ]
    return found


def as_told(tensor: Tensor, fields: Mapping[str, Any]) -> Tensor:
    """`tensor` with the given role, inputs, outputs or view."""
    label = f"tensors: {tensor.name or 'the tensor'} of shape {tensor.shape}"
    if strays := set(fields) - {"role", "inputs", "outputs", "view"}:
        raise InputError(f"{label}: give role, inputs, outputs or view, not {strays.pop()!r}")
    role = fields.get("role", tensor.role)
    if role not in ROLES:
        raise InputError(f"{label}: the role must be one of {', '.join(ROLES)}, not {role!r}")
    if "role" in fields:
        if role == "vector" and tensor.is_matrix:
            tensor = sure_of(as_vector(tensor, len(tensor.stack)), "axes", "sides")
        elif role == "embedding" and "embedding" in tensor.doubts:
            tensor = sure_of(as_table(tensor), "sides")
        elif role != "vector" and not tensor.is_matrix:
            tensor = outputs_last(replace(tensor, view=()))
        tensor = sure_of(replace(tensor, role=role), "embedding", "head")
    if fields.keys() - {"role"}:
        tensor = sure_of(with_axes(tensor, fields, label), "axes", "sides")
    if tensor.is_matrix != bool(tensor.inputs) or (tensor.is_matrix and not tensor.outputs):
        raise InputError(f"{label}: a matrix needs inputs and outputs, and a vector has no inputs")
    return tensor


def with_axes(tensor: Tensor, fields: Mapping[str, Any], label: str) -> Tensor:
    """A side that is left out is all the other axes. With both given, the others are a stack."""
    numbers = {}
    for key in fields.keys() - {"role"}:
        numbers[key] = tuple(fields[key]) if isinstance(fields[key], Sequence) else (fields[key],)
        if not all(isinstance(number, int) for number in numbers[key]):
            raise InputError(f"{label}: {key} must be whole numbers, not {fields[key]!r}")
    view = numbers.pop("view", ())
    if view and (prod(view) != tensor.size or min(view) < 1):
        raise InputError(f"{label} cannot be viewed as {view}")
    rank = len(view or tensor.shape)
    given = [axis for axes in numbers.values() for axis in axes]
    taken = {axis % rank for axis in given if -rank <= axis < rank}
    if not given or len(taken) < len(given):
        raise InputError(f"{label}: inputs and outputs must be different axes below {rank}")
    rest = tuple(axis for axis in range(rank) if axis not in taken)
    role: Any = fields.get("role", "hidden" if rest and not tensor.is_matrix else tensor.role)
    role = "hidden" if role == "vector" and numbers.get("inputs") and "role" not in fields else role
    inputs = tuple(axis % rank for axis in numbers.get("inputs", () if role == "vector" else rest))
    outputs = tuple(axis % rank for axis in numbers.get("outputs", rest))
    return replace(tensor, role=role, inputs=inputs, outputs=outputs, view=view)


def refuse_doubts(
    tensors: Sequence[Tensor], needs: Mapping[str, Sequence[str]], advice: str = "Pass"
) -> None:
    """`needs` has, for each role, the doubts that would change the rule's update."""
    lines: list[str] = []
    example: dict[str, Any] = {}
    for tensor in tensors:
        for doubt in (each for each in tensor.doubts if each in needs[tensor.role]):
            question, role = DOUBTS[doubt]
            lines.append(f"  {tensor.name or 'the tensor'} of shape {tensor.shape}: {question}")
            axes = {"inputs": tensor.inputs, "outputs": tensor.outputs}
            example = example or {tensor.name or "*": role or axes}
    if lines:
        lines[8:] = [f"  and {len(lines) - 8} more"] if lines[8:] else []
        raise InputError(
            "\n".join(["this rule's update depends on what the model does not show:", *lines])
            + f"\n{advice} tensors={example!r}, or whatever is true. A role is one of "
            f"{', '.join(ROLES)}; other axes than inputs and outputs are a stack of layers."
        )
