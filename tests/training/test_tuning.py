"""Tuning, on made-up loss surfaces whose best point is known."""

import math
from random import Random

import numpy as np
import pytest

from optevo.dsl.algebra.numeric import updates
from optevo.dsl.algebra.scenarios import realistic_scenario
from optevo.dsl.library import BUILT_IN, built_in
from optevo.dsl.parsing.parser import parse
from optevo.dsl.rewrite import SCALE
from optevo.training.axes import Axes
from optevo.training.contestant import ProgramContestant
from optevo.training.procedure import run_in_turn
from optevo.training.result import Result
from optevo.training.setting import Setting
from optevo.training.trial import Purpose, Trial
from optevo.training.tuning import WIDENINGS, Tuner
from tests.support.made_up import decay_of, rate_of

STEPS = 100
ADAMW, LION, SGD = map(built_in, ("adamw", "lion", "sgd"))
OWN_WAYS = {"lars", "lamb", "adadelta", "muon", "normuon", "schedule_free_adamw"}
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


def tuned(program, surface, start=None, trials=24, seeds=(0,), **options):
    """The best trial, and the distinct ones that were run."""
    tuner, asked = Tuner(ProgramContestant(program), "task", seeds, STEPS), {}

    def train(trial):
        loss = asked[trial] = surface(trial)
        return Result("ok" if loss < math.inf else "diverged", loss)

    start = start or run_in_turn(tuner.scan(Setting()), train)
    best = run_in_turn(tuner.tune(start, trials, **options), train)
    return Trial(tuner.at(best), "task", 0, STEPS), list(asked)


def applied(setting, program, steps):
    return ProgramContestant(program).with_setting(setting, steps).rule


def within(value, target, factor):
    return target / factor <= value <= target * factor


def test_the_names_of_constants_play_no_part():
    def tried(program):
        def surface(trial):
            first, second = trial.contestant.constants.values()
            return bowl(1e-3, 1.0)(trial) + (first - 0.7) ** 2 + (second - 0.9) ** 2

        return [list(each.contestant.settings.values()) for each in tuned(program, surface)[1]]

    assert tried(LION) == tried(parse(str(LION).replace("b1", "zeta").replace("b2", "alpha")))


@pytest.mark.parametrize("name", ["sgd", "lion", "adamw", "muon", "soap"])
def test_every_contestant_gets_the_same_number_of_trials_over_all_its_constants(name):
    contestant, asked = ProgramContestant(built_in(name)), []

    def train(trial):
        asked.append(trial)
        return Result("ok", bowl(contestant.rule.lr)(trial) + Random(trial.key).gauss(0, 0.01))

    run_in_turn(Tuner(contestant, "task", [0, 1], STEPS).search(Setting(), 32), train)
    assert len(asked) == 32 and {each.seed for each in asked} == {0, 1}
    varied = {
        k
        for t in asked
        for k, x in t.contestant.settings.items()
        if x != contestant.settings.get(k)
    }
    assert varied == {*contestant.settings, "weight_decay"} - {"precondition_frequency"}


@pytest.mark.parametrize("seed", range(12))
def test_a_noisy_plateau_does_not_stop_the_scan_and_both_neighbours_are_worse(seed):
    def surface(trial):
        """Nothing is learned until the rate is 1,000 times the default."""
        off = math.log10(rate_of(trial) / 10)
        loss = min(0.5 + 0.5 * off**2, 1.0) if off < 2 else math.inf
        return loss + Random(f"{seed} {trial.key}").gauss(0, 0.01)

    best, asked = tuned(ADAMW, surface, seeds=(0, 1))
    assert within(rate_of(best), 10, 2.1)
    alike = [t for t in asked if t.contestant.constants == best.contestant.constants]
    alike = [t for t in alike if decay_of(t) == pytest.approx(decay_of(best), rel=0.02)]
    low, here, high = (
        {t.seed: surface(t) for t in alike if within(rate_of(t), rate_of(best) * factor, 1.02)}
        for factor in (0.5, 1, 2)
    )
    assert low.keys() == here.keys() == high.keys() == {0, 1}
    assert sum(here.values()) < min(sum(low.values()), sum(high.values()))


@pytest.mark.parametrize(("scale", "offset"), [(1, 1000), (1e-6, 0), (3, -50)])
def test_no_offset_or_scale_of_the_loss_changes_the_trials(scale, offset):
    def surface(trial):
        return bowl(0.02, 1.0)(trial) + Random(trial.key).gauss(0, 0.002)

    assert tuned(ADAMW, lambda trial: scale * surface(trial) + offset) == tuned(ADAMW, surface)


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
def test_decay_is_found_from_any_start(carried, decay):
    best, _ = tuned(LION, bowl(1e-4, decay), Setting(1, carried), constants=False)
    # The axis is tried in half steps, which are a factor of the root of 3 apart.
    assert within(decay_of(best) + 0.15, decay + 0.15, 1.75)


