"""One run of a `TorchTask`: the loop that a user would write, and its scoring."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from optevo.proxy_tasks.schedules import factors
from optevo.proxy_tasks.task import TorchTask
from optevo.proxy_tasks.torch_checks import check_finite
from optevo.proxy_tasks.torch_data import Split, flattened
from optevo.proxy_tasks.torch_model import new_model, seeded, trained_in
from optevo.training.course import BLOCK, GROWTH_LIMIT, JITTER, result_of
from optevo.training.result import Result
from optevo.training.trial import Trial


class _DivergedError(Exception):
    pass


class Loop:
    """A `Training`. Make and use it under the trial's seed."""

    def __init__(
        self, task: TorchTask, splits: Mapping[str, Split], trial: Trial, device: torch.device
    ) -> None:
        self._task, self._splits, self._trial, self._device = task, splits, trial, device
        self.model = new_model(task, device)
        self._weights = trained_in(self.model)
        self._size = sum(p.numel() for p in self._weights)
        self._start = [p.detach().clone() for p in self._weights if trial.probe]
        self._allowed = GROWTH_LIMIT * max(1.0, self._largest())
        self._batches, self._updates = self._rows(), 0
        self._factors = factors(task.schedule, task.steps, trial.steps)
        self._optimizers: Sequence[Any] = ()
        self._rates: list[tuple[dict[str, Any], float]] = []
        self.on_cpu, self.initial_loss = device.type == "cpu", math.nan

    def result(self, optimizers: Sequence[Any], *, scheduled: bool = True) -> Result:
        self._optimizers = optimizers
        groups = [group for each in optimizers for group in each.param_groups if scheduled]
        self._rates = [(group, float(group["lr"])) for group in groups]
        self._switch("train")
        try:
            return result_of(self, self._trial)
        except (_DivergedError, torch.linalg.LinAlgError):  # type: ignore[attr-defined]
            return Result("diverged", steps=self._updates)

    def advance(self, stop: int) -> tuple[int, bool]:
        while self._updates < stop:
            seen, losses = [], []
            for count in range(self._updates, min(stop, (self._updates // BLOCK + 1) * BLOCK)):
                seen.append(next(self._batches))
                losses.append(self._step(seen[-1], self._factors[count]))
                self._updates += 1
            # A batch whose labels are all ignored has a loss of NaN, and does no harm.
            checked = [] if torch.stack(losses).isfinite().all() else self._stored()
            if not (self._largest() <= self._allowed and all(x.isfinite().all() for x in checked)):
                check_finite(self._task, self._splits["train"], seen)
                return self._updates, False
        return self._updates, True

    def score(self, *, test: bool = False) -> tuple[float, float] | None:
        if not (split := self._splits.get("test" if test else "validation")):
            return None
        chunks, scores = self._chunks(split), []
        with self._evaluating():
            for rows in chunks:
                functions = self._task.loss, self._task.metric
                scores.append(
                    [float(self._call(f, split, rows)) if f else math.nan for f in functions]
                )
        with np.errstate(all="ignore"):
            loss, metric = np.average(scores, axis=0, weights=list(map(len, chunks)))
        return float(loss), float(metric)

    def sample_loss(self, *, jittered: bool = False) -> float:
        split = self._splits["validation"]
        with self._evaluating():
            kept = [(p, p.clone()) for p in self._weights if jittered]
            for p, _ in kept:
                p.mul_(torch.rand_like(p).round_().mul_(2 * JITTER).add_(1 - JITTER))
            with seeded(0):
                loss = float(self._call(self._task.loss, split, self._chunks(split)[0]))
            for p, before in kept:
                p.copy_(before)
        return loss

    def distance(self) -> float:
        pairs = zip(self._weights, self._start, strict=True)
        squares = sum(float((p.detach() - old).double().square().sum()) for p, old in pairs)
        return math.sqrt(squares / self._size)

    def state(self) -> float:
        return sum(x.numel() for x in self._stored() if x.ndim) / self._size

    def _stored(self) -> list[torch.Tensor]:
        leaves = flattened([list(each.state.values()) for each in self._optimizers])[0]
        return [x.to_dense() for x in leaves if torch.is_tensor(x)]

    def _step(self, rows: torch.Tensor, factor: float) -> torch.Tensor:
        for group, rate in self._rates:
            group["lr"] = rate * factor
        for p in self._weights:
            p.grad = None
        loss = self._call(self._task.loss, self._splits["train"], rows)
        loss.backward()
        try:
            for optimizer in self._optimizers:
                optimizer.step()
        except (RuntimeError, ValueError, AssertionError) as error:
            if loss.isfinite().all() or _is_of_the_device(error):
                raise
            raise _DivergedError from error
        return loss.detach().reshape(())  # type: ignore[no-any-return]

    def _call(self, function: Any, split: Split, rows: torch.Tensor) -> Any:
        batch = split.take(rows, self._device)
        try:
            return function(self.model, batch)
        except Exception as error:
            if _is_of_the_device(error):
                raise
            # Some losses raise on a diverged model's output. A mistake shows with new weights too.
            check_finite(self._task, split, [rows])
            self.model.load_state_dict(new_model(self._task).state_dict())
            function(self.model, split.take(rows, self._device))
            raise _DivergedError from error

    def _rows(self) -> Iterator[torch.Tensor]:
        size, examples = self._task.batch_size, self._splits["train"].examples
        generator = torch.Generator().manual_seed(self._trial.seed ^ 0x5EED5EED)
        while True:
            chosen = torch.randint(examples, (BLOCK, size), generator=generator)
            yield from chosen if size < examples else [torch.arange(examples)] * BLOCK

    def _chunks(self, split: Split) -> Sequence[torch.Tensor]:
        return split.chunks(self._task.batch_size)

    def _largest(self) -> float:
        """NaN if any weight is."""
        return float(
            torch.stack([p.detach().abs().max().float() for p in self._weights if p.numel()]).max()
        )

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        """It leaves training as it would have gone without it."""
        self._switch("eval")
        with torch.no_grad(), seeded(0):
            yield
        self._switch("train")

    def _switch(self, mode: str) -> None:
        """Optimizers that score other weights than they train have these two methods as well."""
        for each in (self.model, *self._optimizers):
            getattr(each, mode, lambda: None)()


def is_out_of_memory(error: BaseException) -> bool:
    said = re.search("out of memory|can't allocate memory|ALLOC_FAILED", str(error))
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or bool(said)


def _is_of_the_device(error: BaseException) -> bool:
    return is_out_of_memory(error) or bool(re.search("CUDA error|CUBLAS_|CUDNN_", str(error)))
