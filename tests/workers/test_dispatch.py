"""The dispatcher's policy, against simulated workers on a simulated clock."""

import heapq
import itertools
import math
import random
from collections import deque
from dataclasses import dataclass

import pytest

from optevo.errors import InputError, MachineError
from optevo.workers.dispatch import Died, Dispatcher, Raised, Returned

LATENCY = 0.0004


@dataclass(eq=False)
class Work:
    seconds: float
    kills: bool = False
    error: Exception | None = None
    runs: int = 0


class SimulatedWorkers:
    """Workers that take `Work.seconds` over a job, and `LATENCY` over a message each way."""

    def __init__(self, count, *, broken=False):
        self.count, self.broken, self.now = count, broken, 0.0
        self.inbox, self.running, self.dead = {}, set(), set()
        self.unanswered, self.withdrawn = {}, set()
        self.events, self.replies, self.ids = [], [], itertools.count()

    def after(self, seconds, action, *args):
        heapq.heappush(self.events, (self.now + seconds, next(self.ids), action, args))

    def grow(self):
        new = [next(self.ids) for _ in range(self.count - len(self.inbox))]
        self.inbox |= {worker: deque() for worker in new}
        self.dead |= set(new if self.broken else ())
        return new

    def stop(self, worker):
        del self.inbox[worker]
        self.dead.add(worker)
        self.unanswered = {call: to for call, to in self.unanswered.items() if to != worker}

    def send(self, worker, job):
        call = next(self.ids)
        self.unanswered[call] = worker
        self.after(LATENCY, self.arrive, worker, call, job if isinstance(job, Work) else Work(0))
        return call

    def withdraw(self, call):
        self.after(LATENCY, self.withdrawn.add, call)

    def wait(self, seconds):
        deadline = self.now + seconds
        while self.events and self.events[0][0] <= (self.now if self.replies else deadline):
            time, _, action, args = heapq.heappop(self.events)
            self.now = max(self.now, time)
            action(*args)
        self.now = self.now if self.replies else deadline
        replies, self.replies = self.replies, []
        return replies

    def arrive(self, worker, call, work):
        if worker in self.dead:
            self.kill(worker)
            return
        self.inbox[worker].append((call, work))
        if worker not in self.running:
            self.begin(worker)

    def begin(self, worker):
        call, work = self.inbox[worker].popleft()
        work = Work(0, error=RuntimeError("withdrawn")) if call in self.withdrawn else work
        work.runs += 1
        self.running.add(worker)
        self.after(work.seconds, self.end, worker, call, work)

    def end(self, worker, call, work):
        if work.kills or worker in self.dead:
            self.kill(worker)
            return
        reply = Raised(work.error) if work.error else Returned(work, work.seconds)
        self.after(LATENCY, self.answer, call, reply)
        self.running.remove(worker)
        if self.inbox[worker]:
            self.begin(worker)

    def kill(self, worker):
        """Replies that are on their way die with the worker."""
        self.dead.add(worker)
        for call in [call for call, to in self.unanswered.items() if to == worker]:
            self.answer(call, Died("killed"))

    def answer(self, call, reply):
        if self.unanswered.pop(call, None) is not None:
            self.replies.append((call, reply))


def simulate(workers, job_timeout=None, **options):
    actors = SimulatedWorkers(workers, **options)
    pool = Dispatcher(actors, job_timeout, lambda: actors.now)
    pool.start(everyone=True)
    return actors, pool


def run(pool, jobs):
    for key, job in enumerate(jobs):
        pool.submit(key, job)
    results = []
    while len(results) < len(jobs):
        results += pool.collect()
    assert sorted(key for key, _ in results) == list(range(len(jobs)))
    return dict(results)


@pytest.mark.parametrize(
    ("workers", "lengths", "count"),
    [(2, [0.003], 2000), (2, [0.008, 0.08], 500), (256, [0.3, 1.0, 1.7], 6000)],
)
def test_workers_are_kept_busy(workers, lengths, count):
    actors, pool = simulate(workers)
    jobs = [Work(seconds) for seconds in random.Random(0).choices(lengths, k=count)]
    run(pool, jobs)
    assert sum(job.seconds for job in jobs) / (workers * actors.now) > 0.95


