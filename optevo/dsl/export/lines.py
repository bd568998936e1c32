"""From expressions to the lines of a function: what gets a variable, and what is overwritten."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from optevo.dsl.export.expression import Binding, Expression, Value

_LONGEST_EXPRESSION = 80


class Rule(NamedTuple):
    parameters: list[str]
    lines: list[str]
    results: list[str]


@dataclass(frozen=True)
class _Text:
    text: str
    binding: Binding = Binding.ATOM

    def __format__(self, needed: str) -> str:
        loose = needed and self.binding < Binding[needed.upper()]
        return f"({self.text})" if loose else self.text


def write_rule(
    inputs: Sequence[Expression],
    results: Sequence[Value],
    reserved: Iterable[str],
    effects: Sequence[Expression] = (),
) -> Rule:
    """A function of `inputs` that computes `results` and also runs the statements `effects`."""
    # The weights keep their variable to the end, since they give other values shape and type.
    roots = [inputs[0], *results, *effects]
    expressions = _reachable(roots)
    uses = Counter([*roots, *(operand for each in expressions for operand in each.operands)])
    own_line = _with_own_line(expressions, {*inputs, *roots}, uses)
    writer = _Writer(uses, {*reserved}, {each.name for each in (*inputs, *expressions)})
    parameters = [writer.declare(each, each.name) for each in inputs]
    lines = [
        writer.text(each).text if each in effects else writer.assignment(each)
        for each in expressions
        if each in own_line and each not in inputs
    ]
    return Rule(parameters, lines, [writer.text(result).text for result in results])


def free_name(name: str, taken: Collection[str]) -> str:
    """`name`, with underscores after it until it is free."""
    if name.startswith("__"):  # Python mangles such a name in a class, or will not assign it.
        name = f"_{name.strip('_')}"
    while name in taken:
        name += "_"
    return name


def _reachable(roots: Iterable[Value]) -> list[Expression]:
    found: set[Expression] = set()
    waiting = list(roots)
    while waiting:
        if isinstance(each := waiting.pop(), Expression) and each not in found:
            found.add(each)
            waiting += each.operands
    return sorted(found, key=lambda each: each.order)


def _with_own_line(
    expressions: Sequence[Expression], roots: set[Value], uses: Counter[Value]
) -> set[Value]:
    """What is named or used twice, and what would make the line that uses it too long."""
    own_line = roots | {
        each
        for each in expressions
        if each.name or uses[each] > 1 or each.binding is Binding.STATEMENT
    }
    drafts: dict[Expression, _Text] = {}

    def draft(value: Value) -> _Text:
        if not isinstance(value, Expression):
            return _literal(value)
        return _Text(value.name or value.spare_name) if value in own_line else drafts[value]

    for each in expressions:
        nested = [operand for operand in each.operands if isinstance(operand, Expression)]
        nested.sort(key=lambda operand: len(draft(operand).text))
        template = max(each.template, each.in_place, key=len)
        while len(text := template.format(*map(draft, each.operands))) > _LONGEST_EXPRESSION:
            if not nested:
                break
            own_line.add(nested.pop())
        drafts[each] = _Text(text, each.binding)
    return own_line


class _Writer:
    """Writes expressions in the order in which they will run, and so knows what is still needed."""

    def __init__(self, uses: Counter[Value], reserved: set[str], wanted: set[str]) -> None:
        self._uses_left = uses
        self._reserved = reserved
        self._wanted = wanted
        self._variables: dict[Expression, str] = {}
        self._holders: dict[str, Expression] = {}
        self._viewed: set[Value] = set()

    def declare(self, expression: Expression, name: str) -> str:
        name = free_name(name, {*self._reserved, *self._holders})
        self._variables[expression], self._holders[name] = name, expression
        return name

    def assignment(self, expression: Expression) -> str:
        value = self.text(expression).text
        name = expression.name or self._spare(expression.spare_name)
        self._holders = {held: by for held, by in self._holders.items() if self._uses_left[by]}
        return f"{self.declare(expression, name)} = {value}"

    def text(self, value: Value) -> _Text:
        if not isinstance(value, Expression):
            return _literal(value)
        if value in self._variables:
            return _Text(self._variables[value])
        operands = [self.text(operand) for operand in value.operands]
        self._uses_left.subtract(value.operands)
        if not value.owned and not value.number:
            self._viewed.update(value.operands)
        if value.in_place and self._may_overwrite(value.operands[0], value):
            return _Text(value.in_place.format(*operands))
        return _Text(value.template.format(*operands), value.binding)

    def _may_overwrite(self, operand: Value, result: Expression) -> bool:
        fits = isinstance(operand, Expression) and operand.owned and operand.shape is result.shape
        return fits and not self._uses_left[operand] and operand not in self._viewed

    def _spare(self, stem: str) -> str:
        name, number = "t1" if stem == "t" else stem, 1
        while name in self._wanted:
            number += 1
            name = f"{stem}{number}"
        self._wanted.add(name)
        return name


def _literal(number: float) -> _Text:
    if not math.isfinite(number):
        return _Text(f'float("{number}")')
    text = repr(int(number) if number.is_integer() and abs(number) < 1e6 else number)
    return _Text(text, Binding.SIGN if number < 0 else Binding.ATOM)
