"""Writing a file so that a reader, or a crash, meets either the old one or all of the new."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from typing import TextIO

from optevo.errors import InputError, in_the_way


def require_new(path: Path) -> None:
    if os.path.lexists(path):
        raise in_the_way(path)


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    draft = path.with_name(f".draft-{token_hex(4)}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("x", encoding="utf-8", errors="replace", newline="") as file:
                yield file
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
