"""The bare data of a program. Printing one may have to run it, so running builds on this."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from optevo.dsl.spelling import Operand

LR, STEP, PROGRESS, WEIGHT_DECAY = "lr", "step", "progress", "weight_decay"
GIVEN = (LR, STEP, PROGRESS)
"""The parameters that training fills in."""
EVAL_WEIGHTS = "eval_weights"
"""The slot that holds the weights to score and to save, if a program has it."""
FLOAT32_MAX = 3.4028235e38
TEMPORARY = re.compile(r"t\d+")
"""Matches the names that flattening and mutation make up."""


class Statement(NamedTuple):
    """`target = op(*operands)`."""

    target: str
    op: str
    operands: tuple[Operand, ...]


@dataclass(frozen=True, repr=False)
class Rule:
    """The fields of `Program` that say what it computes."""

    weights: str
    gradient: str
    slots: tuple[str, ...]
    lr: float
    constants: tuple[tuple[str, float], ...]
    statements: tuple[Statement, ...]
    returns: tuple[str, ...]


def temporaries(taken: Iterable[str], prefix: str = "t") -> Iterator[str]:
    """The names t1, t2 and so on, less those that are `taken`."""
    used = set(taken)
    return (name for number in count(1) if (name := f"{prefix}{number}") not in used)
