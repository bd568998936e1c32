"""Opens the workers and the store that one command needs, in a safe order."""

import shlex
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import TypedDict, Unpack

from optevo.configs.schema import Config
from optevo.proxy_tasks.named import TaskSet
from optevo.store import database
from optevo.store.tables import RunRecord, Store
from optevo.workers.lab import Lab
from optevo.workers.progress import Progress
from optevo.workers.start import open_pool


class Where(TypedDict, total=False):
    """The options of every job that trains on workers.

    Attributes:
        workers: How many Ray workers. By default one for each core, and with 0 no Ray at all.
        address: `HOST:PORT` of a Ray cluster to use in place of a private local one.
        progress: What to tell of progress. By default nothing is told.
    """

    workers: int | None
    address: str | None
    progress: Progress


@contextmanager
def session(
    config: Config,
    tasks: TaskSet,
    opening: AbstractContextManager[Store],
    **where: Unpack[Where],
) -> Iterator[Lab]:
    """The workers start first, so that a wrong address leaves no empty run behind."""
    if strays := set(where) - set(Where.__annotations__):
        raise TypeError(f"unexpected keyword argument {strays.pop()!r}")
    progress = where.get("progress") or Progress()
    progress.show("starting workers")
    needs = config.workers.model_dump()
    with (
        open_pool(where.get("workers"), where.get("address"), **needs) as pool,
        opening as opened,
        closing(Lab(pool, opened, tasks, progress)) as lab,
    ):
        if opened.folder:
            again = f"repeat the command with --out {shlex.quote(str(opened.folder))}"
            progress.if_stopped = f"all that finished is saved; to go on, {again}"
        yield lab


def new_or_existing(out: Path | None, config: Config) -> AbstractContextManager[Store]:
    """For jobs that only add to a run. Without a folder the results are kept in memory."""
    if out and database.is_run(out):
        database.refuse_busy(out)
        return database.writing(out)
    if out:
        database.refuse_existing(out)
    return database.creating(out, RunRecord(config))
