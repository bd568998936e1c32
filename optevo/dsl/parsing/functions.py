"""Reads the bodies of a file's functions: the ops of a user's own, and then the program's."""

import ast
from collections.abc import Iterable, Mapping, Sequence

from optevo.dsl.custom import CustomOp
from optevo.dsl.intent.names import is_constant, is_count
from optevo.dsl.ops import SPELLINGS
from optevo.dsl.parsing.advice import unsupported
from optevo.dsl.parsing.libraries import to_ops
from optevo.dsl.parsing.module import Module
from optevo.dsl.parsing.signature import parameters
from optevo.dsl.rule import GIVEN, PROGRESS
from optevo.dsl.syntax import Flattener

MAX_CUSTOM_OPS = 100


def outer_constants(module: Module, origin: str) -> dict[str, float]:
    numbers = {}
    for name, node in module.constants.items():
        reader = Flattener(origin, (), node)
        if (number := reader.number(node)) is None or _is_state(name, number):
            cause = f"{name!r} is no constant: above the function, write only 'beta = 0.9'"
            reader.fail(node, f"{cause}, and make state a parameter that is returned")
        numbers[name] = number
    return numbers


def _is_state(name: str, start: float) -> bool:
    """Whether a loop that was left behind is likely to have changed it."""
    return is_count(name) or name == PROGRESS or not (start or is_constant(name))


def outer_names(function: ast.FunctionDef, module: Module) -> set[str]:
    """The constants above the functions that this one reads."""
    if not module.constants:
        return set()
    names = [x for line in function.body for x in ast.walk(line) if isinstance(x, ast.Name)]
    assigned = {each.id for each in names if isinstance(each.ctx, ast.Store)}
    return (
        {each.id for each in names if each.id in module.constants}
        - assigned
        - {*parameters(function)}
    )


def opened(
    function: ast.FunctionDef,
    module: Module,
    origin: str,
    custom: Mapping[str, CustomOp],
    named: Iterable[str] = (),
) -> Flattener:
    """With all but the last statement read. Outer constants that are not `named` are numbers."""
    body = Flattener(origin, [*parameters(function), *named], function, custom)
    for node, cause in unsupported(function):
        body.fail(node, cause)
    to_ops(function, module.imports, {*custom}, body.fail)
    for name in outer_names(function, module) - body.defined:
        body.numbers[name] = outer_constants(module, origin)[name]
    for assignment in function.body[:-1]:
        body.assignment(assignment)
    return body


def custom_ops(
    functions: Sequence[ast.FunctionDef], module: Module, origin: str
) -> dict[str, CustomOp]:
    ops: dict[str, CustomOp] = {}
    for function in functions:
        name, args, last = function.name, function.args, function.body[-1]
        check = Flattener(origin, (), function)
        names = (getattr(node, "arg", getattr(node, "id", "")) for node in ast.walk(function))
        if {*GIVEN}.intersection(names):
            cause = "only a file's last function is a program, and an op has no 'lr' or 'step'"
            check.fail(function, f"{cause}, nor 'progress'")
        if name in SPELLINGS or name in ops:
            check.fail(function, f"there is already an op called {name!r}; remove or rename yours")
        if len(ops) == MAX_CUSTOM_OPS:
            check.fail(function, f"more than the limit of {MAX_CUSTOM_OPS} ops of your own")
        body, plain = opened(function, module, origin, ops), tuple(parameters(function))
        extras = args.posonlyargs, args.vararg, args.kwonlyargs, args.kwarg, args.defaults
        if any(extras) or not 0 < len(plain) == len(args.args):
            body.fail(function, "an op takes one or more plain parameters, each with its own name")
        if not isinstance(last, ast.Return) or isinstance(last.value, ast.Tuple | None):
            body.fail(last, "an op must end by returning one value")
        body.operand(last.value, plain[0])
        ops[name] = CustomOp(name, plain, tuple(body.statements))
    return ops


def refuse_uncalled(functions: Sequence[ast.FunctionDef], origin: str) -> None:
    """Or an op that was put below its program would be taken for the program."""
    calls = (node for each in functions for node in ast.walk(each) if isinstance(node, ast.Call))
    called = {call.func.id for call in calls if isinstance(call.func, ast.Name)}
    for each in functions[:-1]:
        if each.name not in called:
            cause = f"nothing calls {each.name!r}, and only the last function is a program"
            Flattener(origin, (), each).fail(each, cause)
