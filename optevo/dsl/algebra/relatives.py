"""Which built-in a program is, with other constants, or else which one it behaves most like."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from optevo.dsl.algebra.counterexample import find_counterexample
from optevo.dsl.algebra.exact import simplify_exact
from optevo.dsl.algebra.naming import with_names
from optevo.dsl.algebra.numeric import Array, updates
from optevo.dsl.algebra.probes import realistic_probe
from optevo.dsl.algebra.proof import proved
from optevo.dsl.execute import single
from optevo.dsl.fingerprint import fingerprint
from optevo.dsl.library import BUILT_IN, built_in
from optevo.dsl.ops import OPS
from optevo.dsl.program import FLOAT32_MAX, LR, STEP, WEIGHT_DECAY, Program
from optevo.dsl.prune import prune
from optevo.dsl.rewrite import inline_constants, with_weight_decay

_ROUNDING = 1e-4
"""The relative difference in updates up to which two rules count as one."""
_SECONDS = 1.0
_FITTED = 4
"""How many of the nearest built-ins have their constants fitted, besides those built alike."""
_MAX_NUMBERS = 12
_PLAIN_OPS = ("identity", "negative", "square", "reciprocal", "interpolate", "get_eps")


@dataclass(frozen=True)
class Relative:
    """A built-in with its constants fitted to a program.

    Attributes:
        name: None if the program's updates are zero or not finite.
        constants: Those worth telling, and `lr` if it is not the built-in's own.
        identical: Whether the program is this built-in, on proof or to rounding.
        similarity: The cosine between their updates on a fixed sequence, weight decay aside.
    """

    name: str | None
    constants: dict[str, float]
    identical: bool
    similarity: float
    description: str

    def as_json(self) -> dict[str, Any]:
        return dict(vars(self))


class _Fit(NamedTuple):
    program: Program
    error: float
    """The share of the target's size that the program leaves unexplained, weight decay aside."""


def relative(program: Program) -> Relative:
    """The closest built-in. Decoupled weight decay may be added to one that has none."""
    target = _behaviour(prune(program))
    if target is None or not target.any():
        cause = "not finite" if target is None else "zero"
        return Relative(
            None, {}, False, 0.0, f"no relative: its updates are {cause} on test inputs"
        )
    simple = simplify_exact(program, _SECONDS)
    named = dict(with_names(simple).constants)
    numbers = _numbers(simple, prune(program))
    first = sorted((_scaled(built_in(name), target) for name in BUILT_IN), key=_by_error)
    chosen = [fit for fit in first if _build(fit.program) == _build(simple)]
    fits = []
    for fit in dict.fromkeys([*sorted(chosen, key=_plainness), *first[:_FITTED]]):
        fits.append(fit := _fitted(fit, target, named, numbers))
        # A built-in that needed decay added may have a sibling that comes with it.
        if _remoteness(fit.program)[0] == 0 and _is_same(program, fit):
            return _described(fit, simple, identical=True)
    best = min(fits, key=_by_error)
    return _described(best, simple, _remoteness(best.program)[0] > 0 and _is_same(program, best))


def _plainness(fit: _Fit) -> int:
    return len(built_in(fit.program.name).constants)


def _by_error(fit: _Fit) -> tuple[float, tuple[int, int]]:
    return round(fit.error, 3), _remoteness(fit.program)


def _remoteness(fitted: Program) -> tuple[int, int]:
    """Of built-ins that fit alike, the plainest: `adam` without decay, and `adamw` with it."""
    own = built_in(fitted.name).constants
    return len(fitted.constants) - len(own), len(own)


def _build(program: Program) -> tuple[int, bool]:
    return len(program.slots), program.reads(STEP)


def _is_same(program: Program, fit: _Fit) -> bool:
    if fit.error > _ROUNDING:
        return False
    pair = program, fit.program
    return proved(*pair, _SECONDS) or not find_counterexample(*pair, tolerance=_ROUNDING)


def _behaviour(program: Program) -> Array | None:
    probe = realistic_probe()
    with np.errstate(all="ignore"):
        rows = updates(program, probe)
        usable = len(rows) == len(probe.schedule) and np.isfinite(np.sum(rows * rows))
    return rows.ravel() if usable else None


def _numbers(*programs: Program) -> list[float]:
    """What a built-in's constant may be, going by the numbers in the programs."""
    lines = [line for program in programs for line in inline_constants(program).statements]
    operands = (operand for line in lines for operand in line.operands)
    written = dict.fromkeys(single(x) for x in operands if not isinstance(x, str))
    return [x for x in written if 0 < x < 1.5 and x != 1][:_MAX_NUMBERS]


