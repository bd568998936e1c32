"""The run folder that a job writes, and the report that it leaves there."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from optevo.api.programs import Folder
from optevo.api.run import Run
from optevo.errors import InputError
from optevo.files import path_of

_RUNS = Path("runs")


@contextmanager
def run_folder(out: Folder | None) -> Iterator[Path]:
    """`out`, or a new folder. That is made at once, so commands started together get one each."""
    if out:
        yield path_of(out)
        return
    try:
        _RUNS.mkdir(exist_ok=True)
        for number in count(1):
            with suppress(FileExistsError):
                (folder := _RUNS / f"run-{number}").mkdir()
                break
    except OSError as error:
        raise InputError(f"{_RUNS}: {error.strerror}; choose a folder with --out") from None
    try:
        yield folder
    finally:
        with suppress(OSError):  # Only if it is still empty.
            folder.rmdir()


def reported(folder: Path) -> Run:
    run = Run(folder)
    try:
        run.report()
    except Exception as error:  # Whatever it was, the result is safe and must still be shown.
        logging.getLogger(__name__).warning("could not write the report: %s", error)
    return run
