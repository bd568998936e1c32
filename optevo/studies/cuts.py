"""The ways to cut a program shorter that leave it much the same rule."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from optevo.dsl.algebra.counterexample import outputs
from optevo.dsl.algebra.naming import with_names
from optevo.dsl.algebra.numeric import Array, Scenario, updates
from optevo.dsl.algebra.scenarios import realistic_scenario
from optevo.dsl.analysis.cost import over_time
from optevo.dsl.analysis.dataflow import downstream, upstream
from optevo.dsl.analysis.fingerprint import fingerprint
from optevo.dsl.analysis.measures import state_size
from optevo.dsl.analysis.prune import prune
from optevo.dsl.analysis.typecheck import ShapeError, slot_shapes
from optevo.dsl.ops import OPS
from optevo.dsl.program import LR, WEIGHT_DECAY, Operand, Program, Statement
from optevo.dsl.rewrite import single_assignment, tidy
from optevo.dsl.tensors import Tensor

MIN_SIMILARITY = 0.9
"""Updates that are less like the original's make another rule, however well that trains."""

_SLIGHT = 0.01
_DEPTH = 4


@dataclass(frozen=True)
class Cut:
    """`slight` says that it changes the updates on the scenarios by less than a hundredth."""

    description: str
    program: Program
    slight: bool = False


def cuts(program: Program, original: Program) -> Iterator[Cut]:
    """The least disruptive first, and of those the ones that save most."""
    program = single_assignment(prune(program))
    usual, long, own = realistic_scenario(), _long_scenario(), _behaviour(program)
    first = {scenario: _direction(original, scenario) for scenario in (usual, long)}
    length, named = len(tidy(program).statements), with_names(program)
    ranked, ignores_scale = [], _ignores_scale(program)
    for cut, shorter in _shorter(program, length):
        if first[usual] @ _direction(shorter, usual) >= MIN_SIMILARITY:
            change = _change(own, shorter)
            order = round(2 * math.log10(max(change, 1e-4))), len(shorter.statements)
            ranked.append((order, Cut(_describe(program, cut), shorter, change < _SLIGHT)))
    for _, each in sorted(ranked, key=lambda pair: pair[0]):
        # Naming moves a factor into the default of `lr`, which needs no cut and no training.
        renamed = with_names(each.program)
        if (
            len(renamed.statements) < len(named.statements)
            and _knobs(program) <= _knobs(each.program)
            and (each.slight or _drifts(program) == _drifts(each.program))
            and _means_the_same(named, renamed)
            and (not ignores_scale or _ignores_scale(each.program))
            and first[long] @ _direction(each.program, long) >= MIN_SIMILARITY
        ):
            yield each


def is_slight(program: Program, variant: Program) -> bool:
    return _change(_behaviour(program), variant) < _SLIGHT


def _ignores_scale(program: Program) -> bool:
    """Whether a loss that is far larger gives the same updates, which no proxy would show."""
    usual = _long_scenario()
    loud = replace(usual, gradients=usual.gradients * 2**14)
    with np.errstate(all="ignore"):
        own = updates(program, usual)
        return bool(np.linalg.norm(own - updates(program, loud)) < _SLIGHT * np.linalg.norm(own))


def _drifts(program: Program) -> set[tuple[float, ...]]:
    """The functions of the step that reach the tensors, and still change after a thousand steps.

    What they are worth shows only on runs far longer than those that judge a cut.
    """
    program = single_assignment(prune(program))
    timed = over_time(program, np.add.outer([1e3, 1e5], np.arange(840)), 0.5)
    read = {x for target, _, given in program.statements if target not in timed for x in given}
    means = (np.mean(timed[x], 1) for x in read & timed.keys() if np.ndim(timed[x]))
    # An average's rate matters by its distance from 1.
    gaps = (np.minimum(np.abs(each), np.abs(1 - each)) for each in means)
    return {tuple(x.round(4)) for x in gaps if abs(x[0] - x[1]) > 0.01 and x.min() > 1e-4}


def _behaviour(program: Program) -> Array:
    return np.stack(
        [_direction(program, each) for each in (realistic_scenario(), _faint_scenario())]
    )


def _change(behaviour: Array, variant: Program) -> float:
    return float(np.linalg.norm(behaviour - _behaviour(variant), axis=1).max())


def update_size(program: Program, scenario: Scenario | None = None) -> float:
    """On a fixed sequence of gradients. It may be zero, or not finite."""
    with np.errstate(all="ignore"):
        return float(np.linalg.norm(updates(program, scenario or _long_scenario())))


@cache
def _long_scenario() -> Scenario:
    """Long enough to fill a slow average, which a proxy's few steps would find of no use."""
    once = realistic_scenario()
    weights, gradients = (np.tile(rows, (20, 1)) for rows in (once.weights, once.gradients))
    return replace(once, weights=weights, gradients=gradients, schedule=np.ones(len(weights)))


