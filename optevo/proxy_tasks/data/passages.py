"""Passages of the addresses as bags of words, labelled with the era in which they were given."""

from bisect import bisect
from collections import Counter
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from optevo.proxy_tasks.data import shipped
from optevo.proxy_tasks.data.formats import Bytes, Splits

WORDS = 4096
PASSAGE_WORDS = 32
NEXT_WORDS = 256
ERA_STARTS = (1850, 1900, 1950)
"""The first year of each era but the earliest."""

Passages = tuple[NDArray[np.uint16], Bytes]


@cache
def passages() -> Splits[Passages]:
    """Word numbers and eras. Only the training split's `WORDS` commonest words are kept."""
    speeches = shipped.speeches()
    counts: Counter[bytes] = Counter()
    for speech in speeches.train:
        counts.update(_words(speech))
    numbers = {word: i for i, (word, _) in enumerate(counts.most_common(WORDS))}

    def cut(speech: shipped.Speech) -> Passages:
        known = np.array([numbers[word] for word in _words(speech) if word in numbers], np.uint16)
        rows = known[: len(known) - len(known) % PASSAGE_WORDS].reshape(-1, PASSAGE_WORDS)
        return rows, np.full(len(rows), bisect(ERA_STARTS, speech.year), np.uint8)

    def join(split: tuple[shipped.Speech, ...]) -> Passages:
        rows, eras = zip(*map(cut, split), strict=True)
        return np.concatenate(rows), np.concatenate(eras)

    return Splits(*map(join, speeches))


@cache
def next_words() -> Splits[Passages]:
    """Two words, and the one that follows them where that is among the `NEXT_WORDS` commonest."""

    def cut(rows: NDArray[np.uint16], most: int | None) -> Passages:
        triples = sliding_window_view(rows, 3, axis=1).reshape(-1, 3)
        triples = triples[triples[:, 2] < NEXT_WORDS]
        triples = triples[:: len(triples) // most][:most] if most else triples
        return triples[:, :2], triples[:, 2].astype(np.uint8)

    return Splits(*map(cut, (rows for rows, _ in passages()), (None, 8192, 8192)))


def _words(speech: shipped.Speech) -> list[bytes]:
    return speech.text.translate(None, b".,").split()
