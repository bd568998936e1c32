"""From text to a checked program."""

import ast
import re
import warnings
from collections.abc import Sequence

from optevo.dsl.analysis.typecheck import ShapeError, slot_shapes
from optevo.dsl.custom import CustomOp
from optevo.dsl.ops import SPELLINGS
from optevo.dsl.program import LR, STEP, Program
from optevo.dsl.syntax import GIVEN, Flattener
from optevo.errors import MAX_CHARACTERS, InputError

MAX_SLOTS = 64
MAX_CUSTOM_OPS = 100
_INDENTED_CODE = re.compile(r"(?:[ \t]*+(?:#[^\r\n]*+)?[\r\n])*+[ \t]+\S")


def parse(text: str, name: str = "program") -> Program:
    """Read and check a program. None of the text is run.

    Args:
        text: A function such as `def train(w, g, m, lr): ...`, after any ops of your own.
        name: What the program is called in errors and in tables.

    Raises:
        InputError: With the line and the cause, if the text is not a valid program.

    Example:
        >>> optevo.parse("def train(w, g, m, lr): m = g + 0.9 * m; return m * lr, m").slots
        ('m',)
    """
    *helpers, function = _functions(
        text, name, "no program here; expected 'def train(w, g, ..., lr):'"
    )
    parameters = [*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs]
    inputs = (parameter.arg for parameter in parameters)
    body = Flattener(name, inputs, function, _custom_ops(helpers, name))
    if helpers:
        _refuse_uncalled([*helpers, function], body)
    weights, gradient, slots, defaults = _signature(function, body)
    *assignments, last = function.body
    for assignment in assignments:
        body.assignment(assignment)
    program = Program(
        weights,
        gradient,
        slots,
        lr=defaults.pop(LR, 1.0),
        constants=tuple(defaults.items()),
        returns=_returns(last, slots, body),
        statements=tuple(body.statements),
        name=name,
        summary=_summary(function),
    )
    try:
        slot_shapes(program)
    except ShapeError as error:
        line = [*body.lines, last.lineno][error.statement]
        raise InputError(f"{name}, line {line}: {error}") from None
    return program


def restore(text: str, name: str = "program") -> Program:
    """Read text that optevo stored."""
    return parse(text, name)


def parse_ops(text: str, name: str) -> dict[str, CustomOp]:
    """Read ops of a user's own, each of which may call those before it."""
    return _custom_ops(_functions(text, name, "no op here; expected 'def my_op(x):'"), name)


def _custom_ops(functions: Sequence[ast.FunctionDef], origin: str) -> dict[str, CustomOp]:
    ops: dict[str, CustomOp] = {}
    for function in functions:
        name, parameters = function.name, tuple(each.arg for each in function.args.args)
        body = Flattener(origin, parameters, function, ops)
        *assignments, last = function.body
        names = (getattr(node, "arg", getattr(node, "id", "")) for node in ast.walk(function))
        if {*GIVEN}.intersection(names):
            cause = "only a file's last function is a program, and an op has no 'lr' or 'step'"
            body.fail(function, cause)
        if name in SPELLINGS or name in ops:
            body.fail(function, f"there is already an op called {name!r}")
        if len(ops) == MAX_CUSTOM_OPS:
            body.fail(function, f"more than the limit of {MAX_CUSTOM_OPS} ops of your own")
        args = function.args
        extras = args.posonlyargs, args.vararg, args.kwonlyargs, args.kwarg, args.defaults
        if any(extras) or not 0 < len(parameters) == len(body.defined):
            body.fail(function, "an op takes one or more plain parameters, each with its own name")
        for assignment in assignments:
            body.assignment(assignment)
        if not isinstance(last, ast.Return) or isinstance(last.value, ast.Tuple | None):
            body.fail(last, "an op must end by returning one value")
        body.operand(last.value, parameters[0])
        ops[name] = CustomOp(name, parameters, tuple(body.statements))
    return ops


def _refuse_uncalled(functions: Sequence[ast.FunctionDef], body: Flattener) -> None:
    """Or an op that was put below its program would be taken for the program."""
    calls = (node for each in functions for node in ast.walk(each) if isinstance(node, ast.Call))
    called = {call.func.id for call in calls if isinstance(call.func, ast.Name)}
    for each in functions[:-1]:
        if each.name not in called:
            body.fail(each, f"nothing calls {each.name!r}, and only the last function is a program")


