"""A user's own code: running its file, naming the line at fault, and sending it to workers."""

import inspect
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from optevo.errors import NO_TORCH, InputError
from optevo.files import path_of

_LIBRARIES = (
    *(Path(sysconfig.get_path(kind)) for kind in ("stdlib", "platstdlib", "purelib", "platlib")),
    Path(__file__).parents[1],
)
_GENERATED = ("<frozen", "<optevo")


def is_users_file(filename: str) -> bool:
    """Whether code comes from outside Python, optevo and the installed packages."""
    path = Path(filename)
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return not (installed or filename.startswith(_GENERATED) or set(path.parents) & set(_LIBRARIES))


@contextmanager
def running_file(filename: str, label: str) -> Iterator[ModuleType]:
    """Runs a file as a module. Meanwhile, as for a script, it can import its neighbours."""
    path = path_of(filename).absolute()
    if not os.path.isfile(path):  # noqa: PTH113 (which, unlike Path, never raises)
        raise InputError(f"{label}: there is no file {filename}")
    found = spec_from_file_location(f"optevo_file_{path.stem}", path)
    if not found:
        raise InputError(f"{label}: expected file.py:name")
    module = sys.modules[found.name] = module_from_spec(found)
    sys.path.insert(0, str(path.parent))
    try:
        with blaming(label):
            # From the text, since cached bytecode misses an edit made within the same second.
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
            yield module
    finally:
        sys.path.remove(str(path.parent))


@contextmanager
def blaming(label: str, function: Any = None) -> Iterator[None]:
    """Turn any exception into one message, with the last line of the user's that it passed.

    Where it passed none, the fault is in what `function` takes or returns. What the user's code
    prints meanwhile goes to stderr, since stdout is for results.
    """
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        if isinstance(error, MemoryError) or str(error).startswith(label):
            raise
        frames = [f for f in traceback.extract_tb(error.__traceback__) if is_users_file(f.filename)]
        place = f"{frames[-1].filename}, line {frames[-1].lineno}: " if frames else _place(function)
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        cause = str(error).strip().partition("\n")[0]
        if isinstance(error, ModuleNotFoundError) and error.name == "torch":
            kind, cause = "", NO_TORCH
        raise InputError(f"{label}: {place}{kind}{cause}") from error


def pickled(value: Any, label: str) -> bytes:
    """With the code of the user's own modules inside, since a worker may not have their files."""
    own = [module for module in _modules() if any(map(is_users_file, _sources(module)))]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        raise InputError(
            f"{label} cannot be sent to workers ({error}); --workers 0 needs no sending"
        ) from error
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


def _place(function: Any) -> str:
    function = inspect.unwrap(getattr(function, "func", function))  # Through jit and partial.
    code = getattr(function, "__code__", None)
    return f"{code.co_filename}, line {code.co_firstlineno}: " if code else ""


def _modules() -> list[object]:
    loaded = list(sys.modules.items())
    return [m for name, m in loaded if type(m) is type(sys) and vars(m).get("__name__") == name]


def _sources(module: object) -> list[str]:
    """A module's Python file, or the folders of a package that has no `__init__.py`."""
    if file := vars(module).get("__file__"):
        return [str(file)] * str(file).endswith(".py")
    return [folder for folder in vars(module).get("__path__", ()) if Path(folder).is_dir()]
