"""Roles and layouts, as a task's traced loss shows them."""

import json
import random
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from pydantic import TypeAdapter
from typer.testing import CliRunner

import optevo
from optevo.cli import app
from optevo.dsl.layouts.needs import check_settled
from optevo.dsl.tensors import Tensor
from optevo.proxy_tasks.catalog import FULL_SIZE, TASKS
from tests.support import models

TOKENS = np.arange(4 * models.LENGTH).reshape(4, -1) % models.SYMBOLS


def task_of(init, apply, data=TOKENS, **fields):
    def loss(parameters, batch):
        decay = sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(parameters))
        return jnp.mean(apply(parameters, batch) ** 2) + 1e-4 * decay

    return optevo.Task("made-up", init, loss, data, data, batch_size=4, **fields)


def nameless(shapes, apply, data=TOKENS, **fields):
    """A list says nothing by its paths, so all that is found comes from the trace."""
    task = task_of(lambda _: list(map(jnp.ones, shapes)), lambda p, x: apply(x, *p), data, **fields)
    return optevo.tensors(task)


@pytest.mark.parametrize("name", [name for name in TASKS if name not in FULL_SIZE])
def test_built_in_tasks_keep_their_layouts_and_get_their_roles(name):
    tensors = optevo.tensors(name)
    assert [replace(x, role=Tensor.of_shape(x.shape).role) for x in tensors] == [
        Tensor.of_shape(x.shape) for x in tensors
    ]
    paths = [x.name for x in tensors]
    # A vision transformer's "embedding" is a product with pixels, and no look-up.
    tables = {"positions"} if "vit" in name else {"positions", "embedding"}
    assert {x.name for x in tensors if x.role == "embedding"} == tables.intersection(paths)
    assert [x.name for x in tensors if x.role == "head"] == [
        "head" if "head" in paths else paths[-1]
    ]
    assert all((x.role == "vector") == (len(x.shape) == 1) for x in tensors)


@pytest.mark.parametrize(("tied", "stacked"), [(False, False), (True, True)])
@pytest.mark.parametrize("library", models.IN_JAX)
def test_a_transformer_in_each_library(library, tied, stacked):
    init, apply = models.IN_JAX[library](tied, stacked)
    traced = optevo.tensors(task_of(init, apply))
    assert models.summary(traced) == models.expected(tied)
    assert traced == optevo.tensors(jax.eval_shape(init, jax.random.key(0)))


FLOATS = np.linspace(0, 1, 24, dtype=np.float32).reshape(4, 6)


def looped(x, stack, last):
    return lax.fori_loop(0, 3, lambda n, x: jnp.tanh(x @ stack[n].T), x) @ last


def experts(x, router, stack, last):
    return jnp.einsum("bi,bio->bo", x, stack[jnp.argmax(x @ router, 1)]) @ last


@jax.custom_vjp
def product(x, w):
    return x @ w


product.defvjp(lambda x, w: (x @ w, (x, w)), lambda held, g: (g @ held[1].T, held[0].T @ g))


def wrapped(x, first, last):
    x = jax.checkpoint(jax.jit(product))(x, (first / jnp.linalg.norm(first)).astype("bfloat16"))
    return lax.cond(x.sum() > 0, lambda: x @ last.T, lambda: -x @ last.T)


@pytest.mark.parametrize(
    ("shapes", "apply", "expected"),
    [
        ([(3, 6, 6), (6, 1)], looped, [("hidden", (3,), 6, 6), ("head", (), 6, 1)]),
        ([(6, 2), (2, 6, 5), (5, 3)], experts,
         [("hidden", (), 6, 2), ("hidden", (2,), 6, 5), ("head", (), 5, 3)]),
        ([(6, 5), (2, 5)], wrapped, [("hidden", (), 6, 5), ("head", (), 5, 2)]),
        ([(30,)], lambda x, w: x @ w.reshape(5, 6).T, [("head", (), 6, 5)]),
        ([(6, 4), (4, 2), (4, 1)], lambda x, w, a, b: x @ w @ a + x @ w @ b,
         [("hidden", (), 6, 4), ("head", (), 4, 2), ("head", (), 4, 1)]),
        ([(6, 2), (6, 3)], lambda x, a, b: x @ jnp.concatenate([a, b], 1),
         [("head", (), 6, 2), ("head", (), 6, 3)]),
        ([(6,), (1, 6), (2, 3)],
         lambda x, w, b, s: ((x + b).reshape(4, 2, 3) * s).reshape(4, 6) @ w,
         [("vector", (), 6)] * 3),
        ([(2, 3), (3, 4)], lambda x, p, w: (x.reshape(4, 2, 3) + p) @ w,
         [("embedding", (), 2, 3), ("head", (), 3, 4)]),
        ([(6, 2, 3), (2, 3)], lambda x, w, b: jnp.tensordot(x, w, 1) + b,
         [("head", (), 6, 6), ("vector", (), 6)]),
        ([(3, 2, 5)],
         lambda x, w: lax.conv_transpose(x.reshape(4, 3, 2), w.swapaxes(1, 2), [2], "SAME",
                                         transpose_kernel=True),
         [("head", (), 6, 5)]),
    ],
)  # fmt: skip
def test_what_only_the_trace_shows(shapes, apply, expected):
    found = nameless(shapes, apply, FLOATS)
    assert [(x.role, x.stack, *x.layer) for x in found] == expected
    assert not any(x.doubts for x in found)


