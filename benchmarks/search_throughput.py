"""How a search scales from one worker to two, and how much of its CPU time the driver takes.

    python benchmarks/search_throughput.py

Each search is first taken past set-up and compilation, and then timed over the same children,
which do not depend on the number of workers. The driver's time covers mutating, checking, hashing
and storing, and its traffic with Ray too.
"""

import tempfile
import time
from pathlib import Path

import psutil

from optevo.api.configuring import configure, resolve
from optevo.proxy_tasks.named import TaskSet
from optevo.search.driver import evolve
from optevo.store import database as store
from optevo.workers.session import session

CHILDREN = {"default": 200, "paper": 1500}


def others_cpu():
    return sum(sum(each.cpu_times()[:2]) for each in psutil.Process().children(recursive=True))


def measure(preset, workers):
    tasks = TaskSet()
    config = resolve(configure(preset, {"budget": {"programs": CHILDREN[preset] // 10}}), tasks)
    longer = configure(config, {"budget": {"programs": CHILDREN[preset]}})
    with (
        tempfile.TemporaryDirectory() as folder,
        session(config, tasks, store.creating(Path(folder)), workers=workers) as lab,
    ):
        evolve(lab, config)
        wall, own, others = time.perf_counter(), time.process_time(), others_cpu()
        evolve(lab, longer)
        own, others = time.process_time() - own, others_cpu() - others
        return time.perf_counter() - wall, own / (own + others)


def main():
    for preset in CHILDREN:
        (one, _), (two, share) = measure(preset, 1), measure(preset, 2)
        rate = 0.9 * CHILDREN[preset] / two
        print(f"{preset}: two workers give {one / two:.2f}x one, at {rate:.1f} programs a second")
        print(f"{preset}: the driver takes {share:.1%} of the CPU time")


if __name__ == "__main__":
    main()
