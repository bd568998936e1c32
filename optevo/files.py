"""Reading a user's files, and writing so that a crash or a full disk leaves the old file whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from typing import IO, Any

from optevo.errors import InputError

MAX_CHARACTERS = 200_000


def path_of(given: str | os.PathLike[str]) -> Path:
    """A path as a user typed it. Unlike `Path.expanduser`, this leaves an unknown ~user be."""
    if not isinstance(given, str | os.PathLike) or "\0" in os.fspath(given):
        raise InputError(f"expected a name or a path, not {given!r:.60}")
    return Path(os.path.expanduser(given))  # noqa: PTH111


def read_text(path: Path) -> str:
    """Read a program or config file, or raise an `InputError` that says why not."""
    try:
        with naming(path), path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{path}: longer than the limit of {MAX_CHARACTERS:,} characters")
    return text


def require_new(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} exists; choose another name, or pass --force to replace it")


def write_new(path: Path, content: str | bytes, *, force: bool = False) -> None:
    """Write a file that a user asked for. Only with `force` does it replace a different one."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    with naming(path):
        if path.exists() and not path.is_file():  # A pipe or a device, which holds nothing to lose.
            path.write_bytes(data)
            return
        if not force and path.is_file() and path.read_bytes() != data:
            require_new(path)
    with replacing(linked(path), "xb") as file:
        file.write(data)


def linked(path: Path) -> Path:
    """A link that a user names is written through, as other programs do."""
    return path.resolve() if path.is_symlink() else path


@contextmanager
def replacing(path: Path, mode: str = "x", **options: Any) -> Iterator[IO[Any]]:
    """A file that takes the place of `path` once all of it is on the disk."""
    draft = path.with_name(f".draft-{token_hex(4)}")
    with naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open(mode, **options) as file:
                if path.is_file():
                    shutil.copymode(path, draft)
                yield file
                file.flush()
                os.fsync(file)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turns what the system refuses into one line about `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
