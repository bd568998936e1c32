"""Roles and layouts from models and bare parameter trees, and the updates that follow from them."""

import equinox as eqx
import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import torch
from flax import nnx
from torch import nn

import optevo
from tests.support import models
from tests.support.engines import quick_jit
from tests.support.exports import module
from tests.support.programs import rule

KEY = jax.random.key(0)
# It tells rows from columns, layers from stacks and matrices from vectors, and sums over them all.
TELLING = optevo.parse("""
    def train(w, g, left, size, lr=0.1):
        left = left * 0.5 + left_gram(g)
        size = size * 0.5 + row_mean(g * g)
        shaped = solve(g, left, right_gram(w)) / sqrt(size + 1) * rows(w) / norm(g)
        return clip(where(is_matrix(w), shaped, g / rms(g)), 1) * lr, left, size
""")


def shapes(tree):
    return jax.tree.map(np.zeros, tree, is_leaf=lambda x: isinstance(x, tuple))


def roles(tree, overrides=None):
    found = optevo.tensors(tree, overrides)
    return {x.name: x.doubts or x.role for x in found if x.role != "hidden" or x.doubts
            if x.is_matrix}  # fmt: skip


@pytest.mark.parametrize(("tied", "stacked"), [(True, False), (False, True)])
@pytest.mark.parametrize("library", models.IN_JAX)
def test_a_transformers_bare_parameters(library, tied, stacked):
    found = optevo.tensors(jax.eval_shape(models.IN_JAX[library](tied, stacked)[0], KEY))
    assert models.summary(found) == models.expected(tied) and not any(x.doubts for x in found)


@pytest.mark.parametrize("tied", [False, True])
def test_a_transformer_in_pytorch(tied):
    model = models.Torch(tied)
    found = optevo.tensors(model)
    assert models.summary(found) == models.expected(tied) and not any(x.doubts for x in found)
    file = module("muon", "torch")
    assert str(file["tensors"](model)) == str(found)
    matrices, vectors = ([p for p in model.parameters() if (p.ndim > 1) == x] for x in (1, 0))
    groups = [{"params": vectors}, {"params": matrices}]
    make = file["Optimizer"]
    for optimizer in (make(model), make(model.parameters()), make(groups, model=model)):
        assert [optimizer.tensors[p].role for p in model.parameters()] == [x.role for x in found]


def flax_layers():
    """Each is first run, so that the others are known to be the same layers."""
    layers = {
        "dense": (linen.Dense(7), (3,)),
        "conv": (linen.Conv(5, (3, 3), padding="VALID"), (4, 4, 8)),
        "up": (linen.ConvTranspose(6, (2,), padding="VALID"), (3, 4)),
        "attention": (linen.MultiHeadDotProductAttention(2), (3, 6)),
    }
    return {
        name: jax.eval_shape(layer.init, KEY, np.zeros(shape, np.float32))["params"]
        for name, (layer, shape) in layers.items()
    }


def as_equinox(p):
    """Arrays of Flax's as Equinox stores them."""
    layers = {
        "dense": eqx.nn.Linear(3, 7, key=KEY),
        "conv": eqx.nn.Conv2d(8, 5, 3, key=KEY),
        "up": eqx.nn.ConvTranspose1d(4, 6, 2, key=KEY),
        "attention": eqx.nn.MultiheadAttention(
            2, 6, None, None, None, None, None, *[True] * 4, key=KEY
        ),
    }
    values = [*projections(p), *outputs_first(p["conv"]), *outputs_first(p["dense"])]
    values += outputs_first(p["up"])
    leaves, structure = jax.tree.flatten(eqx.filter(layers, eqx.is_array))
    return structure.unflatten([x.reshape(y.shape) for x, y in zip(values, leaves, strict=True)])


def as_torch(p):
    """The same in the order of PyTorch's parameters. Its transposed window is mirrored."""
    *qkv, out, out_bias = projections(p)
    up = [np.transpose(p["up"]["kernel"], (1, 2, 0))[..., ::-1], p["up"]["bias"]]
    fused = [np.concatenate(qkv[0::2]), np.concatenate(qkv[1::2]), out, out_bias]
    arrays = [*outputs_first(p["dense"]), *outputs_first(p["conv"]), *up, *fused]
    return [torch.tensor(np.array(x, order="C")) for x in arrays]


def outputs_first(layer):
    return [np.moveaxis(layer["kernel"], (-1, -2), (0, 1)), layer["bias"]]


def projections(p):
    parts = [p["attention"][name] for name in ("query", "key", "value", "out")]
    return [x for each in parts for x in (each["kernel"].reshape(6, 6).T, each["bias"].ravel())]


