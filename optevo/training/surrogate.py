"""A Gaussian process over noisy losses, by which the tuner pools what its trials have shown."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Point = tuple[float, ...]

_VARIANCE, _OF_A_SEED = 2.0, 0.3
_NOISES = (0.001, 0.01, 0.03, 0.1, 0.3)
_EVIDENCE = 0.5
"""In standard deviations, the least gain for which a constant leaves its default."""
_LENGTH, _LENGTH_OF_RATE = 5.0, 3.0
"""Over how many steps along an axis the loss is expected to change fully. The rate's is first."""


class Surrogate:
    """Fitted to standardized losses, so that no offset or scale of the loss changes it."""

    def __init__(self, points: Sequence[Point], seeds: Sequence[int], losses: Sequence[float]):
        self._x, self._same_seed = np.array(points), np.equal.outer(seeds, seeds)
        y = np.array(losses)
        finite = y[np.isfinite(y)] if np.isfinite(y).any() else np.zeros(1)
        # How badly a bad setting does says nothing of the good ones, and would drown them.
        cap = 2 * np.quantile(finite, 0.75) - finite.min()
        y = np.where(np.isfinite(y), np.minimum(y, cap), cap + (cap == finite.min()))
        # Where nothing has been tried, a loss worse than the mean is expected.
        self._y = (y - y.mean()) / (y.std() or 1) - 1
        self._usual = np.array([_LENGTH_OF_RATE] + [_LENGTH] * (len(points[0]) - 1))
        self._noise = min(_NOISES, key=lambda noise: self._misfit(self._usual, noise))
        self._lengths = self._usual
        for axis in np.eye(len(self._usual)):
            choices = [self._lengths * factor**axis for factor in (1, 0.5, 2.5)]
            self._lengths = min(choices, key=lambda each: self._misfit(each, self._noise))
        self._weights = np.linalg.solve(self._covariance(self._lengths, self._noise), self._y)

    def lowest(self, points: Sequence[Point], hope: float = 0) -> Point:
        """The point whose expected loss, less `hope` standard deviations, is lowest."""
        near = _matern(np.array(points), self._x, self._lengths)
        weights = np.linalg.solve(self._covariance(self._lengths, self._noise), near.T).T
        deviation = np.sqrt(np.maximum(_VARIANCE - (near * weights).sum(1), 0))
        return points[int(np.argmin(np.round(weights @ self._y - hope * deviation, 9)))]

    def nearest_as_low(self, point: Point) -> Point:
        """With 0 for each coordinate that shows no gain, so that defaults stay defaults."""
        covariance = self._covariance(self._lengths, self._noise)
        for axis in range(1, len(point)):
            plain = (*point[:axis], 0.0, *point[axis + 1 :])
            both, signs = np.array([plain, point]), np.array([1, -1])
            near = signs @ _matern(both, self._x, self._lengths)
            prior = signs @ _matern(both, both, self._lengths) @ signs
            deviation = np.sqrt(max(prior - near @ np.linalg.solve(covariance, near), 0))
            point = point if near @ self._weights > _EVIDENCE * deviation else plain
        return point

    def _covariance(self, lengths: Array, noise: float) -> Array:
        own = _OF_A_SEED * self._same_seed + noise * np.eye(len(self._y))
        return np.asarray(_matern(self._x, self._x, lengths) + own)

    def _misfit(self, lengths: Array, noise: float) -> float:
        """Twice the negative log posterior of these lengths and this noise."""
        covariance = self._covariance(lengths, noise)
        fit = self._y @ np.linalg.solve(covariance, self._y) + np.linalg.slogdet(covariance)[1]
        return round(float(fit + (np.log(lengths / self._usual) ** 2).sum() / 0.8), 9)


def _matern(a: Array, b: Array, lengths: Array) -> Array:
    distance = np.sqrt(5 * (((a[:, None] - b[None]) / lengths) ** 2).sum(-1))
    return np.asarray(_VARIANCE * (1 + distance + distance**2 / 3) * np.exp(-distance))
