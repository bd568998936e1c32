"""Where the processor time of a default search goes.

    python -m benchmarks.time_shares FOLDER [SEED]

It runs in one process, with the ten minutes of evolution that two workers have in five. Run it
twice, into two folders: the first run fills the user's cache with compiled code and baselines.
"""

import sys
import time
from collections import Counter

import optevo
from optevo.workers import jobs
from optevo.workers.cores import pin
from optevo.workers.jax_settings import prefer_defaults


def main(folder, seed=0):
    pin(1)
    prefer_defaults()
    import jax

    spent, train = Counter(), jobs.train
    known = {"adamw", "lion", "muon", "soap"}

    def on_event(event, seconds, **_):
        spent["compiling"] += seconds * event.endswith(
            ("to_mlir_module_duration", "compile_duration")
        )

    def timed(handle, trial, *more):
        began = time.process_time() - spent["compiling"]
        result = train(handle, trial, *more)
        who = "baselines and references" if trial.contestant.name in known else "candidates"
        spent[who] += time.process_time() - spent["compiling"] - began
        return result

    jax.monitoring.register_event_duration_secs_listener(on_event)
    jobs.train = timed
    run = optevo.run_search("default", folder, seed=int(seed), minutes=10, workers=0)
    total = time.process_time()
    spent["all else"] = total - spent.total()
    print(
        f"{total:.0f} s:", ", ".join(f"{x / total:.0%} {name}" for name, x in spent.most_common())
    )
    print(run.status()["funnels"][-1]["verdict"])


if __name__ == "__main__":
    main(*sys.argv[1:])
