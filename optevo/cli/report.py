"""The commands that write a run out: report and programs."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from optevo.cli.common import ForceOption, JsonOption, app
from optevo.cli.options import RunArgument
from optevo.errors import InputError
from optevo.files import path_of


@app.command()
def report(
    run: RunArgument,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: RUN/report.html.")
    ] = None,
    force: ForceOption = False,
) -> None:
    """Write a run's report as one HTML file that works offline. The run may be under way."""
    from optevo.api.run import Run

    print(f"wrote {Run(run).report(out, force=force)}", file=sys.stderr)


@app.command()
def programs(
    run: RunArgument,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .csv or .json file. Default: stdout.")
    ] = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """List every program of a run, as CSV or JSON."""
    from optevo.api.run import Run
    from optevo.report import listing

    opened = Run(run)
    if out and as_json and out.suffix.lower() != ".json":
        raise InputError(f"{out}: with --json, the name must end in .json")
    if out:
        listing.write_programs(opened.folder, path_of(out), force=force)
        print(f"wrote {out}", file=sys.stderr)
    else:
        (listing.write_json if as_json else listing.write_csv)(opened.programs(), sys.stdout)