@pytest.mark.parametrize(("best", "kept"), [(0.5, {"b1": 0.6}), (0.95, {})])
def test_constants_from_another_task_yield_to_better_defaults(best, kept):
    work = Tuner(ProgramContestant(LION), "task", [0], STEPS).afresh(Setting(2, 0.3, {"b1": 0.6}))
    found = run_in_turn(work, lambda t: Result("ok", abs(t.contestant.constants["b1"] - best)))
    assert found == Setting(2, 0.3, kept)


def test_all_averages_are_tried_shorter_at_once():
    def train(trial):
        return Result("ok", 1 - all(x < 0.89 for x in trial.contestant.constants.values()))

    tuner = Tuner(ProgramContestant(LION), "task", [0], STEPS)
    assert run_in_turn(tuner.afresh(Setting()), train).constants == {"b1": 0.61, "b2": 0.872}
    assert run_in_turn(tuner.afresh(Setting(), constants=False), train) == Setting()


def test_the_default_constants_are_judged_at_a_rate_of_their_own():
    def train(trial):
        is_default = trial.contestant.constants["b1"] == 0.9
        return Result("ok", bowl(LION.lr / 8)(trial) - 0.01 if is_default else bowl(LION.lr)(trial))

    work = Tuner(ProgramContestant(LION), "task", [0], STEPS).afresh(Setting(1, 0.0, {"b1": 0.6}))
    assert run_in_turn(work, train) == Setting(1 / 8, 0.0)


@pytest.mark.parametrize(("off", "scale"), [(1 / 16, 1 / 16), (2, 1), (4, 4)])
def test_a_rate_from_another_task_is_moved_first_if_it_is_far_off(off, scale):
    work = Tuner(ProgramContestant(LION), "task", [0], STEPS).afresh(Setting())
    assert run_in_turn(work, lambda t: Result("ok", bowl(LION.lr * off)(t))).scale == scale


def test_an_average_that_was_shortened_elsewhere_can_grow_long_again():
    axes = Axes(Setting(1, None, {"b1": 0.3}), {"b1": 0.9})
    values = [axes.setting((0, steps)).constants["b1"] for steps in range(-6, 7)]
    assert values == sorted(values) and 0 < values[0] < 0.01 and 0.95 < values[-1] < 1


def test_decay_can_be_left_alone():
    _, asked = tuned(LION, bowl(1e-3, 1.0), Setting(decay=None))
    assert {dict(each.contestant.rule.constants)["weight_decay"] for each in asked} == {1e-3}


@pytest.mark.parametrize("sign", [1, -1])
def test_a_best_rate_on_the_edge_widens_the_line_up_to_a_cap(sign):
    work = Tuner(ProgramContestant(SGD), "task", [0], STEPS).rate(Setting())
    found = run_in_turn(work, lambda trial: Result("ok", rate_of(trial) ** (sign / 10)))
    assert found.scale == 2 ** (-sign * (1 + WIDENINGS))


def test_where_all_diverges_it_looks_lower_and_ends():
    best, asked = tuned(ADAMW, lambda _: math.inf)
    assert rate_of(best) == min(map(rate_of, asked)) < 1e-15
    assert decay_of(best) == 0
    assert len(asked) < 60


def test_a_flat_surface_keeps_the_defaults():
    best, _ = tuned(ADAMW, lambda _: 1.0)
    assert best.contestant.rule == ADAMW.with_constants(weight_decay=0)


@pytest.mark.parametrize("floor", [-5.0, -1.0])
def test_losses_may_be_zero_or_negative(floor):
    best, _ = tuned(SGD, lambda trial: bowl(SGD.lr * 4)(trial) + floor)
    assert rate_of(best) == pytest.approx(SGD.lr * 4)


def test_a_rate_that_diverges_on_one_seed_is_not_chosen():
    def train(trial):
        unstable = trial.seed == 1 and rate_of(trial) > 0.15
        return Result("diverged") if unstable else Result("ok", bowl(1.0)(trial))

    best, _ = tuned(SGD, lambda trial: train(trial).loss, seeds=(0, 1))
    assert 0.07 < rate_of(best) <= 0.15


@pytest.mark.parametrize(("b1", "b2"), [(0.9, 0.999), (0.6, 0.97), (0.975, 0.9998), (0.3, 0.99)])
def test_constants_are_tuned_unless_asked_not_to(b1, b2):
    def gaps(trial):
        found = trial.contestant.constants
        return math.log((1 - found["b1"]) / (1 - b1)), math.log((1 - found["b2"]) / (1 - b2)) / 2

    def surface(trial):
        return bowl()(trial) + 0.02 * sum(gap**2 for gap in gaps(trial))

    best, _ = tuned(ADAMW, surface, trials=40)
    assert max(map(abs, gaps(best))) < 0.6
    assert {t.contestant.constants["b1"] for t in tuned(ADAMW, surface, constants=False)[1]} == {
        0.9
    }


@pytest.mark.parametrize("name", [*ODD, *sorted({*BUILT_IN} - OWN_WAYS)])
def test_a_setting_means_the_same_for_any_program(name):
    """Those left out decay in their own ways: inside the rule, or only on matrices."""
    # A rate is rounded to three digits, which 8 times this one has.
    program = parse(ODD[name]) if name in ODD else built_in(name).with_constants(lr=0.005)
    scenario = realistic_scenario()
    with np.errstate(invalid="ignore"):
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
