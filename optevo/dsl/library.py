"""The built-in programs, and programs in files."""

import os
from functools import cache
from pathlib import Path

from optevo.dsl.parser import parse
from optevo.dsl.program import Program
from optevo.errors import InputError, read_text, unknown

_FOLDER = Path(__file__).with_name("programs")
BUILT_IN = tuple(sorted(path.stem for path in _FOLDER.glob("*.opt")))


@cache
def built_in(name: str) -> Program:
    return parse(read_text(_FOLDER / f"{name}.opt"), name)


def load_program(spec: str) -> Program:
    """A built-in program by its name, or else the program in a file."""
    if spec in BUILT_IN:
        return built_in(spec)
    # Unlike these, the methods of Path raise for an unknown ~user and for an overlong name.
    path = Path(os.path.expanduser(spec))  # noqa: PTH111
    if spec.isidentifier() and not os.path.exists(path):  # noqa: PTH110
        raise InputError(unknown("program", spec, BUILT_IN))
    return parse(read_text(path), spec)
