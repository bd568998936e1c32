"""A run folder's database: one writer, any number of readers, and nothing in it that executes."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, SoftFileLock, Timeout

from optevo.errors import InputError
from optevo.store.disks import disk_of
from optevo.store.format_1 import migrate
from optevo.store.tables import FORMAT_VERSION, SCHEMA, Store

FILENAME = "run.sqlite"
_APPLICATION_ID = int.from_bytes(b"oevo")


def is_run(folder: Path) -> bool:
    return os.path.isfile(folder / FILENAME)  # noqa: PTH113 (which, unlike Path, never raises)


def refuse_existing(folder: Path) -> None:
    if is_run(folder):
        raise InputError(f"{folder} already holds a run; resume it, or choose another --out")
    try:
        taken = folder.exists() and (
            not folder.is_dir() or {each.name for each in folder.iterdir()} - _LEFTOVERS
        )
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from None
    if taken:
        raise InputError(f"{folder} exists and is not an empty folder; choose another --out")


def refuse_busy(folder: Path) -> None:
    """Fail now as `writing` would later, when workers have been started for nothing."""
    with _explained(folder):
        _roll_back(folder)
        _connect(folder, "ro").close()  # Refuses what is no run before a lock file is made in it.
    with _lock(folder):
        pass


@contextmanager
def reading(folder: Path) -> Iterator[Store]:
    """Sees the run as it was at one moment, and on a local disk never blocks its writer."""
    with _explained(folder):
        _roll_back(folder)
        with closing(_connect(folder, "ro")) as connection:
            connection.execute("PRAGMA temp_store = MEMORY")
            yield _begun(connection, folder, writes=False)


@contextmanager
def writing(folder: Path) -> Iterator[Store]:
    refuse_busy(folder)
    with _explained(folder), _lock(folder):
        with reading(folder) as found:  # Writing to a damaged file would damage it further.
            if next(found.rows("PRAGMA quick_check(1)")) != ("ok",):
                raise found.damaged("its pages do not fit together")
        with _journalled(folder) as connection:
            with connection:
                store = _begun(connection, folder, writes=True)
            yield store


@contextmanager
def creating(folder: Path | None, *records: Any) -> Iterator[Store]:
    """A new run that holds `records`. Without a folder it lives in memory.

    If bad input ends it before it has a result, it is removed, to make way for the mended command.
    """
    if folder is None:
        with closing(_new(":memory:", records)) as connection:
            yield Store(connection, None)
        return
    refuse_existing(folder)
    was_there = folder.exists()
    with _explained(folder), _lock(folder), ExitStack() as removal:
        refuse_existing(folder)
        # Built aside and renamed, so that a kill leaves either a run that resumes or none.
        draft = folder / _DRAFT
        draft.unlink(missing_ok=True)
        _new(draft, records).close()
        draft.rename(folder / FILENAME)
        with _journalled(folder) as connection:
            try:
                yield Store(connection, folder)
            except InputError:
                if not connection.execute(_ANY_RESULT).fetchall():
                    removal.callback(_remove, folder, whole=not was_there)
                raise


_DRAFT, _LOCK, _CLAIM = ".draft", ".lock", ".claim"
_LEFTOVERS = {_DRAFT, _LOCK, _CLAIM}
_ANY_RESULT = (
    "SELECT 1 FROM children UNION ALL SELECT 1 FROM trials WHERE stage != 'baseline' LIMIT 1"
)
_ANY_CODE = "SELECT 1 FROM sqlite_master WHERE type NOT IN ('table', 'index')"


def _new(path: Path | str, records: Sequence[Any]) -> sqlite3.Connection:
    with ExitStack() as on_failure:
        connection = on_failure.enter_context(closing(sqlite3.connect(path)))
        connection.execute("PRAGMA journal_mode = MEMORY")
        header = f"PRAGMA application_id={_APPLICATION_ID}; PRAGMA user_version={FORMAT_VERSION};"
        connection.executescript(f"BEGIN; {header} {SCHEMA} COMMIT;")
        for record in records:
            Store(connection, None).put(record, None)
        on_failure.pop_all()
    return connection


def _begun(connection: sqlite3.Connection, folder: Path, *, writes: bool) -> Store:
    """In a transaction, and in today's format."""
    store = Store(connection, folder)
    store.rows("BEGIN")
    if next(store.rows("PRAGMA user_version")) == (1,):
        migrate(store, in_place=writes)
    return store


