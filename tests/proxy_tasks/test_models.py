from functools import partial

import jax
import numpy as np
import optax
import pytest
from scipy.special import expit, softmax

from optevo.proxy_tasks.builtin import build
from optevo.proxy_tasks.models.convolutional import augment, batch_norm, convolve
from optevo.proxy_tasks.models.layers import Random, accuracy, cross_entropy, dense, draw
from optevo.proxy_tasks.models.mlp import BagOfWords
from optevo.proxy_tasks.models.recurrent import GRU
from optevo.proxy_tasks.models.transformer import Blocks, LanguageModel, VisionTransformer

KEY = jax.random.key(0)
assert_close = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def random_parameters(model, rng):
    shapes = jax.eval_shape(model.init, KEY)
    return jax.tree.map(lambda leaf: rng.normal(0, 0.5, leaf.shape).astype(np.float32), shapes)


def norm(x, gain):
    return x / np.sqrt((x**2).mean(axis=-1, keepdims=True) + 1e-5) * gain


def transform(parameters, x, heads, causal):
    """One example, head by head."""
    x = x + parameters["positions"]
    for block in parameters["blocks"]:
        qkv = np.split(norm(x, block["attention_gain"]) @ block["qkv"], 3, axis=1)
        mixed = []
        for q, k, v in zip(*(np.split(part, heads, axis=1) for part in qkv), strict=True):
            seen = np.tri(len(x), dtype=bool) | (not causal)
            mixed.append(softmax(np.where(seen, q @ k.T / len(q.T) ** 0.5, -np.inf), axis=1) @ v)
        x = x + np.hstack(mixed) @ block["mix"]
        x = x + np.maximum(norm(x, block["feed_gain"]) @ block["up"], 0) @ block["down"]
    return x


def test_language_model_matches_numpy(rng):
    model = LanguageModel(Blocks(8, 2, 2, 12), context=5)
    p, tokens = random_parameters(model, rng), rng.integers(0, 32, (3, 5), np.uint8)
    states = np.vstack([transform(p, p["embedding"][row], 2, causal=True) for row in tokens])
    assert_close(jax.jit(model.logits)(p, tokens), norm(states, p["gain"]) @ p["head"])


def test_vision_transformer_matches_numpy(rng):
    model = VisionTransformer(Blocks(8, 1, 2, 12), grid=4)
    p, pixels = random_parameters(model, rng), rng.integers(0, 256, (3, 14, 14, 1), np.uint8)
    pooled = []
    for image in np.pad(pixels[..., 0], ((0, 0), (1, 1), (1, 1))) / 80 - 1:
        patches = [patch.ravel() for band in np.vsplit(image, 4) for patch in np.hsplit(band, 4)]
        pooled.append(transform(p, patches @ p["embedding"], 2, causal=False).mean(axis=0))
    assert_close(jax.jit(model.logits)(p, pixels), norm(np.array(pooled), p["gain"]) @ p["head"])


def test_gru_matches_numpy(rng):
    model = GRU(6, context=4)
    p, tokens = random_parameters(model, rng), rng.integers(0, 32, (3, 4), np.uint8)
    expected = []
    for row in tokens:
        state = np.zeros(6)
        for token in row:
            x, h = p["embedding"][token].reshape(3, 6), (state @ p["recurrent"]).reshape(3, 6)
            reset, keep = expit(x[:2] + h[:2])
            state = keep * state + (1 - keep) * np.tanh(x[2] + reset * h[2])
            expected.append(state @ p["head"] + p["bias"])
    assert_close(jax.jit(model.logits)(p, tokens), expected)


def test_bag_of_words_has_gradients_for_its_words_alone(rng):
    model, words = BagOfWords(20, (4, 3)), np.array([[1, 7], [7, 12]], np.uint16)
    gradient = jax.jit(jax.grad(lambda p: model.logits(p, words).sum()))
    embedding = gradient(random_parameters(model, rng))["embedding"]
    assert list(np.flatnonzero(np.any(np.asarray(embedding), axis=1))) == [1, 7, 12]


@pytest.mark.parametrize(("side", "stride"), [(6, 1), (6, 2), (7, 2)])
def test_convolution_matches_xla(rng, side, stride):
    x, kernel = np.float32(rng.normal(size=(2, side, 8, 3))), np.float32(rng.random((3, 3, 3, 5)))
    layout = ("NHWC", "HWIO", "NHWC")
    expected = jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), [(1, 1)] * 2, dimension_numbers=layout
    )
    assert_close(jax.jit(partial(convolve, stride=stride))(x, kernel), expected)


def test_batch_norm_learns_in_training_alone(rng):
    rows = np.float32(rng.normal(3, 2, (50, 4)))
    running = {"mean": np.ones(4), "variance": np.full(4, 9.0)}
    out, learned = jax.jit(partial(batch_norm, training=True))(rows, running)
    assert_close(out, (rows - rows.mean(axis=0)) / rows.std(axis=0))
    assert_close(learned["mean"], 0.9 + 0.1 * rows.mean(axis=0))
    out, kept = jax.jit(partial(batch_norm, training=False))(rows, running)
    assert_close(out, (rows - 1) / 3)
    assert_close(kept["variance"], 9)


def test_augmentation_makes_every_shift_and_mirror_image():
    pixels = np.zeros((300, 14, 14, 1), np.uint8)
    pixels[:, 5, 2] = 255
    _, rows, columns, _ = np.nonzero(np.asarray(jax.jit(augment)(pixels, KEY)))
    expected = {(row, column) for row in (4, 5, 6) for column in (1, 2, 3, 10, 11, 12)}
    assert set(zip(rows, columns, strict=True)) == expected


def test_draw_gives_independent_tensors_of_the_right_spread():
    layout = {"a": [dense(100, 100)] * 2, "b": Random((9000,), 2.0), "c": np.ones(3)}
    drawn = jax.tree.map(np.asarray, jax.jit(lambda key: draw(key, layout))(KEY))
    assert [drawn["a"][0].std(), drawn["b"].std()] == pytest.approx([0.1, 2], rel=0.03)
    assert abs(np.corrcoef(drawn["a"][0].ravel(), drawn["a"][1].ravel())[0, 1]) < 0.05
    assert list(drawn["c"]) == [1, 1, 1]


def test_scores_match_optax_and_numpy(rng):
    logits, labels = np.float32(rng.normal(size=(12, 3))), rng.integers(0, 3, (4, 3), np.uint8)
    losses = jax.jit(optax.softmax_cross_entropy_with_integer_labels)(logits, labels.ravel())
    assert_close(jax.jit(cross_entropy)(logits, labels), np.mean(losses))
    assert_close(jax.jit(accuracy)(logits, labels), np.mean(logits.argmax(1) == labels.ravel()))


def test_huge_equal_logits_do_not_score_zero():
    loss = jax.jit(cross_entropy)(np.full((2, 10), 1e12, np.float32), np.array([0, 3]))
    assert_close(loss, np.log(10))


@pytest.mark.parametrize("batch_size", [1, 500])
def test_text_batches_pair_each_token_with_the_next(batch_size):
    text = np.arange(20, dtype=np.uint8)
    inputs, targets = jax.jit(build("lm").make_batch, static_argnums=2)(text, KEY, batch_size)
    assert inputs.shape == (batch_size, 8)
    np.testing.assert_array_equal(targets, np.asarray(inputs) + 1)
    assert batch_size == 1 or (np.min(inputs), np.max(targets)) == (0, 19)
