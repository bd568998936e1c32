"""Runs a command so that none of its processes or files outlive the caller, even on `kill -9`.

A small keeper process stands between the two, in a session of its own where Ctrl-C does not reach.
It holds a pipe from the caller, and clears up when that closes.
"""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import psutil

MAX_TEMP_PATH = 18
"""Ray's sockets lie 84 bytes below the temp folder, and a socket's path holds about 103."""
PR_SET_CHILD_SUBREAPER = 36


@contextmanager
def kept(command: list[str], environment: Mapping[str, str]) -> Iterator[subprocess.Popen[str]]:
    """Run `command` with a private scratch folder as its last argument, and pipe its output."""
    keeper = subprocess.Popen(
        [sys.executable, "-P", __file__, *command],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    try:
        yield keeper
    finally:
        # A forked child of the caller would hold the pipe open, so closing it is not enough.
        keeper.communicate("\n")


def _keep(command: list[str]) -> None:
    if sys.platform == "linux":
        # Orphans then become our children and stay within reach.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    short = len(os.fsencode(tempfile.gettempdir())) <= MAX_TEMP_PATH
    with tempfile.TemporaryDirectory(prefix="optevo-", dir=None if short else "/tmp") as folder:
        try:
            subprocess.Popen([*command, folder], stdin=subprocess.DEVNULL)
            # Let go of the output pipe, so that the caller sees it close if the command fails.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            os.dup2(1, 2)
            sys.stdin.readline()
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            _kill_descendants()


def _kill_descendants() -> None:
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(descendants, timeout=1)


if __name__ == "__main__":
    _keep(sys.argv[1:])
