"""Tuning, on made-up loss surfaces whose best point is known."""

import math

import numpy as np
import pytest

from optevo.dsl.algebra.numeric import updates
from optevo.dsl.algebra.scenarios import realistic_scenario
from optevo.dsl.library import BUILT_IN, built_in
from optevo.dsl.parsing.parser import parse
from optevo.dsl.rewrite import SCALE
from optevo.training.contestant import ProgramContestant
from optevo.training.procedure import run_in_turn
from optevo.training.result import Result
from optevo.training.setting import Setting
from optevo.training.trial import Purpose, Trial
from optevo.training.tuning import WIDENINGS, Tuner
from tests.support.made_up import decay_of, rate_of

STEPS = 100
ADAMW, LION, SGD = map(built_in, ("adamw", "lion", "sgd"))
ODD = {
    "ignores lr": "def train(w, g):\n    return sign(g) * 0.01",
    "root of lr": "def train(w, g, lr=0.01):\n    return g * sqrt(lr)",
    "clips by lr": "def train(w, g, lr):\n    return clip(g, lr * 0.001)",
    "negative lr": "def train(w, g, lr=-0.01):\n    return -g * lr",
    "own decay": "def train(w, g, lr=0.1, *, weight_decay=0.1):\n"
    "    return tanh(g * lr) + w * weight_decay * lr",
}


def bowl(rate=1e-2, decay=0.0):
    def loss(trial):
        off = math.log2(rate_of(trial) / rate) ** 2
        return 1 + 0.01 * off + 0.01 * math.log((decay_of(trial) + 0.01) / (decay + 0.01)) ** 2

    return loss


def tuned(program, surface, start=None, **options):
    """The best trial, and the distinct ones that were run."""
    tuner, asked = Tuner(ProgramContestant(program), "task", [0], STEPS), {}

    def train(trial):
        loss = asked[trial] = surface(trial)
        return Result("ok" if loss < math.inf else "diverged", loss)

    best = run_in_turn(tuner.tune(start or Setting(), wide=not start, **options), train)
    return Trial(tuner.at(best), "task", 0, STEPS), list(asked)


def applied(setting, program, steps):
    return ProgramContestant(program).with_setting(setting, steps).rule


def within(value, target, factor):
    return target / factor <= value <= target * factor


def test_programs_in_the_same_position_get_the_same_grid():
    def grid(program):
        _, asked = tuned(program, bowl(program.lr * 5, 1.0))
        return np.array([(rate_of(each) / program.lr, decay_of(each)) for each in asked])

    for name in ("lion", "sgd", "muon", "lamb"):
        np.testing.assert_allclose(grid(built_in(name)), grid(ADAMW), rtol=0.02)


@pytest.mark.parametrize("orders", [-9, -6, -3, 0, 3, 6, 9])
def test_a_default_rate_may_be_wrong_by_many_orders(orders):
    def surface(trial):
        """Flat where no weight moves, then a valley, then a dead network, then divergence."""
        off = math.log10(rate_of(trial) / 1e-2)
        if off > 4.5:
            return math.inf
        if off > 1.5:
            return 2.3 + 0.01 * math.sin(1e3 * off)
        return min(0.5 + 0.1 * off**2, 2.4)

    for offset in (1, 2, 5):
        best, _ = tuned(ADAMW.with_constants(lr=offset * 10.0 ** (orders - 2)), surface)
        assert within(rate_of(best), 1e-2, 2**0.25 * 1.01)


def test_a_default_rate_of_zero_is_tuned_too():
    best, _ = tuned(SGD.with_constants(lr=0), bowl(0.03))
    assert within(rate_of(best), 0.03, 1.2)


@pytest.mark.parametrize("carried", [0.0, 0.1, 2.7])
@pytest.mark.parametrize("decay", [0.0, 0.3, 2.7])
def test_decay_is_found_from_any_start_and_zero_is_always_tried(carried, decay):
    best, asked = tuned(LION, bowl(1e-4, decay), Setting(1, carried))
    assert decay_of(best) == pytest.approx(decay, rel=0.02)
    assert 0 in map(decay_of, asked)


def test_a_small_decay_is_found_where_zero_beats_the_one_carried_up():
    def surface(trial):
        return 1 + (decay_of(trial) - 0.3) ** 2

    best, _ = tuned(LION, surface, Setting(1, 2.7))
    assert decay_of(best) == pytest.approx(0.3, rel=0.02)


def test_decay_can_be_left_alone():
    _, asked = tuned(LION, bowl(1e-3, 1.0), Setting(decay=None))
    assert {dict(each.contestant.rule.constants)["weight_decay"] for each in asked} == {1e-3}


@pytest.mark.parametrize("sign", [1, -1])
def test_a_best_value_on_the_edge_widens_the_grid_up_to_a_cap(sign):
    best, asked = tuned(SGD, lambda trial: rate_of(trial) ** (sign / 10), Setting(decay=None))
    reach = 2 ** (1 + WIDENINGS) * math.sqrt(2) ** 3
    assert rate_of(best) / SGD.lr == pytest.approx(reach**-sign, rel=0.01)
    assert len(asked) <= 3 + WIDENINGS + 4


def test_a_best_value_inside_the_grid_widens_nothing():
    _, asked = tuned(SGD, bowl(SGD.lr), Setting())
    assert len(asked) == 3 + 2 + 2


