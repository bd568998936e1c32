"""From Python's syntax tree to flat statements. Nothing here runs any of the text."""

import ast
from collections.abc import Iterable, Mapping
from keyword import iskeyword
from typing import NoReturn

from optevo.dsl.custom import CustomOp
from optevo.dsl.ops import SPELLINGS
from optevo.dsl.rule import FLOAT32_MAX, GIVEN, Statement, temporaries
from optevo.dsl.spelling import Operand
from optevo.errors import InputError, unknown

MAX_STATEMENTS = 2_000
MAX_NESTING = 100
MAX_NAME = 100

_NAMED = (ast.Name, ast.arg)
_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
    ast.Mod: "remainder",
    ast.MatMult: "matmul",
    ast.Lt: "less",
    ast.Gt: "greater",
    ast.LtE: "less_equal",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
}


class Flattener:
    """Collects one statement for each op of the assignments and expressions that it is given."""

    def __init__(
        self,
        origin: str,
        inputs: Iterable[str],
        tree: ast.AST,
        custom: Mapping[str, CustomOp] | None = None,
    ) -> None:
        self.origin, self._custom = origin, custom or {}
        self.defined = set(inputs)
        self.numbers: dict[str, float] = {}
        """Names that are read as numbers."""
        self.statements: list[Statement] = []
        self.lines: list[int] = []
        written = [self._name(each) for each in ast.walk(tree) if isinstance(each, _NAMED)]
        self._fresh = temporaries([*self.defined, *written])

    def fail(self, node: ast.AST, cause: str) -> NoReturn:
        raise InputError(f"{self.origin}, line {getattr(node, 'lineno', 1)}: {cause}")

    def assignment(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign([ast.Name(name)], value):
                self.operand(value, name)
            case ast.Assign([ast.Tuple(names)], ast.Tuple(values)) if len(names) == len(values):
                # Every value is computed before any name changes.
                held = [self.operand(each, next(self._fresh)) for each in values]
                for left, operand in zip(names, held, strict=True):
                    copy = ast.Assign([left], ast.copy_location(ast.Name(str(operand)), node))
                    self.assignment(ast.copy_location(copy, node))
            case ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                self.operand(value, name)
            case ast.AugAssign(ast.Name(name) as left, operator, right):
                self.operand(ast.copy_location(ast.BinOp(left, operator, right), node), name)
            case ast.Assign() | ast.AugAssign() | ast.AnnAssign():
                self.fail(node, "assign one value to one plain variable, as in 'm = g * 0.1'")
            case ast.Expr(ast.Constant(str())) | ast.Pass():
                pass
            case ast.Return():
                self.fail(node, "'return' must be the last statement")
            case _:
                self.fail(node, "only assignments are allowed: no branches, loops or bare calls")

    def variable(self, node: ast.expr) -> str:
        """The name of a variable that holds the value of `node`."""
        value = self.operand(node)
        return value if isinstance(value, str) else self._emit(node, None, "identity", (value,))

    def operand(self, node: ast.expr, target: str | None = None, depth: int = 0) -> Operand:
        """Flatten `node`, and leave its value in `target` if there is one."""
        if depth > MAX_NESTING:
            self.fail(node, f"the expression is nested deeper than the limit of {MAX_NESTING}")
        value: Operand | None = self.number(node)
        if isinstance(node, ast.Name):
            value = self._read(node)
        if value is not None:
            return self._emit(node, target, "identity", (value,)) if target else value
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.UAdd):
            return self.operand(node.operand, target, depth + 1)
        # The tree of a + b + c + ... is as deep as the sum is long, but nobody calls that nested.
        chain = [node]
        while isinstance(last := chain[-1], ast.BinOp) and isinstance(last.left, ast.BinOp):
            chain.append(last.left)
        operands: list[Operand] = []
        for link in reversed(chain):
            op, arguments = self._call(link)
            operands += [self.operand(x, None, depth + 1) for x in arguments[len(operands) :]]
            operands = [self._emit(link, target if link is node else None, op, tuple(operands))]
        return operands[0]

    def number(self, node: ast.expr) -> float | None:
        """The value of a literal with or without a sign, and None for anything else."""
        sign = 1
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub | ast.UAdd):
            sign, node = -1 if isinstance(node.op, ast.USub) else 1, node.operand
        if not isinstance(node, ast.Constant):
            return None
        if not isinstance(node.value, int | float) or isinstance(node.value, bool):
            self.fail(node, f"only real numbers are allowed, not {type(node.value).__name__}")
        if node.value > FLOAT32_MAX:
            self.fail(node, "this number is too large for float32")
        return float(sign * node.value) + 0.0  # The sum turns -0.0 into 0.0.

    def _name(self, node: ast.Name | ast.arg) -> str:
        name = node.id if isinstance(node, ast.Name) else node.arg
        if len(name) > MAX_NAME:
            self.fail(node, f"a name is longer than the limit of {MAX_NAME} characters")
        if iskeyword(name):  # Python folds look-alike letters into plain ones after it has parsed.
            self.fail(node, f"a name here reads as the keyword {name!r}")
        return name

    def _read(self, node: ast.Name) -> Operand:
        if node.id in self.numbers:
            return self.numbers[node.id]
        if node.id not in self.defined:
            if node.id in GIVEN:
                self.fail(node, f"add {node.id!r} to the function's parameters to use it")
            self.fail(node, unknown("variable", node.id, self.defined))
        return node.id

    def _call(self, node: ast.expr) -> tuple[str, list[ast.expr]]:
        match node:
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return _OPERATORS[type(operator)], [left, right]
            case ast.Compare(left, [test], [right]) if type(test) in _OPERATORS:
                return _OPERATORS[type(test)], [left, right]
            case ast.IfExp(condition, then, otherwise):
                return "where", [condition, then, otherwise]
            case ast.Attribute(factor, "T"):
                return "transpose", [factor]
            case ast.BinOp():
                self.fail(node, "the only operators are + - * / % @, comparisons and ** (a power)")
            case ast.UnaryOp(ast.USub(), operand):
                return "negative", [operand]
        if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Name):
            self.fail(node, "only variables, numbers, arithmetic and calls of ops are allowed")
        name = node.func.id
        if not (op := SPELLINGS.get(name) or self._custom.get(name)):
            if name in self.defined:
                cause = "the gradient is given at the weights only, and a product needs its *"
                self.fail(node, f"{name!r} is a value and cannot be called; {cause}")
            self.fail(node, unknown("op", name, [*SPELLINGS, *self._custom]))
        if node.keywords or len(node.args) != op.arity:
            usage = f"{name}({', '.join(op.parameters)})"
            self.fail(node, f"{name} takes {op.arity} positional arguments: {usage}")
        return op.name, node.args

    def _emit(
        self, node: ast.expr, target: str | None, op: str, operands: tuple[Operand, ...]
    ) -> str:
        call = Statement(target or next(self._fresh), op, operands)
        self.statements += (
            self._custom[op].inlined(call, self._fresh) if op in self._custom else [call]
        )
        self.lines += [node.lineno] * (len(self.statements) - len(self.lines))
        if len(self.statements) > MAX_STATEMENTS:
            self.fail(node, f"more than the limit of {MAX_STATEMENTS:,} statements")
        if target:
            self.defined.add(target)
        return call.target
