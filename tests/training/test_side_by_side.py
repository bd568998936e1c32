"""The path that a GPU takes, against one trial at a time. It runs on whatever device JAX has."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest

import optevo
from optevo.dsl.engines.bytecode import FACTORIZING
from optevo.dsl.library import BUILT_IN
from optevo.errors import MachineError
from optevo.training import backend, devices
from optevo.training.contestant import ProgramContestant
from optevo.training.jax_backend import compiling, trainer
from optevo.training.outside_loading import load_outside
from optevo.training.procedure import run_together
from optevo.training.trial import Trial
from optevo.workers import jobs
from optevo.workers.bundles import Bundler
from optevo.workers.pool import LocalPool
from tests.dsl.test_export_choice import choosing_program
from tests.support.programs import random_programs

x = np.random.default_rng(0).normal(size=(96, 3)).astype(np.float32)
TASK = optevo.Task(
    "small",
    lambda key: {"kernel": jax.random.normal(key, (3, 4)), "bias": np.zeros(4, np.float32)},
    lambda w, batch: ((jax.numpy.tanh(batch @ w["kernel"] + w["bias"]) - 0.5) ** 2).mean(),
    *(x[32:], x[:32], 20, 8),
    test=x[:16],
    tensors={"kernel": "hidden"},
)
PLACES = 8


@pytest.fixture(autouse=True)
def _side_by_side(monkeypatch):
    monkeypatch.setenv("OPTEVO_SIDE_BY_SIDE", str(PLACES))


def trials_of(programs, **more):
    return [Trial(ProgramContestant(p), "small", n % 3, 20, **more) for n, p in enumerate(programs)]


def factorizes_nothing(program):
    """Those that do would double what there is to compile."""
    return not {each.op for each in program.statements} & {*FACTORIZING}


def figures(result):
    found = result.loss, result.test_loss, result.distance, result.fall, result.state
    return [result.steps, *(each or 0 for each in found), *(loss for _, loss in result.curve)]


def test_different_programs_get_what_each_gets_alone_whoever_is_beside_them():
    programs = [*map(optevo.load, BUILT_IN), *map(choosing_program, range(6))]
    programs = list(filter(factorizes_nothing, programs))
    trials = trials_of(
        [*programs, *filter(factorizes_nothing, random_programs(30, seed=2))],
        points=2,
        test=True,
        widest=True,
    )
    found = backend.train_all(TASK, trials, of_search=True)
    alone = [backend.backend_of(TASK).train(trial, traced=False) for trial in trials]
    close = [
        figures(a) == pytest.approx(figures(b), rel=1e-3) for a, b in zip(found, alone, strict=True)
    ]
    assert all(close[: len(programs)]) and np.mean(close) > 0.9  # A mutant may be chaotic.
    assert {each.status for each in found} == {"ok", "diverged"}
    assert backend.train_all(TASK, trials[::-3], of_search=True) == found[::-3]
    probes = [replace(each, probe=5, points=0) for each in trials[:3]]
    for trial, result in zip(probes, backend.train_all(TASK, probes, of_search=True), strict=True):
        expected = backend.backend_of(TASK).train(trial, traced=False)
        assert figures(result) == pytest.approx(figures(expected), rel=1e-3)


def test_rates_and_seeds_of_one_contestant_go_side_by_side():
    adam = load_outside("optax:adam")
    trials = trials_of([optevo.load("adam").with_constants(lr=lr) for lr in (0.1, 0.01, 1e30)])
    trials += [replace(x, contestant=adam.with_constants(lr=x.contestant.rule.lr)) for x in trials]
    found = backend.train_all(TASK, trials, of_search=False)
    assert [each.status for each in found] == ["ok", "ok", "diverged"] * 2
    assert [x.loss for x in found[:3]] == pytest.approx([x.loss for x in found[3:]], rel=1e-4)
    assert figures(found[3]) == pytest.approx(figures(backend.train(TASK, trials[3])), rel=1e-4)


def test_a_search_compiles_nothing_for_its_children(tmp_path):
    compiled = []
    listener = lambda event, *_, **__: compiled.append(event.endswith("backend_compile_duration"))  # noqa: E731
    small = {"search.lookahead": 16, "search.heat": False}
    options = {"tasks": TASK, "funnel": False, "workers": 0}
    run = optevo.run_search("smoke", tmp_path / "run", programs=20, overrides=small, **options)
    jax.monitoring.register_event_duration_secs_listener(listener)
    try:
        optevo.resume(run, programs=80, **options)
    finally:
        jax.monitoring.unregister_event_duration_listener(listener)
    assert run.status()["trained"] > 30 and not any(compiled)


def test_a_lack_of_memory_shrinks_the_batch_and_is_never_a_result(monkeypatch):
    def picky(loop, scorer, data, train, start, trials):
        sizes.append(len(start.loss))
        if len(start.loss) > room and trials[0].contestant.name == "sgd":
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return [optevo.Result("ok", trial.seed) for trial in trials]

    monkeypatch.setattr(trainer, "side_by_side", picky)
    trials, task, sizes, room = trials_of([optevo.load("sgd")] * 3), replace(TASK), [], 2
    assert [x.loss for x in backend.train_all(task, trials, of_search=True)] == [0, 1, 2]
    assert sizes == [8, 4, 2, 2]
    room = 0
    found = backend.train_all(task, trials_of(map(optevo.load, ["sgd", "lion"])), of_search=False)
    assert list(map(type, found)) == [MachineError, optevo.Result]


def test_procedures_that_fall_behind_catch_up_before_the_rest_go_on():
    def child(probes):
        [trial] = trials_of([optevo.load("sgd").with_constants(lr=probes)])
        for n in range(probes):
            yield [replace(trial, probe=5, widest=bool(n))]
        return (yield [trial])[0]

    rounds = []
    found = run_together([child(1), child(2)], lambda x: rounds.append(len(x)) or range(len(x)))
    assert (rounds, found) == ([2, 1, 2], [0, 1])


def test_a_worker_without_a_gpu_hands_back_the_rest_of_a_bundle(world, monkeypatch):
    monkeypatch.setattr(devices, "most_side_by_side", lambda: 0)
    pool = Bundler(LocalPool())
    pool.is_on = True
    for key, trial in enumerate(trials_of([optevo.load("sgd")] * 3)):
        pool.submit(key, partial(jobs.train, "mlp", trial))
    assert [[key for key, _ in pool.collect()] for _ in range(4)] == [[0], [1], [2], []]


def test_a_bundle_that_takes_its_worker_down_is_split_until_the_culprit_is_alone(monkeypatch):
    def deadly(work):
        if any(job.args[1].seed == 5 for job in work):
            raise MachineError("it took down 3 workers")
        return [job.args[1].seed for job in work]

    monkeypatch.setattr(jobs, "together", deadly)
    pool, [trial] = Bundler(LocalPool()), trials_of([optevo.load("sgd")])
    pool.is_on = True
    for seed in range(11):
        pool.submit(seed, partial(jobs.train, "mlp", replace(trial, seed=seed)))
    found = dict(pair for _ in range(20) for pair in pool.collect())
    assert isinstance(found.pop(5), MachineError) and found == {n: n for n in range(11) if n != 5}


def test_on_a_gpu_products_are_in_full_precision(monkeypatch):
    monkeypatch.setattr(compiling, "jax_gpu", lambda: "any")
    product = compiling.jit(lambda a: a.T @ a)
    assert "HIGHEST" in product.lower(x).as_text()
    np.testing.assert_allclose(product(x), x.T.astype(float) @ x, rtol=1e-5, atol=1e-5)


def test_no_gpus_holds_without_workers_and_a_missing_plug_in_is_named(monkeypatch, tmp_path):
    monkeypatch.delenv("OPTEVO_SIDE_BY_SIDE")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(devices, "NVIDIA", tmp_path)
    monkeypatch.setattr(devices, "entry_points", lambda group: ())
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    found = []
    for pool in (LocalPool(), LocalPool(gpus=False)):
        pool.submit(0, jobs.accelerator)
        found += pool.collect()[0][1][:2]
    assert found[0] and "optevo[cuda]" in found[1] and found[2:] == [False, ""]
