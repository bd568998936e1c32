from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import optevo
from optevo.proxy_tasks.finite import check_finite
from optevo.proxy_tasks.identity import gradient_digest
from tests.support.tasks import loss, tiny


def holed(split, value=np.nan):
    x, y = split
    x = x.copy()
    x[40, 3] = value
    return x, y


@pytest.mark.parametrize("name", ["train", "validation", "test"])
def test_a_nan_is_named_by_split_array_and_example(name):
    task = replace(tiny, **{name: holed(tiny.train)})
    with pytest.raises(
        optevo.InputError, match=rf"{name}\[0\] is NaN in example 40, at index \[40, 3"
    ):
        optevo.evaluate(["sgd"], task)


def test_so_is_an_infinity_in_a_task_that_makes_its_own_batches():
    def make_batch(train, key, size):
        return train["x"][:size], train["y"][:size]

    train = dict(zip("xy", holed(tiny.train, np.inf), strict=True))
    with pytest.raises(optevo.InputError, match=r"train\['x'\] is infinite in example 40"):
        check_finite(replace(tiny, train=train, make_batch=make_batch))


def test_a_nan_that_the_loss_masks_out_is_no_fault():
    def masked(parameters, batch):
        return loss(parameters, (jnp.nan_to_num(batch[0]), batch[1]))

    assert check_finite(replace(tiny, train=holed(tiny.train), loss=masked)) is None


def test_a_changed_custom_derivative_changes_the_digest_by_which_trials_are_shared():
    def with_slope(slope):
        same = jax.custom_vjp(lambda x: x)
        same.defvjp(lambda x: (x, None), lambda _, g: (slope * g,))
        return gradient_digest(replace(tiny, loss=lambda *given: same(loss(*given))))

    assert with_slope(1.5) == with_slope(1.5) != with_slope(2.0)