@pytest.mark.parametrize(
    ("look_up", "data"),
    [
        (lambda x, table: table.T[x], TOKENS),
        (lambda x, table: jnp.take(table, x, 1).transpose(1, 2, 0), TOKENS),
        (lambda x, table: jnp.eye(11)[x].mean(1) @ table.T, TOKENS),
        (lambda x, table: x @ table.T, np.eye(11, dtype=np.float32)[TOKENS]),
        (lambda x, table: lax.map(lambda token: table[:, token], x[:, 0]), TOKENS),
    ],
)
def test_every_way_to_look_up_is_an_embedding(look_up, data):
    table, _ = nameless([(3, 11), (3, 2)], lambda x, table, last: look_up(x, table) @ last, data)
    assert (table.role, table.inputs, table.outputs) == ("embedding", (1,), (0,))


@pytest.mark.parametrize("seed", range(25))
def test_the_canonical_form_is_the_matrix_that_the_loss_multiplies_by(seed):
    rng = random.Random(seed)
    lengths = rng.choices([1, 2, 3, 4], k=4)
    order, cut, joined = rng.sample(range(4), 4), rng.randint(1, 3), rng.randrange(5)
    stored = (*lengths[:joined], int(np.prod(lengths[joined : joined + 2])), *lengths[joined + 2 :])
    rows = int(np.prod([lengths[axis] for axis in order[:cut]]))

    def matrix(w):
        return w.reshape(lengths).transpose(order).reshape(rows, -1)

    (tensor,) = nameless([stored], lambda x, w: x @ matrix(w), np.full((4, rows), 0.5, np.float32))
    values = np.arange(tensor.size).reshape(stored)
    seen = tensor.to_canonical(np, values)
    assert np.array_equal(tensor.from_canonical(np, seen), values)
    if 1 not in matrix(values).shape:  # Rows and columns may come in another order.
        assert set(map(frozenset, seen)) == set(map(frozenset, matrix(values)))
        assert set(map(frozenset, seen.T)) == set(map(frozenset, matrix(values).T))


@pytest.mark.parametrize(
    "odd",
    [
        lambda x, w, s: jax.debug.callback(lambda _: None, w) or x,
        lambda x, w, s: jnp.pad(w, 1, constant_values=s) * lax.pad(w, s, [(1, 1, 0)] * 2),
        lambda x, w, s: w[w.astype(int)] + x[0, w.astype(int)][..., None],
        lambda x, w, s: jnp.linalg.solve(w, x.T) + jnp.linalg.svd(w, compute_uv=False)[:, None],
        lambda x, w, s: jax.scipy.linalg.expm(w) @ x.T + jnp.fft.fft(w).real[:, :4],
        lambda x, w, s: w.at[0].set(x[0]).reshape(4, 9)[:, ::2].reshape(-1)[:0].reshape(5, 0).sum(),
        lambda x, w, s: lax.top_k(w, 2)[0].T @ x.T + jnp.sort(w)[0, 0] + jnp.cumsum(w).sum(),
        lambda x, w, s: x * (jax.random.key(0) == jax.random.key(1)) + jnp.diag(w) + jnp.triu(w)[0],
        lambda x, w, s: lax.scan(lambda c, row: (c.T * s, c @ row), w, x)[1],
        lambda x, w, s: jax.vmap(lambda row: jnp.convolve(row, w[0]))(x) + jnp.tile(w, 2)[0, :11],
        lambda x, w, s: (
            x @ jnp.stack(jnp.unstack(w), 1) @ jnp.repeat(w, 2, 1).reshape(6, 3, 4)[:, 0]
        ),
    ],
)
def test_an_odd_use_of_a_weight_does_not_stop_the_reading(odd):
    def apply(x, w, s, last):
        return (x + jnp.sum(odd(x, w, s))) @ last.T

    *_, last = nameless([(6, 6), (), (2, 6)], apply, FLOATS)
    assert last.layer == (6, 2) and (last.role == "head" or "head" in last.doubts)


def test_layers_in_one_flat_array_stop_only_a_program_that_reads_layouts():
    def apply(x, flat):
        return x @ flat[:24].reshape(6, 4) @ flat[24:].reshape(4, 2)

    tensors = nameless([(32,)], apply, FLOATS)
    check_settled(optevo.load("adamw"), tensors)
    with pytest.raises(optevo.InputError, match=r"(?s)0 of shape \(32,\).*give the Task tensors="):
        check_settled(optevo.load("muon"), tensors)
    told = nameless([(32,)], apply, FLOATS, tensors={"0": {"role": "vector", "outputs": 0}})
    check_settled(optevo.load("muon"), told)


def test_a_task_overrides_what_was_inferred_and_a_run_can_store_it():
    shapes, apply = [(6, 4), (4, 2)], lambda x, a, b: x @ a @ b
    found = nameless(shapes, apply, FLOATS, tensors={"0": "head"})
    assert [x.role for x in found] == ["head", "hidden"]
    stored = TypeAdapter(tuple[Tensor, ...])
    assert stored.validate_json(stored.dump_json(found)) == found
    with pytest.raises(optevo.InputError, match=r"task 'made-up'.*'2' matches none of 0, 1"):
        nameless(shapes, apply, FLOATS, tensors={"2": "head"})


def test_the_command_prints_a_table_or_json():
    def run(*more):
        return CliRunner().invoke(app, ["tensors", "--task", "lm", *more]).stdout

    assert run() == f"{optevo.tensors('lm')}\n" and "positions" in run()
    assert [each["role"] for each in json.loads(run("--json"))][-2:] == ["head", "embedding"]
