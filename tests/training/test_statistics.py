"""Intervals against SciPy and simulation, and gains against known curves."""

import math

import numpy as np
import pytest
from scipy import stats

from optevo.funnel.judging import Judge
from optevo.store.funnel_records import Score
from optevo.training.gain import LOWEST, Baseline, measure_baseline
from optevo.training.procedure import run_in_turn
from optevo.training.result import Result
from optevo.training.setting import Setting
from optevo.training.verdict import effect, less

INF = math.inf


def of_curve(curve, luck=(0.0,), lengths=(-1, 0, 1)):
    return Baseline({n: [curve(2.0**n) + each for each in luck] for n in lengths})


def straight(length):
    return 3 - math.log2(length)


def test_one_task_gives_the_paired_t_interval():
    gains = np.random.default_rng(0).normal(0.01, 0.02, 6)
    found, expected = effect([list(gains)]), stats.ttest_1samp(gains, 0).confidence_interval()
    assert (found.gain, found.low, found.high) == pytest.approx((gains.mean(), *expected))


def test_two_tasks_give_welchs_interval():
    rng = np.random.default_rng(1)
    first, second = rng.normal(0.01, 0.002, 4), rng.normal(0.05, 0.02, 4)
    expected = stats.ttest_ind(first / 2, -second / 2, equal_var=False).confidence_interval()
    found = effect([list(first), list(second)])
    assert (found.low, found.high) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("spreads", [[0.01], [0.01, 0.01, 0.01], [0.002, 0.005, 0.02]])
@pytest.mark.parametrize("seeds", [3, 6])
def test_intervals_cover_the_truth_as_often_as_they_say(spreads, seeds):
    rng, means = np.random.default_rng(2), np.linspace(-0.02, 0.04, len(spreads))
    draws = rng.normal(means[:, None], np.array(spreads)[:, None], (1000, len(spreads), seeds))
    found = map(effect, draws.tolist())
    assert 0.92 <= np.mean([each.low <= means.mean() <= each.high for each in found]) <= 0.98


def test_pairing_removes_what_a_seed_does_to_both():
    luck = [0.0, 1.0, -0.5, 0.7]
    gains = of_curve(straight, luck).gains([straight(1.1) + each for each in luck])
    assert gains == pytest.approx([math.log2(1.1)] * 4)
    assert effect(less([[1.0, 2.01, 3.0, 9.0]], [[0.9, 1.9, 2.9]])).verdict == "better"


def test_intervals_cover_the_luck_of_tuning_and_the_noise_of_timing():
    rng, covered = np.random.default_rng(3), []
    for _ in range(1000):
        gains = rng.normal(0.5, 0.1, (3, 4)) + rng.normal(0, 0.1 / 2**0.5, (3, 1))
        found = effect(gains.tolist(), 0, 1 / 2, rng.normal(0.2, 0.1, (3, 5)).tolist())
        covered.append(found.low <= 0.3 <= found.high)
    assert 0.93 <= np.mean(covered) <= 0.995


def test_a_sure_difference_within_the_margin_is_undecided():
    gains = [[5e-4, 5.1e-4, 4.9e-4]]
    assert (effect(gains).verdict, effect(gains, 1e-3).verdict) == ("better", "undecided")
    assert effect([[0, 0, 0]]).verdict == "undecided"


def test_one_seed_decides_nothing():
    found = effect([[0.5], [0.5]])
    assert (found.gain, found.low, found.verdict, str(found)) == (0.5, None, "undecided", "+0.50")


def test_diverging_once_is_worse_whatever_the_mean():
    gains = of_curve(straight, [0.0] * 40).gains([straight(2)] * 39 + [INF])
    assert (gains[-1], effect([gains]).gain > 0, effect([gains]).verdict) == (LOWEST, True, "worse")


def test_beating_a_diverged_baseline_shows_nothing():
    assert effect([of_curve(straight, [INF] * 4).gains([9.0] * 4)]).verdict == "undecided"
    partly = of_curve(straight, [0, 0, INF]).gains([2.9, 2.8, 0.1])
    assert partly == pytest.approx([0.1, 0.2])


