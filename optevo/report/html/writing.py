"""Writes the report."""

from pathlib import Path

from optevo.errors import InputError
from optevo.files import replacing, write_new
from optevo.report.html.page import render
from optevo.report.snapshot import Snapshot

FILENAME = "report.html"


def write_report(folder: Path, out: Path | None = None, *, force: bool = False) -> Path:
    """The run's own `report.html` is always replaced, and any other file only with `force`."""
    own = folder / FILENAME
    out = out or own
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out}: the report's name must end in .html")
    page = render("report", run=Snapshot.of(folder))
    if out.name == FILENAME and out.parent.resolve() == folder.resolve():
        with replacing(out, encoding="utf-8", errors="replace") as file:
            file.write(page)
    else:
        write_new(out, page, force=force)
    return out
