"""`optevo landscape`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from optevo.cli.common import PROGRAM_HELP, ForceOption, JsonOption, app, print_json
from optevo.files import path_of, write_new


@app.command()
def landscape(
    programs: Annotated[list[str], typer.Argument(metavar="PROGRAM...", help=PROGRAM_HELP)],
    function: Annotated[
        str, typer.Option(help="matyas, himmelblau, rosenbrock, beale or saddle.")
    ] = "himmelblau",
    out: Annotated[
        Path | None,
        typer.Option(help="A .png, .svg or .gif file. Default: FUNCTION.png, or none with --json."),
    ] = None,
    start: Annotated[
        tuple[float, float] | None, typer.Option(metavar="X Y", help="Default: the function's own.")
    ] = None,
    steps: Annotated[int, typer.Option(help="The length of each path.")] = 100,
    learning_rate: Annotated[
        float, typer.Option("--lr", "--learning-rate", help="The same for every program.")
    ] = 0.1,
    lbfgs: Annotated[bool, typer.Option("--lbfgs", help="Add L-BFGS as a reference.")] = False,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Draw the paths of programs over the contours of a two-dimensional test function."""
    from optevo.api.programs import load
    from optevo.report.landscape import descend
    from optevo.report.landscape_plot import format_of, render

    if out is None and not as_json:
        out = Path(f"{function}.png")
    picture = format_of(out.suffix) if out else ""
    loaded = [load(program) for program in programs]
    paths = descend(
        loaded, function, start=start, steps=steps, learning_rate=learning_rate, lbfgs=lbfgs
    )
    if out:
        write_new(path_of(out), render(paths, picture), force=force)
        print(f"wrote {out}", file=sys.stderr)
    if as_json:
        print_json(paths.as_json())
