"""A training problem: a model, its data and how long to train it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

Tree = Any
"""A JAX pytree of arrays."""


class _Named:
    name: str
    steps: int
    batch_size: int

    @property
    def label(self) -> str:
        return f"task {self.name!r}"

    def __repr__(self) -> str:
        sizes = f"steps={self.steps}, batch_size={self.batch_size}"
        return f"{type(self).__name__}({self.name!r}, {sizes})"


@dataclass(frozen=True, eq=False, repr=False)
class Task(_Named):
    """A problem on which optimizers are trained and scored.

    `loss` and `metric` take `(parameters, batch)` and give the mean over the batch. Each also
    receives whichever of these keyword parameters it declares:

    - `key`: a fresh random key, for dropout or augmentation;
    - `training`: a Python bool, true in training and false in evaluation;
    - `state`: what `init_state` made, such as batch-norm statistics. A `loss` that takes it
      returns `(loss, new_state)`.

    Attributes:
        name: What tables call the task.
        init: Makes the parameters from a random key. Their leaves are floating-point arrays.
        loss: What training lowers and validation reports.
        train: Arrays with examples along the first axis, or whatever `make_batch` reads.
        validation: Arrays with examples along the first axis. Search and tuning score on these.
        steps: The number of updates.
        batch_size: Examples in a batch, drawn with replacement. A batch as large as `train`
            is all of `train`.
        test: Like `validation`, and read only for a funnel's final table.
        metric: A second figure to report, such as accuracy.
        schedule: The name of a schedule, or a function from the number of updates already made
            to a factor on the peak learning rate.
        init_state: Makes the model state from a random key.
        make_batch: Takes `(train, key, batch_size)` and draws a batch in place of the default.
        larger: Larger versions of this task, smallest first, which are its funnel.
        tensors: Corrects the roles and layouts that `optevo.tensors(task)` shows, by path.

    Example:
        >>> import numpy as np
        >>> x = np.random.default_rng(0).normal(size=(96, 4)).astype(np.float32)
        >>> task = optevo.Task(
        ...     "sum",
        ...     init=lambda key: np.zeros(4, np.float32),
        ...     loss=lambda w, x: ((x @ w - x.sum(1)) ** 2).mean(),
        ...     train=x[:64],
        ...     validation=x[64:],
        ... )
        >>> optevo.evaluate(["sgd"], task)[0].loss < 1e-6
        True
    """

    name: str
    init: Callable[[Any], Tree]
    loss: Callable[..., Any]
    train: Tree
    validation: Tree
    steps: int = 300
    batch_size: int = 64
    _: KW_ONLY
    test: Tree = None
    metric: Callable[..., Any] | None = None
    schedule: str | Callable[[Any], Any] = "cosine"
    init_state: Callable[[Any], Tree] | None = None
    make_batch: Callable[[Tree, Any, int], Tree] | None = None
    larger: Sequence["Task"] = ()
    tensors: Mapping[str, str | Mapping[str, Any]] | None = None

    backend: ClassVar[str] = "jax"

    def loss_and_state(
        self, parameters: Tree, state: Tree, batch: Tree, key: Any, *, training: bool
    ) -> tuple[Any, Tree]:
        """Call `loss` in whichever of its forms it was written."""
        extras = _declared(self.loss, state=state, key=key, training=training)
        result = self.loss(parameters, batch, **extras)
        return result if "state" in extras else (result, state)

    def measure(self, parameters: Tree, state: Tree, batch: Tree, key: Any) -> Any:
        """The metric on one batch, or NaN for a task without one."""
        if self.metric is None:
            return float("nan")
        extras = _declared(self.metric, state=state, key=key, training=False)
        return self.metric(parameters, batch, **extras)


@dataclass(frozen=True, eq=False, repr=False)
class TorchTask(_Named):
    """A problem that PyTorch trains. It goes wherever a `Task` goes.

    Attributes:
        name: What tables call the task.
        model: Takes no arguments, and builds a new `torch.nn.Module`. optevo seeds it.
        loss: From `(module, batch)` to the mean over the batch. The module is in evaluation mode
            when it is scored.
        train: Tensors with examples along the first axis, alone or in a tuple or a dictionary,
            or a `Dataset` that has a length.
        validation: Likewise. Search and tuning score on this.
        steps: The number of updates.
        batch_size: Examples in a batch, drawn with replacement.
        test: Like `validation`, and read only for a funnel's final table.
        metric: A second figure to report, called like `loss`.
        schedule: The name of a schedule, or a function from the number of updates already made
            to a factor on the peak learning rate.
        collate: Makes a batch of a list of a `Dataset`'s examples, as a `DataLoader`'s does.
        larger: Larger versions of this task, smallest first, which are its funnel.
        tensors: Corrects the roles and layouts that `optevo.tensors(task)` shows, by path.

    Example:
        >>> import torch
        >>> x = torch.linspace(-1, 1, 384).reshape(96, 4).mul(99).sin()
        >>> task = optevo.TorchTask(
        ...     "sum",
        ...     model=lambda: torch.nn.Linear(4, 1),
        ...     loss=lambda model, x: (model(x)[:, 0] - x.sum(1)).square().mean(),
        ...     train=x[:64],
        ...     validation=x[64:],
        ... )
        >>> optevo.evaluate(["sgd"], task)[0].loss < 1e-3
        True
    """

    name: str
    model: Callable[[], Any]
    loss: Callable[[Any, Any], Any]
    train: Any
    validation: Any
    steps: int = 300
    batch_size: int = 64
    _: KW_ONLY
    test: Any = None
    metric: Callable[[Any, Any], Any] | None = None
    schedule: str | Callable[[int], float] = "cosine"
    collate: Callable[[list[Any]], Any] | None = None
    larger: Sequence["TorchTask"] = ()
    tensors: Mapping[str, str | Mapping[str, Any]] | None = None

    backend: ClassVar[str] = "torch"


AnyTask = Task | TorchTask


def _declared(function: Callable[..., Any], **offered: Any) -> dict[str, Any]:
    after_batch = list(inspect.signature(function).parameters)[2:]
    return {name: value for name, value in offered.items() if name in after_batch}
