"""The search's model of a step's time, beside measured times.

    python -m benchmarks.cost_model

Both are a whole training step's time over AdamW's. None of these pairs was used to set the model's
four prices.
"""

import math
from statistics import fmean, median

import optevo
from optevo.training.contestant import ProgramContestant
from optevo.training.trial import Trial
from optevo.workers import jobs
from optevo.workers.jax_settings import prefer_defaults

PAIRS = {
    "vit-10x": ["mars", "normuon", "kl_shampoo", "lynx"],
    "vit-100x": ["muon", "soap", "lynx"],
    "batch-100x": ["muon", "soap", "lynx"],
    "cnn-100x": ["muon", "lynx"],
    "words-10x": ["lion", "muon", "lynx"],
}


def main():
    prefer_defaults()
    errors = []
    print("task | rule | modelled | measured")
    for task, names in PAIRS.items():
        facts = jobs.describe(task, task, task)
        for rule in map(optevo.load, names):
            trial = Trial(ProgramContestant(rule), task, 0, facts.steps, probe=facts.steps, timed=1)
            modelled, measured = facts.slowdown(rule), median(jobs.train(task, trial).times)
            errors.append(abs(math.log(modelled / measured)))
            print(task, rule.name, f"{modelled:.2f}x", f"{measured:.2f}x", sep=" | ", flush=True)
    print(
        f"off by {math.expm1(fmean(errors)):.0%} on average, {math.expm1(max(errors)):.0%} at most"
    )


if __name__ == "__main__":
    main()
