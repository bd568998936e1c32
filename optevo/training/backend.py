"""The library that trains a task, behind one small interface. Each loads when it is first used."""

import gc
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from typing import Protocol

from optevo.configs.schema import BASELINE
from optevo.dsl.library import built_in
from optevo.errors import MachineError
from optevo.proxy_tasks.facts import TaskFacts
from optevo.proxy_tasks.task import AnyTask
from optevo.training.contestant import Contestant, ProgramContestant
from optevo.training.devices import gpus_allowed, last_kind
from optevo.training.result import Result
from optevo.training.trial import Trial

_ALWAYS_KEPT, _MOST_KEPT, _IDLE_SECONDS = 3, 32, 120
_NO_MEMORY = "it ran out of memory"


class Backend(Protocol):
    """Made for one task, as `Trainer(task)` in the module `<task.backend>_backend.trainer`."""

    kind: str
    """Of the processor that it trains on."""

    def describe(self, name: str, origin: str) -> TaskFacts: ...

    def context(self) -> str | None:
        """What decides a result besides the trial, the facts and the machine, if all is known."""

    def train(self, trial: Trial) -> Result:
        """Raises `MemoryError` if the machine or its device runs out."""

    def train_all(self, trials: Sequence[Trial], *, of_search: bool) -> list[Result | None]:
        """Side by side if it can, with None for one that ran out of memory.

        `of_search` tells that there may be hundreds, each of another program.
        """


_kept: dict[tuple[AnyTask, bool], tuple[Backend, float]] = {}
"""Each with when it was last asked for, the latest last."""


def train(task: AnyTask, trial: Trial) -> Result:
    """Every trial of every job ends here, or in `train_all`."""
    try:
        last_kind.set((backend := backend_of(task)).kind)
        return _timed(backend, trial) if trial.timed else backend.train(trial)
    except MemoryError:
        raise MachineError(_NO_MEMORY) from None


def train_all(
    task: AnyTask, trials: Sequence[Trial], *, of_search: bool
) -> list[Result | MachineError]:
    """Trials that have one `course`."""
    found: Sequence[Result | None] = [None] * len(trials)
    with suppress(MemoryError):
        last_kind.set((backend := backend_of(task)).kind)
        if trials[0].timed:
            found = [_timed(backend, trial) for trial in trials]
        else:
            found = backend.train_all(trials, of_search=of_search)
    return [each or MachineError(_NO_MEMORY) for each in found]


def _timed(backend: Backend, trial: Trial) -> Result:
    """In short turns on one core, so that whatever else the machine does slows both alike."""

    def step_seconds(contestant: Contestant) -> float:
        result = backend.train(replace(trial, contestant=contestant))
        return max(result.seconds, 1e-9) / max(result.steps, 1)

    adamw = ProgramContestant(built_in(BASELINE))
    times = [step_seconds(trial.contestant) / step_seconds(adamw) for _ in range(1 + trial.timed)]
    return Result("ok", times=tuple(times[1:]))  # The first turn fills the processor's caches.


def backend_of(task: AnyTask) -> Backend:
    """The task's backend, which is kept for as long as it is in use.

    Each holds about 70 MB of compiled code, and a funnel leaves one behind for every lower task.
    """
    now, key = time.monotonic(), (task, gpus_allowed.get())
    if key in _kept:
        backend = _kept.pop(key)[0]
    else:
        for age, (old, (_, used)) in enumerate(reversed(list(_kept.items()))):
            if age >= _MOST_KEPT or (age >= _ALWAYS_KEPT and now - used > _IDLE_SECONDS):
                del _kept[old]
        if task.backend == "jax":  # Compiled code that was dropped waits in cycles.
            gc.collect()
        backend = import_module(f"optevo.training.{task.backend}_backend.trainer").Trainer(task)
    _kept[key] = backend, now
    return backend