def _roll_back(folder: Path) -> None:
    """Undo the commit that a killed writer left half done, unless that writer is in fact alive."""
    if is_run(folder) and (folder / f"{FILENAME}-journal").exists():
        # Without locks a reader could not tell a live writer's journal, so it is told of the claim.
        with suppress(*[InputError] * disk_of(folder).has_locks), _lock(folder):
            _connect(folder, "rw").close()


def _remove(folder: Path, *, whole: bool) -> None:
    for name in (FILENAME, f"{FILENAME}-wal", f"{FILENAME}-shm", _LOCK, _CLAIM):
        (folder / name).unlink(missing_ok=True)
    if whole:
        with suppress(OSError):  # The user has put something there meanwhile.
            folder.rmdir()


def _connect(folder: Path, mode: str) -> sqlite3.Connection:
    if not is_run(folder):
        raise InputError(f"{folder} is not a run folder: it has no {FILENAME}")
    uri = f"{(folder / FILENAME).resolve().as_uri()}?mode={mode}"
    with ExitStack() as on_failure:
        connection = on_failure.enter_context(closing(sqlite3.connect(uri, uri=True, timeout=30)))
        connection.execute("PRAGMA trusted_schema = OFF")
        if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise InputError(f"{folder}: {FILENAME} is damaged, or is not a run's store")
        if (version := connection.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
            raise InputError(
                f"{folder} has store format {version}, and this optevo reads up to "
                f"{FORMAT_VERSION}; upgrade optevo"
            )
        try:
            code = connection.execute(_ANY_CODE).fetchall()
        except UnicodeDecodeError:  # SQLite's message about a damaged schema quotes the damage.
            raise sqlite3.DatabaseError("malformed database schema") from None
        if code:
            raise InputError(f"{folder}: {FILENAME} holds views or triggers, which no run does")
        on_failure.pop_all()
    return connection


@contextmanager
def _journalled(folder: Path) -> Iterator[sqlite3.Connection]:
    with closing(_connect(folder, "rw")) as connection:
        if not disk_of(folder).is_local:
            # A rollback journal needs only the file. The writer then waits for any reader.
            connection.execute("PRAGMA journal_mode = DELETE")
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA busy_timeout = 1000")
            yield connection
            return
        # Each change of mode rewrites a few bytes of the header. Done without a journal, a kill
        # cannot leave one behind, which would shut readers out until a writer rolled it back.
        if connection.execute("PRAGMA journal_mode").fetchone() != ("wal",):
            connection.execute("PRAGMA journal_mode = OFF")
        if connection.execute("PRAGMA journal_mode = WAL").fetchone() != ("wal",):
            raise InputError(f"{folder}: this file system cannot hold a run; use a local disk")
        connection.execute("PRAGMA synchronous = NORMAL")
        try:
            yield connection
        finally:
            # At rest a run is one file, which also opens in a read-only folder. If someone is
            # reading just now it stays as it is, which is just as valid.
            connection.execute("PRAGMA busy_timeout = 0")
            with suppress(sqlite3.OperationalError):
                connection.execute("PRAGMA journal_mode = OFF")


@contextmanager
def _lock(folder: Path) -> Iterator[None]:
    # Where a lock stays on its machine, the file's existence is the lock.
    lock = (
        FileLock(folder / _LOCK, timeout=0)
        if disk_of(folder).has_locks
        else SoftFileLock(folder / _CLAIM, timeout=0)
    )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        hint = f"; if none is, on any machine, delete {lock.lock_file}" * (_CLAIM in lock.lock_file)
        raise InputError(f"{folder}: another optevo command is writing to this run{hint}") from None
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            cause = f"the disk may be full ({error}); what is stored is safe"
        elif name.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_BUSY")):
            cause = f"cannot open the run's store ({error})"
        else:
            cause = f"the run's store is damaged ({error})"
        raise InputError(f"{folder}: {cause}") from error
