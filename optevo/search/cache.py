"""Remembers, by fingerprint, which programs have been trained or are being trained."""

from dataclasses import replace

from optevo.store.children import Assessment

_NO_RATES: dict[str, float] = {}
"""Shared, as a dictionary for each of millions of children would double the cache."""


class Cache:
    def __init__(self, detailed: float) -> None:
        """Details beyond fitness are kept for the first `detailed` children, whose copies breed."""
        self._detailed = detailed
        self._entries: dict[str, tuple[int, Assessment | None]] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def claim(self, key: str, number: int) -> bool:
        """Whether child `number` is the first with this fingerprint, and so needs training."""
        return self._entries.setdefault(key, (number, None))[0] == number

    def fill(self, key: str, number: int, assessment: Assessment) -> None:
        if number >= self._detailed:
            assessment = replace(assessment, gains=(), distance=None, fall=None, rates=_NO_RATES)
        self._entries[key] = number, assessment

    def original(self, key: str) -> tuple[int, Assessment]:
        """Children are settled in order, so a copy's original has its result by then."""
        number, assessment = self._entries[key]
        assert assessment
        return number, assessment
