"""From text to a checked program."""

import ast
import re
import warnings

from optevo.dsl.program import LR, STEP, Program
from optevo.dsl.syntax import Flattener
from optevo.dsl.typecheck import ShapeError, slot_shapes
from optevo.errors import MAX_CHARACTERS, InputError

MAX_SLOTS = 64
_INDENTED_CODE = re.compile(r"(?:[ \t]*+(?:#[^\r\n]*+)?[\r\n])*+[ \t]+\S")


def parse(text: str, name: str = "program") -> Program:
    """Read and check a program. `name` is what it is called in errors and in tables."""
    function = _function(text, name)
    parameters = [*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs]
    body = Flattener(name, (parameter.arg for parameter in parameters), function)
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


def _function(text: str, name: str) -> ast.FunctionDef:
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
        raise InputError(f"{name}: no program here; expected 'def train(w, g, ..., lr):'")
    function, *rest = body
    if not isinstance(function, ast.FunctionDef) or function.decorator_list:
        raise InputError(f"{name}, line {function.lineno}: expected one plain 'def', and no more")
    if rest:
        raise InputError(f"{name}, line {rest[0].lineno}: nothing may follow the function")
    return function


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
    if len(positional) < 2 or {LR, STEP} & {*positional[:2]}:
        body.fail(function, "the first two parameters must be the weights and the gradient")
    written = [
        *zip(reversed(positional), reversed(args.defaults), strict=False),
        *zip(keywords, args.kw_defaults, strict=True),
    ]
    defaults = {}
    for name, node in written:
        if name in (LR, STEP) and node is None:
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
    slots = tuple(name for name in positional[2:] if name not in (LR, STEP))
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
