"""From text to the functions in it, and the imports and constants that stand above them."""

import ast
import re
import unicodedata
import warnings
from dataclasses import dataclass, field

from optevo.dsl.intent.doubts import AS_WRITTEN
from optevo.errors import InputError
from optevo.files import MAX_CHARACTERS

_INDENTED_CODE = re.compile(r"(?:[ \t]*+(?:#[^\r\n]*+)?[\r\n])*+[ \t]+\S")
_PROSE = re.compile(r'(""".*?"""|' + r"'''.*?'''|#[^\r\n]*)", re.DOTALL)
_SIGNS = {"-": "−–", "*": "×·⋅∗⊙∘", "/": "÷⊘∕", "=": "←", " ": "\xa0"}  # noqa: RUF001
_SIGNS |= {"<=": "≤", ">=": "≥", "!=": "≠"}
_PLAIN = str.maketrans("₀₁₂₃₄₅₆₇₈₉", "0123456789") | {
    ord(sign): plain for plain, signs in _SIGNS.items() for sign in signs
}
_DECORATORS = (AS_WRITTEN, "jit", "no_grad", "compile", "staticmethod")
"""Apart from the first, they do not change what a function returns."""
_FORM = "write one step as a function, such as 'def train(w, g, m, lr): ...; return update, m'"


@dataclass
class Module:
    """The parts of a file.

    Attributes:
        imports: For each name that an import binds, the dotted name that it stands for.
        constants: The assignments outside of any function.
    """

    functions: list[ast.FunctionDef] = field(default_factory=list)
    imports: dict[str, str] = field(default_factory=dict)
    constants: dict[str, ast.expr] = field(default_factory=dict)

    @property
    def is_marked(self) -> bool:
        return AS_WRITTEN in map(_decorator, self.functions[-1].decorator_list)


def in_plain_signs(text: str) -> str:
    """With the signs of a typeset formula as Python's, outside of comments and docstrings."""
    if text.isascii():
        return text
    parts = _PROSE.split(text)
    for index in range(0, len(parts), 2):
        code = parts[index].translate(_PLAIN)
        code = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹]+", lambda x: f"**{unicodedata.normalize('NFKC', x[0])}", code)
        code = re.sub(r"√([\w.\u0300-\u036f]++)(?!\()", r"sqrt(\1)", code)
        parts[index] = code.replace("√(", "sqrt(")
    return "".join(parts)


def read_module(text: str, origin: str, if_empty: str) -> Module:
    """It has at least one function, and nothing after the last."""
    module = Module()
    body = _statements(text, origin)
    for node in body:
        if cause := _add(module, node):
            raise InputError(f"{origin}, line {node.lineno}: {cause}")
    if not module.functions:
        raise InputError(f"{origin}: {if_empty}")
    if body[-1].lineno > module.functions[-1].lineno:
        raise InputError(f"{origin}, line {body[-1].lineno}: nothing may follow the function")
    return module


def _statements(text: str, origin: str) -> list[ast.stmt]:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{origin}: longer than the limit of {MAX_CHARACTERS:,} characters")
    text = re.sub(r"(?m)^[ \t]*+```\w*", "", text.removeprefix("\ufeff"))
    # As the body of a block the function may be indented by any amount, as a paste often is.
    indented = _INDENTED_CODE.match(text)
    try:
        with warnings.catch_warnings(action="ignore"):  # Such as a LaTeX backslash in a docstring.
            module = ast.parse(f"if 1:\n{text}" if indented else text)
    except SyntaxError as error:
        line = max(1, (error.lineno or 1) - bool(indented))
        raise InputError(f"{origin}, line {line}: {_syntax_fault(error)}") from None
    except (RecursionError, MemoryError):
        raise InputError(f"{origin}: an expression is too long or nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{origin}: {error}") from None
    if indented and isinstance(block := module.body[0], ast.If):
        ast.increment_lineno(module, -1)
        module.body[:1] = [*block.body, *block.orelse]
    return module.body[ast.get_docstring(module) is not None :]


def _syntax_fault(error: SyntaxError) -> str:
    if re.search(r"\blambda\s*[=*,)]|\*\s*lambda\b", error.text or ""):
        return "'lambda' is a keyword; call the constant 'weight_decay' or 'lam'"
    if error.msg.startswith(("invalid syntax", "invalid character", "invalid decimal")):
        return f"{error.msg.partition('.')[0]}; write Python, with * in every product"
    return error.msg


def _add(module: Module, node: ast.stmt) -> str | None:
    """Gives the cause if the statement has no place outside of a function."""
    match node:
        case ast.FunctionDef():
            module.functions.append(node)
            if not {*map(_decorator, node.decorator_list)} <= {*_DECORATORS}:
                return "remove the decorator, as no code is run"
        case ast.Expr(ast.Lambda() as value) | ast.Assign([ast.Name()], ast.Lambda() as value):
            name = ast.unparse(node.targets[0]) if isinstance(node, ast.Assign) else "train"
            body: list[ast.stmt] = [ast.copy_location(ast.Return(value.body), value)]
            function = ast.FunctionDef(name, value.args, body, [], None, None)
            module.functions.append(ast.copy_location(function, node))
        case ast.Import(names):
            module.imports |= {each.asname: each.name for each in names if each.asname}
        case ast.ImportFrom(library, names):
            module.imports |= {x.asname or x.name: f"{library}.{x.name}" for x in names}
        case ast.Assign([ast.Name(name)], value):
            module.constants[name] = value
        case ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
            module.constants[name] = value
        case ast.Assign([ast.Tuple(names)], ast.Tuple(values)) if len(names) == len(values):
            pairs = zip(names, values, strict=True)
            parts = (ast.Assign([name], value, lineno=node.lineno) for name, value in pairs)
            return next(filter(None, (_add(module, each) for each in parts)), None)
        case ast.ClassDef():
            return f"a class cannot be read; {_FORM}"
        case _ if module.functions:
            return "nothing may follow the function"
        case _:
            return f"only imports and constants may stand outside of a function; {_FORM}"
    return None


def _decorator(node: ast.expr) -> str:
    node = node.func if isinstance(node, ast.Call) else node
    return str(getattr(node, "attr", getattr(node, "id", "")))
