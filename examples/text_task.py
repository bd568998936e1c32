"""A byte-level language model on a text file of your own, which TEXT names.

TEXT=book.txt optevo search smoke --task examples/text_task.py:task
"""

import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import optevo

CONTEXT, EMBEDDING, WIDTH = 8, 8, 64


def init(key):
    first, second, third = jax.random.split(key, 3)
    inputs = CONTEXT * EMBEDDING
    return {
        "embedding": jax.random.normal(first, (256, EMBEDDING)),
        "hidden": jax.random.normal(second, (inputs, WIDTH)) / inputs**0.5,
        "output": jax.random.normal(third, (WIDTH, 256)) / WIDTH,
    }


def loss(parameters, windows):
    """Predict each window's last byte from those before it."""
    context = parameters["embedding"][windows[:, :-1]].reshape(len(windows), -1)
    logits = jax.nn.relu(context @ parameters["hidden"]) @ parameters["output"]
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), windows[:, -1:].astype(int), 1).mean()


def cut(text, starts):
    return text[starts[:, None] + np.arange(CONTEXT + 1)]


def make_batch(text, key, batch_size):
    """Windows from anywhere, so that they need not all be held in memory."""
    return cut(text, jax.random.randint(key, (batch_size,), 0, len(text) - CONTEXT))


def task():
    if "TEXT" not in os.environ:
        raise ValueError("set TEXT to the path of a text file")
    text = np.frombuffer(Path(os.environ["TEXT"]).read_bytes(), np.uint8)
    if len(text) < 10_000:
        raise ValueError(f"the text has {len(text)} bytes, and needs at least 10,000")
    train, held_out = np.split(text, [len(text) * 9 // 10])
    validation = cut(held_out, np.linspace(0, len(held_out) - CONTEXT - 1, 2048, dtype=int))
    return optevo.Task("text", init, loss, train, validation, steps=300, make_batch=make_batch)
