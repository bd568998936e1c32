"""The real driver and store against simulated workers.

    python benchmarks/driver_scale.py [PROGRAMS...]

First, how busy the `cluster` preset keeps each number of workers between races, on candidates that
last one second on average (log-normal, with a spread of a factor of 2). The clock is the driver's
own CPU time, plus 1 ms a job for Ray, plus the waits, which are skipped. Then the driver's time for
each program and its memory, in `paper` searches of the given lengths.
"""

import heapq
import math
import resource
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from random import Random

import optevo
from optevo.api.configuring import configure, resolve
from optevo.dsl.tensors import Tensor
from optevo.proxy_tasks.facts import TaskFacts
from optevo.proxy_tasks.named import TaskSet
from optevo.search.driver import Driver
from optevo.search.genome import from_tuned
from optevo.store import database as store
from optevo.store.search_records import Assessment, SearchRecord
from optevo.workers.lab import Lab
from optevo.workers.progress import Progress

RAY_SECONDS_PER_JOB = 0.001
TENSORS = Tensor.of_shape((196, 32)), Tensor.of_shape((32,))
WITHIN_A_HEAT = {"search.heat": False, "search.ops": ["paper", "matrix"]}
SPREAD = math.log(2)


class SimulatedPool:
    kinds = frozenset()

    def __init__(self, size):
        self.size, self.busy, self.skipped = size, [], -time.process_time()
        self.free_at, self.finishing, self.random = [0.0] * size, [], Random(0)

    def now(self):
        return time.process_time() + self.skipped

    def submit(self, key, job):
        self.skipped += RAY_SECONDS_PER_JOB
        start = max(heapq.heappop(self.free_at), self.now())
        end = start + self.random.lognormvariate(-(SPREAD**2) / 2, SPREAD)
        heapq.heappush(self.free_at, end)
        self.busy.append((start, end))
        result = Assessment("ok", job.args[1].args[0].lr, self.random.gauss(), (0.0,) * 3)
        heapq.heappush(self.finishing, (end, key, result))

    def collect(self):
        self.skipped += max(self.finishing[0][0] - self.now(), 0)
        done = [heapq.heappop(self.finishing)[1:]]
        while self.finishing and self.finishing[0][0] <= self.now():
            done.append(heapq.heappop(self.finishing)[1:])
        return done

    def utilization(self):
        """From the end of the warm start to the start of the last job."""
        first, last = self.busy[0][1], self.busy[-1][0]
        worked = sum(max(min(end, last) - max(start, first), 0) for start, end in self.busy)
        return worked / (last - first) / self.size


def search(preset, workers, programs):
    config = resolve(
        configure(preset, {"budget": {"programs": programs}} | WITHIN_A_HEAT), TaskSet()
    )
    start = optevo.parse(config.programs[config.search.warm_start[0]])
    genome = from_tuned(start, 0) if config.search.tune_start else start
    pool = SimulatedPool(workers)
    with tempfile.TemporaryDirectory() as folder, store.creating(Path(folder)) as opened:
        lab = Lab(pool, opened, TaskSet(), Progress())
        lab.facts = defaultdict(lambda: TaskFacts("mlp", "", 1, 1, TENSORS, 1, 1, "", "", ""))
        Driver(lab, config, SearchRecord(False, starts=[str(genome)])).run()
    return pool


def main():
    for workers in (256, 512, 1024):
        print(f"{workers} workers: {search('cluster', workers, 15_000).utilization():.0%} busy")
    for programs in map(int, sys.argv[1:] or ("300_000", "3_000_000")):
        began = time.process_time()
        search("paper", 16, programs)
        each = (time.process_time() - began) / programs
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        print(f"{programs:,} programs: {each * 1e3:.2f} ms each, {peak:.0f} MB at most")


if __name__ == "__main__":
    main()
