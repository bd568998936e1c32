"""One small language model in each library, with the tensors that it should be seen to have."""

import equinox as eqx
import flax.linen as linen
import jax
import jax.numpy as jnp
from flax import nnx
from torch import nn

SYMBOLS, LENGTH, WIDTH, HEADS, HIDDEN, DEPTH = 11, 5, 8, 2, 12, 3


def summary(tensors):
    """The matrices as (role, rows, columns), once for each layer, whatever holds them."""
    layers = [(x.role, *x.layer) for x in tensors if x.is_matrix for _ in range(_count(x))]
    return sorted(layers)


def _count(tensor):
    return tensor.stack[0] if tensor.stack else 1


def expected(tied):
    block = [("hidden", WIDTH, WIDTH)] * 4 + [("hidden", WIDTH, HIDDEN), ("hidden", HIDDEN, WIDTH)]
    tables = [("embedding", SYMBOLS, WIDTH), ("embedding", LENGTH, WIDTH)]
    return sorted(tables + block * DEPTH + [("head", WIDTH, SYMBOLS)] * (not tied))


class LinenBlock(linen.Module):
    bias: bool

    @linen.compact
    def __call__(self, x, _=None):
        x += linen.MultiHeadDotProductAttention(HEADS, use_bias=self.bias)(linen.LayerNorm()(x))
        hidden = linen.gelu(linen.Dense(HIDDEN, use_bias=self.bias)(x))
        return x + linen.Dense(WIDTH, use_bias=self.bias)(hidden), None


class Linen(linen.Module):
    tied: bool
    stacked: bool

    @linen.compact
    def __call__(self, tokens):
        table = linen.Embed(SYMBOLS, WIDTH)
        x = table(tokens) + self.param("pos", linen.initializers.normal(), (1, LENGTH, WIDTH))
        if self.stacked:
            axes = {"variable_axes": {"params": 0}, "split_rngs": {"params": True}}
            x, _ = linen.scan(linen.remat(LinenBlock), length=DEPTH, **axes)(self.tied)(x, None)
        for _ in range(0 if self.stacked else DEPTH):
            x, _ = LinenBlock(self.tied)(x)
        return table.attend(x) if self.tied else linen.Dense(SYMBOLS)(x)


def in_linen(tied, stacked):
    model = Linen(tied, stacked)
    return lambda key: model.init(key, jnp.zeros((1, LENGTH), int)), model.apply


class NnxBlock(nnx.Module):
    def __init__(self, rngs):
        self.norm = nnx.LayerNorm(WIDTH, rngs=rngs)
        self.mix = nnx.MultiHeadAttention(HEADS, WIDTH, decode=False, rngs=rngs)
        self.linear1 = nnx.Linear(WIDTH, HIDDEN, rngs=rngs)
        self.linear2 = nnx.Linear(HIDDEN, WIDTH, rngs=rngs)

    def __call__(self, x):
        x += self.mix(self.norm(x))
        return x + self.linear2(nnx.relu(self.linear1(x)))


class Nnx(nnx.Module):
    def __init__(self, tied, stacked, key):
        rngs = nnx.Rngs(key)
        self.words = nnx.Embed(SYMBOLS, WIDTH, rngs=rngs)
        self.positions = nnx.Embed(LENGTH, WIDTH, rngs=rngs)
        if stacked:
            self.body = nnx.vmap(lambda key: NnxBlock(nnx.Rngs(key)))(jax.random.split(key, DEPTH))
        else:
            self.body = nnx.List([NnxBlock(rngs) for _ in range(DEPTH)])
        self.project = nnx.data(None if tied else nnx.Linear(WIDTH, SYMBOLS, rngs=rngs))

    def __call__(self, tokens):
        x = self.words(tokens) + self.positions(jnp.arange(LENGTH))
        if isinstance(self.body, NnxBlock):
            x = nnx.scan(lambda x, block: block(x), out_axes=nnx.Carry)(x, self.body)
        else:
            for block in self.body:
                x = block(x)
        return self.project(x) if self.project else self.words.attend(x)


def in_nnx(tied, stacked):
    graph, _ = nnx.split(nnx.eval_shape(lambda: Nnx(tied, stacked, jax.random.key(0))))
    return lambda key: nnx.state(Nnx(tied, stacked, key)), lambda p, x: nnx.merge(graph, p)(x)


