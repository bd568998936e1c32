"""A piece of exported source, before it is known what its operands will be called."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import count
from typing import Any

from optevo.dsl.shapes import Shape


class Binding(IntEnum):
    """Python's precedence. In a template, `{0:product}` brackets an operand that binds less."""

    STATEMENT = 0
    SUM = 1
    PRODUCT = 2
    SIGN = 3
    POWER = 4
    ATOM = 5


@dataclass(eq=False)
class Expression:
    """A template over operands, which it names in the order in which Python evaluates them.

    Attributes:
        number: Whether the value is a Python float and not an array.
        owned: Whether it has memory to itself. If not, it may be a view of an operand.
        in_place: A template for the same value that overwrites the first operand.
        name: The variable that it is assigned to. Without one it can stand where it is used.
        spare_name: The variable to use if it turns out to need one.
        meaning: The op and the operands that it stands for, from which idioms are recognized.
        shared: Whether the program reads it more than once.
        unbounded: Whether it rests on an op that gives infinity for some finite operands.
    """

    template: str
    operands: tuple["Value", ...] = ()
    shape: Shape = Shape.SCALAR
    binding: Binding = Binding.ATOM
    number: bool = False
    owned: bool = False
    in_place: str = ""
    name: str = ""
    spare_name: str = "t"
    meaning: tuple[Any, ...] = ()
    shared: bool = False
    unbounded: bool = False
    order: int = field(default_factory=count().__next__)


Value = Expression | float


@dataclass(eq=False)
class Choice(Expression):
    """An `if` and its `else`. Its operands are the condition, the weights, and all else it reads.

    Attributes:
        sides: The values that each gives to the `outcomes`.
        outcomes: Its variables, of which each has the choice as its one operand.
    """

    sides: tuple[list[Value], ...] = ()
    outcomes: list[Expression] = field(default_factory=list)


def reachable(roots: Iterable[Value], since: int = -1) -> list[Expression]:
    """What `roots` are made of, in order, without looking into those made before `since`."""
    found: set[Expression] = set()
    waiting = list(roots)
    while waiting:
        if isinstance(each := waiting.pop(), Expression) and each not in found:
            found.add(each)
            waiting += each.operands if each.order > since else ()
    return sorted(found, key=lambda each: each.order)


def shape_of(value: Value) -> Shape:
    return value.shape if isinstance(value, Expression) else Shape.SCALAR


def is_number(value: Value) -> bool:
    return not isinstance(value, Expression) or value.number