def test_where_all_diverges_it_looks_lower_and_ends():
    best, asked = tuned(ADAMW, lambda _: math.inf, betas=True)
    assert rate_of(best) == min(map(rate_of, asked)) < 1e-15
    assert decay_of(best) == 0
    assert len(asked) < 50


def test_a_flat_surface_keeps_the_defaults():
    best, _ = tuned(ADAMW, lambda _: 1.0, betas=True)
    assert best.contestant.rule == ADAMW.with_constants(weight_decay=0)


@pytest.mark.parametrize("floor", [-5.0, -1.0])
def test_losses_may_be_zero_or_negative(floor):
    best, _ = tuned(SGD, lambda trial: bowl(SGD.lr * 4)(trial) + floor)
    assert rate_of(best) == pytest.approx(SGD.lr * 4)


def test_a_rate_that_diverges_on_one_seed_is_not_chosen():
    def train(trial):
        unstable = trial.seed == 1 and rate_of(trial) > 0.15
        return Result("diverged") if unstable else Result("ok", bowl(1.0)(trial))

    tuner = Tuner(ProgramContestant(SGD), "task", [0, 1], STEPS)
    best = run_in_turn(tuner.tune(Setting(), wide=True), train)
    assert 0.1 < SGD.lr * best.scale <= 0.15


@pytest.mark.parametrize(("b1", "b2"), [(0.9, 0.999), (0.6, 0.936), (0.975, 0.99975), (0, 0.984)])
def test_betas_are_tuned_only_when_asked(b1, b2):
    def surface(trial):
        found = dict(trial.contestant.rule.constants)
        gaps = (1 - found["b1"]) / (1 - b1), (1 - found["b2"]) / (1 - b2)
        return bowl()(trial) + sum(math.log(gap) ** 2 for gap in gaps)

    found = dict(tuned(ADAMW, surface, betas=True)[0].contestant.rule.constants)
    assert (found["b1"], found["b2"]) == (b1, b2)
    assert {dict(each.contestant.rule.constants)["b1"] for each in tuned(ADAMW, surface)[1]} == {
        0.9
    }


@pytest.mark.parametrize(
    "name", [*ODD, *sorted({*BUILT_IN} - {"lars", "lamb", "adadelta", "muon"})]
)
def test_a_setting_means_the_same_for_any_program(name):
    """Those left out decay in their own ways: inside the rule, or only on matrices."""
    program, scenario = parse(ODD[name]) if name in ODD else built_in(name), realistic_scenario()
    plain = updates(applied(Setting(), program, STEPS), scenario)
    found = updates(applied(Setting(8, 0.5), program, STEPS), scenario)
    np.testing.assert_allclose(
        found - 8 * plain, scenario.weights * 0.5 / STEPS, rtol=0.01, atol=1e-6
    )


@pytest.mark.parametrize("name", ["ignores lr", "root of lr", "clips by lr"])
def test_a_program_that_uses_lr_oddly_is_scaled_from_outside(name):
    program = parse(ODD[name])
    best, _ = tuned(program, bowl(program.lr * 32))
    assert (best.contestant.rule.lr, dict(best.contestant.rule.constants)[SCALE]) == (
        program.lr,
        32,
    )


def test_decay_falls_as_the_rate_or_the_length_rises():
    def decay(scale, steps):
        return dict(applied(Setting(scale, 0.3), LION, steps).constants)["weight_decay"]

    assert (decay(1, 300), decay(10, 300), decay(1, 3000)) == (10, 1, 1)


@pytest.mark.parametrize("best", [0.1, 0.125, 0.05, 0.31, 0.021])
def test_the_best_rate_of_a_parabola_is_found_between_the_points(best):
    tuner = Tuner(ProgramContestant(SGD), "task", [0], STEPS)
    found = run_in_turn(tuner.rate_between(Setting(), 2), lambda t: Result("ok", bowl(best)(t)))
    assert SGD.lr * found.scale == pytest.approx(best, rel=0.01)


def test_a_short_search_for_a_rate_is_bounded_and_steps_back_from_divergence():
    def scale(surface):
        work = Tuner(ProgramContestant(SGD), "task", [0], STEPS).rate_between(Setting(), 2)
        return run_in_turn(work, lambda t: Result("ok", surface(rate_of(t) / SGD.lr))).scale

    assert scale(lambda rate: 1 / rate) == 8
    assert scale(lambda rate: math.inf if rate > 0.6 else 1 / rate) == 0.5


def test_the_middle_of_settings():
    each = [
        Setting(1, 0.0, {"b1": 0.8}),
        Setting(4, 0.9, {"b1": 0.95}),
        Setting(16, 0.3, {"b1": 0.9}),
    ]
    middle = Setting.middle(each)
    assert (middle.scale, middle.decay, middle.constants) == (pytest.approx(4), 0.3, {"b1": 0.9})
    assert Setting.middle([Setting(decay=None)] * 2).decay is None


def test_no_seed_serves_two_purposes_or_two_runs():
    runs = [0, 1, 2, 1000, 2**32 - 1]
    seeds = [seed for run in runs for purpose in Purpose for seed in purpose.seeds(run, 100)]
    assert len(set(seeds)) == len(seeds)
    assert 0 <= min(seeds) <= max(seeds) < 2**32
