"""What a report shows, read at one moment. Its size does not depend on the length of the run."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, get_args

from optevo.configs.schema import Config
from optevo.dsl.program import Program
from optevo.funnel.finalists import Selection
from optevo.funnel.record import Contestant, FunnelRecord
from optevo.report.run import Run
from optevo.store import children
from optevo.store.children import Child, Outcome, Totals
from optevo.store.database import Store, reading
from optevo.studies.comparison import Comparison
from optevo.studies.simplification import Simplification
from optevo.studies.sweeps import SweepRecord
from optevo.workers.settings import stored_config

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
    live: int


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
        records: The champions, each the best so far.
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
        known = {each.id: each for each in best}
        listed = sorted(known.values(), key=lambda each: (-(each.fitness or 0), each.id))
        line = [] if winner is None else children.lineage(store, winner)[-_WINNER_ANCESTORS:]
        known |= {each.id: each for each in line}
        for _ in range(ANCESTORS):
            missing = {each.parent for each in known.values()} - known.keys()
            known |= {n: children.child(store, n) for n in missing if n is not None}
        return Search(
            _sample(store, "champion"),
            _sample(store, "outcome = 'ok'"),
            _spans(store, totals.proposed),
            front,
            listed,
            line,
            known,
        )


@dataclass(frozen=True)
class Snapshot:
    """A run's documents. `references` has the fitness of tuned rivals of AdamW."""

    name: str
    config: Config
    versions: dict[str, str]
    totals: Totals
    references: dict[str, float]
    winner: Winner | None
    search: Search | None
    selection: Selection | None
    simplifications: dict[str, Simplification]
    funnel: FunnelRecord | None
    comparisons: list[Comparison]
    sweeps: list[SweepRecord]

    @property
    def rungs_ahead(self) -> list[int]:
        """The scales of those that the funnel has planned and not finished."""
        if not self.funnel:
            return []
        config = self.funnel.checked_config(self.name)
        ladder = config.funnel.ladder(self.funnel.up_to)
        return [scale for scale, _ in ladder[len(self.funnel.rungs) :]]

    @property
    def redundant(self) -> float:
        """The share of all the statements proposed."""
        spans = self.search.spans if self.search else []
        written = sum((span.end - span.start) * span.statements for span in spans)
        live = sum((span.end - span.start) * span.live for span in spans)
        return max(1 - live / written, 0.0) if written else 0.0

    @staticmethod
    def of(run: Run) -> "Snapshot":
        with reading(run.folder) as store:
            totals, funnel = children.totals(store), store.get("funnel", FunnelRecord)
            winner = _winner(store, totals, funnel)
            found = _ids(funnel.contestants if funnel else [])
            followed = winner.child if winner and winner.child is not None else totals.best
            return Snapshot(
                run.folder.resolve().name,
                stored_config(store),
                store.get("versions", dict[str, str]) or (funnel.versions if funnel else {}),
                totals,
                store.get("references", dict[str, float]) or {},
                winner,
                Search.of(store, totals, found, followed) if totals.proposed else None,
                store.get("selection", Selection),
                store.get("simplifications", dict[str, Simplification]) or {},
                funnel,
                store.get("comparisons", list[Comparison]) or [],
                store.get("sweeps", list[SweepRecord]) or [],
            )


def _winner(store: Store, totals: Totals, funnel: FunnelRecord | None) -> Winner | None:
    """The program that the verdict speaks of, or without one the best on the proxies."""
    if funnel and (ranking := funnel.ranking()):
        best = ranking[0]
        which = best.name if totals.proposed and best.child is None else "best"
        return Winner(best.name, which, funnel.tuned(best), best.child, validated=True)
    if totals.best is None:
        return None
    program = children.child(store, totals.best).program()
    return Winner(f"program {totals.best}", str(totals.best), program, totals.best, validated=False)


def _ids(contestants: Iterable[Contestant]) -> list[int]:
    return [each.child for each in contestants if each.child is not None]


def _sample(store: Store, condition: str) -> list[Dot]:
    """Evenly spaced, back from the last. A partial index answers for either condition."""
    ids = sorted(n for (n,) in store.rows(f"SELECT id FROM children WHERE {condition}"))
    query = "SELECT elapsed, fitness, live FROM children WHERE id = ?"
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
