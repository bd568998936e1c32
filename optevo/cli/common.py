"""What the commands share: the application, common options, and printing."""

import json
import math
from typing import Annotated, Any

import typer

app = typer.Typer(
    help="Discover neural-network optimizers by evolving small programs.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

NO_VERDICT = 3
"""The exit code where the machine lost a run that a verdict needed."""

PROGRAM_HELP = "A built-in name, a file, RUN:ID or RUN:best."
ProgramArgument = Annotated[str, typer.Argument(metavar="PROGRAM", help=PROGRAM_HELP)]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ForceOption = Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"optevo {version('optevo')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Options that come before any command."""


def print_json(value: Any) -> None:
    """Strict JSON, with null for numbers that are not finite."""
    print(json.dumps(_finite(value), indent=2, allow_nan=False))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
