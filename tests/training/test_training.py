"""The training loop: what it compiles, when it gives up, and that it trains as optax would."""

import math
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import optevo
from optevo.dsl.library import BUILT_IN, built_in
from optevo.dsl.ops import OP_SETS
from optevo.training import backend
from optevo.training.backend import backend_of
from optevo.training.contestant import ProgramContestant
from optevo.training.outside_loading import load_outside
from optevo.training.procedure import run_in_turn
from optevo.training.setting import Setting
from optevo.training.trial import Trial
from optevo.training.tuning import Tuner
from tests.support.engines import quick_jit, train_on
from tests.support.programs import case, random_programs, rule

RNG = np.random.default_rng(0)
X = RNG.standard_normal((192, 8), np.float32)
Y = np.argmax(X[:, :4], axis=1).astype(np.int32)
PIXELS = np.tile(0.5 + np.tanh(X) / 2, 8)
START = {
    "hidden": RNG.standard_normal((64, 64), np.float32) / 8,
    "bias": np.zeros(64, np.float32),
    "out": RNG.standard_normal((64, 4), np.float32) / 8,
}
ADAMW = built_in("adamw").with_constants(lr=0.02, weight_decay=0.1)


def cross_entropy(parameters, batch):
    hidden = jax.nn.relu(batch[0] @ parameters["hidden"] + parameters["bias"])
    logits = hidden @ parameters["out"]
    return optax.softmax_cross_entropy_with_integer_labels(logits, batch[1]).mean()


def with_dropout_and_state(parameters, x, *, key, training, state):
    """Counts its training calls, and adds a thousandth of that to the validation loss."""
    if not training:
        return jnp.mean((x @ parameters - x[:, 0]) ** 2) + state / 1000, state
    kept = jax.random.bernoulli(key, 0.5, (len(x),))
    return jnp.mean((2 * kept * (x @ parameters) - x[:, 0]) ** 2), state + 1


# A fixed start and a batch of all the data let a plain optax loop repeat a run.
MLP = optevo.Task(
    "mlp",
    lambda key: START,
    cross_entropy,
    train=(PIXELS[:128], Y[:128]),
    validation=(PIXELS[128:], Y[128:]),
    batch_size=128,
    schedule="linear",
)
STATEFUL = replace(
    MLP,
    name="stateful",
    init=lambda key: jnp.zeros(8),
    init_state=lambda key: jnp.zeros(()),
    loss=with_dropout_and_state,
    train=X[:128],
    validation=X[128:],
    batch_size=32,
)
HALTING = replace(MLP, name="halting", steps=40, schedule=lambda count: 1.0 * (count < 20))


@contextmanager
def compilations():
    found = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            found.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield found
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_a_new_program_constant_seed_or_length_compiles_nothing():
    train = partial(train_on, MLP, traced=False)
    optevo.evaluate([ADAMW], MLP)
    train(built_in("muon"), 0)  # One more interpreter, for all that choose.
    with_factors = ("shampoo", "soap", "kl_shampoo", "lynx", "pride")
    programs = [built_in(name) for name in BUILT_IN if name not in with_factors]
    programs += [*random_programs(40, 0, OP_SETS["paper"]), ADAMW.with_constants(lr=0.1, b1=0.5)]
    with compilations() as found:
        results = [train(each, n, steps=20 + n, points=n % 3) for n, each in enumerate(programs)]
        train(ADAMW, 99, probe=5)
        optevo.evaluate(["lion"], MLP, seed=7)
    assert found == []
    assert {result.status for result in results} == {"ok", "diverged"}


@pytest.mark.parametrize("traced", [False, True])
def test_schedule_free_is_scored_at_its_average_as_in_optax(traced):
    ours = built_in("schedule_free_adamw").with_constants(lr=0.02, weight_decay=0.1)
    settings = {"lr": 0.02, "weight_decay": 0.1}
    theirs = load_outside("optax:contrib.schedule_free_adamw").with_constants(**settings)
    # The same rule with a slot of another name is scored at the weights that it trains.
    unnamed = optevo.parse(str(ours).replace("eval_weights", "average"))
    wanted = backend_of(MLP).train(Trial(theirs, MLP.name, 0, 15)).loss
    assert train_on(MLP, ours, steps=15, traced=traced).loss == pytest.approx(wanted, rel=1e-5)
    assert train_on(MLP, unnamed, steps=15).loss != pytest.approx(wanted, rel=1e-3)


def test_evaluation_weights_that_blow_up_end_the_run():
    program = rule("g * lr, w * exp(step * 2)", "eval_weights, step, lr=0.1")
    result = train_on(MLP, program, steps=64)
    assert (result.status, result.steps) == ("diverged", 16)


@pytest.mark.parametrize("traced", [False, True])
def test_progress_and_roles_come_from_the_run_and_its_task(traced):
    timed = rule("g * is_head(w) * (progress < 0.1) * 0.5", "progress")
    counted = rule("g * (columns(w) == 4) * (step <= 20) * 0.5", "step")
    wanted = train_on(MLP, counted, steps=200).loss
    assert train_on(MLP, timed, steps=200, traced=traced).loss == pytest.approx(wanted, rel=1e-5)
    assert train_on(MLP, timed, steps=210, traced=traced).loss != pytest.approx(wanted, rel=1e-5)


def test_kronecker_programs_share_one_more_interpreter():
    train = partial(train_on, MLP)
    train(ADAMW, 0)
    with compilations() as first:
        assert train(built_in("shampoo").with_constants(lr=0.01), 0, steps=30).loss < 1
    with compilations() as second:
        train(rule("precondition(g, left_gram(w), right_gram(w)) * lr", "lr=0.1"), 1)
    assert (sum("advance" in name for name in first), second) == (1, [])


