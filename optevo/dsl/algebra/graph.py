"""A program as a graph of values, without names or order. Equal expressions are one node."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, cached_property
from weakref import WeakValueDictionary

from optevo.dsl.analysis.prune import prune
from optevo.dsl.analysis.typecheck import result_shape, slot_shapes
from optevo.dsl.execute import call, single
from optevo.dsl.ops import OPS, Op
from optevo.dsl.program import EVAL_WEIGHTS, LR, Operand, Program, Statement, temporaries
from optevo.dsl.rewrite import tidy
from optevo.dsl.shapes import Shape


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """The result of an `op`, or else an input with a `name` or a number with a `value`."""

    op: str
    operands: tuple["Node", ...]
    name: str | None
    value: Fraction | None
    shape: Shape


_NODES: WeakValueDictionary[tuple[object, ...], Node] = WeakValueDictionary()


def node(op: str, *operands: Node) -> Node:
    fields = op, operands, None, None, _shape(op, *(each.shape for each in operands))
    return _NODES.setdefault(fields, Node(*fields))


def variable(name: str, shape: Shape = Shape.SCALAR) -> Node:
    return _NODES.setdefault((name, shape), Node("", (), name, None, shape))


def number(value: float | Fraction) -> Node:
    """A float is read as the language reads it. A fraction stays exact until it is written."""
    exact = value if isinstance(value, Fraction) else Fraction(repr(single(value)))
    return _NODES.setdefault((exact,), Node("", (), None, exact, Shape.SCALAR))


RATE = variable(LR)


def ordered(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """What `roots` are computed from, short of the `known`, with operands before their users."""
    done: dict[Node, None] = {}
    stack = [(root, False) for root in roots][::-1]
    while stack:
        each, ready = stack.pop()
        if ready:
            done[each] = None
        elif each not in done and each not in known:
            stack += [(each, True), *((operand, False) for operand in each.operands[::-1])]
    return list(done)


def values_of(program: Program) -> tuple[dict[str, Node], list[Node], list[Node]]:
    """The nodes of the inputs, of each statement, and of what is returned."""
    shapes = dict(zip(program.slots, slot_shapes(program), strict=True))
    shapes[program.weights] = shapes[program.gradient] = Shape.TREE
    inputs = {name: variable(name, shapes.get(name, Shape.SCALAR)) for name in program.inputs}
    current, results = dict(inputs), []
    for target, op, operands in program.statements:
        given = [current[each] if isinstance(each, str) else number(each) for each in operands]
        current[target] = given[0] if op == "identity" else node(op, *given)
        results.append(current[target])
    return inputs, results, [current[name] for name in program.returns]


@dataclass(frozen=True, eq=False)
class Graph:
    """One step of a rule.

    Attributes:
        signature: The program that gives the inputs their names and defaults.
        following: For each slot, its next value.
    """

    signature: Program
    update: Node
    following: Mapping[Node, Node]

    @staticmethod
    def of(program: Program) -> "Graph":
        program = prune(program)
        inputs, _, (update, *following) = values_of(program)
        slots = (inputs[name] for name in program.slots)
        return Graph(program, update, dict(zip(slots, following, strict=True)))

    @property
    def weights(self) -> Node:
        return variable(self.signature.weights, Shape.TREE)

    @cached_property
    def nodes(self) -> list[Node]:
        """All that can reach an output, in this step or a later one, with operands first."""
        scored = (slot for slot in self.following if slot.name == EVAL_WEIGHTS)
        live = dict.fromkeys(ordered([self.update, *scored]))
        while more := ordered((self.following[s] for s in self.following if s in live), live):
            live.update(dict.fromkeys(more))
        return list(live)

    @cached_property
    def slots(self) -> list[Node]:
        """The live ones."""
        return [slot for slot in self.following if slot in self.users]

    @property
    def roots(self) -> list[Node]:
        return [self.update, *(self.following[slot] for slot in self.slots)]

    @cached_property
    def users(self) -> dict[Node, list[Node]]:
        users: dict[Node, list[Node]] = {each: [] for each in self.nodes}
        for each in self.nodes:
            for operand in each.operands:
                users[operand].append(each)
        return users

    @property
    def length(self) -> int:
        """The number of statements, of which a returned number needs one too."""
        numbers = {root for root in self.roots if root.value is not None}
        return sum(bool(each.op) for each in self.nodes) + len(numbers)

    def replaced(self, changes: Mapping[Node, Node]) -> "Graph":
        return self.rebuilt(lambda old, new: changes.get(old, new))

    def rebuilt(self, change: Callable[[Node, Node], Node]) -> "Graph":
        """Each node becomes what `change` makes of it and of its copy on the new operands."""
        new: dict[Node, Node] = {}
        for old in ordered([self.update, *self.following.values()]):
            operands = tuple(new[each] for each in old.operands)
            new[old] = change(old, old if operands == old.operands else node(old.op, *operands))
        following = {slot: new[value] for slot, value in self.following.items()}
        return replace(self, update=new[self.update], following=following)

    def in_sequence(self) -> list[Node]:
        """The nodes with each slot's readers before its next value, which can so take its name."""
        firsts = []
        for slot in self.slots:
            firsts += [user for user in self.users[slot] if user is not self.following[slot]]
            firsts.append(self.following[slot])
        return ordered([*firsts, self.update])

    def program(self) -> Program:
        fresh = temporaries(self.signature.inputs)
        held: dict[Node, Operand] = {}
        statements = []
        for each in self.in_sequence():
            if each.value is not None:
                held[each] = single(float(each.value))
            else:
                held[each] = each.name or next(fresh)
            if each.op:
                operands = tuple(held[operand] for operand in each.operands)
                statements.append(Statement(str(held[each]), each.op, operands))
        for root in dict.fromkeys(self.roots):
            if root.value is not None:
                statements.append(Statement(next(fresh), "identity", (held[root],)))
                held[root] = statements[-1].target
        slots = tuple(str(slot.name) for slot in self.slots)
        returns = tuple(str(held[root]) for root in self.roots)
        return tidy(
            replace(self.signature, slots=slots, statements=tuple(statements), returns=returns)
        )


@cache
def _shape(op: str, *shapes: Shape) -> Shape:
    def as_shape(value: Shape | float) -> Shape:
        return value if isinstance(value, Shape) else Shape.SCALAR

    def apply(primitive: Op, operands: Sequence[Shape | float]) -> Shape:
        return result_shape(primitive, [as_shape(each) for each in operands])

    return as_shape(call(OPS[op], shapes, apply))
