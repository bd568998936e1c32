"""A JAX task's description of its weight tensors, read off its traced loss."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

import jax
import numpy as np

from optevo.dsl.layouts.kinds import long_axes, sure_of
from optevo.dsl.layouts.overrides import overridden
from optevo.dsl.layouts.table import Tensors
from optevo.dsl.layouts.trees import tensors_of_tree
from optevo.dsl.layouts.words import VECTOR_WORDS, label_of, says
from optevo.dsl.tensors import Role, Tensor
from optevo.proxy_tasks.arguments import abstract_arguments
from optevo.proxy_tasks.axes import View, laid_out
from optevo.proxy_tasks.task import Task, Tree
from optevo.proxy_tasks.uses import Reader, Use, Value

_INFERRED = WeakKeyDictionary[Task, Tensors]()


def tensors_of(task: Task) -> Tensors:
    """In the order of the leaves of its parameters, and with `task.tensors` applied."""
    if task not in _INFERRED:
        _INFERRED[task] = Tensors(overridden(_traced(task), task.tensors))
    return _INFERRED[task]


def _traced(task: Task) -> list[Tensor]:
    parameters, state, batch, _ = arguments = abstract_arguments(task)
    guesses = tensors_of_tree(parameters)
    values = [Value((View.whole(index, x.shape),)) for index, x in enumerate(guesses)]
    values += [Value()] * len(jax.tree.leaves(state))
    values += [Value(data=True, one_hot=each) for each in _one_hot_inputs(task, batch)] + [Value()]
    reader = Reader()
    jaxpr = jax.make_jaxpr(partial(task.loss_and_state, training=True))(*arguments)
    last = reader.run(jaxpr, values)[0].latest
    found = [_as_used(guess, reader.uses[index]) for index, guess in enumerate(guesses)]
    found = [_as_added(x, reader.uses[index], found) for index, x in enumerate(found)]
    unseen = {index for index in reader.lost if not reader.uses[index] and found[index].is_matrix}
    # A model that runs on its own output, as a simulator does, has a product after every one.
    heads = last - reader.followed or (last if len(last) == 1 else set())
    for index, tensor in enumerate(found):
        if unseen and tensor.role != "embedding" and not tensor.stack:
            # The trace misses some layers, so it cannot show which is last.
            guess = guesses[index]
            role = "head" if guess.role == "head" and tensor.is_matrix else tensor.role
            doubts = [each for each in guess.doubts if each == "head" or index in unseen]
            found[index] = replace(tensor, role=role, doubts=tuple(doubts))
        elif index in heads and tensor.role == "hidden" and not _is_deep(reader, index, tensor):
            found[index] = replace(tensor, role="head")
    return found


def _one_hot_inputs(task: Task, batch: Tree) -> list[bool]:
    """For each array of a batch, whether it comes already encoded, which no trace shows."""
    if len({jax.tree.structure(batch), jax.tree.structure(task.validation)}) > 1:
        return [False] * len(jax.tree.leaves(batch))
    arrays = [np.asarray(array[:256]) for array in jax.tree.leaves(task.validation)]
    return [
        x.ndim > 1 and bool(np.isin(x, (0, 1)).all() and (x.sum(-1) == 1).all()) for x in arrays
    ]


def _is_deep(reader: Reader, index: int, tensor: Tensor) -> bool:
    """Whether it is a stack of layers that feed each other, of which only one could be a head."""
    return bool(tensor.stack) and index in reader.followed


def _as_used(guess: Tensor, uses: Sequence[Use]) -> Tensor:
    leaf = Tensor.of_shape(guess.shape, guess.name)
    if not uses:
        role: Role = "hidden" if guess.role == "head" else guess.role
        return sure_of(replace(guess, role=role), "head", "embedding")
    kinds = ["lookup", "product", "scale", "sum"]
    use = min(uses, key=lambda each: (kinds.index(each.kind), not each.on_data))
    if use.kind in ("lookup", "product"):
        role = "embedding" if use.kind == "lookup" else "hidden"
        return laid_out(leaf, role, use.inputs, use.outputs, use.stack)
    if guess.role == "embedding" and len(long_axes(guess.shape)) > 1:
        return guess
    return laid_out(leaf, "vector", (), use.inputs + use.outputs, use.stack)


def _as_added(tensor: Tensor, uses: Sequence[Use], model: Sequence[Tensor]) -> Tensor:
    """A table that is added whole, and is no layer's bias, holds learned positions."""
    lengths = long_axes(tuple(tensor.shape[axis] for axis in tensor.outputs if not tensor.view))
    if tensor.is_matrix or len(lengths) < 2 or {use.kind for use in uses} != {"sum"}:
        return tensor
    outputs = [
        long_axes(tuple((x.view or x.shape)[axis] for axis in x.outputs))
        for x in model
        if x.role == "hidden"
    ]
    if lengths in outputs or says(label_of(tensor), f"b|{VECTOR_WORDS}"):
        return tensor
    return replace(
        tensor, role="embedding", inputs=tensor.outputs[:-1], outputs=tensor.outputs[-1:]
    )
