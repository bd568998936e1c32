"""The store's record of a search: every child, and the running totals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from optevo.dsl.parsing.parser import parse
from optevo.dsl.program import Program
from optevo.errors import InputError
from optevo.store.database import Store, to_json

Outcome = Literal["cached", "ok", "stopped", "rejected", "diverged", "failed"]
"""Each child has exactly one.

`cached`: equivalent to an earlier child. `ok`: trained to the end. `stopped`: fell at a hurdle.
`rejected`: failed the probe. `diverged`: blew up. `failed`: kept killing or hanging its worker.
"""


@dataclass(frozen=True)
class Assessment:
    """What training a child showed.

    Attributes:
        lr: Its learning rate, which matching its scale to its parent's may have changed.
        gains: Over tuned AdamW, in each run that it finished, in units of fitness.
        distance: How far the probe's first updates moved the weights.
        fall: How far they lowered the loss.
        rates: For each task, the factor on `lr` that tuning found for it or for an ancestor.
    """

    outcome: Outcome
    lr: float
    fitness: float | None = None
    gains: tuple[float, ...] = ()
    distance: float | None = None
    fall: float | None = None
    rates: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Child:
    """One proposal of a search. The first ones, which have no parent, are the warm start.

    Attributes:
        same_as: The earlier child whose result a `cached` one took.
        key: The fingerprint as proposed, by which the cache knows it.
        fingerprint: That of `source`, whose learning rate may have been matched since.
        statements: All of them, of which `live` reach the update.
        state: Numbers of state for each weight of the first proxy.
        champion: Whether it was the best so far.
        elapsed: Seconds of evolution until it was stored. Nothing else depends on the clock.
    """

    id: int
    parent: int | None
    mutation: str
    outcome: Outcome
    same_as: int | None
    key: str
    fingerprint: str
    fitness: float | None
    statements: int
    live: int
    state: float
    champion: bool
    elapsed: float
    assessment: Assessment | None
    source: str

    def program(self, name: str | None = None) -> Program:
        return parse(self.source, name or f"#{self.id}")


@dataclass
class Totals:
    """Stored with each batch of children, so that a run's status costs nothing to read."""

    outcomes: dict[str, int] = field(default_factory=dict)
    elapsed: float = 0.0
    best: int | None = None
    best_fitness: float | None = None

    @property
    def proposed(self) -> int:
        return sum(self.outcomes.values())

    @property
    def cached(self) -> int:
        return self.outcomes.get("cached", 0)

    @property
    def trained(self) -> int:
        return self.proposed - self.cached

    def count(self, child: Child) -> None:
        self.outcomes[child.outcome] = self.outcomes.get(child.outcome, 0) + 1
        self.elapsed = child.elapsed
        if child.champion:
            self.best, self.best_fitness = child.id, child.fitness


_COLUMNS = [each.name for each in fields(Child)]
_KINDS: list[Any] = [str if each.type is Outcome else each.type for each in fields(Child)]


def append(store: Store, children: Sequence[Child], new_totals: Totals) -> None:
    def row(child: Child) -> list[Any]:
        *head, assessment, source = (getattr(child, column) for column in _COLUMNS)
        return [*head, assessment and to_json(assessment), source]

    store.insert("children", [row(child) for child in children], totals=new_totals)


def totals(store: Store) -> Totals:
    return store.get("totals", Totals) or Totals()


def select(store: Store, clauses: str = "ORDER BY id", *parameters: Any) -> Iterator[Child]:
    """Children by SQL clauses, which must be the program's own text and never a user's."""
    query = f"SELECT {', '.join(_COLUMNS)} FROM children {clauses}"
    for *head, champion, elapsed, assessment, source in store.rows(query, *parameters):
        rest = bool(champion), elapsed, assessment and store.decode(assessment, Assessment), source
        values: list[Any] = [*head, *rest]
        if not all(map(isinstance, values, _KINDS)):  # SQLite lets a column hold anything.
            raise store.damaged(f"child {values[0]} is unreadable")
        yield Child(*values)


def child(store: Store, number: int) -> Child:
    found = next(select(store, "WHERE id = ?", min(number, 2**62)), None)
    if not found:
        proposed = totals(store).proposed
        held = f"its ids run from 0 to {proposed - 1}" if proposed else "it has none"
        raise InputError(f"{store.folder} has no program {number}; {held}")
    return found


def top(store: Store, count: int) -> list[Child]:
    """The archive: the best distinct programs, whether or not they are still in the population."""
    best: dict[str, Child] = {}
    for each in select(store, "WHERE outcome = 'ok' ORDER BY fitness DESC, id"):
        if len(best) >= count:
            break
        best.setdefault(each.fingerprint, each)
    return list(best.values())


def champions(store: Store) -> list[Child]:
    return list(select(store, "WHERE champion ORDER BY id"))


def lineage(store: Store, number: int) -> list[Child]:
    """From the warm start down to child `number`."""
    line = [child(store, number)]
    while (parent := line[-1].parent) is not None and parent < line[-1].id:
        line.append(child(store, parent))
    return line[::-1]


def pareto_front(store: Store) -> list[Child]:
    """The programs that no other matches in fitness, length and state memory at once."""
    query = "SELECT max(fitness), live, state, id FROM children NOT INDEXED WHERE outcome = 'ok'"
    front: list[tuple[int, float, int]] = []
    for _, live, state, number in store.rows(f"{query} GROUP BY 2, 3 ORDER BY 1 DESC, 2, 3"):
        if not any(shorter <= live and smaller <= state for shorter, smaller, _ in front):
            front.append((live, state, number))
    return [child(store, number) for *_, number in front]