def trained(tx, params, gradients):
    def train(params, gradients):
        def step(carry, gradient):
            updates, state = tx.update(gradient, carry[1], carry[0])
            return (optax.apply_updates(carry[0], updates), state), None

        return jax.lax.scan(step, (params, tx.init(params)), gradients)[0][0]

    return quick_jit(train)(params, jax.tree.map(lambda *x: np.stack(x), *gradients))


def drawn(tree, count):
    rng = np.random.default_rng(0)
    return [
        jax.tree.map(lambda x: rng.normal(size=x.shape).astype("f"), tree) for _ in range(count)
    ]


def assert_close(found, expected):
    for x, y in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(x, y, atol=2e-6)


def test_one_layer_gets_the_same_update_in_flax_equinox_and_pytorch():
    # The convolution has 72 rows, so that their order decides the blocks of `solve`.
    start, *gradients = drawn(flax_layers(), 3)
    expected = jax.tree.map(np.asarray, trained(optevo.optimizer(TELLING), start, gradients))
    assert np.abs(expected["conv"]["kernel"] - start["conv"]["kernel"]).max() > 1e-3
    exported = module(TELLING, "optax")["optimizer"]()
    found = trained(exported, as_equinox(start), list(map(as_equinox, gradients)))
    assert_close(found, as_equinox(expected))
    model = nn.ModuleList([nn.Linear(3, 7), nn.Conv2d(8, 5, 3), nn.ConvTranspose1d(4, 6, 2)])
    model.append(nn.MultiheadAttention(6, 2))
    optimizer = module(TELLING, "torch")["Optimizer"](model)
    for p, value in zip(model.parameters(), as_torch(start), strict=True):
        p.data = value
    for gradient in gradients:
        for p, value in zip(model.parameters(), as_torch(gradient), strict=True):
            p.grad = value
        optimizer.step()
    assert_close([p.detach() for p in model.parameters()], as_torch(expected))


def test_a_stack_gets_the_updates_of_its_separate_layers():
    def apart(stack):
        return [{name: x[n] for name, x in stack.items()} for n in range(2)]

    start, *gradients = drawn(shapes({"w": (2, 3, 4), "b": (2, 4)}), 3)
    ours = optevo.optimizer(TELLING)
    expected = trained(ours, apart(start), list(map(apart, gradients)))
    for tx in (ours, module(TELLING, "optax")["optimizer"]()):
        assert_close(apart(trained(tx, start, gradients)), expected)


def test_a_grouped_transposed_convolution_has_the_columns_of_its_outputs():
    layer = nn.ConvTranspose1d(4, 6, 3, groups=2, bias=False)
    (tensor,) = optevo.tensors(layer)
    (gradient,) = torch.autograd.grad(layer(torch.ones(4, 5))[4].sum(), layer.weight)
    assert tensor.to_canonical(torch, gradient).bool().tolist() == [[n == 4 for n in range(6)]] * 6


def test_weight_norm_leaves_a_matrix_and_adds_a_gain():
    found = optevo.tensors(nn.utils.parametrizations.weight_norm(nn.Linear(3, 7)))
    assert [(x.layer, x.doubts) for x in found] == [((7,), ()), ((7,), ()), ((3, 7), ())]


def test_nnx_trains_with_its_own_optimizer_and_gives_evaluation_weights():
    model = nnx.Sequential(nnx.Linear(3, 4, rngs=nnx.Rngs(0)), nnx.Linear(4, 2, rngs=nnx.Rngs(1)))
    program = rule("g * is_head(w) * lr, w * 0 + 7", "eval_weights, lr=1.0")
    before = [np.array(layer.kernel) for layer in model.layers]
    optimizer = nnx.Optimizer(model, optevo.optimizer(program), wrt=nnx.Param)
    optimizer.update(model, jax.tree.map(jnp.ones_like, nnx.state(model)))
    assert_close([layer.kernel[...] for layer in model.layers], [before[0], before[1] - 1])
    nnx.update(model, optevo.eval_params(optimizer.opt_state, nnx.state(model, nnx.Param)))
    assert (model.layers[0].bias[...] == 7).all()


def dense(*shape):
    return {"kernel": shape, "bias": shape[-1:]}


