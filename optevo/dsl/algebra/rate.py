"""Takes the learning rate, and a constant factor with it, out of an update."""

from typing import NamedTuple

from sympy import Add, Rational, S

from optevo.dsl.algebra.arithmetic import Known
from optevo.dsl.algebra.cuts import RING, grown, is_private, leaves
from optevo.dsl.algebra.forms import Form
from optevo.dsl.algebra.graph import RATE, Graph, Node, ordered, variable
from optevo.dsl.algebra.writer import Unwritable, Writer, literal
from optevo.dsl.analysis.deadline import GaveUp


class Factored(NamedTuple):
    """The update is `inner * factor * lr`, and `inner` ends with any weight decay."""

    inner: Node
    factor: Rational


def factored(graph: Graph) -> Factored | None:
    """None if the last arithmetic of the update is not a multiple of `lr`."""
    rated = {RATE}
    rated.update(each for each in ordered([graph.update]) if rated.intersection(each.operands))

    def admits(each: Node, cut: set[Node]) -> bool:
        if each in rated:
            return each.op in RING or each.op == "interpolate"
        return each.op in RING and is_private(graph, each, cut)

    if graph.update not in rated or not admits(graph.update, set()):
        return None
    cut = grown(graph.update, admits)
    writer = Writer(dict.fromkeys([*leaves(graph.update, cut), RATE], Known.NOTHING), graph.slots)
    try:
        unit = writer.form(graph.update, {RATE: Form(S.One)})
        multiple = writer.algebra.multiply(unit, writer.form(RATE))
        if unit.terms and writer.algebra.equal(writer.form(graph.update), multiple):
            return _split(graph, writer, Add.make_args(writer.polynomial(unit)))
    except (GaveUp, Unwritable):
        pass
    return None


def _split(graph: Graph, writer: Writer, terms: tuple[Rational, ...]) -> Factored:
    weights = writer.symbol(graph.weights)
    constants = {writer.symbol(variable(name)) for name, _ in graph.signature.constants}
    decay = [term for term in terms if (term / weights).free_symbols <= constants]
    direction = [term for term in terms if term not in decay]
    if not direction:
        direction, decay = decay, []
    sizes = [abs(term.as_coeff_Mul()[0]) for term in direction]
    factor = S.One if 1 in sizes or (len(sizes) == 2 and sum(sizes) == 1) else max(sizes)
    literal(factor)  # Raises `Unwritable` if float32 cannot hold it.
    inner = writer.write(Add(*direction) / factor)
    for term in decay:
        inner = writer.plus(inner, term / factor)
    return Factored(inner, factor)
