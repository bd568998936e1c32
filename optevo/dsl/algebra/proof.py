"""Proofs of equivalence, by induction over the steps."""

import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from sympy import Rational, S

from optevo.dsl.algebra.arithmetic import Known
from optevo.dsl.algebra.counterexample import find_counterexample, outputs
from optevo.dsl.algebra.evaluation import Algebra
from optevo.dsl.algebra.forms import Form, constant, times
from optevo.dsl.algebra.graph import RATE, Graph, Node, variable
from optevo.dsl.analysis.deadline import GaveUp
from optevo.dsl.analysis.fingerprint import fingerprint_by
from optevo.dsl.execute import single
from optevo.dsl.program import PROGRESS, STEP, Program
from optevo.dsl.shapes import Shape

Forms = dict[Node, Form]
_Slot = tuple[int, Node]
"""The number of a graph, and one of its slots."""


class _Belief(NamedTuple):
    """That a slot is `scale` times the slot `leader` at every step, and what holds of that."""

    leader: _Slot
    scale: Rational
    nonnegative: bool
    hazard: bool


def proved(a: Program, b: Program, seconds: float) -> bool:
    """Whether the two are shown, within the time, to give the same outputs at their defaults."""
    deadline = time.monotonic() + seconds
    try:
        if fingerprint_by(a, deadline) == fingerprint_by(b, deadline):
            return True
        return all(_same_updates(*pair, Algebra(deadline)) for pair in outputs(a, b).values())
    except GaveUp:
        return False


def _same_updates(a: Program, b: Program, algebra: Algebra) -> bool:
    graphs = Graph.of(a), Graph.of(b)
    signs = Known.NOTHING, Known.NOTHING, Known.NOTHING, Known.POSITIVE
    shared = [algebra.atom(known).form for known in signs]
    progress = {variable(PROGRESS): algebra.atom(Known.NONNEGATIVE).form}
    inputs = [_inputs(one, other, *shared) | progress for one, other in (graphs, graphs[::-1])]
    first, second = at_any_step(algebra, graphs, inputs)
    update = first[graphs[0].update]
    if not algebra.equal(update, second[graphs[1].update]):
        return False
    # The proof holds for finite numbers. A rule may leave them and return, as in tanh(log(0)).
    return not (update.hazards and find_counterexample(a, b, long=False, deadline=algebra.deadline))


def at_any_step(algebra: Algebra, graphs: Sequence[Graph], inputs: Sequence[Forms]) -> list[Forms]:
    """The form of every node, given the `inputs` other than slots.

    At first every slot is believed to be zero. Each round runs one step and weakens the beliefs
    that it does not bear out. Beliefs that survive a step hold at every step.
    """

    @cache
    def unknown(leader: Hashable, nonnegative: bool, hazard: bool) -> Form:
        atom = algebra.atom(Known(nonnegative))
        return atom.form._replace(hazards=frozenset([atom.size] * hazard))

    beliefs: dict[_Slot, _Belief] = {}
    while True:
        forms = [dict(each) for each in inputs]
        following: dict[_Slot, Form] = {}
        for index, graph in enumerate(graphs):
            for slot in graph.slots:
                forms[index][slot] = _believed(beliefs.get((index, slot)), unknown)
            algebra.evaluate(graph.roots, forms[index])
            following |= {(index, s): forms[index][graph.following[s]] for s in graph.slots}
        weaker = _weakened(algebra, beliefs, following)
        if weaker == beliefs:
            return forms
        beliefs = weaker


def _believed(belief: _Belief | None, unknown: Callable[..., Form]) -> Form:
    if belief is None:
        return Form(S.Zero)
    return _scaled(unknown(belief.leader, belief.nonnegative, belief.hazard), belief.scale)


def _weakened(
    algebra: Algebra, beliefs: Mapping[_Slot, _Belief], following: Mapping[_Slot, Form]
) -> dict[_Slot, _Belief]:
    def scale(slot: _Slot, leader: _Slot) -> Rational | None:
        mine, theirs = beliefs.get(slot), beliefs.get(leader)
        if not mine and not theirs:
            factor = algebra.ratio(following[slot], following[leader])
            return factor and factor.expr
        if mine and theirs and mine.leader == theirs.leader:
            held = mine.scale / theirs.scale
            if algebra.equal(following[slot], _scaled(following[leader], held)):
                return held
        return None

    leaders: list[_Belief] = []
    weaker = {}
    for slot, value in following.items():
        old = beliefs.get(slot)
        if not old and not value.terms and not value.hazards:
            continue
        for belief in leaders:
            if factor := scale(slot, belief.leader):
                weaker[slot] = belief._replace(scale=factor)
                break
        else:
            nonnegative = value.is_nonnegative and (not old or (old.nonnegative and old.scale > 0))
            hazard = bool(value.hazards or (old and old.hazard))
            weaker[slot] = _Belief(slot, S.One, bool(nonnegative), hazard)
            leaders.append(weaker[slot])
    return weaker


def _scaled(x: Form, scale: Rational) -> Form:
    return times(x, Form(scale))._replace(hazards=x.hazards)


def _inputs(graph: Graph, other: Graph, w: Form, g: Form, schedule: Form, step: Form) -> Forms:
    program = graph.signature
    theirs = np.array(_numbers(other))

    def read(value: float) -> Form:
        """A number stands for any that rounds to it, unless the other program spells out one
        as near: they are then meant as the same number, or as two different ones."""
        value, gap = single(value), float(np.spacing(np.float32(abs(value) / 2))) * 2
        if value == 0 or np.any(abs(theirs - value) <= 4 * gap):
            return constant(value)
        return constant(value, gap / 2 + abs(value - float(np.float32(value))))

    forms = {each: read(float(each.value)) for each in graph.nodes if each.value is not None}
    forms |= {variable(name): read(value) for name, value in program.constants}
    forms |= {graph.weights: w, variable(program.gradient, Shape.TREE): g}
    return forms | {RATE: times(schedule, read(program.lr)), variable(STEP): step}


def _numbers(graph: Graph) -> list[float]:
    written = (float(each.value) for each in graph.nodes if each.value is not None)
    return [graph.signature.lr, *dict(graph.signature.constants).values(), *written]