@pytest.mark.parametrize(
    ("tree", "expected"),
    [
        ({"Conv_0": dense(3, 3, 1, 8), "Dense_0": dense(72, 16), "Dense_1": dense(16, 10)},
         {"Dense_1.kernel": "head"}),
        # In `Dense(10)(Dense(16)(x))` the outer layer is made first.
        ({"Dense_0": dense(16, 10), "Dense_1": dense(6, 16)}, {"Dense_0.kernel": "head"}),
        ({f"Dense_{n}": dense(8, 8) for n in (1, 2, 10)}, {"Dense_10.kernel": "head"}),
        ({"embed": {"embeddings": (9, 4)}, "mlp/~/linear_0": {"w": (4, 8), "b": (8,)},
          "mlp/~/linear_1": {"w": (8, 3), "b": (3,)}},
         {"embed.embeddings": "embedding", "mlp.~.linear_1.w": "head"}),
        ({"linear": {"w": (4, 8), "b": (8,)}, "linear_1": {"w": (8, 4), "b": (4,)}},
         {"linear_1.w": "head"}),
        ({"encoder": [dense(9, 6), dense(6, 2)], "decoder": [dense(2, 6), dense(6, 9)]},
         {"decoder.1.kernel": "head"}),
        ({"trunk": dense(4, 8), "value_head": dense(8, 1), "pi_head": [dense(8, 8), dense(8, 3)]},
         {"value_head.kernel": "head", "pi_head.1.kernel": "head"}),
        ({"patch_embed": dense(4, 4, 3, 8), "cls": (1, 1, 8), "pos_embed": (1, 5, 8),
          "fc": dense(8, 3)}, {"pos_embed": "embedding", "fc.kernel": "head"}),
        ({"trunk": dense(4, 8), "actor": dense(8, 3), "critic": dense(8, 1)},
         {"actor.kernel": ("head",), "critic.kernel": ("head",)}),
        ([(9, 4), (4, 3)], {"0": ("embedding",), "1": ("embedding", "head")}),
    ],
)  # fmt: skip
def test_the_head_and_the_embeddings_of_a_bare_tree(tree, expected):
    assert roles(shapes(tree)) == expected


@pytest.mark.parametrize(
    ("tree", "expected"),
    [
        ([[(5, 3), (5,)], [(5, 5), (5,)]], [((1,), (0,))] * 2),
        ({"w1": (5, 3), "w2": (2, 5)}, [((1,), (0,))] * 2),
        ({"a": (5, 3), "b": (2, 5)}, [((0,), (1,))] * 2),
        ({"w": (8, 4, 3, 3)}, [((2, 3, 1), (0,))]),
        ({"w": (3, 3, 4, 8)}, [((0, 1, 2), (3,))]),
        ({"ConvTranspose_0": {"kernel": (3, 5, 4), "bias": (5,)}}, [((0, 2), (1,))]),
        ({"experts": (4, 3, 5)}, [((1,), (2,))]),
        ({"Dense_0": {"kernel": (4, 3, 5)}}, [((1,), (2,))]),
        ({"layers": [{"kernel": (3, 3, 4, 8)}, {"kernel": (3, 3, 8, 8)}]}, [((0, 1, 2), (3,))] * 2),
    ],
)
def test_the_layouts_of_a_bare_tree(tree, expected):
    found = [x for x in optevo.tensors(shapes(tree)) if x.is_matrix]
    assert [(x.inputs, x.outputs) for x in found] == expected
    assert not {"axes", "sides"} & {doubt for x in found for doubt in x.doubts}


@pytest.mark.parametrize(
    ("tree", "untouched", "stopped", "question"),
    [
        ({"w": (4, 3, 5)}, "adamw", "cub", "which axes"),
        ({"a": (8, 8), "c": (8, 8)}, "shampoo", "muon", "whether it is an embedding"),
        ({"x": dense(8, 3), "y": dense(8, 1)}, "adafactor", "muon", "whether it is the head"),
        ({"own": (4, 5), "layer": eqx.nn.Linear(2, 3, key=KEY)}, "cub", "adafactor", "which axis"),
    ],
)
def test_a_doubt_stops_only_a_rule_that_it_would_change(tree, untouched, stopped, question):
    params = jax.tree.map(lambda x: np.zeros(x) if isinstance(x, tuple) else x, tree,
                          is_leaf=lambda x: isinstance(x, tuple))  # fmt: skip
    jax.eval_shape(optevo.optimizer(untouched).init, params)
    told = {"*": {"role": "hidden", "outputs": -1}}
    for make in (lambda **x: optevo.optimizer(stopped, **x), module(stopped, "optax")["optimizer"]):
        with pytest.raises(ValueError, match=f"(?s){question}.*Pass tensors="):
            make().init(params)
        jax.eval_shape(make(tensors=told).init, params)