@cache
def _faint_scenario() -> Scenario:
    """Vanishing gradients and a last tensor of zeros, for which an epsilon or a clip is there."""
    once = realistic_scenario()
    weights = once.weights.copy()
    weights[:, -math.prod(once.tensors[-1]) :] = 0
    return replace(once, weights=weights, gradients=once.gradients * 1e-6)


def _shorter(program: Program, length: int) -> Iterator[tuple[Program, Program]]:
    """Each distinct cut that saves a statement and takes no more memory, also in tidy form."""
    usual = realistic_scenario()
    pairs = zip(usual.tensors, usual.roles, strict=True)
    tensors = [replace(Tensor.of_shape(shape), role=role) for shape, role in pairs]
    state, seen = state_size(program, tensors), {fingerprint(program)}
    for cut in _cuts(program):
        tidied = tidy(cut)
        if len(tidied.statements) < length and _is_typed(tidied):
            if (key := fingerprint(tidied)) not in seen and state_size(tidied, tensors) <= state:
                yield cut, tidied
            seen.add(key)


def _cuts(program: Program) -> Iterator[Program]:
    """Each statement replaced by a value from a few steps before it, which drops those between."""
    made = {statement.target: statement.operands for statement in program.statements}
    spared = _decay_terms(program)
    for index, (target, _, operands) in enumerate(program.statements):
        if target in spared:
            continue
        sources, level = dict.fromkeys(operands), operands
        for _ in range(_DEPTH - 1):
            level = tuple(each for name in level for each in made.get(str(name), ()))
            sources |= dict.fromkeys(level)
        stand_ins: list[Operand] = [*(each for each in sources if isinstance(each, str)), 1.0]
        for stand_in in stand_ins:
            statements = list(program.statements)
            statements[index] = Statement(target, "identity", (stand_in,))
            yield replace(program, statements=tuple(statements))


def _decay_terms(program: Program) -> set[Operand]:
    """What is made of the weights and a named constant but of no gradient, and all behind it."""
    terms = downstream(program, program.weights) & downstream(program, *dict(program.constants))
    return upstream(program, [*terms - downstream(program, program.gradient, *program.slots)], LR)


def _knobs(program: Program) -> set[str]:
    """What a user can set."""
    live = prune(program)
    return {name for name in (LR, *dict(live.constants)) if live.reads(name)}


def _means_the_same(named: Program, cut: Program) -> bool:
    """Whether `lr` and decay still do their jobs, which training at their defaults cannot show."""
    decay = _decay_of(named)
    decays = not decay.any() or float(decay @ _decay_of(cut)) >= MIN_SIMILARITY
    return decays and _disproportion(cut) <= _disproportion(named) + 0.1


def _disproportion(program: Program) -> float:
    """How far doubling `lr` is from doubling the updates."""
    twice = program.with_constants(lr=2 * program.lr)
    once, doubled = (update_size(each, realistic_scenario()) for each in (program, twice))
    return abs(doubled / once - 2) if once else math.inf


def _decay_of(named: Program) -> Array:
    scenario = realistic_scenario()
    if WEIGHT_DECAY not in dict(named.constants):
        return np.zeros(scenario.gradients.size)
    with np.errstate(all="ignore"):
        on, off = (updates(named.with_constants(weight_decay=x), scenario) for x in (1.0, 0.0))
        return _unit(on[: len(off)] - off[: len(on)], scenario)


def _direction(program: Program, scenario: Scenario) -> Array:
    """Any evaluation weights count as much as the updates."""
    with np.errstate(all="ignore"):
        rows = [updates(each, scenario) for each, _ in outputs(program, program).values()]
        return np.concatenate([_unit(each, scenario) for each in rows]) / math.sqrt(len(rows))


def _unit(rows: Array, scenario: Scenario) -> Array:
    """Updates on `scenario` as a unit vector; zero if they are unusable."""
    size = np.linalg.norm(rows)
    usable = rows.size == scenario.gradients.size and 0 < size < np.inf
    return rows.ravel() / size if usable else np.zeros(scenario.gradients.size)


def _is_typed(program: Program) -> bool:
    try:
        slot_shapes(program)
    except ShapeError:
        return False
    return True


def _describe(program: Program, cut: Program) -> str:
    kept = {each.target for each in prune(cut).statements if each.op != "identity"}
    gone = [s for s in program.statements if s.target not in kept and s.op != "identity"]
    return f"drop {', '.join(_mention(program, each) for each in gone)}"


def _mention(program: Program, statement: Statement) -> str:
    """A function by its name, and an operator with an operand that tells which of many it is."""
    op = OPS[statement.op]
    if not op.symbol:
        return op.short_name
    numbers = [f"{x:.3g}" for x in statement.operands if not isinstance(x, str)]
    inputs = [str(x) for x in reversed(statement.operands) if x in program.inputs]
    return " ".join([op.symbol, *(numbers or inputs)[:1]])
