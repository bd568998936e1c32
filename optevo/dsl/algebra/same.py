"""Whether two programs are the same rule: proved so, shown not to be, or undecided."""

import time
from dataclasses import dataclass
from typing import Any, Literal

from optevo.dsl.algebra.counterexample import Counterexample, find_counterexample
from optevo.dsl.analysis.deadline import GaveUp
from optevo.dsl.analysis.fingerprint import fingerprint_by
from optevo.dsl.program import Program

Verdict = Literal["equivalent", "different", "undecided"]


@dataclass(frozen=True)
class Comparison:
    verdict: Verdict
    reason: str
    counterexample: Counterexample | None = None

    def as_json(self) -> dict[str, Any]:
        found = self.counterexample and self.counterexample.as_json()
        return {"verdict": self.verdict, "reason": self.reason, "counterexample": found}

    def __str__(self) -> str:
        steps = self.counterexample.lines() if self.counterexample else []
        return "\n  ".join([f"{self.verdict}: {self.reason}", *steps])


def same(a: Program, b: Program, seconds: float = 20.0) -> Comparison:
    """Compare the updates and evaluation weights of two programs, each at its own defaults.

    Equivalence is over finite real numbers, with constants compared at float32 precision.

    Args:
        a: One program.
        b: The other.
        seconds: After this time the verdict is `undecided`. A proof may take half of it.

    Example:
        >>> same(optevo.load("lion"), optevo.load("signum")).verdict
        'different'
    """
    deadline = time.monotonic() + seconds
    try:
        if fingerprint_by(a, deadline) == fingerprint_by(b, deadline):
            return Comparison("equivalent", "they have the same fingerprint")
        from optevo.dsl.algebra.proof import proved

        if proved(a, b, (deadline - time.monotonic()) / 2):
            return Comparison("equivalent", "algebra proves their updates equal at every step")
        if found := find_counterexample(a, b, deadline=deadline):
            return Comparison("different", f"their {found.output}s differ on this input", found)
    except GaveUp:
        return Comparison("undecided", f"no proof or counterexample within {seconds:g} seconds")
    return Comparison("undecided", "no proof was found, and no input on which they differ")
