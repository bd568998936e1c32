"""One short string for all the programs that the normal form proves equivalent."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import cycle
from math import inf

from optevo.dsl.analysis.calls import typed_calls
from optevo.dsl.analysis.deadline import check_time
from optevo.dsl.analysis.normal_form import Atom, Value, apply, digest, lift, of_atom
from optevo.dsl.analysis.prune import prune
from optevo.dsl.execute import execute, single
from optevo.dsl.ops import Op
from optevo.dsl.program import EVAL_WEIGHTS, LR, PROGRESS, STEP, Program

FINGERPRINT_VERSION = 1
"""Raise this whenever any program's fingerprint changes."""

# As a sum it is known to be positive, and so its powers to be finite.
_STEP = Value([*lift(1.0).terms, *of_atom(Atom("updates made", nonnegative=True)).terms])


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
        scored = [following[EVAL_WEIGHTS]] if EVAL_WEIGHTS in following else []
        live, reached = frozenset[str](), update.slots.union(*(each.slots for each in scored))
        while reached != live:
            live = reached
            reached = live.union(
                *(following[slot].slots for slot in labels if labels[slot].digest in live)
            )
        kept = tuple(slot for slot in labels if labels[slot].digest in live)
        if kept == tracked:
            rules = {(labels[slot].digest, following[slot].digest) for slot in kept}
            return digest(update.digest, sorted(rules), *(each.digest for each in scored))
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
    # Zero has no side here, and yet its eigenbasis is the identity of one.
    calls = typed_calls(program) if any(x.op == "eigenbasis" for x in program.statements) else []
    sides = cycle(float(each.result) for each in calls if each.op.name == "eigenbasis")

    def in_time(op: Op, operands: Sequence[Value | float]) -> Value | float:
        check_time(deadline)
        return apply(op, [*operands, next(sides)] if op.name == "eigenbasis" else operands)

    inputs: dict[str, Value | float] = {
        program.weights: of_atom(Atom("weights")),
        program.gradient: of_atom(Atom("gradient")),
        LR: of_atom(Atom(f"lr {single(program.lr)}")),
        STEP: _STEP,
        PROGRESS: of_atom(Atom("progress", nonnegative=True)),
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