def test_the_last_layer_of_a_part_of_a_model_is_not_taken_for_the_head():
    params = shapes([dense(4, 8), dense(8, 6), dense(6, 2)])
    mask = [{"kernel": n < 2, "bias": False} for n in range(3)]
    with pytest.raises(optevo.InputError, match=r"1\.kernel.*whether it is the head"):
        optax.masked(optevo.optimizer("muon"), mask).init(params)


def test_overrides_go_by_path_and_leave_biases_alone():
    tree = shapes({"a": dense(4, 8), "b": dense(8, 2), "fused": (6, 5)})
    told = {"a": "head", "f*": {"role": "hidden", "view": (2, 3, 5), "inputs": -1, "outputs": 1}}
    found = optevo.tensors(tree, told)
    assert [x.role for x in found] == ["vector", "head", "vector", "hidden", "hidden"]
    assert (found[-1].stack, found[-1].layer) == ((2,), (5, 3))
    assert str(module("muon", "optax")["tensors"](tree, told)) == str(found)
    assert roles(tree, {"*": "hidden", "b/kernel": "embedding"}) == {"b.kernel": "embedding"}


@pytest.mark.parametrize(
    ("told", "message"),
    [
        (["w"], "must be a dict"),
        ({"x": "head"}, "'x' matches none of b, w"),
        ({"w": "output"}, "must be one of hidden"),
        ({"w": {"output": 0}}, "not 'output'"),
        ({"w": {"outputs": 2}}, "different axes below 2"),
        ({"w": {"inputs": 0, "outputs": -2}}, "different axes"),
        ({"w": {"outputs": "0"}}, "whole numbers"),
        ({"w": {"view": (5, 5), "outputs": 0}}, "cannot be viewed"),
        ({"b": "embedding"}, "a matrix needs inputs and outputs"),
    ],
)
def test_bad_overrides(told, message):
    with pytest.raises(optevo.InputError, match=message):
        optevo.tensors(shapes({"w": (3, 4), "b": (4,)}), told)


@pytest.mark.parametrize(
    ("layers", "head"),
    [
        ({"conv1": nn.Conv2d(1, 10, 5), "fc1": nn.Linear(40, 50), "fc2": nn.Linear(50, 10)}, "fc2"),
        ({"fc1": nn.Linear(9, 6), "fc21": nn.Linear(6, 2), "fc22": nn.Linear(6, 2),
          "fc3": nn.Linear(2, 6), "fc4": nn.Linear(6, 9)}, "fc4"),
        ({"e": nn.Embedding(30, 8), "r": nn.GRU(8, 16), "l": nn.Linear(16, 2)}, "l"),
        ({"e": nn.Embedding(30, 8), "a": nn.Linear(8, 12), "c": nn.Linear(12, 16)}, "c"),
        ({"e": nn.Embedding(8, 8), "a": nn.Linear(8, 8), "c": nn.Linear(8, 8)}, "c"),
        ({"0": nn.Embedding(9, 4), "1": nn.Linear(4, 6), "2": nn.Linear(6, 4)}, "2"),
        ({"down": nn.Conv2d(3, 8, 3), "up": nn.ConvTranspose2d(8, 3, 2)}, "up"),
    ],
)  # fmt: skip
def test_the_head_of_a_pytorch_model(layers, head):
    found = roles(nn.ModuleDict(layers))
    assert {name: x for name, x in found.items() if x != "embedding"} == {f"{head}.weight": "head"}


def test_pytorch_parameters_without_their_model():
    make = module("muon", "torch")["Optimizer"]
    table, layers = nn.Embedding(9, 4), nn.Sequential(nn.Linear(4, 6), nn.Linear(6, 3))
    for read in (lambda x: x.parameters(), lambda x: list(x.parameters())):
        optimizer = make([{"params": read(layers)}, {"params": read(table), "output_axis": -1}])
        seen = [(x.role, *x.layer) for x in optimizer.tensors.values() if x.is_matrix]
        assert seen == [("hidden", 4, 6), ("head", 6, 3), ("embedding", 9, 4)]
    with pytest.raises(ValueError, match="Pass model=, or tensors="):
        make([*table.parameters(), *layers.parameters()])
    with pytest.raises(ValueError, match="whether it is an embedding"):
        make([table.weight, *nn.LayerNorm(4).parameters(), *layers.parameters()])
    optimizer = make(layers.parameters())
    with pytest.raises(ValueError, match="whether it is an embedding"):
        optimizer.add_param_group({"params": [table.weight]})
    optimizer.add_param_group({"params": table.parameters()})
    assert len(optimizer.param_groups) == 2 and optimizer.tensors[table.weight].role == "embedding"
