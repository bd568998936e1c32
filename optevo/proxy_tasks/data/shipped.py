"""The data in the package, as `scripts/prepare_data.py` wrote it. LICENSES.md gives the credit."""

import lzma
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from optevo.proxy_tasks.data.formats import Bytes, Images, Splits, tokens

FOLDER = Path(__file__).parent


class Speech(NamedTuple):
    """A State of the Union address, in the characters of `ALPHABET`."""

    year: int
    text: bytes


@cache
def images() -> Splits[Images]:
    """Fashion-MNIST at 14x14 pixels. The arrays are shared, so they are read-only."""
    with np.load(FOLDER / "fashion-mnist-14.npz") as file:
        arrays = dict(file)
    for array in arrays.values():
        array.setflags(write=False)
    return Splits(*((arrays[f"{s}_images"], arrays[f"{s}_labels"]) for s in Splits._fields))


@cache
def speeches() -> Splits[tuple[Speech, ...]]:
    """The addresses, each wholly in one split."""

    def read(split: str) -> tuple[Speech, ...]:
        lines = lzma.decompress((FOLDER / f"speeches-{split}.txt.xz").read_bytes()).splitlines()
        return tuple(Speech(int(line[:4]), line[5:]) for line in lines)

    return Splits(*map(read, Splits._fields))


@cache
def text() -> Splits[Bytes]:
    """Each split's addresses as one run of tokens."""
    return Splits(*(tokens(b" ".join(speech.text for speech in split)) for split in speeches()))
