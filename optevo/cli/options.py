"""The options of the commands that train on workers."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Timer
from typing import TYPE_CHECKING, Annotated

import typer

from optevo.errors import MachineError

if TYPE_CHECKING:
    from optevo.workers.session import Where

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
Optimizers = Annotated[
    list[str] | None,
    typer.Option(
        "--optimizer",
        metavar="MODULE:NAME",
        help="An outside optimizer that the run uses. May be repeated.",
    ),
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
    from optevo.workers.jax_settings import keep_driver_off_gpus, prefer_defaults

    prefer_defaults()
    if workers != 0:
        keep_driver_off_gpus()
    with on_stderr() as progress, _heeding_signals() as heard:
        try:
            yield {"workers": workers, "address": address, "progress": progress}
        except BaseException as error:
            if isinstance(error, MachineError):
                progress.say(progress.if_stopped)
            if not heard:  # A library that is interrupted may raise an error of its own.
                raise
            progress.say(f"stopped; {progress.if_stopped}")
            raise typer.Exit(128 + heard[0]) from None


@contextmanager
def _heeding_signals() -> Iterator[list[int]]:
    heard: list[int] = []
    report = sys.unraisablehook

    def stop(number: int, _: object) -> None:
        heard.append(number)
        raise KeyboardInterrupt

    def repeat(lost: "sys.UnraisableHookArgs") -> None:
        # Python drops an exception that is raised in a callback of the collector, and JAX has one.
        if heard and lost.exc_type is KeyboardInterrupt:
            Timer(0.05, os.kill, [os.getpid(), heard[0]]).start()
        else:
            report(lost)

    with ExitStack() as stack:
        stack.callback(setattr, sys, "unraisablehook", report)
        sys.unraisablehook = repeat
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) is not signal.SIG_IGN:  # As for a shell's background job.
                stack.callback(signal.signal, number, signal.signal(number, stop))
        yield heard
