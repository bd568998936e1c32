"""The splits of a `TorchTask`, which are tensors or a `Dataset`, behind one interface."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as trees
from torch.utils import data

from optevo.errors import InputError

_MOST_READ = 4096
"""Of a longer `Dataset`, only this many evenly spaced examples are read ahead of training."""


class Split:
    def __init__(self, given: Any, name: str, collate: Callable[[list[Any]], Any] | None) -> None:
        self.name, self._collate = name, collate
        if isinstance(given, data.DataLoader):
            raise InputError(
                f"{name} is a DataLoader; pass its .dataset, and its collate_fn as collate="
            )
        is_examples = isinstance(given, list)
        if is_examples and not collate and len({getattr(x, "shape", None) for x in given}) > 1:
            raise InputError(
                f"{name} is a list, and so of examples, but they differ in shape; put whole "
                "tensors in a tuple, or pass collate="
            )
        if type(given) is data.TensorDataset and not collate:
            given = list(given.tensors)  # Which is what a `DataLoader` would make of it.
        self._leaves, self._structure = flattened(() if is_examples else given)
        is_arrays = all(isinstance(x, torch.Tensor | np.ndarray) and x.ndim for x in self._leaves)
        is_dataset = hasattr(given, "__getitem__") and hasattr(given, "__len__")
        if self._leaves and is_arrays and not collate:
            self._dataset = None
            self._leaves = [
                torch.tensor(x) if isinstance(x, np.ndarray) else x.detach() for x in self._leaves
            ]
            lengths = sorted({len(leaf) for leaf in self._leaves})
        elif is_dataset and not isinstance(given, data.IterableDataset | Mapping | tuple | str):
            self._dataset, lengths = given, [len(given)]
        else:
            raise InputError(
                f"{name} must be tensors with examples along the first axis, or a Dataset that has "
                "a length; collate= is for a Dataset"
            )
        if len(lengths) > 1 or not lengths[0]:
            raise InputError(f"{name} needs one length above zero, but has lengths {lengths}")
        self.examples = lengths[0]

    def take(self, rows: torch.Tensor, device: torch.device | str = "cpu") -> Any:
        """A new batch, which a loss may write to."""
        if self._dataset is None:
            return self._structure.unflatten(
                [x.index_select(0, rows.to(x.device)).to(device) for x in self._leaves]
            )
        batch = (self._collate or data.default_collate)([self._dataset[n] for n in rows.tolist()])
        leaves, structure = flattened(batch)
        moved = [x.to(device) if hasattr(x, "to") else x for x in leaves]
        return batch if str(device) == "cpu" else structure.unflatten(moved)

    def chunks(self, size: int) -> Sequence[torch.Tensor]:
        return list(torch.arange(self.examples).split(size))

    def sample(self) -> Iterator[torch.Tensor]:
        """The rows that are checked and digested, in chunks."""
        count = self.examples if self._dataset is None else min(self.examples, _MOST_READ)
        yield from (torch.arange(count) * self.examples // count).split(
            256 if self._dataset else 8192
        )


def flattened(tree: Any) -> tuple[list[Any], Any]:
    """Any mapping counts as a dictionary, as a tokenizer's output is not one."""
    return trees.tree_flatten(dict(tree) if isinstance(tree, Mapping) else tree)


def tensors_in(batch: Any) -> list[tuple[str, torch.Tensor]]:
    """Each with its path."""
    found = trees.tree_flatten_with_path(dict(batch) if isinstance(batch, Mapping) else batch)[0]
    return [(trees.keystr(path), x) for path, x in found if isinstance(x, torch.Tensor)]
