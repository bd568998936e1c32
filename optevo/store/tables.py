"""Format 2 of a run's database: a table for each kind of record, and the way to read and write."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, cast

from pydantic import TypeAdapter

from optevo.configs.schema import Config
from optevo.errors import InputError
from optevo.proxy_tasks.facts import TaskFacts
from optevo.store.funnel_records import FunnelRecord
from optevo.store.search_records import Race, SearchRecord, Selection, Totals
from optevo.store.study_records import Comparison, SweepRecord

FORMAT_VERSION = 2


@dataclass(frozen=True)
class RunRecord:
    """`origins` says how each task that a later command must name again was last named."""

    config: Config
    origins: dict[str, str] = field(default_factory=dict)
    processors: list[str] = field(default_factory=list)
    """The kinds that have trained for it. Version 0.4.0 did not record them."""

    def __post_init__(self) -> None:
        if missing := set(self.config.program_names) - self.config.programs.keys():
            raise ValueError(f"the config lacks the text of {min(missing)!r}")


TABLES: dict[type, str] = {
    RunRecord: "run",
    TaskFacts: "tasks",
    SearchRecord: "search",
    Totals: "totals",
    Race: "races",
    Selection: "selections",
    FunnelRecord: "funnels",
    Comparison: "comparisons",
    SweepRecord: "sweeps",
}
RECORD_COLUMNS = "(number INTEGER PRIMARY KEY, json TEXT NOT NULL)"
ORIGINALS = "CREATE INDEX originals ON children (key) WHERE assessment IS NOT NULL"
SCHEMA = f"""
{"".join(f"CREATE TABLE {table} {RECORD_COLUMNS};" for table in TABLES.values())}
CREATE TABLE trials (
    key TEXT PRIMARY KEY, stage TEXT NOT NULL, name TEXT NOT NULL, source TEXT NOT NULL,
    task TEXT NOT NULL, seed INTEGER NOT NULL, steps INTEGER NOT NULL, batch_size INTEGER,
    points INTEGER NOT NULL, test INTEGER NOT NULL, result TEXT NOT NULL
);
CREATE TABLE children (
    id INTEGER PRIMARY KEY, parent INTEGER, mutation TEXT NOT NULL, outcome TEXT NOT NULL,
    same_as INTEGER, key TEXT NOT NULL, fingerprint TEXT NOT NULL, fitness REAL,
    statements INTEGER NOT NULL, live INTEGER NOT NULL, state REAL NOT NULL,
    champion INTEGER NOT NULL, elapsed REAL NOT NULL, assessment TEXT, source TEXT NOT NULL
);
CREATE INDEX ranking ON children (fitness DESC, id) WHERE outcome = 'ok';
CREATE INDEX champions ON children (id) WHERE champion;
{ORIGINALS};
"""


class Store:
    """Open one with `reading`, `writing` or `creating`. Each change is all or nothing."""

    def __init__(self, connection: sqlite3.Connection, folder: Path | None) -> None:
        self._connection, self.folder = connection, folder

    def all[T](self, kind: type[T]) -> list[T]:
        rows = self.rows(f"SELECT json FROM {TABLES[kind]} ORDER BY number")
        return [self.decode(text, kind) for (text,) in rows]

    def one[T](self, kind: type[T]) -> T | None:
        """The record of a kind that a run has at most one of."""
        return next(iter(self.all(kind)), None)

    @property
    def run(self) -> RunRecord:
        if not (found := self.one(RunRecord)):
            raise self.damaged("it has no config")
        return found

    def put(self, record: Any, number: int | None = 1) -> None:
        """Replace the record of that kind and number, or with None append it."""
        self.insert(TABLES[type(record)], [(number, to_json(record))])

    def add(self, record: Any) -> None:
        """Append a record, unless the run holds an equal one."""
        if record not in self.all(type(record)):
            self.put(record, None)

    def insert(self, table: str, rows: Sequence[Sequence[Any]], record: Any = None) -> None:
        """Add or replace rows, and with them `put` a record."""
        while True:
            try:
                return self._commit(table, rows, record)
            except sqlite3.OperationalError as error:
                # On a network disk it waits for readers. SQLite's own wait would not hear Ctrl-C.
                if error.sqlite_errorname != "SQLITE_BUSY":
                    raise

    def _commit(self, table: str, rows: Sequence[Sequence[Any]], record: Any) -> None:
        with self._connection:
            if rows:
                marks = ", ".join("?" * len(rows[0]))
                self._connection.executemany(f"REPLACE INTO {table} VALUES ({marks})", rows)
            if record:
                self.rows(f"REPLACE INTO {TABLES[type(record)]} VALUES (1, ?)", to_json(record))

    def rows(self, query: str, *parameters: Any) -> Iterator[Any]:
        return self._connection.execute(query, parameters)

    def decode[T](self, text: str, kind: type[T]) -> T:
        try:
            return from_json(text, kind)
        except ValueError:
            raise self.damaged("a record is unreadable") from None

    def damaged(self, cause: str) -> InputError:
        return InputError(f"{self.folder}: the run's store is damaged: {cause}")


def _fields(record: Any) -> dict[str, Any]:
    return {name: getattr(record, name) for name in getattr(record, "__match_args__", vars(record))}


to_json = json.JSONEncoder(default=_fields, separators=(",", ":")).encode
"""JSON as Python writes it, in which an infinite loss is `Infinity`."""


def from_json[T](text: str, kind: type[T]) -> T:
    return cast(T, _adapter(cast(Any, kind)).validate_json(text))


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
