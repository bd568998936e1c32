"""The search beside PyGlove's regularized evolution, which compiles each candidate.

    pip install pyglove
    python -m benchmarks.peer [SECONDS [SEED...]]

Both start from the same tuned AdamW, on one core, with the same population, tournament, mutations
and runs of `mlp`. Neither borrows from other optimizers, and neither finds compiled code in a
cache. The figure is the peer's time to its best fitness, over our time to as good a fitness.
"""

import os
import sys
import tempfile
import time
from random import Random

import pyglove as pg

import optevo
from optevo.dsl.analysis.prune import prune
from optevo.dsl.parsing.parser import restore
from optevo.proxy_tasks.facts import TaskFacts
from optevo.search.assessment import Assessor
from optevo.search.fitness import gain_of
from optevo.search.mutator import mutate
from optevo.search.objective import Objective
from optevo.search.space import Space
from optevo.store.search_records import SearchRecord
from optevo.workers.cores import pin
from optevo.workers.jax_settings import prefer_defaults

JOB = {"tasks": ["mlp"], "seeds": 2, "objective": "steps", "heat": False, "timed_on": []}


def ours(folder, seed, seconds):
    """The run, and when it reached each fitness. That includes compiling its interpreter."""
    import jax

    jax.clear_caches()
    overrides = {f"search.{key}": value for key, value in JOB.items()}
    options = {"seed": seed, "overrides": overrides, "funnel": False, "workers": 0}
    run = optevo.run_search("unaided", folder, programs=1, **options)
    optevo.resume(run, minutes=(run.totals.elapsed + seconds) / 60, workers=0)
    return run, [(each["seconds"], each["fitness"]) for each in run.programs() if each["fitness"]]


def theirs(run, seed, seconds):
    from optevo.proxy_tasks.builtin import build
    from optevo.training.backend import backend_of

    [record], search, random = run.records(SearchRecord), run.config.search, Random(seed)
    objective = Objective.of(search, {each.name: each for each in run.records(TaskFacts)})
    space = Space.of(run.config, objective, [restore(record.starts[0])])
    assessor, trainer = Assessor(search, record.terms, objective), backend_of(build("mlp"))

    class Rule(pg.hyper.CustomHyper):
        def custom_decode(self, dna):
            return dna.value

        def random_dna(self, *_, **__):
            return pg.DNA(
                mutate(restore(record.starts[0]), random, space, search.mutations)[1].stored
            )

    class Mutator(pg.evolution.Mutator):
        def mutate(self, dna):
            return pg.DNA(mutate(restore(dna.value), random, space, search.mutations)[1].stored)

    algorithm = pg.evolution.regularized_evolution(
        Mutator(), search.population, search.tournament, seed
    )
    began, line = time.perf_counter(), []
    for text, feedback in pg.sample(Rule(), algorithm):
        program = prune(restore(text))
        losses = [
            trainer.train(assessor.trial(x, program, 1), traced=True).loss for x in record.terms
        ]
        gain = sum(
            x.weight * gain_of(x, loss) for x, loss in zip(record.terms, losses, strict=True)
        )
        feedback(fitness := max(gain - objective.penalty(program), -99))
        line.append((time.perf_counter() - began, fitness))
        if line[-1][0] > seconds:
            break
    return line


def main(seconds=120, *seeds):
    pin(1)
    os.environ |= {"JAX_ENABLE_COMPILATION_CACHE": "false", "OPTEVO_CACHE": "off"}
    prefer_defaults()
    for seed in seeds or range(3):
        with tempfile.TemporaryDirectory() as folder:
            run, own = ours(folder, seed, seconds / 8)
            peer, totals = theirs(run, seed, seconds), run.totals
        then, best = max(peer, key=lambda each: (each[1], -each[0]))
        now = next((at for at, fitness in own if fitness >= best), None)
        ratio = f"we took {now:.0f} s, which is {then / now:.1f}x" if now else "we did not reach it"
        print(
            f"seed {seed}: the peer's best of {len(peer)} was {best:+.2f} at {then:.0f} s; {ratio}."
        )
        print(f"  Ours of {totals.proposed} was {totals.best_fitness:+.2f} by {own[-1][0]:.0f} s.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
