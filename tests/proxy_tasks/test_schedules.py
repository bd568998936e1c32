import jax
import numpy as np
import optax
import pytest

from optevo.errors import InputError
from optevo.proxy_tasks.schedules import SCHEDULES, schedule


def reference(name, steps):
    warm_up = steps // 10
    cosine = optax.warmup_cosine_decay_schedule(0.0, 1.0, warm_up, steps + 1)
    return {
        "cosine": lambda count: cosine(count + 1),
        "linear": optax.linear_schedule(1.0, 0.0, steps),
        "constant": optax.constant_schedule(1.0),
        "step": optax.piecewise_constant_schedule(1.0, {steps // 2: 0.1, steps * 3 // 4: 0.1}),
        "exponential": optax.exponential_decay(1.0, steps, 0.01),
        "inverse": lambda count: steps / (steps + 9 * count),
    }[name]


@pytest.mark.parametrize("name", SCHEDULES)
def test_matches_optax_with_a_traced_length(name):
    factors = jax.jit(lambda count, steps: schedule(name, steps)(count))
    for steps in (20, 300, 2800):
        counts = np.arange(300) * steps // 300
        expected = reference(name, steps)(counts)
        np.testing.assert_allclose(factors(counts, steps), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", SCHEDULES)
def test_peaks_at_one_and_wastes_no_update(name):
    for steps in (1, 2, 9, 10, 11, 299):
        factors = np.asarray(schedule(name, steps)(np.arange(300)))
        assert factors[:steps].max() == pytest.approx(1)
        assert factors[:steps].min() > 0
        assert set(factors[steps:]) == {factors[steps]}


def test_takes_python_numbers():
    assert schedule("linear", 4)(1) == 0.75


def test_unknown_name_gets_a_suggestion():
    with pytest.raises(InputError, match="did you mean 'cosine'"):
        schedule("cosin", 10)
