"""Progress on stderr: one live line on a terminal, and occasional plain lines anywhere else."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.text import Text

from optevo.workers.progress import Progress

_PLAIN_INTERVAL = 5.0


class _Plain(Progress):
    def __init__(self, console: Console) -> None:
        self._console = console
        self._due = 0.0
        self._held = ""

    def say(self, line: str) -> None:
        self._console.out(line, highlight=False)

    def show(self, line: str) -> None:
        self._held = line
        if time.monotonic() >= self._due:
            self.settle()

    def settle(self) -> None:
        if self._held:
            self._console.out(self._held, highlight=False)
            self._held, self._due = "", time.monotonic() + _PLAIN_INTERVAL


class _Live(Progress):
    def __init__(self, live: Live) -> None:
        self._live = live
        self._line = ""

    def say(self, line: str) -> None:
        self._live.console.out(line, highlight=False)

    def show(self, line: str) -> None:
        self._line = line
        self._live.update(Text(line, no_wrap=True, overflow="ellipsis"))

    def settle(self) -> None:
        if self._line:
            self.say(self._line)
        self.show("")


@contextmanager
def on_stderr() -> Iterator[Progress]:
    console = Console(stderr=True)
    if not console.file.isatty() or console.is_dumb_terminal:
        yield _Plain(console)
        return
    with Live(console=console, transient=True, redirect_stdout=False, refresh_per_second=4) as live:
        yield _Live(live)
