"""The options of the commands that train on workers."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from optevo.runtime.session import Where

TASK_HELP = "A built-in task or file.py:name."
RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
Workers = Annotated[
    int | None, typer.Option(help="Ray workers: by default one for each core, and 0 for no Ray.")
]
Address = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="An existing Ray cluster.")]
Seed = Annotated[int | None, typer.Option(help="The seed that all randomness derives from.")]
Task = Annotated[str, typer.Option("--task", metavar="TASK", help=TASK_HELP)]
Tasks = Annotated[
    list[str] | None, typer.Option("--task", metavar="TASK", help=f"{TASK_HELP} May be repeated.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a config key. May be repeated."),
]
Out = Annotated[Path | None, typer.Option(metavar="RUN", help="The run folder to write.")]


@contextmanager
def working(workers: int | None, address: str | None) -> Iterator["Where"]:
    """Shows progress, and turns Ctrl-C and SIGTERM into a clean stop."""
    from optevo.report.progress import on_stderr
    from optevo.runtime.jax_settings import prefer_defaults

    prefer_defaults()
    stopped_by = [signal.SIGINT]

    def terminate(*_: object) -> None:
        stopped_by.append(signal.SIGTERM)
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, terminate)
    with on_stderr() as progress:
        try:
            yield {"workers": workers, "address": address, "progress": progress}
        except KeyboardInterrupt:
            progress.say(
                "stopped; a run folder keeps all that finished, and `optevo resume` goes on"
            )
            raise typer.Exit(128 + stopped_by[-1]) from None
