"""One short string for all the programs that the normal form proves equivalent."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import inf
from time import monotonic

from optevo.dsl.analysis.normal_form import Atom, Value, apply, digest, lift, of_atom
from optevo.dsl.analysis.prune import prune
from optevo.dsl.execute import execute, single
from optevo.dsl.ops import Op
from optevo.dsl.program import LR, STEP, Program

FINGERPRINT_VERSION = 1
"""Raise this whenever any program's fingerprint changes."""

# As a sum it is known to be positive, and so its powers to be finite.
_STEP = Value([*lift(1.0).terms, *of_atom(Atom("updates made", nonnegative=True)).terms])


class GaveUp(Exception):
    """The time is over, or a number has outgrown a float."""


def check_time(deadline: float) -> None:
    """Give up once `time.monotonic` has passed the deadline."""
    if monotonic() > deadline:
        raise GaveUp


def fingerprint(program: Program) -> str:
    """Equal for programs known to be equivalent at their defaults, and never for ones that differ.

    Equivalence is over finite real numbers, with constants compared at float32 precision.

    Args:
        program: Its names, its dead code and the order of its slots do not count.

    Example:
        >>> first = optevo.parse("def train(w, g, lr): return g / abs(g) * lr")
        >>> second = optevo.parse("def train(w, g, lr): return lr * sign(g)")
        >>> optevo.fingerprint(first) == optevo.fingerprint(second)
        True
    """
    return _remembered(prune(program))


@lru_cache(maxsize=4096)
def _remembered(program: Program) -> str:
    return fingerprint_by(program, inf)


def fingerprint_by(program: Program, deadline: float) -> str:
    """The fingerprint, or `GaveUp` at the deadline: long sums over many slots can take minutes."""
    program = prune(program)
    tracked = program.slots
    while True:
        labels, update, following = _label_slots(program, tracked, deadline)
        live, reached = frozenset[str](), update.slots
        while reached != live:
            live = reached
            reached = live.union(
                *(following[slot].slots for slot in labels if labels[slot].digest in live)
            )
        kept = tuple(slot for slot in labels if labels[slot].digest in live)
        if kept == tracked:
            rules = {(labels[slot].digest, following[slot].digest) for slot in kept}
            return digest(update.digest, sorted(rules))
        # Slots that algebra showed dead may have cost extra rounds, which changed the labels.
        tracked = kept


def _label_slots(
    program: Program, tracked: Sequence[str], deadline: float
) -> tuple[dict[str, Atom], Value, dict[str, Value]]:
    """Name each slot by what it holds, so that neither its spelling nor its position counts.

    All slots start as zero, which has no label. Each round runs one step, and relabels a slot by
    its label and its next value. Once a round tells no more slots apart, those that share a label
    are equal at every step, by induction, and those without one are always zero.
    """

    def in_time(op: Op, operands: Sequence[Value | float]) -> Value | float:
        check_time(deadline)
        return apply(op, operands)

    inputs: dict[str, Value | float] = {
        program.weights: of_atom(Atom("weights")),
        program.gradient: of_atom(Atom("gradient")),
        LR: of_atom(Atom(f"lr {single(program.lr)}")),
        STEP: _STEP,
        **dict.fromkeys(program.slots, 0.0),
    }
    labels: dict[str, Atom] = {}
    while True:
        inputs.update((slot, of_atom(label)) for slot, label in labels.items())
        update, *returned = map(lift, execute(program, inputs, in_time))
        following = dict(zip(program.slots, returned, strict=True))
        refined = {
            slot: _label(labels.get(slot), following[slot])
            for slot in tracked
            if slot in labels or following[slot].terms
        }
        if _progress(refined) == _progress(labels):
            return labels, update, following
        labels = refined


def _label(previous: Atom | None, following: Value) -> Atom:
    name = digest(previous and previous.digest, following.digest)
    partial = following.partial or bool(previous and previous.partial)
    infinite = following.infinite or bool(previous and previous.infinite)
    return Atom(name, partial=partial, slots=frozenset([name]), infinite=infinite)


def _progress(labels: Mapping[str, Atom]) -> tuple[int, int, int]:
    risks = sum(each.partial + each.infinite for each in labels.values())
    return len(labels), len(set(labels.values())), risks
