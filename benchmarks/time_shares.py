"""Where the processor time of a default search goes, and what the search finds.

    python -m benchmarks.time_shares FOLDER [SEED]

The total is that of the whole machine, which must be idle otherwise. The user's cache is used, so
a first run compiles and a later one does not.
"""

import sys
import time
from collections import Counter
from functools import partial

import psutil

import optevo
from optevo.errors import MachineError
from optevo.workers import jobs
from optevo.workers.dispatch import Dispatcher
from optevo.workers.jax_settings import prefer_defaults

KNOWN = {"adamw", "lion", "muon", "soap"}
COMPILING = "jaxpr_trace_duration", "to_mlir_module_duration", "backend_compile_duration"


def measured(job):
    """On a worker: the job's result, and what its time went to."""
    import jax

    spent, train, spans = Counter(), jobs.train, []

    def on_span(event, start, end, **_):
        if event.endswith(COMPILING):  # It takes the place of those that were nested in it.
            spans[:] = [*(each for each in spans if each[0] < start), (start, end)]

    def compiling():
        return sum(end - start for start, end in spans)

    def timed(handle, trial, *more):
        began = time.process_time() - compiling()
        result = train(handle, trial, *more)
        who = "baselines and references" if trial.contestant.name in KNOWN else "candidates"
        spent[who] += time.process_time() - compiling() - began
        return result

    if getattr(job, "func", None) is train:
        job = partial(timed, *job.args)
    jax.monitoring.register_event_time_span_listener(on_span)
    jobs.train = timed
    try:
        return job(), {**spent, "compiling": compiling()}
    finally:
        jobs.train = train
        jax.monitoring.unregister_event_time_span_listener(on_span)


def busy():
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def main(folder, seed=0):
    spent, submit, collect = Counter(), Dispatcher.submit, Dispatcher.collect

    def unwrapped(found):
        if isinstance(found, MachineError):
            return found
        spent.update(found[1])
        return found[0]

    Dispatcher.submit = lambda pool, key, job: submit(pool, key, partial(measured, job))
    Dispatcher.collect = lambda pool: [(key, unwrapped(found)) for key, found in collect(pool)]
    began, before = time.perf_counter(), busy()
    status = optevo.run_search("default", folder, seed=int(seed)).status()
    total, minutes = busy() - before, (time.perf_counter() - began) / 60
    spent["all else"] = total - spent.total()
    shares = ", ".join(f"{x / total:.0%} {name}" for name, x in spent.most_common())
    print(f"{status['proposed']} children, {minutes:.1f} minutes: {shares}")
    print(status["funnels"][-1]["verdict"])


if __name__ == "__main__":
    prefer_defaults()
    main(*sys.argv[1:])
