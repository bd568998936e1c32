"""Runs the `optevo` command as a user would, and reads what it leaves."""

import io
import json
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from optevo.cli import main
from optevo.store import database as store
from optevo.store.tables import TABLES
from optevo.workers.environment import environment

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-P", "-m", "optevo"]


class Ended(NamedTuple):
    code: int
    out: str
    err: str

    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out, parse_constant=_refuse)

    def error(self):
        """The one message of a command that refused its input."""
        assert (self.code, self.out) == (2, ""), self.err
        assert "Traceback" not in self.err
        (line,) = (each for each in self.err.splitlines() if each.startswith("error: "))
        assert self.err.endswith(f"{line}\n")
        return line


def command(*arguments):
    """In this process, which is quicker."""
    out, err = io.StringIO(), io.StringIO()
    with (
        patch.object(sys, "argv", ["optevo", *map(str, arguments)]),
        environment(os.environ),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            return Ended(stop.code or 0, out.getvalue(), err.getvalue())
    raise AssertionError("the command did not exit")


@contextmanager
def started(*arguments, python=(), **options):
    """In a process and a process group of its own, as a shell starts it."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    line = [COMMAND[0], *python, *COMMAND[1:], *map(str, arguments)]
    with subprocess.Popen(line, process_group=0, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def ended(process):
    out, err = process.communicate(timeout=300)
    return Ended(process.returncode, out, err)


def spawned(*arguments, **options):
    with started(*arguments, **options) as process:
        return ended(process)


def importing(*arguments, **options):
    """How a command ended, and the top-level packages that it imported."""
    result = spawned(*arguments, python=["-X", "importtime"], **options)
    lines = [each for each in result.err.splitlines() if each.startswith("import time:")]
    names = {line.rpartition("|")[2].strip() for line in lines}
    return result, names | {name.partition(".")[0] for name in names}


def wait_for(condition, process=None):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        assert process is None or process.poll() is None or condition(), ended(process)
        time.sleep(0.005)


def stored(folder, table="trials UNION ALL SELECT count(*) FROM children"):
    if not store.is_run(folder):
        return 0
    with store.reading(folder) as opened:
        return sum(rows for (rows,) in opened.rows(f"SELECT count(*) FROM {table}"))


def substance(folder):
    """All that a run holds, but for how long things took and where its task's file lay."""

    def timeless(text):
        passing = {
            "seconds",
            "elapsed",
            "time",
            "times",
            "time_speedup",
            "time_lead",
            "origin",
            "origins",
            "turn",
        }
        return json.loads(text, object_hook=lambda d: {k: d[k] for k in d if k not in passing})

    uri = f"{Path(folder, 'run.sqlite').absolute().as_uri()}?mode=ro"
    with closing(sqlite3.connect(uri, uri=True)) as file:
        rows = file.execute("SELECT * FROM children ORDER BY id")
        return {
            "children": [(*row[:12], *row[13:]) for row in rows],
            "trials": {k: timeless(r) for k, r in file.execute("SELECT key, result FROM trials")},
            **{
                t: [timeless(x) for _, x in file.execute(f"SELECT * FROM {t}")]
                for t in TABLES.values()
            },
        }


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.name != ".lock"}


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")
