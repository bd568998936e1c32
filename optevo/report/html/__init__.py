"""A run's report: one HTML file that needs nothing else."""

from pathlib import Path

from optevo.errors import InputError, write_new
from optevo.report.files import replacing
from optevo.report.html.page import render
from optevo.report.html.snapshot import Snapshot
from optevo.report.run import Run

FILENAME = "report.html"


def write_report(run: Run, out: Path | None = None, *, force: bool = False) -> Path:
    """The run's own `report.html` is always replaced, and any other file only with `force`."""
    own = run.folder / FILENAME
    out = out or own
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out}: the report's name must end in .html")
    page = render("report", run=Snapshot.of(run))
    if out.name == FILENAME and out.parent.resolve() == run.folder.resolve():
        with replacing(out) as file:
            file.write(page)
    else:
        write_new(out, page.encode(errors="replace"), force=force)
    return out
