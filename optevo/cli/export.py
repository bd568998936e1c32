"""`optevo export`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from optevo.cli.common import ForceOption, JsonOption, ProgramArgument, app, print_json
from optevo.files import path_of, write_new


@app.command()
def export(
    program: ProgramArgument,
    to: Annotated[str, typer.Option(metavar="optax|torch", help="The library to write for.")],
    out: Annotated[Path | None, typer.Option(help="The file to write. Default: print it.")] = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write a program as a standalone optimizer for optax or PyTorch."""
    from optevo.api.programs import load
    from optevo.dsl.export import export

    source = export(load(program), to)
    if out is not None:
        write_new(path_of(out), source, force=force)
        print(f"wrote {out}", file=sys.stderr)
    if as_json:
        print_json({"to": to, "source": source})
    elif out is None:
        print(source, end="")
