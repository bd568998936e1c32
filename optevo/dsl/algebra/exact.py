"""Exact simplification: rewrites one value at a time, for as long as the program gets shorter."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import product

from optevo.dsl.algebra.arithmetic import Known
from optevo.dsl.algebra.cuts import cuts, leaves
from optevo.dsl.algebra.evaluation import Algebra
from optevo.dsl.algebra.forms import Form
from optevo.dsl.algebra.graph import RATE, Graph, Node, node, ordered
from optevo.dsl.algebra.noise import rounding_error
from optevo.dsl.algebra.proof import at_any_step, proved
from optevo.dsl.algebra.rate import factored
from optevo.dsl.algebra.readable import readable
from optevo.dsl.algebra.writer import Unwritable, Writer, literal, scaled
from optevo.dsl.analysis.deadline import GaveUp, check_time
from optevo.dsl.analysis.typecheck import ShapeError, slot_shapes
from optevo.dsl.ops import OPS, Fact
from optevo.dsl.program import STEP, Program

_BUILT_ON = {
    "exp": ("exp2", "exp10", "expm1"),
    "log": ("log2", "log10", "log1p"),
    "dot": ("global_norm", "cosine_sim"),
    "global_norm": ("clip_by_global_norm",),
}
"""For an op, those that may be written out by way of it."""
_SUMS = ("add", "subtract", "interpolate")
_MORE_ROUNDING = 5
_SHARE_FOR_REWRITING = 0.7


def simplify_exact(program: Program, seconds: float = 5.0) -> Program:
    """An equivalent program with as few statements as algebra finds, and never more than before.

    Named constants stay as they are. The result is the last rewrite that is proved equivalent
    within `seconds`, and otherwise the program without its redundant statements.

    Args:
        program: The program to shorten.
        seconds: How long to look for rewrites and their proofs.

    Example:
        >>> program = optevo.parse("def train(w, g, lr): return g / sqrt(g * g) * lr")
        >>> [line.op for line in simplify_exact(program).statements]
        ['sign', 'multiply']
    """
    start = time.monotonic()
    plain, graph = readable(program), Graph.of(program)
    steps = [graph] if graph.length < len(plain.statements) else []
    with suppress(GaveUp):
        for better in _Search(graph, start + seconds * _SHARE_FOR_REWRITING).steps():
            steps.append(better)
    last = _with_rate_last(steps[-1] if steps else graph)
    if last and last.length <= len(plain.statements):
        steps.append(last)
    for step in reversed(steps):
        if (left := start + seconds - time.monotonic()) <= 0:
            break
        if proved(program, result := step.program(), left):
            return result
    return plain


class _Search:
    def __init__(self, graph: Graph, deadline: float) -> None:
        self._graph = graph
        self._algebra = Algebra(deadline)
        inputs = {
            each: self._algebra.atom(Known.POSITIVE if each.name == STEP else Known.NOTHING).form
            for each in dict.fromkeys([graph.weights, *graph.nodes])
            if each.name and each not in graph.following
        }
        (self._forms,) = at_any_step(self._algebra, [graph], [inputs])

    def steps(self) -> Iterator[Graph]:
        """Ever simpler graphs. A rewrite changes what is shared, so passes repeat."""
        before = None
        while before is not self._graph:
            yield from self._one_pass(self._reuses)
            before = self._graph
            yield from self._one_pass(self._spellings)

    def _one_pass(self, ways: Callable[[Node], Iterator[Node]]) -> Iterator[Graph]:
        tried: set[Node] = set()
        while value := next((each for each in self._graph.nodes if each not in tried), None):
            tried.add(value)
            rewritable = value.op or value in self._graph.following
            if rewritable and (better := self._improved(value, ways(value))):
                self._graph = better
                yield better

    def _form(self, value: Node) -> Form:
        self._algebra.evaluate([value], self._forms)
        return self._forms[value]

    def _known(self, value: Node) -> Known:
        return Known.of(self._form(value))

    def _improved(self, value: Node, ways: Iterator[Node]) -> Graph | None:
        best = self._graph
        for way in dict.fromkeys(ways):
            check_time(self._algebra.deadline)
            if way is value or _cost(graph := self._graph.replaced({value: way})) >= _cost(best):
                continue
            if self._is_safe(value, way) and _is_well_typed(graph):
                best = graph
        return None if best is self._graph else best

    def _is_safe(self, value: Node, way: Node) -> bool:
        """Equal over the reals is not enough: `(x - 1) + 1` loses a small `x` in float32."""
        if self._form(way).hazards != self._form(value).hazards:
            return False
        new = ordered([way], self._graph.users)
        if value.shape.is_factor or not any(each.op in _SUMS for each in new):
            return True
        old, now = (rounding_error(replace(self._graph, update=x).program()) for x in (value, way))
        return now <= _MORE_ROUNDING * old

    def _reuses(self, value: Node) -> Iterator[Node]:
        """A number, or a multiple of an earlier value or of one op on the values just under it."""
        form, nodes = self._form(value), self._graph.nodes
        with suppress(Unwritable):
            if form.is_constant:
                yield literal(form.expr)
                return
            weights = self._graph.weights
            guesses = (x for each in (value, *value.operands) for x in _shortcuts(each, weights))
            for other in dict.fromkeys([*nodes[: nodes.index(value)], *guesses]):
                if factor := self._algebra.ratio(form, self._form(other)):
                    yield scaled(other, factor.expr)

    def _spellings(self, value: Node) -> Iterator[Node]:
        for cut in dict.fromkeys(cuts(self._graph, value, self._known)):
            check_time(self._algebra.deadline)
            operands = tuple((each, self._known(each)) for each in leaves(value, cut))
            slots = tuple(each for each, _ in operands if each in self._graph.following)
            yield from _rewritten(value, operands, slots)


@lru_cache(maxsize=4096)
def _rewritten(
    root: Node, operands: tuple[tuple[Node, Known], ...], slots: tuple[Node, ...]
) -> list[Node]:
    """Cached, as programs that are simplified one after another have most pieces in common."""
    writer = Writer(dict(operands), slots)
    try:
        return writer.ways(writer.form(root))
    except GaveUp:
        return []


def _shortcuts(value: Node, weights: Node) -> Iterator[Node]:
    """Guesses at the same value: an operand's own op left out, or a defined op put back."""
    if value.op and OPS[value.op].arity == 1:
        layout = Fact.LAYOUT in OPS[value.op].facts
        inner = (weights,) if layout else value.operands[0].operands
        yield from (node(value.op, each) for each in inner)
    near = _near(value, 3)
    hints: defaultdict[str, list[Node]] = defaultdict(list)
    for each in (value, *near):
        for name in _BUILT_ON.get(each.op, ()):
            hints[name] += _near(each, 1 if OPS[name].arity > 1 else 2)
    for name, firsts in hints.items():
        op = OPS[name]
        needs = [dict(op.requires).get(parameter) for parameter in op.parameters[1:]]
        rest = [firsts if need is None else [x for x in near if x.shape is need] for need in needs]
        yield from (node(name, *operands) for operands in product(firsts, *rest))


def _near(value: Node, depth: int) -> list[Node]:
    found, layer = [], [value]
    for _ in range(depth):
        layer = [operand for each in layer for operand in each.operands]
        found += layer
    return list(dict.fromkeys(found))


@lru_cache(maxsize=16)
def _cost(graph: Graph) -> tuple[int, int, int]:
    """At equal length, a result is simpler if it depends on fewer statements."""
    needed = sum(bool(each.op) for root in graph.roots for each in ordered([root]))
    return graph.length, len(graph.slots), needed


def _is_well_typed(graph: Graph) -> bool:
    try:
        slot_shapes(graph.program())
    except ShapeError:
        return False
    return True


def _with_rate_last(graph: Graph) -> Graph | None:
    """As `(direction + w * c) * k * lr`, if the update can be and is not so already."""
    parts = factored(graph)
    if not parts or (parts.factor == 1 and graph.update.operands[-1] is RATE):
        return None
    update = node("multiply", scaled(parts.inner, parts.factor), RATE)
    result = replace(graph, update=update)
    return result if update is not graph.update and _is_well_typed(result) else None