@pytest.mark.parametrize("seed", range(20))
def test_no_offset_or_positive_scale_of_the_loss_changes_a_gain(seed):
    rng = np.random.default_rng(seed)
    losses = {n: 1 + 0.7**n + rng.normal(0, 0.05, 4) for n in range(-2, 3)}
    own, scale, offset = rng.normal(rng.uniform(1, 4), 0.05, 4), 10 ** rng.uniform(-6, 3), 1000
    moved = Baseline({n: list(scale * (each + offset)) for n, each in losses.items()})
    plain = Baseline({n: list(each) for n, each in losses.items()})
    assert moved.gains(scale * (own + offset)) == pytest.approx(plain.gains(own), abs=1e-6)
    assert plain.gains(losses[0]) == pytest.approx([0] * 4, abs=1e-9)


def measured(loss, curve, longest=8):
    """The speed-up with its bound, and the lengths that were run."""
    asked = []

    def losses_at(length):
        asked.append(length)
        yield []
        return [curve(length)]

    found = run_in_turn(measure_baseline(losses_at, [[loss]], longest), None)
    return 2 ** found.gains([loss])[0], found.bound([loss]), sorted(asked)


@pytest.mark.parametrize("factor", [0.25, 0.3, 0.7, 1, 1.3, 2, 3, 7.9, 8])
def test_speed_ups_on_known_curves(factor):
    def power_law(length):
        return 1 + length**-0.3

    assert measured(straight(factor), straight)[:2] == (pytest.approx(factor), "")
    assert measured(power_law(factor), power_law)[:2] == (pytest.approx(factor, rel=0.02), "")


def test_the_baseline_is_run_no_longer_than_needed_or_allowed():
    assert measured(straight(1.5), straight)[2] == [0.5, 1, 2]
    assert measured(straight(5), straight, longest=4) == (pytest.approx(5), ">", [0.5, 1, 2, 4])
    assert measured(straight(0.1), straight) == (pytest.approx(0.1), "<", [0.25, 0.5, 1])


def test_a_baseline_that_diverges_or_overfits_when_longer_is_not_followed_there():
    for beyond in (INF, 9.0):
        found = measured(straight(3), lambda n, x=beyond: straight(n) if n < 4 else x)
        assert found == (pytest.approx(3), "~", [0.5, 1, 2, 4])


def test_a_baseline_that_has_converged_is_measured_where_it_still_learns():
    assert measured(straight(1 / 8), lambda n: straight(min(n, 1 / 8)))[0] == 1
    assert measured(straight(1 / 16), lambda n: straight(min(n, 1 / 8)))[0] == pytest.approx(0.5)
    assert measured(0.5, lambda n: 1.0)[:2] == (1, "~")


@pytest.mark.parametrize("rival", [0.9, 0.82, 0.5])
def test_a_baseline_that_overfits_within_its_own_length_gives_no_speed_up(rival):
    overfitting = Baseline({-2: [1.0] * 3, -1: [0.8] * 3, 0: [0.95] * 3})
    score = Score("task", 100, Setting(), "", [Result("ok", rival)] * 3, 1)
    found = Judge({"task": overfitting}, 0.02, 0.5).standing("rival", [score]).speedup
    assert (found.factor, found.bound, found.verdict) == (1, "~", "undecided")


def test_diverging_is_worse_even_than_a_baseline_that_learns_nothing():
    assert effect([Baseline({-1: [1, 1], 0: [1, 1]}).gains([INF, INF])]).verdict == "worse"


def test_a_mean_of_speed_ups_keeps_their_bounds():
    found = effect([[0.0], [2.0]])
    bounds = [["", ""], ["", ">"], ["<", ">"]]
    assert [str(found.speedup(each)) for each in bounds] == ["2.00x", ">2.00x", "~2.00x"]
    assert str(effect([[1.0, 1.0]]).speedup()) == "2.00x [2.00, 2.00]"
