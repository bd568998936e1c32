"""Building and calling the model of a `TorchTask`, so that a seed decides all that happens."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from optevo.dsl.layouts.modules import tensors_of_groups
from optevo.dsl.layouts.table import Tensors
from optevo.errors import InputError
from optevo.proxy_tasks.task import TorchTask
from optevo.proxy_tasks.torch_data import Split
from optevo.proxy_tasks.user_code import blaming


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the global generators of PyTorch, NumPy and Python, and then restores them."""
    before = random.getstate(), np.random.get_state()
    in_use = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(in_use):
            torch.default_generator.manual_seed(seed)
            if in_use:
                torch.cuda.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed)
            yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])


def new_model(task: TorchTask, device: torch.device | str = "cpu") -> torch.nn.Module:
    with blaming(task.label, task.model):
        model = task.model()
        if not isinstance(model, torch.nn.Module):
            raise InputError(f"model must return a torch.nn.Module, not {type(model).__name__}")
        return model.to(device).train()


def trained_in(model: torch.nn.Module) -> list[torch.nn.Parameter]:
    return [p for p in model.parameters() if p.requires_grad]


def tensors_of_task(task: TorchTask) -> Tensors:
    """Of the weights that are not frozen, with `task.tensors` applied."""
    with seeded(0):
        model = new_model(task)
    return tensors_of_groups([{"params": trained_in(model)}], [model], task.tensors, "unknown")


def splits_of(task: TorchTask) -> dict[str, Split]:
    given = {"train": task.train, "validation": task.validation}
    given |= {} if task.test is None else {"test": task.test}
    return {name: Split(each, name, task.collate) for name, each in given.items()}


def first_batch(task: TorchTask, split: Split) -> Any:
    return split.take(split.chunks(task.batch_size)[0])
