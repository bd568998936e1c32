"""From expressions to the lines of a function: what gets a variable, and what is overwritten."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from optevo.dsl.export.expression import Binding, Choice, Expression, Value, reachable

_LONGEST_EXPRESSION = 80
_COMPARISONS = ("less",), ("less_equal",), ("equal",)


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
    effects: Sequence[Value] = (),
) -> Rule:
    """A function of `inputs` that computes `results` and also runs the statements `effects`."""
    # The weights keep their variable to the end, since they give other values shape and type.
    roots = [inputs[0], *results, *effects]
    expressions = reachable(roots)
    writer = _Writer({*reserved}, {each.name for each in (*inputs, *expressions)})
    parameters = [writer.declare(each, each.name) for each in inputs]
    lines = writer.lines([each for each in expressions if each not in inputs], roots, effects)
    return Rule(parameters, lines, [writer.text(result).text for result in results])


def free_name(name: str, taken: Collection[str]) -> str:
    """`name`, with underscores after it until it is free."""
    if name.startswith("__"):  # Python mangles such a name in a class, or will not assign it.
        name = f"_{name.strip('_')}"
    while name in taken:
        name += "_"
    return name


def _with_own_line(
    expressions: Sequence[Expression], roots: set[Value], uses: Counter[Value]
) -> set[Value]:
    """What is named or used twice, and what would make the line that uses it too long."""
    own_line = roots | {
        each
        for each in expressions
        if each.name or uses[each] > 1 or each.binding is Binding.STATEMENT
    }
    for choice in (each for each in expressions if isinstance(each, Choice)):
        own_line.update(choice.operands[1:], choice.outcomes)
    drafts: dict[Expression, _Text] = {}

    def draft(value: Value) -> _Text:
        if not isinstance(value, Expression):
            return _literal(value)
        named = value in own_line or value not in drafts
        return _Text(value.name or value.spare_name) if named else drafts[value]

    def longest(each: Expression) -> str:
        operands = list(map(draft, each.operands))
        return max(each.template.format(*operands), each.in_place.format(*operands), key=len)

    for each in expressions:
        nested = [operand for operand in each.operands if isinstance(operand, Expression)]
        nested.sort(key=lambda operand: len(draft(operand).text))
        while len(text := longest(each)) > _LONGEST_EXPRESSION:
            if not nested:
                break
            own_line.add(nested.pop())
        drafts[each] = _Text(text, each.binding)
    return own_line


class _Writer:
    """Writes expressions in the order in which they will run, and so knows what is still needed."""

    def __init__(self, reserved: set[str], wanted: set[str]) -> None:
        self._uses_left = Counter[Value]()
        self._reserved = reserved
        self._wanted = wanted
        self._variables: dict[Expression, str] = {}
        self._holders: dict[str, Expression] = {}
        self._viewed: set[Value] = set()

    def declare(self, expression: Expression, name: str) -> str:
        name = free_name(name, {*self._reserved, *self._holders})
        self._variables[expression], self._holders[name] = name, expression
        return name

    def lines(
        self,
        expressions: Sequence[Expression],
        roots: Sequence[Value],
        effects: Sequence[Value],
        *,
        inline: bool = False,
    ) -> list[str]:
        """Those that compute `roots`. Whatever they read beyond `expressions` has a variable."""
        self._uses_left.update([*roots, *(x for each in expressions for x in each.operands)])
        own_line = _with_own_line(expressions, set() if inline else {*roots}, self._uses_left)
        lines = []
        for each in expressions:
            if isinstance(each, Choice):
                lines += self._choice(each)
            elif each in effects and self._uses_left[each] == 1:
                lines.append(self.text(each).text)
            elif each in own_line and each not in self._variables:
                value = self.text(each).text
                lines.append(f"{self._assigned([each])[0]} = {value}")
        return lines

    def _assigned(self, expressions: Sequence[Expression]) -> list[str]:
        self._holders = {held: by for held, by in self._holders.items() if self._uses_left[by]}
        return [self.declare(x, x.name or self._spare(x.spare_name)) for x in expressions]

    def _choice(self, choice: Choice) -> list[str]:
        condition, *outside = choice.operands
        test, weights = self.text(condition).text, self.text(outside[0]).text
        if isinstance(condition, Expression) and condition.meaning[:1] in _COMPARISONS:
            test = re.sub(r"^1\.0 \* \((.*)\)$", r"\1", test)
        sides = [self._side(side, outside) for side in choice.sides]
        self._uses_left.subtract(choice.operands)
        self._viewed.update(outside)
        names = self._assigned(choice.outcomes)
        lines = []
        for head, (body, values) in zip(("then", "otherwise"), sides, strict=True):
            body.append(f"return [{', '.join(values)}]")
            lines += [f"def {head}():", *(f"    {line}" for line in body)]
        return [*lines, f"[{', '.join(names)}] = choose({test}, then, otherwise, {weights})"]

    def _side(self, values: list[Value], outside: list[Value]) -> tuple[list[str], list[str]]:
        """It leaves what is outside as it is, since either side may be the one that runs."""
        inner = _Writer({*self._reserved, *self._holders}, self._wanted)
        inner._variables, inner._viewed = dict(self._variables), set(outside)
        since = max((each.order for each in outside if isinstance(each, Expression)), default=-1)
        made = [each for each in reachable(values, since) if each.order > since]
        inner._wanted.update(each.name for each in made)
        lines = inner.lines(made, values, (), inline=len(values) == 1)
        return lines, [inner.text(value).text for value in values]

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
