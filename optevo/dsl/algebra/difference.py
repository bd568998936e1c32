"""What differs between two programs, apart from dead code and the names of temporaries."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from typing import Any, Literal, NamedTuple

from optevo.dsl.algebra.graph import Graph, variable
from optevo.dsl.analysis.fingerprint import fingerprint
from optevo.dsl.execute import single
from optevo.dsl.printer import source
from optevo.dsl.program import LR, Program, temporaries
from optevo.dsl.shapes import Shape

_NAME = re.compile(r"\bt\d+\b")
_MARKS = {"same": " ", "removed": "-", "added": "+"}


class Line(NamedTuple):
    tag: Literal["same", "removed", "added"]
    text: str


class Constant(NamedTuple):
    """`lr` or a named constant. It is None in a program that does not read it."""

    name: str
    before: float | None
    after: float | None


@dataclass(frozen=True)
class Difference:
    """From one program to another.

    Attributes:
        lines: The two sources merged, from `def` to `return`.
        equivalent: Whether they have one fingerprint, whatever their text.
    """

    constants: tuple[Constant, ...]
    slots_removed: tuple[str, ...]
    slots_added: tuple[str, ...]
    lines: tuple[Line, ...]
    equivalent: bool

    def as_json(self) -> dict[str, Any]:
        constants = [each._asdict() for each in self.constants]
        return vars(self) | {"constants": constants, "lines": [x._asdict() for x in self.lines]}

    def __str__(self) -> str:
        if all(line.tag == "same" for line in self.lines):
            return "no difference"
        notes = [
            f"{name}: {'none' if old is None else old} -> {'none' if new is None else new}"
            for name, old, new in self.constants
        ]
        notes += [f"slot removed: {name}" for name in self.slots_removed]
        notes += [f"slot added: {name}" for name in self.slots_added]
        notes += ["the two are equivalent"] * self.equivalent
        lines = [f"{_MARKS[tag]} {text}" for tag, text in self.lines]
        return "\n".join([*lines, *[""] * bool(notes), *notes])


def difference(a: Program, b: Program) -> Difference:
    """How `b` differs from `a`. `str` gives what `optevo diff` prints.

    Args:
        a: The program before.
        b: The program after.

    Example:
        >>> lion = optevo.load("lion")
        >>> difference(lion, lion.with_constants(b1=0.95)).constants
        (Constant(name='b1', before=0.9, after=0.95),)
    """
    before = _plain(Graph.of(a))
    after = _plain(_with_inputs_of(a, Graph.of(b)))
    old, new = _defaults(before), _defaults(after)
    changed = (Constant(name, old.get(name), new.get(name)) for name in old | new)
    return Difference(
        constants=tuple(each for each in changed if each.before != each.after),
        slots_removed=tuple(name for name in before.slots if name not in after.slots),
        slots_added=tuple(name for name in after.slots if name not in before.slots),
        lines=tuple(_merged(*_aligned(before, after))),
        equivalent=fingerprint(a) == fingerprint(b),
    )


def _with_inputs_of(model: Program, graph: Graph) -> Graph:
    """With the weights and the gradient called as in `model`, if those names are free."""
    program = graph.signature
    if {model.weights, model.gradient} & {*program.inputs[2:]}:
        return graph
    pairs = zip(program.inputs[:2], model.inputs[:2], strict=True)
    graph = graph.replaced({variable(x, Shape.TREE): variable(y, Shape.TREE) for x, y in pairs})
    signature = replace(program, weights=model.weights, gradient=model.gradient)
    return replace(graph, signature=signature)


def _plain(graph: Graph) -> Program:
    program = graph.program()
    read = ((name, single(value)) for name, value in program.constants if program.reads(name))
    return replace(program, lr=single(program.lr), constants=tuple(read))


def _defaults(program: Program) -> dict[str, float]:
    return {LR: program.lr, **dict(program.constants)}


def _aligned(a: Program, b: Program) -> tuple[list[str], list[str]]:
    """The lines of both, in which temporaries that correspond have the same name."""
    inputs = {*a.inputs, *b.inputs}
    old, new = source(a).splitlines(), source(b).splitlines()

    def made_up(text: str) -> list[str]:
        return [name for name in _NAME.findall(text) if name not in inputs]

    fresh = temporaries(inputs)
    first = {name: next(fresh) for name in dict.fromkeys(made_up(" ".join(old)))}
    second: dict[str, str] = {}
    blank = dict.fromkeys(made_up(" ".join(old + new)), "t")
    blocks = _opcodes(_renamed(old, blank), _renamed(new, blank))
    # Lines that are alike decide first, and then those that stand in each other's place.
    for _, i, j, k, m in sorted(blocks, key=lambda block: block[0] != "equal"):
        for x, y in zip(old[i:j], new[k:m], strict=False):
            for theirs, mine in zip(made_up(x), made_up(y), strict=False):
                if first[theirs] not in second.values():
                    second.setdefault(mine, first[theirs])
    for name in made_up(" ".join(new)):
        second[name] = second.get(name) or next(fresh)
    return _renamed(old, first), _renamed(new, second)


def _renamed(lines: Sequence[str], names: Mapping[str, str]) -> list[str]:
    return [_NAME.sub(lambda match: names.get(match[0], match[0]), line) for line in lines]


def _opcodes(old: Sequence[str], new: Sequence[str]) -> Sequence[tuple[str, int, int, int, int]]:
    return SequenceMatcher(None, old, new, autojunk=False).get_opcodes()


def _merged(old: Sequence[str], new: Sequence[str]) -> Iterator[Line]:
    for tag, i, j, k, m in _opcodes(old, new):
        if tag == "equal":
            yield from (Line("same", text) for text in old[i:j])
        else:
            yield from (Line("removed", text) for text in old[i:j])
            yield from (Line("added", text) for text in new[k:m])
