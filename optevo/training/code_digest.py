"""A digest of what an outside optimizer does, by which a later run can tell that it has changed."""

import ast
import inspect
import sys
from collections.abc import Iterator
from functools import partial
from hashlib import sha256
from importlib import metadata
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from optevo.proxy_tasks.user_code import is_users_file


def code_digest(make: Any) -> str:
    """Of the user's code that it reaches, without comments, and the versions of any packages."""
    return sha256(repr(list(_atoms(make, {}))).encode()).hexdigest()[:16]


def _atoms(value: Any, seen: dict[int, Any]) -> Iterator[Any]:
    if isinstance(value, int | float | str | bytes | None):
        yield value
    elif id(value) not in seen:
        seen[id(value)] = value
        for part in _parts(value):
            yield from _atoms(part, seen)


def _parts(value: Any) -> list[Any]:
    match value:
        case dict():
            return [*value, *value.values()]
        case tuple() | list():
            return [*value]
        case frozenset() | set():
            return sorted(map(repr, value))
        case partial():
            return [value.func, value.args, value.keywords]
        case staticmethod() | classmethod():
            return [value.__func__]
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names]
        case ModuleType():
            return _of_module(value)
        case FunctionType() | type() if version := _version(value.__module__):
            return [value.__qualname__, version, getattr(value, "__wrapped__", None)]
        case FunctionType():
            used = [value.__globals__.get(name) for name in _names(value.__code__)]
            own = value.__code__, value.__defaults__, value.__kwdefaults__, vars(value)
            return [*own, inspect.getclosurevars(value).nonlocals, *used]
        case type():
            own = tuple(x for name, x in vars(value).items() if callable(x) or name[:2] != "__")
            return [*value.__bases__, *own]
    if isinstance(value, SimpleNamespace) or not _version(type(value).__module__):
        return [type(value), getattr(value, "__dict__", None)]
    return [type(value), getattr(value, "code", None), getattr(value, "__wrapped__", None)]


def _of_module(module: ModuleType) -> list[Any]:
    if version := _version(module.__name__):
        return [version]
    file = getattr(module, "__file__", None) or ""
    text = Path(file).read_bytes() if file.endswith(".py") else b""
    imported = [x for x in vars(module).values() if isinstance(x, ModuleType | FunctionType | type)]
    return [ast.dump(ast.parse(text)), *imported]


def _names(code: CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names(each))]


def _version(module: str | None) -> str | None:
    """None for the user's own code."""
    package = sys.modules.get((module or "builtins").partition(".")[0])
    if package is None or module == "__main__":
        return None
    places = [getattr(package, "__file__", None), *getattr(package, "__path__", ())]
    if any(map(is_users_file, filter(None, places))):
        return None
    try:
        return str(getattr(package, "__version__", None) or metadata.version(package.__name__))
    except metadata.PackageNotFoundError:
        return "unknown"
