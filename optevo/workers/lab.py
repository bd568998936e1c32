"""Runs procedures: hands their trials to the workers, and keeps every result in the store."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar
from uuid import uuid4

from optevo.dsl.program import Program
from optevo.errors import InputError
from optevo.proxy_tasks.facts import TaskFacts
from optevo.proxy_tasks.named import TaskSet, pickled
from optevo.store import trials
from optevo.store.database import Store
from optevo.store.versions import versions
from optevo.training.contestant import ProgramContestant
from optevo.training.procedure import Procedure
from optevo.training.result import Result
from optevo.training.trial import Trial
from optevo.workers import jobs
from optevo.workers.pool import Job, LocalPool, Lost, Pool
from optevo.workers.progress import Progress, duration

T = TypeVar("T")
Deliver = Callable[[Any], None]


@dataclass
class _Waiting:
    """A procedure, and the results so far of what it last yielded."""

    procedure: Procedure[Any]
    deliver: Deliver
    results: list[Any]
    missing: int


class Lab:
    """The workers, the store and the tasks of one command."""

    def __init__(self, pool: Pool, store: Store, tasks: TaskSet, progress: Progress) -> None:
        self.pool, self.store, self.tasks, self.progress = pool, store, tasks, progress
        self.facts: dict[str, TaskFacts] = {}
        self.handles: dict[str, str] = {}
        self._ready: deque[_Waiting] = deque()
        self._running: dict[tuple[str, bool], tuple[Trial, list[Deliver]]] = {}

    def prepare(self, names: Iterable[str], recorded: dict[str, TaskFacts] | None = None) -> None:
        """Make tasks ready for use, and record what they are.

        A task that is not what this store recorded is refused, since its results would mix.
        `recorded` only says where else to look for a task's origin.
        """
        stored = self.store.get("tasks", dict[str, TaskFacts]) or {}
        new = [name for name in dict.fromkeys(names) if name not in self.facts]
        describing = []
        for name in new:
            origin = self._introduce(name, (recorded or stored).get(name))
            describing.append(partial(jobs.describe, self.handles[name], name, origin))
        for name, facts in zip(new, self.gather(describing), strict=True):
            if name in stored and (change := facts.change_from(stored[name])):
                raise InputError(
                    f"the {change} of task {name!r} changed since this run recorded it; "
                    "restore it, or start a new run"
                )
            self.facts[name] = facts
        if new:
            self.store.put(tasks=self.facts | stored)

    def close(self) -> None:
        for handle in self.handles.values():
            jobs.IN_PROCESS.pop(handle, None)

    def versions(self) -> dict[str, str]:
        return versions(self.gather([jobs.platform])[0])

    def trials(self, program: Program, tasks: Iterable[str], seeds: Sequence[int]) -> list[Trial]:
        """A trial of each task's own length for each seed."""
        return [
            Trial(ProgramContestant(program), t, seed, self.facts[t].steps)
            for t in tasks
            for seed in seeds
        ]

    def gather(self, work: Sequence[Job]) -> list[Any]:
        """The results of jobs that are not trials, in order."""
        for index, job in enumerate(work):
            self.pool.submit(index, job)
        results: dict[int, Any] = {}
        while len(results) < len(work):
            results.update(self.pool.collect())
        if lost := [each for each in results.values() if isinstance(each, Lost)]:
            raise InputError(f"the workers could not set up a task: {lost[0].reason}")
        return [results[index] for index in range(len(work))]

    def run(self, procedure: Procedure[T], stage: str) -> T:
        """Run a procedure to its end. Its trials are recorded under `stage`."""
        outcome: list[T] = []
        self._ready.append(_Waiting(procedure, outcome.append, None, 0))  # type: ignore[arg-type]
        began, done = time.monotonic(), 0
        while True:
            while self._ready:
                self._resume(self._ready.popleft())
            spent, left = duration(time.monotonic() - began), len(self._running)
            if done or left:
                waiting = f", {left} waiting" * bool(left)
                self.progress.show(f"{stage}: {done:,} runs in {spent}{waiting}")
            if outcome:
                self.progress.settle()
                return outcome[0]
            for key, result in self.pool.collect():
                trial, takers = self._running.pop(key)
                result = Result("failed") if isinstance(result, Lost) else result
                trials.record(self.store, key[0], stage, trial, result)
                done += 1
                for deliver in takers:
                    deliver(result)

    def _resume(self, waiting: _Waiting) -> None:
        try:
            wanted = waiting.procedure.send(waiting.results)
        except StopIteration as stop:
            waiting.deliver(stop.value)
            return
        waiting.results, waiting.missing = [None] * len(wanted), len(wanted)
        if not wanted:
            self._ready.append(waiting)
        for index, each in enumerate(wanted):
            deliver = partial(self._deliver, waiting, index)
            if isinstance(each, Trial):
                self._request(each, deliver)
            else:
                self._ready.append(_Waiting(each, deliver, None, 0))  # type: ignore[arg-type]

    def _deliver(self, waiting: _Waiting, index: int, result: Any) -> None:
        waiting.results[index] = result
        waiting.missing -= 1
        if not waiting.missing:
            self._ready.append(waiting)

    def _request(self, trial: Trial, deliver: Deliver) -> None:
        key = trials.key_of(trial), trial.test
        if found := trials.find(self.store, key[0], test=trial.test):
            deliver(found if trial.test else replace(found, test_loss=None, test_metric=None))
            return
        if key not in self._running:
            self._running[key] = trial, []
            self.pool.submit(key, partial(jobs.train, self.handles[trial.task], trial))
        self._running[key][1].append(deliver)

    def _introduce(self, name: str, recorded: TaskFacts | None) -> str:
        origin, task = self.tasks.get(name, recorded)
        self.handles[name] = f"{jobs.OWN}{uuid4()}" if task else name
        if task and isinstance(self.pool, LocalPool):
            jobs.IN_PROCESS[self.handles[name]] = task
        elif task:
            self.pool.share(self.handles[name], pickled(task))
        return origin
