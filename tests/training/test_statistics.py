"""Intervals against SciPy and simulation, and speed-ups against known curves."""

import math

import numpy as np
import pytest
from scipy import stats

from optevo.training.gain import effect, gain
from optevo.training.speedup import SpeedUp, speedup
from tests.funnel.made_up import drive

INF = math.inf


def with_gains(gains, margin=0):
    """The effect of losses that differ from 1 by these gains."""
    losses = [[1 - x if x > 0 else 1 / (1 + x) for x in task] for task in gains]
    return effect([[1.0] * len(task) for task in gains], losses, margin)


def test_gain_is_symmetric_and_bounded():
    assert gain(2, 1) == -gain(1, 2) == 0.5
    assert (gain(1, INF), gain(INF, 1), gain(INF, INF), gain(0, 0)) == (-1, 1, 0, 0)
    assert gain(-1, -2) == 0.5


def test_one_task_gives_the_paired_t_interval():
    gains = np.random.default_rng(0).normal(0.01, 0.02, 6)
    found, expected = with_gains([gains]), stats.ttest_1samp(gains, 0).confidence_interval()
    assert (found.gain, found.low, found.high) == pytest.approx((gains.mean(), *expected))


def test_two_tasks_give_welchs_interval():
    rng = np.random.default_rng(1)
    first, second = rng.normal(0.01, 0.002, 4), rng.normal(0.05, 0.02, 4)
    expected = stats.ttest_ind(first / 2, -second / 2, equal_var=False).confidence_interval()
    found = with_gains([first, second])
    assert (found.low, found.high) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("spreads", [[0.01], [0.01, 0.01, 0.01], [0.002, 0.005, 0.02]])
@pytest.mark.parametrize("seeds", [3, 6])
def test_intervals_cover_the_truth_as_often_as_they_say(spreads, seeds):
    rng, means = np.random.default_rng(2), np.linspace(-0.02, 0.04, len(spreads))
    draws = rng.normal(means[:, None], np.array(spreads)[:, None], (1000, len(spreads), seeds))
    found = map(with_gains, draws.tolist())
    assert 0.92 <= np.mean([each.low <= means.mean() <= each.high for each in found]) <= 0.98


def test_pairing_removes_what_a_seed_does_to_both():
    baseline = [1.0, 2.0, 0.5, 1.5]
    losses = [b * (0.99 + e) for b, e in zip(baseline, (1e-4, -1e-4, 0, 2e-4), strict=True)]
    assert effect([baseline], [losses]).verdict == "better"
    assert effect([losses], [baseline]).verdict == "worse"


def test_a_sure_difference_within_the_margin_is_undecided():
    gains = [[5e-4, 5.1e-4, 4.9e-4]]
    assert (with_gains(gains).verdict, with_gains(gains, 1e-3).verdict) == ("better", "undecided")
    assert with_gains([[0, 0, 0]]).verdict == "undecided"


def test_one_seed_decides_nothing():
    found = with_gains([[0.5], [0.5]])
    assert (found.gain, found.low, found.verdict, str(found)) == (0.5, None, "undecided", "+50.00%")


def test_diverging_once_is_worse_whatever_the_mean():
    assert effect([[1.0] * 40], [[0.5] * 39 + [INF]]).verdict == "worse"
    assert effect([[1.0]], [[INF]]).verdict == "worse"


def test_beating_a_diverged_baseline_shows_nothing():
    assert effect([[INF] * 4], [[9.0] * 4]).verdict == "undecided"
    assert effect([[INF] * 3, [1.0] * 3], [[1.0] * 3, [1.0] * 3]).gain == 0
    partly = effect([[1.0, 1.0, 1.0, INF]], [[0.9, 0.91, 0.89, 0.9]])
    assert partly == effect([[1.0] * 3], [[0.9, 0.91, 0.89]])


def measured(loss, curve, longest=8):
    asked = []

    def baseline_at(length):
        asked.append(length)
        yield []
        return curve(length)

    return drive(speedup(loss, baseline_at, longest), None), asked


@pytest.mark.parametrize("factor", [0.25, 0.3, 0.7, 1, 1.3, 2, 3, 7.9, 8])
def test_speed_ups_on_known_curves(factor):
    def straight(length):
        return 3 - math.log(length)

    def power_law(length):
        return 1 + length**-0.3

    assert measured(straight(factor), straight)[0] == SpeedUp(pytest.approx(factor))
    assert measured(power_law(factor), power_law)[0] == SpeedUp(pytest.approx(factor, rel=0.02))


def test_adamw_is_run_no_longer_than_needed_or_allowed():
    assert measured(1 / 1.5, lambda n: 1 / n)[1] == [1, 2]
    assert measured(0, lambda n: 1 / n, longest=4) == (SpeedUp(4, ">"), [1, 2, 4])
    assert measured(99, lambda n: 1 / n) == (SpeedUp(0.25, "<"), [1, 0.5, 0.25])


def test_speed_ups_where_runs_diverge():
    assert measured(INF, lambda n: 1 / n)[0] == SpeedUp(0.25, "<")
    assert measured(1, lambda n: INF)[0] is None
    assert measured(0.1, lambda n: 1 / n if n < 4 else INF)[0] == SpeedUp(2, ">")
    assert measured(9, lambda n: 1 if n == 1 else INF)[0] == SpeedUp(1, "<")


def test_a_mean_of_speed_ups_keeps_their_bounds():
    assert str(SpeedUp.mean([SpeedUp(1), SpeedUp(4)])) == "2.00x"
    assert str(SpeedUp.mean([SpeedUp(1), SpeedUp(4, ">")])) == ">2.00x"
    assert str(SpeedUp.mean([SpeedUp(0.25, "<"), SpeedUp(4, ">")])) == "~1.00x"
