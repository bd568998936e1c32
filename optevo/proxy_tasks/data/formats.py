"""The forms that every data set takes, whether shipped or full-size."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Images = tuple[Bytes, Bytes]
"""Pixels of shape (examples, height, width, channels), and a label for each example."""

ALPHABET = " abcdefghijklmnopqrstuvwxyz.,'-0"
"""The characters of all text, in token order. `0` stands for any digit."""


class Splits[T](NamedTuple):
    """Three parts of a data set that share no example."""

    train: T
    validation: T
    test: T


def tokens(text: bytes) -> Bytes:
    """Each character's place in `ALPHABET`."""
    table = bytes.maketrans(ALPHABET.encode(), bytes(range(len(ALPHABET))))
    return np.frombuffer(text.translate(table), np.uint8)


def fashion_splits(
    train_images: bytes, train_labels: bytes, test_images: bytes, test_labels: bytes
) -> Splits[Images]:
    """Decode Fashion-MNIST's IDX files. The last twelfth of its training set is for validation."""

    def decode(images: bytes, labels: bytes) -> Images:
        pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28, 1)
        return pixels, np.frombuffer(labels, np.uint8, offset=8)

    return hold_out(decode(train_images, train_labels), decode(test_images, test_labels), 12)


def hold_out(train: Images, test: Images, parts: int) -> Splits[Images]:
    """Set aside the last of `parts` equal parts of `train` for validation."""
    pixels, labels = train
    cut = len(labels) - len(labels) // parts
    return Splits((pixels[:cut], labels[:cut]), (pixels[cut:], labels[cut:]), test)
