"""A run folder, for reading. This loads no JAX or Ray, and runs none of the folder's content."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from optevo.configs.schema import Config
from optevo.dsl.program import Program
from optevo.errors import InputError, path_of
from optevo.funnel.record import Contestant, FunnelRecord
from optevo.report import listing
from optevo.store import children
from optevo.store.children import Child, Totals
from optevo.store.database import reading
from optevo.workers.settings import stored_config

T = TypeVar("T")


@dataclass(frozen=True, init=False)
class Run:
    """Each call reads the folder afresh, so a `Run` can follow a search that is under way."""

    folder: Path

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        object.__setattr__(self, "folder", path_of(folder))

    def __fspath__(self) -> str:
        return str(self.folder)

    def __str__(self) -> str:
        return str(self.folder)

    def _repr_html_(self) -> str:
        from optevo.report.notebook import show

        return show(self)._repr_html_()

    @property
    def config(self) -> Config:
        with reading(self.folder) as store:
            return stored_config(store)

    @property
    def totals(self) -> Totals:
        with reading(self.folder) as store:
            return children.totals(store)

    @property
    def funnel(self) -> FunnelRecord | None:
        return self.document("funnel", FunnelRecord)

    def document(self, name: str, kind: type[T]) -> T | None:
        with reading(self.folder) as store:
            return store.get(name, kind)

    def top(self, count: int = 10) -> list[Child]:
        """The best distinct programs by their fitness on the proxies."""
        with reading(self.folder) as store:
            return children.top(store, count)

    def lineage(self, which: int | str = "best") -> list[Child]:
        """The line of descent of a program, from the warm start on."""
        with reading(self.folder) as store:
            return children.lineage(store, self._number(which))

    def program(self, which: int | str = "best") -> Program:
        """A child by its id, a contestant of the funnel by its name, or `best`.

        `best` is the found program that did best in the funnel, simplified and with its tuned
        settings. Where no funnel has run, it is the best on the proxies.
        """
        funnel, name = self.funnel if not str(which).isdecimal() else None, f"{self}:{which}"
        named = {each.name: each for each in funnel.contestants} if funnel else {}
        if funnel and (contestant := self._winner() if which == "best" else named.get(str(which))):
            return replace(funnel.tuned(contestant), name=name)
        with reading(self.folder) as store:
            return children.child(store, self._number(which)).program(name)

    def status(self) -> dict[str, Any]:
        totals, funnel = self.totals, self.funnel
        return {
            "proposed": totals.proposed,
            "cached": totals.cached,
            "trained": totals.trained,
            "outcomes": totals.outcomes,
            "seconds": totals.elapsed,
            "budget": self.config.budget.model_dump(),
            "best": totals.best,
            "best_fitness": totals.best_fitness,
            "rungs_done": [rung.scale for rung in funnel.rungs] if funnel else [],
        }

    def programs(self) -> Iterator[listing.Record]:
        """A dictionary for each program proposed, in order. `pandas.DataFrame` takes these."""
        return listing.records(self.folder)

    def report(self, out: str | os.PathLike[str] | None = None, *, force: bool = False) -> Path:
        """Write the HTML report, by default into the folder. `force` replaces any other file."""
        from optevo.report.html import write_report

        return write_report(self, path_of(out) if out else None, force=force)

    def _winner(self) -> Contestant | None:
        """Programs entered beside a search's own finalists do not stand for that search."""
        ranking = funnel.ranking() if (funnel := self.funnel) else []
        searched = bool(self.totals.proposed)
        return next((each for each in ranking if each.child is not None or not searched), None)

    def _number(self, which: int | str) -> int:
        text = str(which).removeprefix("found-")
        if text.isdecimal():
            return int(text[:30])
        names = [each.name for each in funnel.contestants] if (funnel := self.funnel) else []
        others = f"; its funnel has {', '.join(names)}, each as RUN:NAME" * bool(names)
        if which != "best":
            cause = "after the colon comes a program's id, or 'best'"
            raise InputError(f"{self}:{which}: {cause}{others}")
        winner = self._winner()
        number = winner.child if winner and winner.child is not None else self.totals.best
        if number is None:
            raise InputError(f"{self} has no program with a result yet{others}")
        return number
