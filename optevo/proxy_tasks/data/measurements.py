"""A made-up regression whose features come in unlike units, as a table of measurements does."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from optevo.proxy_tasks.data.formats import Splits

FEATURES = 24
_ENDS = (8192, 9216, 10_240)
_NOISE = 0.1

Rows = tuple[NDArray[np.float32], NDArray[np.float32]]


@cache
def measurements() -> Splits[Rows]:
    """Features whose sizes run from 0.1 to 10, and a small random network's noisy output."""
    random = np.random.RandomState(0)  # NumPy promises this stream, and not that of `Generator`.
    plain = random.normal(size=(_ENDS[-1], FEATURES))
    hidden = np.tanh(plain @ random.normal(size=(FEATURES, 4)) / FEATURES**0.5)
    targets = hidden @ random.normal(size=(4, 1)) + random.normal(1, _NOISE, (_ENDS[-1], 1))
    # Rounded, so that the last bits of `tanh` do not make it other data on another machine.
    features, targets = (
        np.split((np.round(each * 1024) / 1024).astype(np.float32), _ENDS[:-1])
        for each in (plain * np.logspace(-1, 1, FEATURES), targets)
    )
    return Splits(*zip(features, targets, strict=True))
