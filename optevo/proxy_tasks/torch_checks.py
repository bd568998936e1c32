"""Finds the mistakes in a `TorchTask` before any training."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import torch

from optevo.errors import InputError
from optevo.proxy_tasks.schedules import factors
from optevo.proxy_tasks.task import TorchTask
from optevo.proxy_tasks.torch_data import Split, tensors_in
from optevo.proxy_tasks.torch_model import (
    first_batch,
    new_model,
    seeded,
    splits_of,
    tensors_of_task,
    trained_in,
)
from optevo.proxy_tasks.user_code import blaming


def check_torch_task(task: TorchTask) -> None:
    """Raise an `InputError` for whatever would stop `task` from training or being scored."""
    with blaming(task.label), seeded(0), torch.enable_grad():
        splits = splits_of(task)
        if (count := splits["train"].examples) < task.batch_size:
            raise InputError(
                f"train has {count} examples, too few for a batch of {task.batch_size}"
            )
        with blaming(task.label, task.schedule):
            factors(task.schedule, task.steps, min(task.steps, 10_000))
        model = _fresh_model(task)
        tensors_of_task(task)
        for split in splits.values():
            check_finite(task, split, split.sample())
            _check_functions(task, model, split)


def check_finite(task: TorchTask, split: Split, chunks: Iterable[torch.Tensor]) -> None:
    """A NaN or an infinity would make every optimizer diverge, unless the loss masks it out."""
    masked = set()
    for rows in chunks:
        for path, leaf in tensors_in(split.take(rows)):
            if path in masked or leaf.shape[:1] != rows.shape or leaf.isfinite().all():
                continue
            row, *index = (~leaf.isfinite()).nonzero()[0].tolist()
            if _spoils(task, split, example := int(rows[row])):
                kind = "NaN" if leaf[(row, *index)].isnan() else "infinite"
                raise InputError(
                    f"{task.label}: {split.name}{path} is {kind} in example {example}, at index "
                    f"{[example, *index]}; fill it in or drop the example"
                )
            masked.add(path)


def _spoils(task: TorchTask, split: Split, example: int) -> bool:
    model = new_model(task).train(split.name == "train")
    loss = task.loss(model, split.take((example + torch.arange(task.batch_size)) % split.examples))
    if model.training:
        loss.backward()
    found = [loss, *(p.grad.to_dense() for p in model.parameters() if p.grad is not None)]
    return not all(x.isfinite().all() for x in found)


def _fresh_model(task: TorchTask) -> torch.nn.Module:
    model, other = new_model(task), new_model(task)
    with blaming(task.label, task.model):
        if not trained_in(model):
            raise InputError("the model has no weights that require a gradient")
        if any(p.is_complex() for p in trained_in(model)):
            raise InputError("complex weights are not supported")
        if _memory(model) & _memory(other):
            raise InputError(
                "model must build a new module at each call, or one run would go on from another; "
                "return copy.deepcopy(module) to start from given weights"
            )
    return model


def _memory(model: torch.nn.Module) -> set[int]:
    """Of all that training changes."""
    tracking = [x for x in model.modules() if getattr(x, "track_running_stats", False)]
    tensors = [*trained_in(model), *(x for module in tracking for x in module.buffers())]
    return {x.data_ptr() for x in tensors if not torch.nn.parameter.is_lazy(x) and x.numel()}


def _check_functions(task: TorchTask, model: torch.nn.Module, split: Split) -> None:
    training = model.train(split.name == "train").training
    with torch.set_grad_enabled(training), blaming(task.label, task.loss):
        loss = task.loss(model, first_batch(task, split))
        _scalar(loss, "loss", torch.Tensor)
        if training and not loss.requires_grad:
            raise InputError("loss does not depend on the weights of the module that it is given")
        if training:
            loss.backward()
            if all(p.grad is None for p in trained_in(model)):
                raise InputError("loss must use the module that it is given, and no other")
    if task.metric and not training:
        with torch.no_grad(), blaming(task.label, task.metric):
            _scalar(task.metric(model, first_batch(task, split)), "metric", torch.Tensor | Real)


def _scalar(value: Any, name: str, kind: Any) -> None:
    is_tensor = isinstance(value, torch.Tensor)
    if not isinstance(value, kind) or (is_tensor and value.numel() != 1):
        got = f"shape {tuple(value.shape)}" if is_tensor else f"a {type(value).__name__}"
        raise InputError(f"{name} must return a scalar tensor, but returned {got}")
