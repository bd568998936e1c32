"""A program in the style of a paper's algorithm box."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from optevo.dsl.algebra.graph import RATE, Graph, Node, node, number, values_of
from optevo.dsl.algebra.notation import LATEX, TESTS, TEXT, Notation
from optevo.dsl.algebra.numeric import updates
from optevo.dsl.algebra.scenarios import varied_scenario
from optevo.dsl.ops import OPS
from optevo.dsl.program import LR, PROGRESS, STEP, TEMPORARY, Program

_SUM, _QUOTIENT, _PRODUCT, _POWER, _ATOM = range(5)
_LONGEST = 26
"""A value with more symbols and ops than this gets a line of its own."""
_OF_SIZE = ("sqrt", "log", "log2", "log10")
_MAX_SAMPLED = 32


class _Text(NamedTuple):
    text: str
    binding: int = _ATOM


def math_lines(program: Program) -> list[str]:
    """Plain text: the constants, each value that needs a name, and the step of the weights.

    Args:
        program: The program to write as formulas.

    Example:
        >>> math_lines(optevo.load("sgd"))[-1]
        'w_t = w_{t-1} - η_t g_t'
    """
    return list(_Formula(program, TEXT).lines())


def latex_lines(program: Program) -> list[str]:
    """The same lines for math mode, without delimiters. Matplotlib's mathtext draws them too.

    Args:
        program: The program to write as formulas.

    Example:
        >>> latex_lines(optevo.parse("def train(w, g): return g * g"))
        ['w_t = w_{t-1} - {g_t}^2']
    """
    return list(_Formula(program, LATEX).lines())


class _Formula:
    def __init__(self, program: Program, notation: Notation) -> None:
        self._graph = Graph.of(program)
        self._write = notation
        self._symbols: dict[Node, str] = {}
        self._taken = {"t", "e", "I"}
        self._sampled = 0

    def lines(self) -> Iterator[str]:
        graph, write = self._graph, self._write
        weights = self._name_inputs()
        if given := self._given():
            yield reduce(lambda x, y: write("list", x, y), given)
        slots = {slot: self._fresh(write.word(str(slot.name))) for slot in graph.slots}
        self._symbols |= {slot: write("before", name) for slot, name in slots.items()}
        own_line = self._own_lines()
        for each in graph.in_sequence():
            held = [slots[slot] for slot in slots if graph.following[slot] is each]
            if each in own_line and not held:
                held = [self._fresh(write.word(own_line[each]))]
            for name in held:
                yield f"{write('now', name)} = {self._text(each).text}"
                if each.op:
                    self._symbols[each] = write("now", name)
        step = self._within(graph.update, _QUOTIENT)
        yield f"{write('now', weights)} = {write('before', weights)} - {step}"

    def _name_inputs(self) -> str:
        program, write = self._graph.signature, self._write
        inputs = values_of(program)[0]
        weights = self._fresh("w")
        self._symbols[inputs[program.weights]] = write("before", weights)
        self._symbols[inputs[program.gradient]] = write("now", self._fresh("g"))
        self._symbols[RATE] = write("now", self._fresh(write.constant(LR)))
        self._symbols[inputs[STEP]] = "t"
        if program.reads(PROGRESS):
            self._symbols[inputs[PROGRESS]] = write("now", self._fresh(write.word("tau")))
        for name, _ in program.constants:
            self._symbols[inputs[name]] = self._fresh(write.constant(name))
        return weights

    def _given(self) -> list[str]:
        program, write = self._graph.signature, self._write
        inputs = values_of(program)[0]
        symbols = {inputs[name]: value for name, value in program.constants}
        pairs = [
            (self._symbols[x], value) for x, value in symbols.items() if x in self._graph.users
        ]
        if RATE in self._graph.users:
            pairs.insert(0, (write("peak", write.constant(LR)), program.lr))
        return [f"{symbol} = {write.number(value)}" for symbol, value in pairs]

    def _fresh(self, symbol: str) -> str:
        while symbol in self._taken:
            symbol = f"{{{symbol}}}'" if self._write.latex else f"{symbol}'"
        self._taken.add(symbol)
        return f"{{{symbol}}}" if self._write.latex and symbol.endswith("'") else symbol

    def _own_lines(self) -> dict[Node, str]:
        """The values that are shared, long, or named by the author, with a name for each."""
        graph, program = self._graph, self._graph.signature
        targets = [statement.target for statement in program.statements]
        chosen = {
            value: name
            for name, value in zip(targets, values_of(program)[1], strict=True)
            if targets.count(name) == 1 and name not in program.inputs
            if not TEMPORARY.fullmatch(name) and value is not graph.update
        }
        spare = (x for x in _spare_names() if x not in self._taken and x not in chosen.values())
        names: dict[Node, str] = {}
        sizes: dict[Node, int] = {}
        for each in graph.in_sequence():
            size = 1 + sum(sizes[operand] for operand in each.operands)
            shared = len({*graph.users[each]}) > 1
            held = each in graph.roots[1:]
            wanted = each in chosen or shared or size > _LONGEST or _is_repeated(graph, each)
            if wanted and each.op and not held and each is not graph.update:
                names[each] = chosen.get(each) or next(spare)
            sizes[each] = 1 if held or each in names else size
        return names

    def _within(self, value: Node, binding: int) -> str:
        text, own = self._text(value)
        return text if own >= binding else self._write("group", text)

    def _text(self, value: Node) -> _Text:
        if value in self._symbols:
            return _Text(self._symbols[value])
        if value.value is not None:
            text = self._write.number(float(value.value))
            plain = text.replace(".", "").isdigit()
            return _Text(text, _ATOM if plain else _SUM if value.value < 0 else _PRODUCT)
        if (plainer := _in_plain_terms(value)) is not value:
            return self._text(plainer)
        return self._arithmetic(value) or self._function(value)

    def _arithmetic(self, value: Node) -> _Text | None:
        write, operands = self._write, value.operands
        match value.op:
            case "add" | "subtract":
                sign, binding = ("+", _SUM) if value.op == "add" else ("-", _QUOTIENT)
                right = self._within(operands[1], max(binding, operands[1].op == "remainder"))
                if right.startswith("-"):
                    right = write("group", right)
                left = self._within(operands[0], _SUM + (operands[0].op == "remainder"))
                return _Text(f"{left} {sign} {right}", _SUM)
            case "negative":
                return _Text(f"-{self._within(operands[0], _QUOTIENT)}", _SUM)
            case "multiply":
                return self._product(self._factors(value))
            case "divide" if write.latex:
                return _Text(write("divide", *(self._text(x).text for x in operands)), _POWER)
            case "divide":
                parts = map(self._within, operands, (_PRODUCT, _POWER))
                return _Text(write("divide", *parts), _QUOTIENT)
            case "matmul":
                left = self._within(
                    operands[0], _QUOTIENT if operands[0].op == "matmul" else _POWER
                )
                return _Text(write("matmul", left, self._within(operands[1], _POWER)), _QUOTIENT)
            case "power":
                exponent = self._within(operands[1], _SUM if write.latex else _ATOM)
                return _Text(write("power", self._within(operands[0], _ATOM), exponent), _POWER)
        return None

    def _factors(self, value: Node) -> list[Node]:
        if value.op != "multiply" or value in self._symbols or len({*value.operands}) == 1:
            return [value]
        return [factor for operand in value.operands for factor in self._factors(operand)]

    def _product(self, factors: Sequence[Node]) -> _Text:
        """Numbers first, then the other scalars, as in a paper."""
        first, *rest = sorted(factors, key=lambda x: (x.value is None, x.shape, x is not RATE))
        negative = (first.value or 0) < 0
        text = self._text(first).text if negative else self._within(first, _PRODUCT)
        for each in rest:
            factor = self._within(each, _PRODUCT)
            text = self._write("by" if factor[0].isdigit() else "times", text, factor)
        return _Text(text, _SUM if negative else _PRODUCT)

    def _function(self, value: Node) -> _Text:
        write, operands = self._write, value.operands
        if value.op in _OF_SIZE and self._is_seen_negative(operands[0]):
            operands = (node("abs", operands[0]),)
        if value.op not in write.templates:
            name = write("upright", OPS[value.op].short_name)
            name = name.replace("_", "\\_") if write.latex else name
            return _Text(write("call", name, ", ".join(self._text(x).text for x in operands)))
        enclosed = value.op in ("abs", "norm", "global_norm", "dot", *TESTS) or not operands
        enclosed |= value.op in ("left_identity", "right_identity")
        root = value.op in ("sqrt", "cbrt")
        binding = _SUM if enclosed or (root and write.latex) else _ATOM
        if root and not write.latex and operands[0] not in self._symbols:
            binding += operands[0].op != "abs"  # Without a bar, a root needs brackets to end it.
        text = write(value.op, *(self._within(each, binding) for each in operands))
        if value.op in ("left_gram", "right_gram", "precondition", "remainder"):
            return _Text(text, _SUM if value.op == "remainder" else _QUOTIENT)
        return _Text(text, _ATOM if enclosed else _POWER)

    def _is_seen_negative(self, value: Node) -> bool:
        """Roots and logarithms take absolute values, but bars around `v` would only be noise."""
        self._sampled += 1
        if self._sampled > _MAX_SAMPLED:
            return True
        with np.errstate(all="ignore"):
            rows = updates(replace(self._graph, update=value).program(), varied_scenario())
        return bool((rows < 0).any())


def _in_plain_terms(value: Node) -> Node:
    """An op that papers have no sign for, by way of others."""
    one = number(1.0)
    match value.op, value.operands:
        case "interpolate", (x, y, a):
            rest = node("subtract", one, a) if a.value is None else number(abs(1 - a.value))
            op = "subtract" if (a.value or 0) > 1 else "add"
            return node(op, node("multiply", a, y), node("multiply", rest, x))
        case "multiply", (x, y) if x is y:
            return node("square", x)
        case "reciprocal", (x,):
            return node("divide", one, x)
        case "exp2" | "exp10", (x,):
            return node("power", number(float(value.op.removeprefix("exp"))), x)
        case "expm1", (x,):
            return node("subtract", node("exp", x), one)
        case "log1p", (x,):
            return node("log", node("add", one, x))
        case "get_eps", ():
            return number(1e-8)
    return value


def _is_repeated(graph: Graph, value: Node) -> bool:
    """Whether the formula of a value that uses this one shows it twice."""
    return any(
        user.op in ("left_gram", "right_gram", "interpolate") and user.operands[-1] is value
        for user in graph.users[value]
    )


def _spare_names() -> Iterator[str]:
    yield from "uxyzpqrs"
    yield from (f"u{n}" for n in range(2, 10_000))
