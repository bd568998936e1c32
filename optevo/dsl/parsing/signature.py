"""Which parameters of a function are the weights, the gradient, slots and constants."""

import ast
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from optevo.dsl.intent.names import is_constant, is_count, is_rate, may_be_rate, stem
from optevo.dsl.rule import GIVEN, LR, PROGRESS, STEP
from optevo.dsl.syntax import Flattener

MAX_SLOTS = 64


class Signature(NamedTuple):
    """The parameters, by the names that their author gave them.

    Attributes:
        defaults: Of `lr` and the constants. One that may be the learning rate need have none.
        step: What `step` is called.
    """

    weights: str
    gradient: str
    slots: tuple[str, ...]
    defaults: dict[str, float | None]
    step: str


def parameters(function: ast.FunctionDef) -> dict[str, ast.expr | None]:
    """With their defaults, the positional ones first."""
    args, positional = function.args, positional_names(function)
    defaults = [*[None] * (len(positional) - len(args.defaults)), *args.defaults, *args.kw_defaults]
    return dict(zip([*positional, *(x.arg for x in args.kwonlyargs)], defaults, strict=True))


def positional_names(function: ast.FunctionDef) -> list[str]:
    return [each.arg for each in (*function.args.posonlyargs, *function.args.args)]


def parameter_fault(function: ast.FunctionDef) -> str | None:
    """What is wrong with a program's parameters, whatever its body."""
    args, positional = function.args, positional_names(function)
    if args.vararg or args.kwarg:
        return "*args and **kwargs are not allowed; give each constant a parameter of its own"
    if len(parameters(function)) < len(positional) + len(args.kwonlyargs):
        return "two parameters have the same name"
    if len(positional) < 2 or {*GIVEN} & {*positional[:2]}:
        return (
            "the first two parameters must be the weights and the gradient: 'def train(w, g, lr)'"
        )
    if len({*positional[2:]} - {*GIVEN}) > MAX_SLOTS:
        return f"more than the limit of {MAX_SLOTS} state slots"
    return None


def read_signature(
    function: ast.FunctionDef, returned: list[ast.expr], outer: Mapping[str, float], body: Flattener
) -> Signature:
    """Of a function whose `body` has been read. `outer` has the constants above it."""
    written, positional = parameters(function), positional_names(function)
    values = {name: _default(name, node, outer, body) for name, node in written.items()}
    slots = [name for name in positional[2:] if name not in GIVEN]
    if len(slots) != len(returned) - 1 or (LR not in written and any(map(is_rate, slots))):
        kept = {stem(name) for name in _names(returned)}
        assigned = {each.target for each in body.statements}
        slots = [name for name in slots if _is_state(name, values[name], kept, assigned)]
    rest = {name: x for name, x in values.items() if name not in (*positional[:2], *slots)}
    counts = (name for name, x in rest.items() if is_count(name) and x in (None, 0, 1))
    count = STEP if STEP in written else next((x for x in counts if x in positional), STEP)
    _check_defaults(function, slots, values, count, body)
    defaults = {name: x for name, x in rest.items() if name not in (count, PROGRESS)}
    return Signature(positional[0], positional[1], tuple(slots), defaults, count)


def _default(
    name: str, node: ast.expr | None, outer: Mapping[str, float], body: Flattener
) -> float | None:
    match node:
        case None | ast.Constant(None):
            return None
        case ast.Constant(bool(value)):
            return float(value)
        case ast.Name(other) if other in outer:
            return outer[other]
    if (number := body.number(node)) is None:
        body.fail(node, f"{name!r} needs a plain number as its default, such as 1e-8")
    return number


def _names(returned: list[ast.expr]) -> Iterator[str]:
    """A count may be returned as `t + 1`."""
    for each in returned:
        match each:
            case ast.Name(name) | ast.BinOp(ast.Name(name), ast.Add(), ast.Constant(1)):
                yield name


def _is_state(name: str, default: float | None, returned: set[str], assigned: set[str]) -> bool:
    """Where the number of returned values does not settle it."""
    if stem(name) in returned:
        return True
    if is_rate(name) or may_be_rate(name):
        return False
    if name in assigned:
        return True
    if default or is_count(name):
        return False
    # A zero may as well be where a slot starts. `momentum` is a name for either.
    known = is_constant(name) or (name == "momentum" and default == 0)
    return not known or stem(name) in map(stem, assigned)


def _check_defaults(
    function: ast.FunctionDef,
    slots: list[str],
    values: Mapping[str, float | None],
    count: str,
    body: Flattener,
) -> None:
    for name in slots:
        if values[name] and is_count(name):
            body.fail(function, f"a slot starts at zero; use {STEP!r}, and do not return it")
        if values[name]:
            cause = f"a slot starts at zero, so add the start of {name!r} where you use it"
            body.fail(function, f"{cause}; or to make it a constant, put it after '*'")
    if values.get(STEP) not in (None, 0, 1):
        body.fail(function, f"{STEP!r} counts the updates; the learning rate is {LR!r}")
    if values.get(PROGRESS):
        body.fail(function, f"{PROGRESS!r} is the share of the run that is done; use another name")
    ahead = any(op == "add" and {*operands} == {count, 1.0} for _, op, operands in body.statements)
    signs = ahead + (values.get(count) == 0) + (count != STEP)
    if signs > 1:
        cause = f"{count!r} may be meant to count from 0; write {STEP!r} with no default"
        body.fail(function, f"{cause}, which is 1 in the first update")
