"""A run folder, for reading. This loads no JAX or Ray, and runs none of the folder's content."""

import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from optevo.configs.schema import Config
from optevo.dsl.program import Program
from optevo.errors import InputError
from optevo.files import path_of
from optevo.funnel.history import current
from optevo.report import listing
from optevo.store import children
from optevo.store.database import reading
from optevo.store.funnel_records import Entrant, FunnelRecord
from optevo.store.search_records import Child, SearchRecord, Totals


@dataclass(frozen=True, init=False)
class Run:
    """A run folder. Each call reads it afresh, so a `Run` can follow a search that is under way.

    Args:
        folder: What a search, a funnel or a study wrote.

    Example:
        >>> run = optevo.Run("runs/first")
        >>> [rung.scale for rung in run.funnel.rungs], len(run.top(3))
        ([1, 10], 3)
        >>> run.lineage("best")[0].mutation, run.program("best").name
        ('start', 'runs/first:best')
        >>> len(list(run.programs())) == run.status()["proposed"]
        True
        >>> run.report().name
        'report.html'
    """

    folder: Path

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        object.__setattr__(self, "folder", path_of(folder))

    def __fspath__(self) -> str:
        return str(self.folder)

    def __str__(self) -> str:
        return str(self.folder)

    def _repr_html_(self) -> str:
        from optevo.report.notebook import shown
        from optevo.report.snapshot import Snapshot

        return shown(Snapshot.of(self.folder)).html

    @property
    def config(self) -> Config:
        """The config that it was begun with."""
        with reading(self.folder) as store:
            return store.run.config

    @property
    def totals(self) -> Totals:
        """The counters of its search."""
        with reading(self.folder) as store:
            return children.totals(store)

    @property
    def searches(self) -> bool:
        """Whether it holds a search."""
        return bool(self.records(SearchRecord))

    @property
    def funnels(self) -> list[FunnelRecord]:
        """All of them, finished or not, in the order in which they were begun."""
        return self.records(FunnelRecord)

    @property
    def funnel(self) -> FunnelRecord | None:
        """The last that finished, for choice with nobody lost, or the one under way if none has."""
        return current(self.funnels)

    def records[T](self, kind: type[T]) -> list[T]:
        """Its records of one of the classes in `optevo.store.tables.TABLES`."""
        with reading(self.folder) as store:
            return store.all(kind)

    def top(self, count: int = 10) -> list[Child]:
        """The `count` best distinct programs on the proxies, with the leaders of a race first."""
        with reading(self.folder) as store:
            return children.top(store, count)

    def front(self) -> list[Child]:
        """The Pareto front: the programs that no other matches in `gain`, `cost` and `state`."""
        with reading(self.folder) as store:
            return children.pareto_front(store)

    def lineage(self, which: int | str = "best") -> list[Child]:
        """The line of descent of `which`, an id or `best`, from the warm start on."""
        with reading(self.folder) as store:
            return children.lineage(store, self._number(which))

    def program(self, which: int | str = "best") -> Program:
        """`which` is a child's id, the name of a contestant in a funnel, or `best`.

        `best` is the found program that did best in `funnel`, simplified and with its tuned
        settings. Where no funnel has run, it is the best on the proxies.
        """
        name = f"{self}:{which}"
        if not str(which).isdecimal() and (found := self._entrant(str(which))):
            if not (program := found[0].tuned(found[1]).program):
                raise InputError(f"{name} is the outside optimizer {found[1].name}, and no program")
            return replace(program, name=name)
        with reading(self.folder) as store:
            return children.child(store, self._number(which)).program(name)

    def status(self) -> dict[str, Any]:
        """Its counters and progress, as `optevo status --json` prints them."""
        from optevo.report.outcome import funnel_summary

        totals, funnel = self.totals, current(funnels := self.funnels)
        return {
            "proposed": totals.proposed,
            "cached": totals.cached,
            "trained": totals.trained,
            "outcomes": totals.outcomes,
            "failures": totals.failures,
            "seconds": totals.elapsed,
            "budget": self.config.budget.model_dump(),
            "best": totals.best,
            "best_fitness": totals.best_fitness,
            "rungs_done": [rung.scale for rung in funnel.rungs] if funnel else [],
            "funnels": [funnel_summary(each) | {"current": each is funnel} for each in funnels],
        }

    def programs(self) -> Iterator[listing.Record]:
        """A dictionary for each program proposed, in order. `pandas.DataFrame` takes these."""
        return listing.records(self.folder)

    def report(self, out: str | os.PathLike[str] | None = None, *, force: bool = False) -> Path:
        """Write the HTML report to `out`, or into the folder. `force` replaces any other file."""
        from optevo.report.html.writing import write_report

        return write_report(self.folder, path_of(out) if out else None, force=force)

    def _entrant(self, which: str) -> tuple[FunnelRecord, Entrant] | None:
        funnels, searched = self.funnels, bool(self.totals.proposed)
        if which != "best":
            funnels = [f for f in funnels if any(each.name == which for each in f.entrants)]
        if not (funnel := current(funnels)):
            return None
        # Programs entered beside a search's own finalists do not stand for that search.
        own = (each for each in funnel.ranked if each.child is not None or not searched)
        named = (each for each in funnel.entrants if each.name == which)
        if not (entrant := next(own if which == "best" else named, None)):
            return None
        if not funnel.finished:
            logging.getLogger(__name__).warning("%s:%s is from an unfinished funnel", self, which)
        return funnel, entrant

    def _number(self, which: int | str) -> int:
        text = str(which).removeprefix("found-")
        if text.isdecimal():
            return int(text[:30])
        names = [each.name for each in funnel.entrants] if (funnel := self.funnel) else []
        others = f"; its funnel has {', '.join(names)}, each as RUN:NAME" * bool(names)
        if which != "best":
            cause = "after the colon comes a program's id, or 'best'"
            raise InputError(f"{self}:{which}: {cause}{others}")
        found = self._entrant("best")
        number = found[1].child if found and found[1].child is not None else self.totals.best
        if number is None:
            raise InputError(f"{self} has no program with a result yet{others}")
        return number
