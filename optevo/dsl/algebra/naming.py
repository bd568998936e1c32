"""Names numbers and slots by the part that they play, as optax names them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, count

from optevo.dsl.algebra.graph import RATE, Graph, Node, node, ordered, variable
from optevo.dsl.algebra.rate import factored
from optevo.dsl.algebra.readable import readable
from optevo.dsl.execute import single
from optevo.dsl.ops import OPS, Fact
from optevo.dsl.program import WEIGHT_DECAY, Program
from optevo.dsl.shapes import Shape

_Place = tuple[Node, int]
"""Where a number stands: a node, and which of its operands."""

_SLOT_BY_SHAPE = {
    Shape.LEFT: "left",
    Shape.RIGHT: "right",
    Shape.ROW: "row",
    Shape.COLUMN: "column",
}
_LARGEST_EPS = 1e-3
_CORRECTION = "correction"
"""The role of a number in a bias correction, which is the beta that it equals."""


def with_names(program: Program) -> Program:
    """The same rule at its defaults, with its numbers as named constants.

    Constants that have a name keep it. Whole exponents, periods, 0, 1 and -1 are part of a
    formula's structure and stay numbers. It names best what `simplify_exact` has been over.

    Args:
        program: The program whose numbers and slots get names.

    Example:
        >>> program = optevo.parse("def train(w, g, lr): return (sign(g) + w * 0.1) * lr")
        >>> with_names(program).constants
        (('weight_decay', 0.1),)
    """
    original = Graph.of(program)
    graph = _with_slot_names(_with_constant_names(_with_factor_in_rate(original)))
    return readable(program) if graph.signature == original.signature else graph.program()


def _with_factor_in_rate(graph: Graph) -> Graph:
    program, parts = graph.signature, factored(graph)
    if not parts:
        return graph
    update = node("multiply", parts.inner, RATE)
    moved = replace(graph, update=update)
    # Anything else that reads lr would change with its default.
    in_slots = ordered(moved.roots[1:])
    if RATE in ordered([parts.inner]) or RATE in in_slots or parts.factor == 1:
        return graph
    lr = single(program.lr * float(parts.factor))
    if not 0 < abs(lr) < float("inf"):
        return graph
    return _with_one_decay(replace(moved, signature=replace(program, lr=lr)))


def _with_one_decay(graph: Graph) -> Graph:
    """`w * weight_decay * c` loses its `c` to the default of `weight_decay`."""
    decay = variable(WEIGHT_DECAY)
    term = node("multiply", graph.weights, decay)
    defaults = dict(graph.signature.constants)
    stored = decay in graph.roots or term in graph.roots  # A slot would change with the default.
    if WEIGHT_DECAY in defaults and graph.users.get(decay) == [term] and not stored:
        match graph.users[term]:
            case [Node("multiply" | "divide", (first, Node(value=by))) as user] if by:
                factor = by if user.op == "multiply" else 1 / by
                value = single(defaults[WEIGHT_DECAY] * float(factor))
                signature = graph.signature.with_constants(weight_decay=value)
                return replace(graph, signature=signature).replaced({user: first})
    return graph


def _with_constant_names(graph: Graph) -> Graph:
    taken = set(graph.signature.inputs)
    names: dict[_Place, str] = {}
    shared: dict[tuple[object, Node], str] = {}
    for place, role, choices in _roles(graph):
        value = place[0].operands[place[1]]
        if place in names or value.value in (None, 0, 1, -1):
            continue
        if role == _CORRECTION:
            role = next((kind for kind, x in shared if x is value and isinstance(kind, Node)), role)
        if choices and (role, value) not in shared:
            shared[role, value] = _take(choices, taken)
        if (role, value) in shared:
            names[place] = shared[role, value]

    def named(old: Node, new: Node) -> Node:
        places = ((old, index) for index in range(len(old.operands)))
        pairs = zip(places, new.operands, strict=True)
        operands = [variable(names[place]) if place in names else x for place, x in pairs]
        return node(old.op, *operands) if operands else new

    added = ((name, single(float(x.value or 0))) for (_, x), name in shared.items())
    constants = (*graph.signature.constants, *added)
    return replace(graph.rebuilt(named), signature=replace(graph.signature, constants=constants))


def _roles(graph: Graph) -> Iterator[tuple[_Place, object, Iterable[str]]]:
    """Places that may hold a number, with a role and names for it. The first for a place counts.

    Equal numbers in one role share a name. A role without names counts only where they do.
    """
    places = [(each, i) for each in graph.in_sequence() for i in range(len(each.operands))]
    for slot in sorted(graph.slots, key=lambda slot: _is_second_moment(graph, slot)):
        first = 1 + _is_second_moment(graph, slot)
        for user, index in places:
            if user.op == "interpolate" and index == 2 and user.operands[1] is slot:
                yield (user, index), slot, (f"b{n}" for n in count(first))
            elif _multiplies(user, index, slot) and user in graph.following[slot].operands:
                yield (user, index), "momentum", _numbered("momentum")
    # From the update backwards, so that decoupled decay is the first to be named.
    for user, index in reversed(places):
        added = any(each.op in ("add", "subtract") for each in graph.users[user])
        if _multiplies(user, index, graph.weights) and added:
            yield (user, index), "decay", _numbered(WEIGHT_DECAY)
    for user, index in places:
        yield from _other_roles(graph, user, index)


def _other_roles(
    graph: Graph, user: Node, index: int
) -> Iterator[tuple[_Place, object, Iterable[str]]]:
    place, value = (user, index), user.operands[index].value or 0
    if user.op in ("remainder", "equal", "not_equal"):
        return
    if user.op == "power" and index == 0:
        yield place, _CORRECTION, ()
    if any(_multiplies(user, index, each) for each in graph.following.values()):
        yield place, "momentum", ()
    if user.op in ("add", "maximum") and 0 < value <= _LARGEST_EPS:
        yield place, "eps", _numbered("eps")
    elif user.op == "clip_by_global_norm" and index == 1:
        yield place, "max_norm", _numbered("max_norm")
    elif user.op != "power" or index == 0 or value % 1:
        yield place, "c", (f"c{n}" for n in count(1))


def _multiplies(user: Node, index: int, other: Node) -> bool:
    return user.op == "multiply" and user.operands[1 - index] is other


def _with_slot_names(graph: Graph) -> Graph:
    """A slot whose name is a word keeps it."""
    program = graph.signature
    brief = [slot for slot in graph.slots if len(str(slot.name).rstrip("0123456789_")) < 2]
    taken = set(program.inputs) - {str(slot.name) for slot in brief}
    renamed: Mapping[Node, Node] = {
        slot: variable(_take(_numbered(_slot_role(graph, slot)), taken), slot.shape)
        for slot in brief
    }
    values = graph.replaced(renamed)
    following = {renamed.get(slot, slot): values.following[slot] for slot in graph.slots}
    slots = tuple(str(slot.name) for slot in following)
    return Graph(replace(program, slots=slots), values.update, following)


def _slot_role(graph: Graph, slot: Node) -> str:
    if slot.shape in _SLOT_BY_SHAPE:
        return _SLOT_BY_SHAPE[slot.shape]
    if slot.shape is not Shape.TREE or slot not in ordered([graph.following[slot]]):
        return "s"
    return "v" if _is_second_moment(graph, slot) else "m"


def _is_second_moment(graph: Graph, slot: Node) -> bool:
    """Whether all that the slot takes in, apart from scalars, has lost its sign."""
    unsigned = {slot}
    for each in ordered([graph.following[slot]]):
        facts = OPS[each.op].facts if each.op else Fact.NONE
        squared = each.op == "square" or (each.op == "multiply" and len({*each.operands}) == 1)
        inherited = each.op and each.op != "subtract" and unsigned.issuperset(each.operands)
        if each.shape is Shape.SCALAR or squared or inherited or facts & Fact.EVEN:
            unsigned.add(each)
    return graph.following[slot] in unsigned


def _numbered(name: str) -> Iterator[str]:
    return chain([name], (f"{name}{n}" for n in count(2)))


def _take(choices: Iterable[str], taken: set[str]) -> str:
    name = next(each for each in choices if each not in taken)
    taken.add(name)
    return name