def test_huge_programs_share_one_more_interpreter():
    huge = [rule(" + ".join(f"sin(g + {n})" for n in range(size))) for size in (300, 400)]
    usual, first, second = (
        backend_of(MLP).engine(ProgramContestant(each))[0] for each in (ADAMW, *huge)
    )
    assert usual != first == second


def test_a_traced_program_is_compiled_once_for_all_its_constants():
    train_on(MLP, ADAMW, 0, traced=True)
    with compilations() as found:
        result = train_on(MLP, ADAMW.with_constants(lr=0.1, b2=0.9), 1, steps=9, traced=True)
    assert (result.status, result.steps, found) == ("ok", 9, [])


@quick_jit
def optax_loss_after(steps):
    adamw = optax.adamw(optax.linear_schedule(0.02, 0.0, 50), weight_decay=0.1)

    def step(_, carry):
        parameters, state = carry
        gradient = jax.grad(cross_entropy)(parameters, MLP.train)
        update, state = adamw.update(gradient, state, parameters)
        return optax.apply_updates(parameters, update), state

    parameters, _ = jax.lax.fori_loop(0, steps, step, (START, adamw.init(START)))
    return cross_entropy(parameters, MLP.validation)


@pytest.mark.parametrize("traced", [False, True])
def test_equals_a_plain_optax_loop(traced):
    wanted = [(steps, optax_loss_after(steps)) for steps in (25, 50)]
    result = train_on(MLP, ADAMW, 0, steps=50, points=2, traced=traced)
    np.testing.assert_allclose(result.curve, wanted, rtol=1e-3)
    assert (result.status, result.steps, result.loss) == ("ok", 50, result.curve[-1][1])


@pytest.mark.parametrize(
    ("program", "most_steps"),
    [(case("blow-up"), 48), (rule("w - 50"), 300), (rule("log(g * 0)"), 16), (rule("-w"), 32)],
    ids=["blow-up", "equal weights", "not finite", "doubling"],
)
def test_a_run_that_blows_up_is_diverged(program, most_steps):
    [result] = optevo.evaluate([program], MLP)
    assert (result.status, result.loss) == ("diverged", math.inf)
    assert result.steps <= most_steps


def test_equal_weights_of_any_size_never_score_better_than_a_guess():
    fooled = jax.tree.map(lambda leaf: np.full_like(leaf, 1e4), START)
    assert quick_jit(cross_entropy)(fooled, MLP.validation) < 0.7 * math.log(4)
    for size in np.geomspace(1, 1e7, 60):
        assert train_on(MLP, rule(f"w - {size}"), 0, steps=3).loss > 0.99 * math.log(4)


def test_a_rule_that_does_nothing_is_not_diverged():
    [result] = optevo.evaluate([rule("0")], MLP)
    assert result.loss == pytest.approx(quick_jit(cross_entropy)(START, MLP.validation))


def test_dropout_and_state_are_used_in_training_only():
    result = train_on(STATEFUL, ADAMW.with_constants(weight_decay=0), 0)
    # Dropping half of the outputs halves the best weight, which leaves a quarter of the variance.
    assert result.loss - 300 / 1000 == pytest.approx(np.mean(X[128:, 0] ** 2) / 4, abs=0.04)


def test_a_run_depends_on_its_seed_and_not_on_its_engine_or_its_pauses():
    train = partial(train_on, STATEFUL)
    loss = train(ADAMW, 0).loss
    assert train(ADAMW, 0, points=7).loss == loss != train(ADAMW, 1).loss
    assert train(ADAMW, 0, traced=True).loss == pytest.approx(loss, rel=1e-4)


def test_any_contestant_is_tuned_and_trained_as_a_program_is():
    def tuned(contestant):
        tuner, on_task = Tuner(contestant, MLP.name, [0], 20), partial(backend.train, MLP)
        best = run_in_turn(tuner.rate(Setting(), 4), on_task)
        return best.scale, run_in_turn(tuner.losses(best), on_task)[0]

    assert tuned(load_outside("optax:adamw")) == pytest.approx(
        tuned(ProgramContestant(built_in("adamw"))), 0.01
    )


@pytest.mark.parametrize("error", [MemoryError(), jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED")])
def test_a_lack_of_memory_is_no_result(error, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr(backend_of(MLP), "_begin", fail)
    with pytest.raises(optevo.MachineError, match="out of memory"):
        optevo.evaluate([ADAMW], MLP)


@pytest.mark.parametrize("steps", [20, 80])
def test_a_schedule_of_ones_own_stretches_with_the_run(steps):
    sgd = built_in("sgd").with_constants(lr=0.002)
    own = train_on(HALTING, sgd, steps=steps, points=4).curve
    assert own[0][1] > own[1][1] == own[3][1]


def test_a_step_is_timed_beside_adamws_in_turns(monkeypatch):
    order, costs = [], {"adamw": 1.0, "lion": 0.5}

    def under_rising_load(trial):
        order.append(trial.contestant.name)
        return optevo.Result("ok", steps=9, seconds=costs[order[-1]] * ((len(order) + 1) // 2))

    monkeypatch.setattr(backend_of(MLP), "train", under_rising_load)
    trial = Trial(ProgramContestant(built_in("lion")), MLP.name, 0, 50, probe=9, timed=3)
    assert backend.train(MLP, trial).times == (0.5,) * 3
