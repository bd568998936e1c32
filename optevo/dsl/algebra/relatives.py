"""Which built-in a program is, with other constants, or else which one it behaves most like."""

import math
import time
from bisect import bisect
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from optevo.dsl.algebra.counterexample import find_counterexample
from optevo.dsl.algebra.exact import simplify_exact
from optevo.dsl.algebra.naming import with_names
from optevo.dsl.algebra.numeric import Array, updates
from optevo.dsl.algebra.proof import proved
from optevo.dsl.algebra.scenarios import realistic_scenario
from optevo.dsl.analysis.deadline import GaveUp
from optevo.dsl.analysis.fingerprint import fingerprint
from optevo.dsl.analysis.prune import prune
from optevo.dsl.execute import single
from optevo.dsl.library import BUILT_IN, built_in
from optevo.dsl.ops import OPS
from optevo.dsl.program import FLOAT32_MAX, LR, STEP, WEIGHT_DECAY, Program
from optevo.dsl.rewrite import inline_constants, is_proportional, with_weight_decay

_ROUNDING = 1e-4
"""The relative difference in updates up to which two rules count as one."""
_UNRELATED = 0.5
_SECONDS = 2.0
_FITTED = 4
"""How many of the nearest built-ins have their constants fitted, besides those built alike."""
_MAX_NUMBERS = 12
_KINDS = 0.2, 0.52, 1.5
"""A constant's default tells a small size from a free factor, a decay rate and a large number."""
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

    @property
    def similarity(self) -> float:
        return math.sqrt(1 - self.error**2)


def relative(program: Program) -> Relative:
    """The closest built-in. Decoupled weight decay may be added to one that has none.

    Args:
        program: The program to place among the built-ins.

    Example:
        >>> text = "def train(w, g, m, lr): m = g + 0.8 * m; return m * lr, m"
        >>> relative(optevo.parse(text)).name
        'momentum'
    """
    target = _behaviour(prune(program))
    if target is None or not target.any():
        cause = "not finite" if target is None else "zero"
        return Relative(
            None, {}, False, 0.0, f"no relative: its updates are {cause} on test inputs"
        )
    simple = simplify_exact(program, _SECONDS)
    named = dict(with_names(simple).constants)
    numbers = _numbers(simple, prune(program))
    starts = {name: _start(built_in(name), program.lr) for name in BUILT_IN}
    first = sorted((_scaled(each, target) for each in starts.values()), key=lambda fit: fit.error)
    chosen = [fit for fit in first if _build(fit.program) == _build(simple)]
    fits = []
    for fit in dict.fromkeys([*sorted(chosen, key=_plainness), *first[:_FITTED]]):
        fits.append(fit := _fitted(starts[fit.program.name], target, named, numbers))
        if not _has_sibling(fit.program) and _is_same(program, fit):
            return _described(fit, simple, identical=True)
    return _described(max(fits, key=partial(_nearness, simple)), simple, identical=False)


def _start(base: Program, lr: float) -> Program:
    """Least squares finds the rate only of a rule that is proportional to it."""
    return base if is_proportional(base) else base.with_constants(lr=lr)


def _nearness(program: Program, fit: _Fit) -> float:
    """Between built-ins that behave about as much like it, the one that is written like it."""
    unlike = _notable_ops(program) ^ _notable_ops(built_in(fit.program.name))
    return fit.similarity - 0.005 * (len(unlike) + _has_sibling(fit.program))


def _plainness(fit: _Fit) -> int:
    return len(built_in(fit.program.name).constants)


def _has_sibling(fitted: Program) -> bool:
    """Whether decay was added to a built-in that another is the decaying form of: `adam`."""
    constants = dict(fitted.constants)
    return len(constants) > len(built_in(fitted.name).constants) and any(
        fingerprint(other.with_constants(lr=fitted.lr, **constants)) == fingerprint(fitted)
        for other in map(built_in, BUILT_IN)
        if dict(other.constants).keys() == constants.keys()
    )


def _build(program: Program) -> tuple[int, bool]:
    return len(program.slots), program.reads(STEP)


