"""What to write in place of the Python that tutorials use and the language lacks."""

import ast
from collections.abc import Iterator

_STATE = (
    "give each slot and each constant a parameter of its own, and return the slots after the "
    "update: 'def train(w, g, m, lr, *, b1=0.9, b2=0.999): ...; return update, m'"
)


def unsupported(function: ast.FunctionDef) -> Iterator[tuple[ast.AST, str]]:
    """Those first that call for the largest change."""
    nodes = [node for line in function.body for node in ast.walk(line)]
    for advice in (_on_state, _on_statements, _on_expressions):
        yield from ((node, cause) for node in nodes if (cause := advice(node)))


def _on_state(node: ast.AST) -> str | None:
    match node:
        case (
            ast.Subscript(_, ast.Constant(str()))
            | ast.Dict()
            | ast.Attribute(ast.Name("self"))
            | ast.Attribute(_, "get" | "setdefault")
            | ast.Global()
            | ast.Nonlocal()
        ):
            return f"there are no dictionaries, objects or global variables; {_STATE}"
        case ast.Assign([ast.Tuple()], ast.Name()) | ast.Subscript(ast.Name(), ast.Constant()):
            return f"there are no tuples or indices; {_STATE}"
        case ast.Compare(_, [ast.Is() | ast.IsNot()]):
            return f"a slot starts at zero by itself, so leave out the test for None; {_STATE}"
    return None


def _on_statements(node: ast.AST) -> str | None:
    match node:
        case ast.For() | ast.While() | ast.ListComp():
            return (
                "there are no loops: write one step, which is applied to every tensor. "
                "Muon's Newton-Schulz loop is orthogonalize(x)"
            )
        case ast.If():
            return "there is no 'if' statement; write 'x = where(condition, a, b)'"
        case ast.FunctionDef() | ast.Lambda():
            return "put a helper above the program, as an op of your own: 'def my_op(x): ...'"
        case ast.Import() | ast.ImportFrom():
            return "put an import above the function"
    return None


def _on_expressions(node: ast.AST) -> str | None:
    match node:
        case ast.Call(ast.Attribute(_, name)) if name.endswith("_"):
            return f"write {name}(...) as an assignment, such as 'm = 0.9 * m + 0.1 * g'"
        case ast.BinOp(_, ast.BitXor()):
            return "write a power as x ** y"
        case (
            ast.BoolOp()
            | ast.BinOp(_, ast.BitAnd() | ast.BitOr())
            | ast.UnaryOp(ast.Not() | ast.Invert())
            | ast.Compare(_, [_, _, *_])
        ):
            return "a comparison is 1 or 0: write 'and' as a * b, 'or' as max(a, b), 'not' as 1 - a"
    return None
