"""Trains contestants on a `TorchTask`. Nothing is compiled."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

import torch

from optevo.dsl.layouts.needs import check_settled
from optevo.errors import InputError
from optevo.proxy_tasks import torch_trace
from optevo.proxy_tasks.facts import TaskFacts
from optevo.proxy_tasks.task import TorchTask
from optevo.proxy_tasks.torch_model import seeded, splits_of, tensors_of_task
from optevo.proxy_tasks.user_code import blaming
from optevo.training.contestant import ProgramContestant
from optevo.training.devices import cpu_kind, gpus_allowed
from optevo.training.result import Result
from optevo.training.torch_backend.loop import Loop, is_out_of_memory
from optevo.training.torch_backend.optimizers import of_outside, of_program
from optevo.training.trial import Trial


class Trainer:
    """The `Backend` of one task."""

    def __init__(self, task: TorchTask) -> None:
        self.task, self.tensors, self._splits = task, tensors_of_task(task), splits_of(task)
        self.device = torch.device(
            "cuda" if gpus_allowed.get() and torch.cuda.is_available() else "cpu"
        )
        self.kind, self._strict = cpu_kind(), True
        """Only when strict does attention take its deterministic kernel, but some ops have none."""
        self._initial_losses: dict[int, float] = {}
        if self.device.type == "cuda":
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # Or sums vary by run.
            self.kind = torch.cuda.get_device_name()

    def describe(self, name: str, origin: str) -> TaskFacts:
        task, examples = self.task, self._splits["train"].examples
        with self._guarded():
            flops = torch_trace.torch_flops(task)
            digests = torch_trace.data_digest(task), torch_trace.code_digest(task)
        sizes = int(task.steps), int(task.batch_size), self.tensors, examples, flops
        return TaskFacts(name, origin, *sizes, *digests, str(torch.__version__), library="torch")

    def context(self) -> None:
        """Python can do what no trace shows, so no other run may take these results for its own."""

    def train(self, trial: Trial) -> Result:
        try:
            return self._train(trial)
        except InputError as error:
            if not self._strict or "deterministic implementation" not in str(error):
                raise
        self._strict = False
        return self._train(trial)

    def train_all(self, trials: Sequence[Trial], *, of_search: bool) -> list[Result | None]:
        return list(map(self.train, trials))

    def _train(self, trial: Trial) -> Result:
        if isinstance(contestant := trial.contestant, ProgramContestant):
            check_settled(contestant.rule, self.tensors)
        with self._guarded(), seeded(trial.seed):
            loop = Loop(self.task, self._splits, trial, self.device)
            if trial.seed not in self._initial_losses:
                self._initial_losses[trial.seed] = loop.sample_loss()
            loop.initial_loss = self._initial_losses[trial.seed]
            if isinstance(contestant, ProgramContestant):
                made = of_program(contestant.rule, loop.model, self.task.tensors)
                made.param_groups[0]["total_steps"] = trial.steps
                return replace(loop.result([made], scheduled=made.FIXED_RATE is None), state=None)
            with blaming(f"{self.task.label} with {contestant.name}"):
                try:
                    optimizers = of_outside(contestant, loop.model, self.task.tensors)
                except (ValueError, AssertionError):
                    if not contestant.is_moved:
                        raise
                    return Result("diverged")  # The tuner has left the range that it accepts.
                return loop.result(optimizers)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """On one thread and in full float32, so that a run repeats, and then as before."""
        with ExitStack() as stack:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
            if self.device.type == "cuda":
                _repeatable_on_gpu(stack, strict=self._strict)
            try:
                with blaming(self.task.label), torch.enable_grad():
                    yield
            except ValueError as error:
                cause: Any = error
                while cause := cause.__cause__:
                    if is_out_of_memory(cause):
                        raise MemoryError from error
                raise


def _repeatable_on_gpu(stack: ExitStack, *, strict: bool) -> None:
    """By the older setters, after which both the older and the newer flags can be read."""
    with suppress(RuntimeError):  # It cannot be read if a user has set the newer flag.
        stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
    torch.set_float32_matmul_precision("highest")
    stack.enter_context(
        torch.backends.cudnn.flags(True, benchmark=False, deterministic=True, allow_tf32=False)
    )
    was = torch.are_deterministic_algorithms_enabled()
    warned = torch.is_deterministic_algorithms_warn_only_enabled()
    stack.callback(torch.use_deterministic_algorithms, was, warn_only=warned)
    torch.use_deterministic_algorithms(True, warn_only=not strict)
