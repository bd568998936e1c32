"""Rewrites calls of NumPy, JAX, PyTorch and `math` as ops, where they mean just the same."""

import ast
from collections.abc import Callable, Mapping
from typing import NoReturn

from optevo.dsl.ops import OP_SETS, OPS, SPELLINGS, Scope

Fail = Callable[[ast.AST, str], NoReturn]

_LIBRARIES = ("np", "numpy", "jnp", "jax", "lax", "torch", "math", "tf", "tensorflow")
_ALIKE = (
    *(name for name in OP_SETS["paper"] if OPS[name].kernel and OPS[name].scope is Scope.ELEMENT),
    *("negative", "square", "reciprocal", "exp2", "log2", "log10", "subtract", "pow", "norm"),
    *("mean", "where", "less", "greater", "less_equal", "greater_equal", "remainder", "matmul"),
)
# fmt: off
_CALLS = {
    **{(name, SPELLINGS[name].arity): f"{name}({', '.join('xyz'[: SPELLINGS[name].arity])})"
       for name in _ALIKE},
    **{(f"a{name}", 1): f"arc{name}(x)" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{(name, 1): "x" for name in ("clone", "copy", "detach", "float")},
    ("absolute", 1): "abs(x)", ("fabs", 1): "abs(x)", ("neg", 1): "-x", ("rsqrt", 1): "1 / sqrt(x)",
    ("mul", 2): "x * y", ("div", 2): "x / y", ("sub", 2): "x - y", ("lerp", 3): "interp(x, y, z)",
    ("clip", 3): "min(max(x, y), z)", ("clamp", 3): "min(max(x, y), z)",
    ("clamp_min", 2): "max(x, y)", ("clamp_max", 2): "min(x, y)", ("relu", 1): "max(x, 0)",
    ("zeros_like", 1): "0", ("ones_like", 1): "1",
    ("sum", 1): "mean(x) * rows(0) * columns(0)",
}
"""By name and number of arguments. A sum, a mean and a norm are over one tensor."""
# fmt: on
_VALUES = {"pi": "get_pi()", "e": "get_e()"}
_INSTEAD = {
    ("max", "min", "amax", "amin"): "write maximum(x, y) or minimum(x, y); no op takes the largest",
    ("dot", "vdot", "inner"): "write dot(x, y) for all weights, or sum(x * y) for each tensor",
    ("mean", "sum", "norm"): "write norm(x), mean(x), row_mean(x) or column_mean(x)",
    ("clip", "clamp"): "write clip(x, low, high), maximum(x, low) or minimum(x, high)",
    ("svd", "qr", "eigh", "inv", "solve"): "see orthogonalize, eigenbasis, precondition and solve",
    ("shape", "size", "ndim", "dim", "numel"): "write rows(x), columns(x) or is_matrix(x)",
    ("astype", "to", "type"): "leave it out, as all values are float32",
    ("zeros",): "a slot starts at zero by itself",
    ("grad", "data"): "the weights and the gradient are the first two parameters",
}


def to_ops(
    function: ast.FunctionDef, imports: Mapping[str, str], own: set[str], fail: Fail
) -> None:
    """Change the function's body in place. `own` has the names of the user's ops."""
    for line in function.body:
        if isinstance(line, ast.AnnAssign):
            line.annotation = ast.Constant(None)
    nodes = [node for line in function.body for node in ast.walk(line)]
    variables = {each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)}
    variables |= {x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
    reader = _Reader(imports, variables, own, fail)
    # Operands first, and without recursion: the tree of a long sum is deep.
    for node in reversed(nodes):
        for name, value in ast.iter_fields(node):
            if isinstance(value, list):
                value[:] = map(reader.rewritten, value)
            elif isinstance(value, ast.expr) and name != "func":
                is_path = isinstance(node, ast.Attribute) and reader.path(value)
                setattr(node, name, value if is_path else reader.rewritten(value))


class _Reader:
    def __init__(
        self, imports: Mapping[str, str], variables: set[str], own: set[str], fail: Fail
    ) -> None:
        self._imports, self._variables, self._own, self._fail = imports, variables, own, fail

    def path(self, node: ast.expr) -> str | None:
        """The dotted name, if this is something from a library."""
        parts: list[str] = []
        while isinstance(node, ast.Attribute):
            parts.insert(0, node.attr)
            node = node.value
        if not isinstance(node, ast.Name) or node.id in self._variables | self._own:
            return None
        root = self._imports.get(node.id, node.id if node.id in _LIBRARIES else None)
        return root and ".".join([root, *parts])

    def rewritten(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Call):
            return self._call(node)
        match node:
            case ast.Subscript(ast.Name() as whole, ast.Slice(None, None, None)):
                return ast.copy_location(ast.Name(whole.id, node.ctx), node)
        if isinstance(node, ast.Attribute | ast.Name) and (path := self.path(node)):
            if (name := path.rpartition(".")[2]) not in _VALUES:
                self._refuse(node, name)
            return _filled(_VALUES[name], [], node)
        if isinstance(node, ast.Attribute) and node.attr != "T":
            self._refuse(node, node.attr)
        return node

    def _call(self, node: ast.Call) -> ast.expr:
        arguments, path = node.args, self.path(node.func)
        if path:
            library, name = path.partition(".")[0], path.rpartition(".")[2]
            if library not in _LIBRARIES:
                self._fail(node, f"{path} cannot be imported; define it above as an op of your own")
        elif isinstance(node.func, ast.Attribute):
            name, arguments = node.func.attr, [node.func.value, *arguments]
            if name == "where":  # As a method it takes its operands in another order.
                self._refuse(node, name)
        elif isinstance(node.func, ast.Name) and node.func.id not in self._own:
            name = node.func.id
            # After `from numpy import *` these are NumPy's, which are something else.
            shadowed = "*" in self._imports and name in ("dot", "interp", "solve", "clip")
            is_op = name in SPELLINGS and (name, len(arguments)) != ("clip", 3)
            if (is_op and not shadowed) or name not in {*SPELLINGS, *dict(_CALLS.keys())}:
                return node
        else:
            return node
        return self._translated(node, name, arguments)

    def _translated(self, node: ast.Call, name: str, arguments: list[ast.expr]) -> ast.expr:
        bounds = {str(each.arg).removeprefix("a_"): each.value for each in node.keywords}
        if name in ("clip", "clamp") and len(arguments) == 1 and {*bounds} <= {"min", "max"}:
            [value] = arguments
            for bound, form in (("min", "max(x, y)"), ("max", "min(x, y)")):
                value = _filled(form, [value, bounds[bound]], node) if bound in bounds else value
            return value
        if node.keywords or (name, len(arguments)) not in _CALLS:
            self._refuse(node, name)
        return _filled(_CALLS[name, len(arguments)], arguments, node)

    def _refuse(self, node: ast.AST, name: str) -> NoReturn:
        advice = next((text for names, text in _INSTEAD.items() if name in names), None)
        if name in SPELLINGS:
            advice = advice or f"the op is {name}({', '.join(SPELLINGS[name].parameters)})"
        advice = advice or "write it with arithmetic and the ops of the language"
        self._fail(node, f"{name!r:.40} cannot be read in this form; {advice}")


def _filled(form: str, arguments: list[ast.expr], place: ast.AST) -> ast.expr:
    """The expression `form`, with the arguments for its x, y and z."""
    tree = ast.parse(form, mode="eval")
    given = dict(zip("xyz", arguments, strict=False))
    for node in list(ast.walk(tree)):
        ast.copy_location(node, place)
        for name, value in ast.iter_fields(node):
            if isinstance(value, list):
                value[:] = (given.get(getattr(each, "id", ""), each) for each in value)
            elif isinstance(value, ast.Name):
                setattr(node, name, given.get(value.id, value))
    return tree.body
