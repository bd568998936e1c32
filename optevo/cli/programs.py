"""The commands that read programs: show, same and diff."""

from typing import Annotated

import typer

from optevo.cli.common import JsonOption, ProgramArgument, app, print_json


@app.command()
def show(
    program: ProgramArgument,
    raw: Annotated[bool, typer.Option("--raw", help="Keep redundant statements.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Print a program without its redundant statements."""
    from optevo.api import load
    from optevo.dsl.algebra.readable import readable
    from optevo.dsl.fingerprint import fingerprint
    from optevo.dsl.printer import source
    from optevo.dsl.prune import prune

    loaded = load(program)
    text = source(loaded if raw else readable(loaded))
    if not as_json:
        print(text, end="")
        return
    pruned = prune(loaded)
    print_json(
        {
            "source": text,
            "fingerprint": fingerprint(loaded),
            "statements": len(pruned.statements),
            "state_slots": len(pruned.slots),
        }
    )
