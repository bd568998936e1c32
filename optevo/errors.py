"""The one exception that means "the input is at fault", and help with wording it."""

import os
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

MAX_CHARACTERS = 200_000


class InputError(ValueError):
    """A program, config, task, option or run folder that cannot be used as given.

    The message names the place and the cause. Commands print it alone and exit with 2.
    """


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is no known `kind`, with the likeliest spelling or else the choices."""
    choices = sorted(known)
    if close := get_close_matches(name.lower(), choices, n=1):
        return f"unknown {kind} {name!r}; did you mean {close[0]!r}?"
    listed = f"; choose from {', '.join(choices)}" if 0 < len(choices) <= 24 else ""
    return f"unknown {kind} {name!r}{listed}"


def path_of(given: str | os.PathLike[str]) -> Path:
    """A path as a user typed it. Unlike `Path.expanduser`, this leaves an unknown ~user be."""
    if not isinstance(given, str | os.PathLike) or "\0" in os.fspath(given):
        raise InputError(f"expected a name or a path, not {given!r:.60}")
    return Path(os.path.expanduser(given))  # noqa: PTH111


def read_text(path: Path) -> str:
    """Read a program or config file, or raise an `InputError` that says why not."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{path}: longer than the limit of {MAX_CHARACTERS:,} characters")
    return text


def in_the_way(path: Path) -> InputError:
    return InputError(f"{path} exists; choose another name, or pass --force to replace it")


def write_new(path: Path, content: str | bytes, *, force: bool = False) -> None:
    """Write a file that a user asked for. Only with `force` does it replace a different one."""
    data = content.encode() if isinstance(content, str) else content
    try:
        if not force and path.is_file() and path.read_bytes() != data:
            raise in_the_way(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
