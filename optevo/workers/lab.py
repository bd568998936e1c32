"""Runs procedures: hands their trials to the workers, and keeps every result in the store."""

import time
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from hashlib import sha256
from typing import Any, cast
from uuid import uuid4

from optevo.dsl.library import BUILT_IN
from optevo.errors import InputError, MachineError
from optevo.proxy_tasks.facts import TaskFacts
from optevo.proxy_tasks.named import TaskSet
from optevo.proxy_tasks.user_code import pickled
from optevo.store import trials
from optevo.store.shared_trials import SharedTrials, own_code
from optevo.store.tables import RunRecord, Store
from optevo.store.versions import versions
from optevo.training.contestant import Contestant
from optevo.training.outside import OutsideContestant
from optevo.training.outside_loading import admitted
from optevo.training.procedure import Deliver, Procedure, Scheduler, first_failure
from optevo.training.result import Result
from optevo.training.trial import Trial
from optevo.workers import jobs
from optevo.workers.bundles import Bundler
from optevo.workers.cache import Cache
from optevo.workers.firsts import Firsts
from optevo.workers.pool import Job, LocalPool, Pool
from optevo.workers.progress import Progress, duration


class Lab:
    """The workers, the store and the tasks of one command."""

    def __init__(self, pool: Pool, store: Store, tasks: TaskSet, progress: Progress) -> None:
        self.pool, self.store, self.tasks, self.progress = Bundler(pool), store, tasks, progress
        self.cache, self._shared_kind = Cache(self.pool), ""
        self.facts: dict[str, TaskFacts] = {}
        self.handles: dict[str, str] = {}
        self._optimizers: dict[tuple[str, str], str] = {}
        self._shared, self._shared_names = SharedTrials(), {*BUILT_IN}
        self._contexts: dict[str, str | None] = {}
        self._stage, self._kinds = "", set[str]()
        self._scheduler = Scheduler(self._request)
        self._running: dict[Hashable, Trial] = {}
        self._firsts = Firsts()

    def prepare(self, names: Iterable[str], origins: Mapping[str, str] | None = None) -> None:
        """Make tasks ready for use, and record what they are.

        A task that is not what this store recorded is refused, since its results would mix.
        `origins` is for the message about a task that the user has yet to name.
        """
        stored = {each.name: each for each in self.store.all(TaskFacts)}
        origins = origins or {name: each.origin for name, each in stored.items()}
        new = [name for name in dict.fromkeys(names) if name not in self.facts]
        describing = [self._introduce(name, origins.get(name)) for name in new]
        for facts in self.gather(describing):
            if facts.name not in stored:
                self.store.add(facts)
            elif change := facts.change_from(stored[facts.name]):
                raise InputError(
                    f"the {change} of task {facts.name!r} changed since this run recorded it; "
                    "restore it, or start a new run"
                )
            self.facts[facts.name] = facts
            if facts.library != "jax":
                self.pool.apart.add(self.handles[facts.name])
        if not self._shared_kind and any(self.facts[name].library == "jax" for name in new):
            [(self.pool.is_on, advice, self._shared_kind)] = self.gather([jobs.accelerator])
            if advice:
                self.progress.say(advice)
        if self._shared.is_on and self._shared_names:
            contexts = [partial(jobs.context, self.handles[name]) for name in new]
            self._contexts |= zip(new, self.gather(contexts), strict=True)
        if (run := self.store.one(RunRecord)) and self.tasks.origins.items() - run.origins.items():
            self.store.put(replace(run, origins=run.origins | self.tasks.origins))

    def admit(
        self, contestants: Iterable[Contestant], tasks: Iterable[str], *, changed: bool = False
    ) -> list[str]:
        """Refuse an outside optimizer that the user has not named, or that does not fit a task.

        One whose code has changed is refused too, unless `changed` allows it. Gives their names.
        """
        outside = {(x.spec, x.code): x for x in contestants if isinstance(x, OutsideContestant)}
        differing, facts = [], [self.facts[task] for task in tasks]
        for key, each in outside.items():
            given = admitted(each, self.tasks, facts, changed=changed)
            differing += [each.spec] * (given.code != each.code)
            if key not in self._optimizers:
                self._optimizers[key] = self._sent(given.make, each.spec)
        return differing

    def note_processors(self) -> None:
        """Record the kinds that have worked on this run, and say so when they become mixed."""
        if self.pool.kinds - self._kinds and (run := self.store.one(RunRecord)):
            self._kinds = self.pool.kinds | {*run.processors}
            self.store.put(replace(run, processors=sorted(self._kinds)))
            if len(self._kinds) > 1:
                self.progress.say(
                    f"this run's workers are of mixed kinds ({', '.join(sorted(self._kinds))}), "
                    "which round differently, so it will not repeat to the last bit"
                )

    def share(self, names: Iterable[str] | None) -> None:
        """Keep their trials in the user's cache too, as the built-ins' are. None keeps nobody's."""
        self._shared_names = set() if names is None else self._shared_names | {*names}

    def close(self) -> None:
        self._shared.close()
        for handle in (*self.handles.values(), *self._optimizers.values()):
            jobs.IN_PROCESS.pop(handle, None)

    def versions(self) -> dict[str, str]:
        return versions(self.gather([jobs.platform])[0])

    def gather(self, work: Sequence[Job], purpose: str = "set up a task") -> list[Any]:
        """The results of jobs that are not trials, in order."""
        for index, job in enumerate(work):
            self.pool.submit(index, job)
        results: dict[int, Any] = {}
        while len(results) < len(work):
            results.update(self.pool.collect())
        if lost := first_failure(results.values()):
            raise MachineError(f"the workers could not {purpose}: {lost}")
        return [results[index] for index in range(len(work))]

    def run[T](self, procedure: Procedure[T], stage: str) -> T:
        """Run a procedure to its end. Its trials are recorded under `stage`."""
        outcome: list[Any] = []
        self._stage = stage
        self._scheduler.start(procedure, outcome.append)
        began, done = time.monotonic(), 0
        while True:
            self._scheduler.advance()
            while self.cache.running < self.pool.capacity and (held := self._firsts.any_held()):
                self._request(*held, at_once=True)
            if self._scheduler.ready:
                continue
            spent, left = duration(time.monotonic() - began), self.cache.running
            if done or left:
                waiting = f", {left} waiting" * bool(left)
                self.progress.show(f"{stage}: {done:,} runs in {spent}{waiting}")
            if outcome:
                self.progress.settle()
                self.note_processors()
                if lost := first_failure(outcome):
                    raise lost
                return cast(T, outcome[0])
            freed = []
            for key, result in self.cache.collect():
                trial, done = self._running.pop(key), done + 1
                freed += self._firsts.ended(trial)
                if isinstance(result, MachineError):
                    result.args = (f"a run of {trial.contestant.name} on {trial.task}: {result}",)
                else:
                    trials.record(self.store, stage, trial, result)
                    self.cache.release(key)
                    self.note_processors()
                    if self.pool.kinds <= {self._shared_kind} and (
                        shared := self._shared_key(trial)
                    ):
                        self._shared.keep(shared, result)
            for held in freed:
                self._request(*held)

    def _request(self, trial: Trial, deliver: Deliver, *, at_once: bool = False) -> None:
        key = trial.key, trial.test
        if not (answer := self.cache.find(key, partial(self._stored, trial))):
            if not at_once and self._firsts.holds(trial, deliver):
                return
            self._running[key] = trial
            job = partial(jobs.train, self.handles[trial.task], trial)
            if isinstance(outside := trial.contestant, OutsideContestant):
                job = partial(job, self._optimizers[outside.spec, outside.code])
            answer = self.cache.start(key, job)
        if answer.result:
            deliver(answer.result)
        else:
            answer.takers.append(deliver)

    def _stored(self, trial: Trial) -> Result | None:
        """What the user's cache has is copied into the run, which must replay without it."""
        found = trials.find(self.store, trial)
        if not found and (key := self._shared_key(trial)) and (found := self._shared.find(key)):
            trials.record(self.store, self._stage, trial, found)
            self.pool.kinds.add(self._shared_kind)
        return found

    def _shared_key(self, trial: Trial) -> str | None:
        if trial.contestant.name not in self._shared_names or not self._contexts.get(trial.task):
            return None
        if isinstance(trial.contestant, OutsideContestant):  # Its digest does not see all it does.
            return None
        facts = replace(self.facts[trial.task], origin="")
        parts = trial.key, trial.test, facts, self._contexts[trial.task], own_code()
        return sha256(repr(parts).encode()).hexdigest()[:32]

    def _introduce(self, name: str, recorded: str | None) -> Job:
        origin, task = self.tasks.get(name, recorded)
        self.handles[name] = self._sent(task, task.label) if task else name
        return partial(jobs.describe, self.handles[name], name, origin)

    def _sent(self, value: Any, label: str) -> str:
        """The handle by which jobs find something of the user's."""
        handle = f"{jobs.OWN}{uuid4()}"
        if isinstance(self.pool.inner, LocalPool):
            jobs.IN_PROCESS[handle] = value
        else:
            self.pool.share(handle, pickled(value, label))
        return handle
