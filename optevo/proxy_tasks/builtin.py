"""The built-in tasks: each name in the catalog, joined to its model and data."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optevo.errors import InputError, unknown
from optevo.proxy_tasks.catalog import FULL_SIZE, TASKS
from optevo.proxy_tasks.data import full_size, shipped
from optevo.proxy_tasks.data.formats import Bytes, Images, Splits
from optevo.proxy_tasks.data.measurements import FEATURES, measurements
from optevo.proxy_tasks.data.passages import ERA_STARTS, NEXT_WORDS, WORDS, next_words, passages
from optevo.proxy_tasks.models.convolutional import ConvNet, augment
from optevo.proxy_tasks.models.layers import accuracy, cross_entropy, standardize
from optevo.proxy_tasks.models.mlp import MLP, BagOfWords, forward
from optevo.proxy_tasks.models.recurrent import GRU
from optevo.proxy_tasks.models.transformer import Blocks, LanguageModel, VisionTransformer
from optevo.proxy_tasks.task import Task, Tree

_Parts = dict[str, Any]
"""The fields of a `Task` that the catalog does not give."""


class _Model(Protocol):
    def init(self, key: Array) -> Tree: ...
    def logits(self, parameters: Tree, inputs: Array, /) -> Array: ...


@cache
def build(name: str) -> Task:
    """The built-in task `name`. The same name gives the same object, so it compiles once.

    Args:
        name: One that `optevo list tasks` prints. A full-size task reads its data from FOLDER if
            called `name@FOLDER`, and else downloads it.

    Example:
        >>> build("mlp")
        Task('mlp', steps=300, batch_size=32)
    """
    base, at, folder = name.partition("@")
    if base not in TASKS:
        raise InputError(unknown("task", base, TASKS))
    if at and base not in FULL_SIZE:
        raise InputError(f"task {name!r}: only {', '.join(FULL_SIZE)} read data from a folder")
    if at and not folder:
        raise InputError(f"task {name!r}: name a folder after the '@'")
    if base in FULL_SIZE:
        parts = _ON_FULL_SIZE[base](Path(folder).expanduser() if at else None)
    else:
        parts = _ON_SHIPPED[base]()
    return Task(base, steps=TASKS[base].steps, batch_size=TASKS[base].batch_size, **parts)


def _classifier(model: _Model, data: Splits[Tree]) -> _Parts:
    def loss(parameters: Tree, batch: Tree) -> Array:
        return cross_entropy(model.logits(parameters, batch[0]), batch[1])

    def metric(parameters: Tree, batch: Tree) -> Array:
        return accuracy(model.logits(parameters, batch[0]), batch[1])

    return {"init": model.init, "loss": loss, "metric": metric, **data._asdict()}


def _regression(model: MLP, data: Splits[Tree], prepare: Callable[[Any], Array]) -> _Parts:
    def loss(parameters: Tree, batch: Tree) -> Array:
        inputs, targets = map(prepare, batch)
        return jnp.mean((forward(parameters, inputs) - targets) ** 2)

    return {"init": model.init, "loss": loss, **data._asdict()}


def _convolutional(model: ConvNet, data: Splits[Images]) -> _Parts:
    def loss(parameters: Tree, batch: Tree, state: Tree, key: Array, training: bool) -> Tree:
        pixels = augment(batch[0], key) if training else batch[0]
        logits, state = model.logits(parameters, state, pixels, training=training)
        return cross_entropy(logits, batch[1]), state

    def metric(parameters: Tree, batch: Tree, state: Tree) -> Array:
        return accuracy(model.logits(parameters, state, batch[0], training=False)[0], batch[1])

    functions = {"init": model.init, "init_state": model.init_state, "loss": loss, "metric": metric}
    return functions | data._asdict()


def _language(model: LanguageModel | GRU, text: Splits[Bytes], windows: int) -> _Parts:
    """Train on windows from anywhere, and score on `windows` of them that are evenly spaced."""
    offsets = np.arange(model.context + 1)

    def cut(tokens: Any, starts: Any) -> Tree:
        rows = tokens[starts[:, None] + offsets]
        return rows[:, :-1], rows[:, 1:]

    def make_batch(train: Array, key: Array, batch_size: int) -> Tree:
        # Not `randint`, which draws several times as many numbers, slowly on a CPU.
        starts = jax.random.bits(key, (batch_size,), jnp.uint32) % (len(train) - model.context)
        return cut(jnp.asarray(train), starts)

    def spaced(tokens: Bytes) -> Tree:
        return cut(tokens, np.linspace(0, len(tokens) - len(offsets), windows, dtype=int))

    data = Splits(text.train, spaced(text.validation), spaced(text.test))
    return _classifier(model, data) | {"make_batch": make_batch}


def _images(validation: int | None = None) -> Splits[Images]:
    """The shipped images, with fewer for validation where all would slow a short run."""
    pixels, labels = shipped.images().validation
    return shipped.images()._replace(validation=(pixels[:validation], labels[:validation]))


def _halves(validation: int | None = None) -> Splits[Tree]:
    """The upper and the lower half of each shipped image."""
    return Splits(*(tuple(np.hsplit(x.reshape(len(x), -1), 2)) for x, _ in _images(validation)))


def _sparse(words: int, validation: int) -> _Parts:
    """Passages whose words share `words` embeddings, by the remainder of their number."""
    train, (rows, eras), test = ((rows % words, eras) for rows, eras in passages())
    step = len(eras) // validation
    data = Splits(train, (rows[::step][:validation], eras[::step][:validation]), test)
    return _classifier(BagOfWords(words, (4, 16, len(ERA_STARTS) + 1)), data)


def _vit(blocks: Blocks, grid: int, validation: int | None = None) -> _Parts:
    return _classifier(VisionTransformer(blocks, grid), _images(validation))


def _lm(blocks: Blocks, context: int, windows: int) -> _Parts:
    return _language(LanguageModel(blocks, context), shipped.text(), windows)


# Blocks are width, depth, heads and the feed-forward width.
_LARGEST = Blocks(192, 3, 3, 768)
_ON_SHIPPED: dict[str, Callable[[], _Parts]] = {
    "mlp": lambda: _classifier(MLP((196, 32, 32, 10)), _images(4096)),
    "mlp-10x": lambda: _classifier(MLP((196, 64, 64, 10)), _images()),
    "mlp-100x": lambda: _classifier(MLP((196, 128, 128, 128, 10)), _images()),
    "inpaint-proxy": lambda: _regression(MLP((98, 24, 24, 98)), _halves(2048), standardize),
    "inpaint-10x": lambda: _regression(MLP((98, 64, 64, 98)), _halves(), standardize),
    "regression-guard": lambda: _regression(
        MLP((FEATURES, 32, 16, 1)), measurements(), jnp.asarray
    ),
    "sparse-guard": lambda: _sparse(2048, validation=2048),
    "vit": lambda: _vit(Blocks(32, 1, 2, 64), grid=2, validation=3072),
    "vit-10x": lambda: _vit(Blocks(64, 1, 2, 128), grid=2),
    "vit-100x": lambda: _vit(Blocks(64, 2, 2, 256), grid=3),
    "vit-1000x": lambda: _vit(Blocks(128, 2, 4, 512), grid=3),
    "vit-10000x": lambda: _vit(_LARGEST, grid=4),
    "cnn-100x": lambda: _convolutional(ConvNet((1, 32, 64, 128), (1, 2, 2)), _images(2048)),
    "lm": lambda: _lm(Blocks(32, 1, 2, 64), context=8, windows=1536),
    "wide-proxy": lambda: _lm(Blocks(96, 1, 2, 128), context=8, windows=1536),
    "batch-proxy": lambda: _lm(Blocks(24, 1, 3, 96), context=8, windows=1536),
    "lm-10x": lambda: _lm(Blocks(64, 1, 2, 128), context=16, windows=1536),
    "lm-100x": lambda: _lm(Blocks(64, 2, 2, 256), context=24, windows=2048),
    "lm-1000x": lambda: _lm(Blocks(128, 2, 4, 512), context=32, windows=4096),
    "lm-10000x": lambda: _lm(_LARGEST, context=64, windows=4096),
    "long-100x": lambda: _ON_SHIPPED["lm-10x"](),
    "batch-100x": lambda: _ON_SHIPPED["lm-10x"](),
    "wide-100x": lambda: _lm(Blocks(208, 1, 2, 416), context=16, windows=1536),
    "words-10x": lambda: _classifier(BagOfWords(WORDS, (16, 128, 128, NEXT_WORDS)), next_words()),
    "rnn-10x": lambda: _language(GRU(96, context=16), shipped.text(), windows=1536),
    "rnn-100x": lambda: _language(GRU(160, context=24), shipped.text(), windows=1536),
    "bow-10x": lambda: _classifier(
        BagOfWords(WORDS, (16, 96, 96, 96, 96, len(ERA_STARTS) + 1)), passages()
    ),
}
_ON_FULL_SIZE: dict[str, Callable[[Path | None], _Parts]] = {
    "fashion-mnist": lambda folder: _convolutional(
        ConvNet((1, 32, 64, 128, 128), (1, 2, 2, 1)), full_size.fashion_mnist(folder)
    ),
    "cifar10": lambda folder: _convolutional(
        ConvNet((3, 32, 64, 128, 128), (1, 2, 2, 1)), full_size.cifar10(folder)
    ),
    "text8": lambda folder: _language(
        LanguageModel(_LARGEST, context=64), full_size.text8(folder), windows=4096
    ),
}
