"""Follows the axes of a weight through the reshapes, transposes and slices before its use."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

from optevo.dsl.layouts.kinds import doubting
from optevo.dsl.tensors import Role, Tensor


class Run(NamedTuple):
    """An axis of the stored array, or a factor of one: `length` numbers that are `stride` apart."""

    stride: int
    length: int


Runs = tuple[Run, ...]


class View(NamedTuple):
    """An array that is made of one weight tensor.

    Attributes:
        leaf: The tensor's index.
        axes: What each axis runs over, slowest first. Axes of length 1 run over nothing.
        stack: What a loop or an index has taken one entry of.
        repeated: Whether it was broadcast along a new axis.
    """

    leaf: int
    axes: tuple[Runs, ...]
    stack: Runs = ()
    repeated: bool = False

    @staticmethod
    def whole(leaf: int, shape: Sequence[int]) -> "View":
        return View(leaf, tuple((run,) * (run.length > 1) for run in _runs(shape)))

    def over(self, axes: Iterable[int]) -> Runs:
        return tuple(run for axis in axes for run in self.axes[axis])

    def others(self, axes: Iterable[int]) -> list[int]:
        return sorted(set(range(len(self.axes))).difference(axes))

    def moved(self, order: Iterable[int | None]) -> "View":
        """With these axes, of which None is a new one."""
        return self._replace(axes=tuple(() if axis is None else self.axes[axis] for axis in order))

    def one_layer(self, axes: Sequence[int]) -> "View":
        """With one entry of each of `axes`."""
        kept = self.moved(None if axis in axes else axis for axis in range(len(self.axes)))
        return kept._replace(stack=self.stack + self.over(axes))

    def reshaped(self, before: Sequence[int], after: Sequence[int]) -> "View | None":
        if 0 in before:
            return None
        waiting: list[Run] = []
        for runs, length in zip(self.axes, before, strict=True):
            if length != prod(run.length for run in runs):  # It was sliced, joined or repeated.
                if len(runs) > 1:
                    return None
                runs = (Run(runs[0].stride if runs else 0, length),)
            waiting += runs
        axes = []
        for length in after:
            taken: list[Run] = []
            while (missing := length // prod(run.length for run in taken)) > 1:
                stride, size = waiting.pop(0)
                if missing % size and size % missing:
                    return None
                if size > missing:
                    waiting.insert(0, Run(stride, size // missing))
                taken.append(Run(stride * max(size // missing, 1), min(size, missing)))
            axes.append(tuple(run for run in taken if run.stride))
        return self._replace(axes=tuple(axes))


def laid_out(leaf: Tensor, role: Role, inputs: Runs, outputs: Runs, stack: Runs) -> Tensor:
    """`leaf` with the stored axes that these runs belong to, under a view if they split one."""
    runs = sorted({*inputs, *outputs, *stack}, reverse=True)
    stored = _runs(leaf.shape)
    places = {run: min(a for a, x in enumerate(stored) if x.stride <= run.stride) for run in runs}
    sides = [{places[run] for run in side} for side in (inputs, outputs, stack)]
    view: tuple[int, ...] = ()
    if sum(map(len, sides)) > len(set(places.values())):
        view, places = tuple(run.length for run in runs), {run: i for i, run in enumerate(runs)}
        if prod(view) != leaf.size:  # Such as one flat array that holds several layers.
            return doubting(leaf, "axes")
    rows, columns = (tuple(dict.fromkeys(places[run] for run in x)) for x in (inputs, outputs))
    spare = [axis for axis in range(len(view or leaf.shape)) if axis not in places.values()]
    if role == "vector":
        return replace(
            leaf, role=role, inputs=(), outputs=(*sorted([*columns, *spare]),), view=view
        )
    if not columns and spare:
        columns = (spare.pop(),)
    rows = tuple(sorted([*spare, *rows])) if list(rows) == sorted(rows) else (*spare, *rows)
    if not rows or not columns:
        return laid_out(leaf, "vector", (), inputs + outputs, stack)
    return replace(leaf, role=role, inputs=rows, outputs=columns, view=view)


def _runs(shape: Sequence[int]) -> list[Run]:
    return [Run(prod(shape[axis + 1 :]), length) for axis, length in enumerate(shape)]
