"""The functions that an exported file calls: the ops' own kernels, rewritten for one library."""

import ast
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from functools import lru_cache
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, cast

from optevo.dsl.export.lines import free_name
from optevo.dsl.ops import Op
from optevo.dsl.shapes import Shape, factor_shape, matrix_view
from optevo.errors import InputError

_SHAPES = {
    "row_shape": "def row_shape(shape):\n    return (*shape[:-1], 1) if shape else ()",
    "column_shape": "def column_shape(shape):\n    return shape[-1:]",
    "left_shape": "def left_shape(shape):\n    return factor_shape(shape, 0)",
    "right_shape": "def right_shape(shape):\n    return factor_shape(shape, 1)",
}
"""`Shape.of` for each shape alone, so that a file need not carry the whole enum."""


def shape_source(shape: Shape, layer: str) -> str:
    """The source of the array shape that a factored value has, given that of the layer's."""
    return f"{shape.name.lower()}_shape({layer})" if shape > Shape.TENSOR else "()"


class Helpers:
    """Collects the source of functions, of which a file then takes those that it calls.

    Args:
        library: What the file calls the array library.
        written: Functions that only this library needs. One that is named like a NumPy function
            stands in for it.
        reserved: The other names that the file defines or calls.
        product: The function that stands in for `@`, if any.
    """

    def __init__(
        self, library: str, written: Mapping[str, str], reserved: Iterable[str], product: str
    ) -> None:
        self.library, self.product = library, product
        self.written = written
        self.modules: set[str] = {"functools", "math"}
        self._reserved = set(reserved)
        self._sources = {**written, **_SHAPES}
        self._names: dict[Callable[..., Any], str] = {}
        self.define(matrix_view, "matrix_view", takes_library=False)
        self.define(factor_shape, "factor_shape", takes_library=False)

    @property
    def callable(self) -> set[str]:
        """The names that a rule may call, and so must not give to a variable."""
        return {self.library, "float", "then", "otherwise", *self._sources}

    def for_op(self, op: Op) -> str:
        """The function that computes a primitive."""
        assert op.kernel
        return self.define(op.kernel, op.name, takes_library=True)

    def define(self, function: Callable[..., Any], name: str, *, takes_library: bool) -> str:
        """The file's name for `function`, which is the library's own if it only calls that."""
        if function in self._names:
            return self._names[function]
        node = _definition(function, name)
        library = node.args.args.pop(0).arg if takes_library else None
        node.body = [_Specializer(self, function, name, library).visit(each) for each in node.body]
        if not (called := _only_call(node, self.library, self.written)):
            called = node.name = free_name(name, {*self.callable, *self._reserved, *self.modules})
            self._sources[called] = ast.unparse(ast.fix_missing_locations(node))
        self._names[function] = called
        return called

    def needed_by(self, lines: Iterable[str]) -> list[str]:
        """The source of the functions that `lines` call, directly or not."""
        needed: dict[str, str] = {}
        texts = list(lines)
        for text in texts:
            for node in ast.walk(ast.parse(text)):
                if isinstance(node, ast.Name) and node.id in self._sources.keys() - needed.keys():
                    needed[node.id] = self._sources[node.id]
                    texts.append(needed[node.id])
        return list(needed.values())

    def imports_of(self, sources: Iterable[str]) -> list[str]:
        text = "\n".join(sources)
        return sorted(name for name in self.modules if re.search(rf"(?<![\w.]){name}\.", text))


