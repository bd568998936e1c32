"""The tensors of a JAX parameter tree. Equinox's layers are known without importing Equinox."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax

from optevo.dsl.layouts.assembly import assembled
from optevo.dsl.layouts.kinds import as_table, as_vector, outputs_first
from optevo.dsl.layouts.overrides import Overrides, refuse_doubts
from optevo.dsl.layouts.table import Tensors
from optevo.dsl.layouts.words import VECTOR_WORDS, says
from optevo.dsl.tensors import Tensor
from optevo.errors import InputError


def tensors_of_tree(tree: Any, overrides: Overrides | None = None) -> Tensors:
    """The role and the layout of each array in `tree`."""
    leaves: list[Tensor] = []
    known, shared = {}, []
    ordered, whole = True, True
    for path, node, owner in nodes_of(tree, (), None):
        name = ".".join(path).replace("/", ".")
        ordered &= not isinstance(node, dict) and not classes_of(node, "flax")
        if "MaskedNode" in classes_of(node, "optax"):
            whole &= says(".".join(path[-1:]), f"b|{VECTOR_WORDS}")
        elif "Shared" in classes_of(node, "equinox"):
            shared += [x for _, x, _ in nodes_of(node, (), None) if hasattr(x, "num_embeddings")]
        elif jax.tree_util.all_leaves([node]) and is_array_or_number(node):
            leaf = Tensor.of_shape(getattr(node, "shape", ()), name)
            if layer := in_equinox(leaf, owner):
                known[len(leaves)] = layer
            leaves.append(leaf)
    # Of two layers that share a weight only one holds it, which may be the head.
    tables = [(x.num_embeddings, x.embedding_size) for x in shared]
    known |= {index: as_table(x) for index, x in known.items() if x.shape in tables}
    usual = "unknown" if known else "last"
    return assembled(
        leaves, known, overrides, usual=usual, ordered=ordered, whole=whole, tied=bool(shared)
    )


def tensors_of_model(model: Any, overrides: Overrides | None = None) -> Tensors:
    """The same for the floating-point arrays of a model that may hold other things too."""

    def is_weight(leaf: Any) -> bool:
        is_array = hasattr(leaf, "shape") and hasattr(leaf, "dtype")
        return is_array and jax.numpy.issubdtype(leaf.dtype, jax.numpy.inexact)

    weights = jax.tree.map(lambda leaf: leaf if is_weight(leaf) else None, model)
    if not jax.tree.leaves(weights):
        raise InputError(f"expected a model or its parameters, not {model!r:.60}")
    return tensors_of_tree(weights, overrides)


def settled_in(
    tree: Any, overrides: Overrides | None, needs: Mapping[str, Sequence[str]], seen: dict[Any, Any]
) -> Tensors:
    """The same, unless a doubt matters. `seen` spares a loop without `jit` doing it every step."""
    leaves, structure = jax.tree.flatten(tree)
    key = structure, tuple(getattr(leaf, "shape", ()) for leaf in leaves)
    if key not in seen:
        found = tensors_of_tree(tree, overrides)
        refuse_doubts(found, needs)
        seen[key] = found
    return Tensors(seen[key])


def is_array_or_number(node: Any) -> bool:
    return hasattr(node, "shape") or isinstance(node, int | float)


def nodes_of(node: Any, path: tuple[str, ...], owner: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Each node, with its path and the node that holds it, in the order of the leaves."""
    yield path, node, owner
    for keys, child in jax.tree.leaves_with_path(node, is_leaf=lambda each: each is not node):
        if keys:
            key = jax.tree_util.keystr(keys, simple=True)
            is_box = classes_of(node, "flax") & {"Variable", "AxisMetadata"}
            yield from nodes_of(child, path if is_box else (*path, key), node)


def classes_of(node: Any, package: str) -> set[str]:
    return {each.__name__ for each in type(node).__mro__ if each.__module__.startswith(package)}


def in_equinox(leaf: Tensor, layer: Any) -> Tensor | None:
    """Axes before those that the layer itself has come from `filter_vmap`, and are a stack."""
    classes, field = classes_of(layer, "equinox.nn"), leaf.name.rpartition(".")[2]
    if not classes or not field.startswith(("weight", "bias")):
        return None
    window = getattr(layer, "num_spatial_dims", 0)
    if classes & {"Linear", "Conv", "ConvTranspose", "GRUCell", "LSTMCell", "Embedding"}:
        rank = window + (2 if field.startswith("weight") else 1)
    else:
        rank = len(getattr(layer, "shape", (1,)))
    stack = len(leaf.shape) - rank
    if stack < 0:
        return None
    if field.startswith("bias") or any("Norm" in each for each in classes):
        return as_vector(leaf, stack)
    if "Embedding" in classes:
        return as_table(leaf, stack)
    return outputs_first(leaf, stack) if rank > 1 else None
