"""Chooses the pieces of arithmetic under a node that are worth writing anew."""

from collections.abc import Callable, Iterator

from optevo.dsl.algebra.arithmetic import Known
from optevo.dsl.algebra.evaluation import is_plain_power
from optevo.dsl.algebra.graph import Graph, Node, ordered

RING = frozenset(
    {"add", "subtract", "negative", "multiply", "divide", "reciprocal", "square", "cube"}
)
_ARITHMETIC = RING | {"interpolate", "abs", "sign", "sqrt", "cbrt"}
_MAX_NODES = 24

Cut = frozenset[Node]
"""The nodes that are looked into."""


def cuts(graph: Graph, root: Node, known: Callable[[Node], Known]) -> Iterator[Cut]:
    """From small to large. A value that others use is mostly best left whole, but not always."""

    def arithmetic(each: Node) -> bool:
        if each.op == "power" and (exponent := each.operands[1].value) is not None:
            return is_plain_power(known(each.operands[0]), exponent)
        return each.op in _ARITHMETIC

    if not arithmetic(root):
        return
    yield frozenset([root])
    yield from (frozenset([root, each]) for each in root.operands if arithmetic(each))
    yield grown(root, lambda each, cut: each.op in RING and is_private(graph, each, cut))
    private = grown(root, lambda each, cut: arithmetic(each) and is_private(graph, each, cut))
    yield private
    yield from (private | {each} for each in leaves(root, private) if arithmetic(each))
    yield grown(root, lambda each, _: arithmetic(each))


def grown(root: Node, admits: Callable[[Node, set[Node]], bool]) -> Cut:
    """`root`, and under it what `admits` accepts given the nodes so far."""
    cut, queue = {root}, list(root.operands)
    for each in queue:
        if each not in cut and len(cut) < _MAX_NODES and admits(each, cut):
            cut.add(each)
            queue += each.operands
    return frozenset(cut)


def is_private(graph: Graph, value: Node, cut: set[Node]) -> bool:
    return cut.issuperset(graph.users[value]) and value not in graph.roots


def leaves(root: Node, cut: Cut) -> list[Node]:
    """The operands of a cut other than numbers, in the order in which they are read."""
    outside = {operand for each in cut for operand in each.operands} - cut
    read = (operand for each in ordered([root], outside) for operand in each.operands)
    return list(dict.fromkeys(each for each in read if each in outside and each.value is None))
