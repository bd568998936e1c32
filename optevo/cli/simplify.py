"""The command that makes a program short and readable."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from optevo.cli import options
from optevo.cli.common import ForceOption, JsonOption, ProgramArgument, app, print_json
from optevo.errors import InputError
from optevo.files import path_of, write_new


@app.command()
def simplify(
    program: ProgramArgument,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the result.")] = None,
    exact: Annotated[bool, typer.Option("--exact", help="Only algebra, and no training.")] = False,
    force: ForceOption = False,
    tasks: options.Tasks = None,
    seed: options.Seed = None,
    workers: options.Workers = None,
    address: options.Address = None,
    as_json: JsonOption = False,
) -> None:
    """Rewrite a program exactly, then drop what training shows not to matter."""
    from optevo.api import studies
    from optevo.api.programs import load
    from optevo.dsl.parsing.parser import restore
    from optevo.dsl.printer import source
    from optevo.files import require_new
    from optevo.report.tables import simplification_table
    from optevo.report.terminal import print_table
    from optevo.studies.simplification import simplify_by_algebra

    if exact and (tasks or address or workers or seed is not None):
        raise InputError("--exact does no training, so it takes no --task, --seed or workers")
    if out and not force:  # Said now, rather than after minutes of training.
        require_new(path_of(out))
    if exact:
        result = simplify_by_algebra(load(program))
    else:
        with options.working(workers, address) as where:
            result = studies.simplify(program, tasks=tasks or (), seed=seed, **where)
    text = source(restore(result.source))
    if as_json:
        print_json(asdict(result) | {"source": text})
    else:
        print_table(simplification_table(result))
        print(f"# {result.relative}\n{text}", end="")
    if out:
        write_new(path_of(out), text, force=force)
