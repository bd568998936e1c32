"""The store's table of a search's children, and the questions that it answers."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from operator import attrgetter
from typing import Any

from optevo.errors import InputError
from optevo.store.search_records import Assessment, Child, Outcome, Totals
from optevo.store.tables import Store, to_json

_COLUMNS = [each.name for each in fields(Child)]
_KINDS: list[Any] = [str if each.type is Outcome else each.type for each in fields(Child)]
_values = attrgetter(*_COLUMNS)


def append(store: Store, children: Sequence[Child], new_totals: Totals) -> None:
    def row(child: Child) -> list[Any]:
        *head, assessment, source = _values(child)
        return [*head, assessment and to_json(assessment), source]

    store.insert("children", [row(child) for child in children], new_totals)


def totals(store: Store) -> Totals:
    return store.one(Totals) or Totals()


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


def original(store: Store, key: str) -> tuple[int, Assessment] | None:
    """The child that was trained for this fingerprint, unless the machine lost it."""
    query = "SELECT id, assessment FROM children WHERE key = ? AND assessment IS NOT NULL"
    for number, text in store.rows(f"{query} AND outcome != 'failed'", key):
        return number, store.decode(text, Assessment)
    return None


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