def _fitted(fit: _Fit, target: Array, named: dict[str, float], numbers: Sequence[float]) -> _Fit:
    """By name, and then one constant at a time: `sign` leaves no gradient to follow."""
    best = built_in(fit.program.name)
    free = dict(best.constants)
    if WEIGHT_DECAY in free and _is_decoupled(best):
        del free[WEIGHT_DECAY]
    rates = [x for number in numbers for x in (number, single(1 - number)) if 0.4 < x < 1.5]
    sizes = [0.0, *(x for x in numbers if x < 0.5)]
    singly = [{name: x} for name in free for x in (rates if free[name] >= 0.5 else sizes)]
    tried = {best}
    for values in [{name: named[name] for name in free if name in named}, *singly, *singly]:
        trial = best.with_constants(**values)
        if trial not in tried and fit.error > 1e-12:
            tried.add(trial)
            if (better := _scaled(trial, target)).error < fit.error * (1 - 1e-3):
                best, fit = trial, better
    return fit


def _scaled(program: Program, target: Array) -> _Fit:
    """With `lr` and decoupled decay, in which the updates are linear, set by least squares."""
    own_decay = WEIGHT_DECAY in dict(program.constants)
    free_decay = not own_decay or _is_decoupled(built_in(program.name))
    if own_decay and free_decay:
        program = program.with_constants(weight_decay=0.0)
    direction = _behaviour(program)
    if direction is None:
        return _Fit(program, 1.0)
    weights = realistic_probe().weights.ravel() * program.lr
    basis = np.stack([direction, weights * free_decay], 1)
    scale, decay = map(float, np.linalg.lstsq(basis, target)[0])
    if not 1 / FLOAT32_MAX < scale * program.lr < FLOAT32_MAX or abs(decay / scale) > 1e9:
        return _Fit(program, 1.0)
    size = np.linalg.norm(target - weights * (weights @ target) / (weights @ weights))
    error = np.linalg.norm(target - basis @ (scale, decay)) / max(size, 1e-300)
    program = program.with_constants(lr=single(program.lr * scale))
    if np.linalg.norm(weights * decay) > max(1e-7, 0.1 * error) * size:
        decayed = replace(with_weight_decay(program), name=program.name)
        program = decayed.with_constants(weight_decay=single(decay / scale))
    return _Fit(program, min(float(error), 1.0))


@cache
def _is_decoupled(program: Program) -> bool:
    """Whether the `weight_decay` of a program that has one is added outside of its rule."""
    outside = with_weight_decay(inline_constants(program.with_constants(weight_decay=0.0)))
    return len({fingerprint(x.with_constants(weight_decay=0.5)) for x in (program, outside)}) == 1


def _described(fit: _Fit, program: Program, identical: bool) -> Relative:
    name = fit.program.name
    base = built_in(name)
    own = dict(base.constants) | {LR: base.lr}
    values = dict(fit.program.constants) | {LR: fit.program.lr}
    changed = {
        key for key, x in values.items() if not math.isclose(x, own.get(key, 0), rel_tol=1e-6)
    }
    # Betas say much about a rule even at their defaults.
    betas = {key for key, value in base.constants if 0.5 <= value < 1}
    told = {key: x for key, x in values.items() if changed and key in changed | betas}
    listed = ", ".join(
        f"{key}={x:.{6 if identical or key in betas else 3}g}" for key, x in told.items()
    )
    text = f"`{name}`" + f" with {listed}" * bool(listed)
    similarity = math.sqrt(1 - fit.error**2)
    if identical:
        return Relative(name, told, True, similarity, f"this is {text}")
    opening = "nearest is" if similarity >= 0.5 else "like no built-in; least far is"
    notes = [f"similarity {math.floor(similarity * 1000) / 1000:.3f}", *_contrasts(program, base)]
    return Relative(name, told, False, similarity, f"{opening} {text} ({'; '.join(notes)})")


def _contrasts(program: Program, base: Program) -> list[str]:
    mine, theirs = _notable_ops(program), _notable_ops(base)
    notes = [
        f"{verb} {', '.join(sorted(ops))}"
        for verb, ops in (("adds", mine - theirs), ("lacks", theirs - mine))
        if ops
    ]
    if len(program.slots) != len(base.slots):
        plural = "s" * (len(program.slots) != 1)
        notes.append(f"keeps {len(program.slots)} slot{plural}, not {len(base.slots)}")
    return notes


def _notable_ops(program: Program) -> set[str]:
    ops = (OPS[line.op] for line in program.statements if line.op not in _PLAIN_OPS)
    return {min((op.name, *op.aliases), key=len) for op in ops if not op.symbol}