def test_one_worker_runs_jobs_in_order():
    _, pool = simulate(1)
    jobs = [Work(0.003) for _ in range(100)] + [Work(5), Work(0.003), Work(0.003)]
    assert list(run(pool, jobs)) == list(range(len(jobs)))


@pytest.mark.parametrize("count", [8, 2000])
def test_no_job_stays_behind_a_long_one(count):
    _, pool = simulate(2)
    run(pool, [Work(0.003) for _ in range(100)])
    jobs = [Work(60)] + [Work(0.003) for _ in range(count)]
    order = list(run(pool, jobs))
    assert order[-1] == 0
    assert all(position - key < 100 for position, key in enumerate(order[:-1]))
    assert all(job.runs == 1 for job in jobs)


@pytest.mark.parametrize("seed", range(60))
def test_exactly_the_jobs_that_kill_or_hang_are_lost(seed):
    rng = random.Random(seed)
    _, pool = simulate(rng.randint(1, 6), job_timeout=10)
    lengths = rng.choices([0, 0.003, 0.08, 2, math.inf], [30, 100, 5, 1, 2], k=200)
    jobs = [Work(seconds, kills=rng.random() < 0.03) for seconds in lengths]
    for key, result in run(pool, jobs).items():
        if jobs[key].kills or jobs[key].seconds == math.inf:
            assert isinstance(result, MachineError)
            assert 2 <= jobs[key].runs <= 4
        else:
            assert result is jobs[key]


def test_a_job_is_not_blamed_for_workers_that_were_dead_already():
    actors, pool = simulate(8)
    actors.dead |= set(actors.inbox)
    job = Work(1)
    assert run(pool, [job]) == {0: job}


def test_waiting_in_the_queue_does_not_count_towards_the_timeout():
    _, pool = simulate(1, job_timeout=1)
    jobs = [Work(0.003) for _ in range(100)] + [Work(0.9) for _ in range(5)]
    assert list(run(pool, jobs).values()) == jobs
    assert all(job.runs == 1 for job in jobs)


def test_an_exception_costs_no_other_result():
    _, pool = simulate(2)
    pool.submit("bad", Work(1, error=InputError("no good")))
    pool.submit("good", good := Work(1))
    with pytest.raises(InputError, match="no good"):
        while True:
            assert pool.collect() == []
    assert pool.collect() == [("good", good)]


def test_size_follows_the_workers():
    actors, pool = simulate(2)
    actors.count = 5
    run(pool, [Work(3)])
    assert pool.size == 5
    actors.count = 1
    actors.dead |= set(list(actors.inbox)[1:])
    run(pool, [Work(1) for _ in range(5)])
    assert pool.size == 1


def test_collect_returns_soon_when_nothing_has_finished():
    actors, pool = simulate(1)
    pool.submit(0, Work(100))
    start = actors.now
    assert pool.collect() == []
    assert 0.1 < actors.now - start <= 0.25


@pytest.mark.parametrize("workers", [1, 7])
def test_workers_that_cannot_start_are_reported(workers):
    with pytest.raises(InputError, match="no worker could start: killed"):
        simulate(workers, broken=True)


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_every_job_is_answered_once_where_withdrawing_has_no_effect(workers):
    actors, pool = simulate(workers)
    actors.withdraw = lambda call: None
    lengths = random.Random(0).choices([0.003, 0.4, 1.0], [12, 1, 1], k=600)
    jobs, answered = [Work(seconds) for seconds in lengths], []
    for key, job in enumerate(jobs):  # A few at a time, as a search does.
        pool.submit(key, job)
        while key - len(answered) > 4 or (key == len(jobs) - 1 and len(answered) <= key):
            answered += [key for key, _ in pool.collect()]
            assert actors.now < 2 * sum(lengths)
    assert sorted(answered) == list(range(len(jobs)))
    assert max(job.runs for job in jobs) <= 2
