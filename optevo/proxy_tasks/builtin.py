"""The built-in tasks: each name in the catalog, joined to its model and data."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optevo.errors import InputError, unknown
from optevo.proxy_tasks.catalog import TASKS
from optevo.proxy_tasks.data import shipped
from optevo.proxy_tasks.data.formats import Bytes, Splits
from optevo.proxy_tasks.models.layers import accuracy, cross_entropy
from optevo.proxy_tasks.models.mlp import MLP
from optevo.proxy_tasks.models.recurrent import GRU
from optevo.proxy_tasks.models.transformer import Blocks, LanguageModel, VisionTransformer
from optevo.proxy_tasks.task import Task, Tree


class _Classifier(Protocol):
    def init(self, key: Array) -> Tree: ...
    def logits(self, parameters: Tree, inputs: Array, /) -> Array: ...


def _task(name: str, model: _Classifier, data: Splits[Tree], **options: Any) -> Task:
    def loss(parameters: Tree, batch: Tree) -> Array:
        return cross_entropy(model.logits(parameters, batch[0]), batch[1])

    def metric(parameters: Tree, batch: Tree) -> Array:
        return accuracy(model.logits(parameters, batch[0]), batch[1])

    entry = TASKS[name]
    sizes = {"steps": entry.steps, "batch_size": entry.batch_size}
    return Task(name, model.init, loss, metric=metric, **data._asdict(), **sizes, **options)


def _images(name: str, model: _Classifier, validation: int) -> Task:
    data = shipped.images()
    pixels, labels = data.validation
    return _task(name, model, data._replace(validation=(pixels[:validation], labels[:validation])))


def _text(name: str, model: LanguageModel | GRU, windows: int) -> Task:
    offsets = np.arange(model.context + 1)

    def make_batch(train: Array, key: Array, batch_size: int) -> Tree:
        # Not `randint`, which draws three times as many numbers, slowly on a CPU.
        starts = jax.random.bits(key, (batch_size, 1)) % (len(train) - model.context)
        rows = jnp.asarray(train)[starts + offsets]
        return rows[:, :-1], rows[:, 1:]

    def spread(text: Bytes) -> Tree:
        rows = text[np.linspace(0, len(text) - len(offsets), windows, dtype=int)[:, None] + offsets]
        return rows[:, :-1], rows[:, 1:]

    train, validation, test = shipped.text()
    data = Splits(train, spread(validation), spread(test))
    return _task(name, model, data, make_batch=make_batch)


_RECIPES: dict[str, Callable[[str], Task]] = {
    "mlp": partial(_images, model=MLP((196, 32, 32, 10)), validation=2048),
    "vit": partial(_images, model=VisionTransformer(Blocks(32, 1, 2, 64), 2), validation=2048),
    "lm": partial(_text, model=LanguageModel(Blocks(32, 1, 2, 64), 12), windows=768),
}


@cache
def build(name: str) -> Task:
    """The built-in task `name`. The same name gives the same object, so it compiles once."""
    if name not in _RECIPES:
        raise InputError(unknown("task", name, TASKS))
    return _RECIPES[name](name)
