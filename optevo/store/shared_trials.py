"""Trials of baselines and references, kept in the user's cache folder for all runs to share.

It holds only digests and results. It may be deleted at any time, and a fault in it costs only time.
"""

import os
import sqlite3
import time
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from optevo.store.tables import from_json, to_json
from optevo.training.result import Result

MOST_TRIALS = 100_000
"""About 30 MB. Beyond that, those that were used longest ago go."""

_SCHEMA = """
PRAGMA synchronous = OFF;
PRAGMA journal_mode = TRUNCATE;
CREATE TABLE IF NOT EXISTS trials (key TEXT PRIMARY KEY, used REAL, result TEXT) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_use ON trials (used);
"""


class SharedTrials:
    """Any number of commands may use it at once. `OPTEVO_CACHE=off` does without it."""

    def __init__(self) -> None:
        self._path = user_cache_path("optevo") / "trials.sqlite"
        self.is_on = os.environ.get("OPTEVO_CACHE") != "off"
        self._connection: sqlite3.Connection | None = None
        self._used: list[str] = []

    def find(self, key: str) -> Result | None:
        for (text,) in self._run("SELECT result FROM trials WHERE key = ?", key):
            with suppress(ValueError):
                self._used.append(key)
                return from_json(text, Result)
        return None

    def keep(self, key: str, result: Result) -> None:
        self._run("REPLACE INTO trials VALUES (?, ?, ?)", key, time.time(), to_json(result))

    def close(self) -> None:
        if self._connection:
            used = "SELECT value FROM json_each(?)"
            self._run(
                f"UPDATE trials SET used = ? WHERE key IN ({used})",
                time.time(),
                to_json(self._used),
            )
            oldest = "SELECT key FROM trials ORDER BY used DESC LIMIT -1 OFFSET ?"
            self._run(f"DELETE FROM trials WHERE key IN ({oldest})", MOST_TRIALS)
            self._connection.close()

    def _run(self, query: str, *parameters: object) -> list[Any]:
        """After any fault, this command does without the cache."""
        try:
            if self.is_on and not self._connection:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._connection = sqlite3.connect(self._path, timeout=10, isolation_level=None)
                self._connection.executescript(_SCHEMA)
            if self.is_on and self._connection:
                return self._connection.execute(query, parameters).fetchall()
        except (OSError, sqlite3.Error) as error:
            self.is_on = False
            if getattr(error, "sqlite_errorname", "") in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
                with suppress(OSError):  # So that the next command starts a new one.
                    self._path.unlink()
        return []


@cache
def own_code() -> str:
    """A digest of optevo's source, since an edit may change a result without a new version."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return sha256(b"".join(each.read_bytes() for each in files)).hexdigest()