def _functions(text: str, name: str, if_none: str) -> list[ast.FunctionDef]:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{name}: longer than the limit of {MAX_CHARACTERS:,} characters")
    # As the body of a block the function may be indented by any amount, as a paste often is.
    text = text.removeprefix("\ufeff")
    indented = _INDENTED_CODE.match(text)
    try:
        with warnings.catch_warnings(action="ignore"):  # Such as a LaTeX backslash in a docstring.
            module = ast.parse(f"if 1:\n{text}" if indented else text)
    except SyntaxError as error:
        line = max(1, (error.lineno or 1) - bool(indented))
        raise InputError(f"{name}, line {line}: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise InputError(f"{name}: an expression is too long or nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None
    if indented and isinstance(block := module.body[0], ast.If):
        ast.increment_lineno(module, -1)
        module.body[:1] = [*block.body, *block.orelse]
    body = module.body[ast.get_docstring(module) is not None :]
    if not body:
        raise InputError(f"{name}: {if_none}")
    functions = []
    for node in body:
        if isinstance(node, ast.FunctionDef) and not node.decorator_list:
            functions.append(node)
        elif functions and node is body[-1] and not isinstance(node, ast.FunctionDef):
            raise InputError(f"{name}, line {node.lineno}: nothing may follow the function")
        else:
            raise InputError(f"{name}, line {node.lineno}: expected a plain 'def', and no more")
    return functions


def _summary(function: ast.FunctionDef) -> str:
    """The docstring's first line, which is shown in terminals and so may hold no control codes."""
    line = (ast.get_docstring(function) or "").partition("\n")[0]
    return "".join(filter(str.isprintable, line))


def _signature(
    function: ast.FunctionDef, body: Flattener
) -> tuple[str, str, tuple[str, ...], dict[str, float]]:
    """The weights, the gradient, the slots, and the defaults of `lr` and the named constants."""
    args = function.args
    positional = [parameter.arg for parameter in (*args.posonlyargs, *args.args)]
    keywords = [parameter.arg for parameter in args.kwonlyargs]
    if args.vararg or args.kwarg:
        body.fail(function, "*args and **kwargs are not allowed")
    if len(body.defined) < len(positional) + len(keywords):
        body.fail(function, "two parameters have the same name")
    if len(positional) < 2 or {*GIVEN} & {*positional[:2]}:
        body.fail(function, "the first two parameters must be the weights and the gradient")
    written = [
        *zip(reversed(positional), reversed(args.defaults), strict=False),
        *zip(keywords, args.kw_defaults, strict=True),
    ]
    defaults = {}
    for name, node in written:
        if name in GIVEN and node is None:
            continue
        if node is None or (value := body.number(node)) is None:
            body.fail(node or function, f"{name!r} needs a plain number as its default")
        if name == STEP:
            if value not in (0, 1):
                body.fail(node, "'step' counts the updates; give a constant another name")
        elif name == LR or name in keywords:
            defaults[name] = value
        elif value != 0:
            body.fail(node, f"a slot starts at zero; to make {name!r} a constant, put it after '*'")
    slots = tuple(name for name in positional[2:] if name not in GIVEN)
    if len(slots) > MAX_SLOTS:
        body.fail(function, f"more than the limit of {MAX_SLOTS} state slots")
    return positional[0], positional[1], slots, defaults


def _returns(node: ast.stmt, slots: tuple[str, ...], body: Flattener) -> tuple[str, ...]:
    expected = f"'return {', '.join(['update', *slots])}'"
    if not isinstance(node, ast.Return) or node.value is None:
        body.assignment(ast.Pass() if isinstance(node, ast.Return) else node)
        body.fail(node, f"the function must end with {expected}")
    values = node.value.elts if isinstance(node.value, ast.Tuple) else [node.value]
    if len(values) != 1 + len(slots):
        body.fail(node, f"return the update and then each state slot, as in {expected}")
    return tuple(body.variable(value) for value in values)