class _Specializer(ast.NodeTransformer):
    """Writes in the library for a kernel's first parameter, and what its other free names mean."""

    def __init__(
        self, helpers: Helpers, function: Callable[..., Any], name: str, library: str | None
    ) -> None:
        self._helpers, self._name, self._library = helpers, name, library
        closure = inspect.getclosurevars(function)
        code = function.__code__
        local = {*code.co_varnames, *code.co_cellvars}
        visible = {**function.__globals__, **closure.nonlocals}
        self._outer = {name: value for name, value in visible.items() if name not in local}

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("getattr"), [owner, ast.Name(name)]) if name in self._outer:
                return self.visit_Attribute(ast.Attribute(owner, self._outer[name]))
            case ast.Call(ast.Name(name), [ast.Name(self._library), *rest]) if name in self._outer:
                called = self._helpers.define(self._outer[name], name, takes_library=True)
                keywords = [self.visit(each) for each in node.keywords]
                return ast.Call(ast.Name(called), [self.visit(each) for each in rest], keywords)
        return self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.MatMult) and self._helpers.product:
            return ast.Call(ast.Name(self._helpers.product), [node.left, node.right], [])
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        match node:
            case ast.Attribute(ast.Name(self._library), name) if name in self._helpers.written:
                return ast.Name(name)
            case ast.Attribute(ast.Attribute(ast.Name(owner), shape), "of"):
                if self._outer.get(owner) is Shape:
                    return ast.Name(f"{shape.lower()}_shape")
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id == self._library:
            return ast.Name(self._helpers.library)
        if node.id not in self._outer:
            return node
        match value := self._outer[node.id]:
            case int() | float() | str() | tuple():
                return ast.parse(repr(value), mode="eval").body
            case FunctionType():
                return ast.Name(self._helpers.define(value, node.id, takes_library=False))
            case BuiltinFunctionType(__module__=module, __name__=name):
                self._helpers.modules.add(module)
                return ast.Name(f"{module}.{name}")
            case ModuleType(__name__=module):
                self._helpers.modules.add(module)
                return ast.Name(module)
        raise InputError(
            f"cannot export {self._name}: its kernel uses {node.id!r}, "
            "which is no number, function or module"
        )


def _definition(function: Callable[..., Any], name: str) -> ast.FunctionDef:
    """A new syntax tree of a function or a lambda, as a `def` without annotations."""
    return cast(ast.FunctionDef, ast.parse(_source(function, name)).body[0])


@lru_cache(maxsize=256)
def _source(function: Callable[..., Any], name: str) -> str:
    try:
        module = _parse("".join(inspect.findsource(function)[0]))
        code = function.__code__
    except (OSError, TypeError, AttributeError):
        raise InputError(
            f"cannot export {name}: its kernel must be a plain function in a source file"
        ) from None
    places = [(line, column) for line, _, column, _ in code.co_positions() if line and column]

    def holds(node: ast.FunctionDef | ast.Lambda) -> int:
        start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
        return sum(start <= place < end for place in places)

    # Several lambdas can start on one line, so the instructions' columns tell which is meant.
    functions = [
        node
        for node in ast.walk(module)
        if isinstance(node, ast.FunctionDef | ast.Lambda) and node.lineno == code.co_firstlineno
    ]
    if not functions:
        raise InputError(f"cannot export {name}: its kernel must have no decorator")
    found = deepcopy(max(functions, key=holds))
    for parameter in (*found.args.args, *found.args.kwonlyargs):
        parameter.annotation = None
    definition = ast.parse("def function(): pass").body[0]
    assert isinstance(definition, ast.FunctionDef)
    definition.args = found.args
    definition.body = found.body if isinstance(found, ast.FunctionDef) else [ast.Return(found.body)]
    return ast.unparse(ast.fix_missing_locations(definition))


@lru_cache(maxsize=8)
def _parse(source: str) -> ast.Module:
    return ast.parse(source)


def _only_call(node: ast.FunctionDef, library: str, written: Iterable[str]) -> str | None:
    """The library's function to which `node` does nothing but pass its parameters."""
    match node.body:
        case [ast.Return(ast.Call(function, arguments, []))]:
            called = ast.unparse(function)
            passed = list(map(ast.unparse, arguments)) == [each.arg for each in node.args.args]
            if passed and (re.fullmatch(rf"{library}\.\w+", called) or called in written):
                return called
    return None