def _is_same(program: Program, fit: _Fit) -> bool:
    if fit.error > _ROUNDING:
        return False
    pair = program, fit.program
    try:
        return proved(*pair, _SECONDS) or not find_counterexample(
            *pair, tolerance=_ROUNDING, deadline=time.monotonic() + 5 * _SECONDS
        )
    except GaveUp:
        return False


def _behaviour(program: Program) -> Array | None:
    scenario = realistic_scenario()
    with np.errstate(all="ignore"):
        rows = updates(program, scenario)
        usable = len(rows) == len(scenario.schedule) and np.isfinite(np.sum(rows * rows))
    return rows.ravel() if usable else None


def _numbers(*programs: Program) -> list[float]:
    """What a built-in's constant may be, going by the numbers in the programs."""
    lines = [line for program in programs for line in inline_constants(program).statements]
    operands = (operand for line in lines for operand in line.operands)
    written = dict.fromkeys(single(x) for x in operands if not isinstance(x, str))
    return [x for x in written if x > 0 and x != 1][:_MAX_NUMBERS]


def _fitted(best: Program, target: Array, named: dict[str, float], numbers: list[float]) -> _Fit:
    """By name, and then one constant at a time: `sign` leaves no gradient to follow."""
    fit, free = _scaled(best, target), dict(best.constants)
    if WEIGHT_DECAY in free and _is_decoupled(built_in(best.name)):
        del free[WEIGHT_DECAY]
    rates = [x for number in numbers for x in (number, single(1 - number)) if 0.4 < x < 1.5]
    sizes = [0.0, *(x for x in numbers if x < 0.5)]
    choices = sizes, sizes + rates, rates, [x for x in numbers if x >= 1.5]
    # Free factors first, or an epsilon or a decay rate would bend to make up for a wrong one.
    ordered = sorted(free, key=lambda name: bisect(_KINDS, free[name]) != 1)
    singly = [{name: x} for name in ordered for x in choices[bisect(_KINDS, free[name])]]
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
    weights = realistic_scenario().weights.ravel() * program.lr
    basis = np.stack([direction, weights * free_decay], 1)
    scale, decay = map(float, np.linalg.lstsq(basis, target)[0])
    if not 1 / FLOAT32_MAX < scale * program.lr < FLOAT32_MAX or abs(decay / scale) > 1e9:
        return _Fit(program, 1.0)
    size = float(np.linalg.norm(target - weights * (weights @ target) / (weights @ weights)))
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
    name, told = fit.program.name, _worth_telling(fit.program)
    # A rough fit does not deserve many digits, but 0.99822 is not 0.998.
    listed = (f"{key}={x:.{6 if identical or 0.5 <= x < 1 else 3}g}" for key, x in told.items())
    text = f"`{name}`" + f" with {', '.join(listed)}" * bool(told)
    if identical:
        return Relative(name, told, True, fit.similarity, f"this is {text}")
    notes = [f"similarity {fit.similarity:.3f}", *_contrasts(program, built_in(name))]
    description = f"nearest is {text} ({'; '.join(notes)})"
    if fit.similarity < _UNRELATED:
        description = f"like no built-in ({notes[0]} to `{name}`)"
    return Relative(name, told, False, fit.similarity, description)


def _worth_telling(fitted: Program) -> dict[str, float]:
    """What was changed, and with it the betas, which say much even at their defaults."""
    base = built_in(fitted.name)
    own, values = (dict(each.constants) | {LR: each.lr} for each in (base, fitted))
    changed = {key for key, x in values.items() if abs(x - own.get(key, 0)) > 1e-6 * abs(x)}
    betas = {key for key, value in base.constants if 0.5 <= value < 1}
    return {key: value for key, value in values.items() if changed and key in changed | betas}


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
    return notes + ["ignores lr"] * (not program.reads(LR))


def _notable_ops(program: Program) -> set[str]:
    ops = (OPS[line.op] for line in program.statements if line.op not in _PLAIN_OPS)
    return {op.short_name for op in ops if not op.symbol}
