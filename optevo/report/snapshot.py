"""What a report shows, read at one moment. Its size does not depend on the length of the run."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, get_args

from optevo.configs.schema import Config
from optevo.dsl.program import Program
from optevo.funnel.history import current
from optevo.store import children
from optevo.store.database import reading
from optevo.store.funnel_records import Entrant, FunnelRecord
from optevo.store.search_records import Child, Outcome, Race, SearchRecord, Selection, Totals
from optevo.store.study_records import Comparison, Simplification, SweepRecord
from optevo.store.tables import Store

TOP = 25
ANCESTORS = 8
"""How far back each listed program's lineage is shown."""
_WINNER_ANCESTORS = 30
_FRONT = 30
_POINTS = 1200
_SPANS = 60
_SHORTEST_SPAN = 12


class Dot(NamedTuple):
    """A child that was trained to the end."""

    elapsed: float
    fitness: float


class Span(NamedTuple):
    """Means over the children from `start` up to `end`. `shares` is by outcome."""

    start: int
    end: int
    statements: float
    live: float
    shares: dict[str, float]


class Winner(NamedTuple):
    """`which` follows the colon in `RUN:which`."""

    name: str
    which: str
    program: Program
    child: int | None
    validated: bool


@dataclass(frozen=True)
class Search:
    """A search's children, in brief.

    Attributes:
        records: The leader over time.
        dots: An even sample.
        listed: The best, the Pareto front and the finalists, by fitness.
        line: The winner's latest ancestors, and then itself.
        known: The children above and their near ancestors, by id.
    """

    records: list[Dot]
    dots: list[Dot]
    spans: list[Span]
    front: list[Child]
    listed: list[Child]
    line: list[Child]
    known: dict[int, Child]

    @staticmethod
    def of(store: Store, totals: Totals, finalists: list[int], winner: int | None) -> "Search":
        front = children.pareto_front(store)[:_FRONT]
        best = [*children.top(store, TOP), *front, *(children.child(store, n) for n in finalists)]
        known, races = {each.id: each for each in reversed(best)}, store.all(Race)
        listed = sorted(known.values(), key=lambda each: (-(each.fitness or 0), each.id))
        line = [] if winner is None else children.lineage(store, winner)[-_WINNER_ANCESTORS:]
        known |= {each.id: each for each in line}
        for _ in range(ANCESTORS):
            missing = {each.parent for each in known.values()} - known.keys()
            known |= {n: children.child(store, n) for n in missing if n is not None}
        return Search(
            _sample(store, "champion")
            + [Dot(r.elapsed, x) for r in races if (x := r.leaders[0].rating)],
            _sample(store, "outcome = 'ok'"),
            _spans(store, totals.proposed),
            front,
            listed,
            line,
            known,
        )


@dataclass(frozen=True)
class Snapshot:
    """A run's records. `references` has the fitness of tuned rivals of AdamW.

    `parts` names the programs from which the winner and its ancestors took a part.
    """

    folder: Path
    config: Config
    origins: dict[str, str]
    versions: dict[str, str]
    totals: Totals
    references: dict[str, float]
    winner: Winner | None
    parts: list[str]
    search: Search | None
    selection: Selection | None
    funnel: FunnelRecord | None
    funnels: list[FunnelRecord]
    comparisons: list[Comparison]
    sweeps: list[SweepRecord]

    @property
    def name(self) -> str:
        return self.folder.resolve().name

    @property
    def simplifications(self) -> dict[str, Simplification]:
        return self.selection.simplifications if self.selection else {}

    @property
    def redundant(self) -> float:
        """The share of all the statements proposed."""
        spans = self.search.spans if self.search else []
        written = sum((span.end - span.start) * span.statements for span in spans)
        live = sum((span.end - span.start) * span.live for span in spans)
        return max(1 - live / written, 0.0) if written else 0.0

    @staticmethod
    def of(folder: Path, *, children_too: bool = True) -> "Snapshot":
        with reading(folder) as store:
            totals, funnel = children.totals(store), current(funnels := store.all(FunnelRecord))
            winner, run, search = _winner(store, totals, funnel), store.run, store.one(SearchRecord)
            entrants = funnel.entrants if funnel else []
            followed = winner.child if winner and winner.child is not None else totals.best
            selections = store.all(Selection)
            selections = [e for e in selections if {*e.finalists} <= {*entrants}] or selections
            summarize = children_too and totals.proposed
            return Snapshot(
                folder,
                run.config,
                run.origins,
                search.versions if search else funnel.versions if funnel else {},
                totals,
                search.references if search else {},
                winner,
                [] if not winner or winner.child is None else children.parts(store, winner.child),
                Search.of(store, totals, _ids(entrants), followed) if summarize else None,
                selections[-1] if selections else None,
                funnel,
                funnels,
                store.all(Comparison),
                store.all(SweepRecord),
            )


def _winner(store: Store, totals: Totals, funnel: FunnelRecord | None) -> Winner | None:
    """The program that the verdict speaks of, if it is one, or else the best on the proxies."""
    if funnel and (ranking := funnel.ranked):
        if not (program := funnel.tuned(best := ranking[0]).program):
            return None
        which = best.name if totals.proposed and best.child is None else "best"
        return Winner(best.name, which, program, best.child, validated=True)
    if totals.best is None:
        return None
    program = children.child(store, totals.best).program()
    return Winner(f"program {totals.best}", str(totals.best), program, totals.best, validated=False)


def _ids(entrants: Iterable[Entrant]) -> list[int]:
    return [each.child for each in entrants if each.child is not None]


def _sample(store: Store, condition: str) -> list[Dot]:
    """Evenly spaced, back from the last. A partial index answers for either condition."""
    ids = sorted(n for (n,) in store.rows(f"SELECT id FROM children WHERE {condition}"))
    query = "SELECT elapsed, fitness FROM children WHERE id = ?"
    chosen = ids[:: -max(math.ceil(len(ids) / _POINTS), 1)][::-1]
    return [Dot(*next(store.rows(query, n))) for n in chosen]


def _spans(store: Store, proposed: int) -> list[Span]:
    outcomes = get_args(Outcome)
    shares = ", ".join("avg(outcome = ?)" for _ in outcomes)
    query = f"SELECT avg(statements), avg(live), {shares} FROM children WHERE id >= ? AND id < ?"
    count = max(min(_SPANS, proposed // _SHORTEST_SPAN), 1)
    spans = []
    for start, end in ((proposed * n // count, proposed * (n + 1) // count) for n in range(count)):
        statements, live, *means = next(store.rows(query, *outcomes, start, end))
        spans.append(Span(start, end, statements, live, dict(zip(outcomes, means, strict=True))))
    return spans
