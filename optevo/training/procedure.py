"""Procedures, which ask for trials and know nothing of where those run."""

from collections.abc import Generator, Sequence
from typing import Any, TypeVar

from optevo.training.trial import Trial

T = TypeVar("T")

Procedure = Generator[Sequence["Trial | Procedure[Any]"], list[Any], T]
"""Yields trials and further procedures that may all run at once, and is sent their results."""
