"""The ways to cut a program shorter that leave it much the same rule."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from optevo.dsl.algebra.naming import with_names
from optevo.dsl.algebra.numeric import Array, Probe, updates
from optevo.dsl.algebra.probes import realistic_probe
from optevo.dsl.fingerprint import fingerprint
from optevo.dsl.ops import OPS
from optevo.dsl.program import LR, WEIGHT_DECAY, Operand, Program, Statement
from optevo.dsl.prune import prune
from optevo.dsl.rewrite import single_assignment, tidy
from optevo.dsl.typecheck import ShapeError, slot_shapes

MIN_SIMILARITY = 0.9
"""A cut that changes the updates more than this makes another rule, however well that trains."""

_DEPTH = 4


@dataclass(frozen=True)
class Ablation:
    description: str
    program: Program


def ablations(program: Program) -> Iterator[Ablation]:
    """The least disruptive first, and of those the ones that save most."""
    program = single_assignment(prune(program))
    short, long = realistic_probe(), _long_probe()
    own, knobs = _direction(program, short), _knobs(program)
    ranked: dict[str, tuple[tuple[float, int], Ablation]] = {}
    seen = {fingerprint(program)}
    for cut in _cuts(program):
        shorter = tidy(cut)
        if not _is_typed(shorter) or (key := fingerprint(shorter)) in seen:
            continue
        seen.add(key)
        saved = len(tidy(program).statements) - len(shorter.statements)
        similarity = float(own @ _direction(shorter, short))
        if saved > 0 and similarity >= MIN_SIMILARITY and knobs <= _knobs(shorter):
            ablation = Ablation(_describe(program, cut), shorter)
            ranked[key] = (-round(similarity, 2), -saved), ablation
    settled = _direction(program, long)
    for _, ablation in sorted(ranked.values(), key=lambda pair: pair[0]):
        if settled @ _direction(ablation.program, long) >= MIN_SIMILARITY:
            yield ablation


@cache
def _long_probe() -> Probe:
    """Long enough to fill a slow average, which a proxy's few steps would find of no use."""
    once = realistic_probe()
    weights, gradients = (np.tile(rows, (20, 1)) for rows in (once.weights, once.gradients))
    return Probe(once.tensors, weights, gradients, np.ones(len(weights)))


def _cuts(program: Program) -> Iterator[Program]:
    """Each statement replaced by a value from a few steps before it, which drops those between."""
    made = {statement.target: statement.operands for statement in program.statements}
    for index, (target, _, operands) in enumerate(program.statements):
        sources, level = dict.fromkeys(operands), operands
        for _ in range(_DEPTH - 1):
            level = tuple(each for name in level for each in made.get(str(name), ()))
            sources |= dict.fromkeys(level)
        stand_ins: list[Operand] = [*(each for each in sources if isinstance(each, str)), 1.0]
        for stand_in in stand_ins:
            statements = list(program.statements)
            statements[index] = Statement(target, "identity", (stand_in,))
            yield replace(program, statements=tuple(statements))


def _knobs(program: Program) -> set[str]:
    """What a user can set. Decay is among them even unnamed, as short runs cannot judge it."""
    live = prune(program)
    names = {name for name in (LR, *dict(live.constants)) if live.reads(name)}
    named = with_names(live)
    return names | (
        {WEIGHT_DECAY}
        if WEIGHT_DECAY in dict(named.constants) and named.reads(WEIGHT_DECAY)
        else set()
    )


def _direction(program: Program, probe: Probe) -> Array:
    """The updates on a fixed sequence of gradients, as a unit vector; zero if they are unusable."""
    with np.errstate(all="ignore"):
        rows = updates(program, probe).ravel()
        size = np.linalg.norm(rows)
    usable = rows.size == probe.gradients.size and 0 < size < np.inf
    return rows / size if usable else np.zeros(probe.gradients.size)


def _is_typed(program: Program) -> bool:
    try:
        slot_shapes(program)
    except ShapeError:
        return False
    return True


def _describe(program: Program, cut: Program) -> str:
    kept = {each.target for each in prune(cut).statements if each.op != "identity"}
    gone = [OPS[each.op] for each in program.statements if each.target not in kept]
    names = [
        op.symbol or min((op.name, *op.aliases), key=len) for op in gone if op.name != "identity"
    ]
    return f"drop {', '.join(names)}"
