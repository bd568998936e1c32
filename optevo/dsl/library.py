"""The built-in programs, and programs in files."""

import os
from functools import cache
from pathlib import Path

from optevo.dsl.parsing.parser import parse
from optevo.dsl.program import Program
from optevo.errors import InputError, unknown
from optevo.files import path_of, read_text

_FOLDER = Path(__file__).with_name("programs")
BUILT_IN = tuple(sorted(path.stem for path in _FOLDER.glob("*.opt")))


@cache
def built_in(name: str) -> Program:
    return parse(read_text(_FOLDER / f"{name}.opt"), name)


def load_program(spec: str) -> Program:
    """A built-in program by its name, or else the program in a file."""
    if spec in BUILT_IN:
        return built_in(spec)
    path = path_of(spec)
    if spec.isidentifier() and not os.path.exists(path):  # noqa: PTH110 (which never raises)
        raise InputError(unknown("program", spec, BUILT_IN))
    return parse(read_text(path), spec)