class EquinoxBlock(eqx.Module):
    norm: eqx.nn.LayerNorm
    mix: eqx.nn.MultiheadAttention
    feed: eqx.nn.MLP

    def __init__(self, key):
        self.norm = eqx.nn.LayerNorm(WIDTH)
        self.mix = eqx.nn.MultiheadAttention(HEADS, WIDTH, key=key)
        self.feed = eqx.nn.MLP(WIDTH, WIDTH, HIDDEN, 1, key=key)

    def __call__(self, x):
        normed = jax.vmap(self.norm)(x)
        x += self.mix(normed, normed, normed)
        return x + jax.vmap(self.feed)(x)


def equinox_model(tied, stacked, key):
    keys = jax.random.split(key, DEPTH)
    ends = eqx.nn.Embedding(SYMBOLS, WIDTH, key=key), eqx.nn.Linear(WIDTH, SYMBOLS, key=key)
    return {
        "ends": eqx.nn.Shared(ends, lambda x: x[0].weight, lambda x: x[1].weight) if tied else ends,
        "body": eqx.filter_vmap(EquinoxBlock)(keys) if stacked else list(map(EquinoxBlock, keys)),
        "positions": jnp.zeros((LENGTH, WIDTH)),
    }


def in_equinox(tied, stacked):
    shapes = eqx.filter_eval_shape(equinox_model, tied, stacked, jax.random.key(0))
    rest = eqx.filter(shapes, lambda x: isinstance(x, jax.ShapeDtypeStruct), inverse=True)

    def apply(parameters, tokens):
        def one_block(x, arrays):
            return eqx.combine(arrays, rest["body"])(x), None

        model = eqx.combine(parameters, rest)
        table, head = model["ends"]() if tied else model["ends"]
        x = jax.vmap(table)(tokens) + model["positions"]
        if stacked:
            x, _ = jax.lax.scan(one_block, x, parameters["body"])
        for block in () if stacked else model["body"]:
            x = block(x)
        return jax.vmap(head)(x)

    def init(key):
        return eqx.filter(equinox_model(tied, stacked, key), eqx.is_inexact_array)

    return init, jax.vmap(apply, (None, 0))


def in_plain_jax(tied, stacked):
    def init(key):
        block = dict.fromkeys(("wq", "wk", "wv"), (WIDTH, HEADS, WIDTH // HEADS))
        block |= {"wo": (HEADS, WIDTH // HEADS, WIDTH), "ln": (WIDTH,)}
        block |= {"w1": (WIDTH, HIDDEN), "b1": (HIDDEN,), "w2": (HIDDEN, WIDTH)}
        body = {name: jnp.ones((DEPTH,) * stacked + shape) for name, shape in block.items()}
        ends = {"wte": jnp.ones((SYMBOLS, WIDTH)), "wpe": jnp.ones((LENGTH, WIDTH))}
        ends |= {} if tied else {"w_out": jnp.ones((WIDTH, SYMBOLS))}
        return ends | {"h": body if stacked else [body] * DEPTH}

    def apply(p, tokens):
        x = jax.nn.one_hot(tokens, SYMBOLS) @ p["wte"] + p["wpe"][: tokens.shape[1]]
        for n in range(DEPTH):
            b = {name: each[n] for name, each in p["h"].items()} if stacked else p["h"][n]
            q, k, v = (jnp.einsum("btd,dhk->bthk", x * b["ln"], b[n]) for n in ("wq", "wk", "wv"))
            x += jnp.einsum("bthk,hkd->btd", jax.nn.dot_product_attention(q, k, v), b["wo"])
            x += jax.nn.relu(x @ b["w1"] + b["b1"]) @ b["w2"]
        return x @ (p["wte"].T if tied else p["w_out"])

    return init, apply


class Torch(nn.Module):
    def __init__(self, tied):
        super().__init__()
        self.project = nn.Linear(WIDTH, SYMBOLS)
        self.words = nn.Embedding(SYMBOLS, WIDTH)
        self.pos = nn.Parameter(self.words.weight.new_zeros(1, LENGTH, WIDTH))
        layer = nn.TransformerEncoderLayer(WIDTH, HEADS, HIDDEN, batch_first=True)
        self.body = nn.TransformerEncoder(layer, DEPTH)
        if tied:
            self.project.weight = self.words.weight


IN_JAX = {"linen": in_linen, "nnx": in_nnx, "equinox": in_equinox, "plain": in_plain_jax}
