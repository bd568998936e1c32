"""The store's table of a search's children, and the questions that it answers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from heapq import merge
from itertools import chain
from operator import attrgetter
from typing import Any

from optevo.errors import InputError
from optevo.store.search_records import BORROWED, Assessment, Child, Leader, Outcome, Race, Totals
from optevo.store.tables import Store, to_json

_COLUMNS = [each.name for each in fields(Child)]
_KINDS: list[Any] = [str if each.type is Outcome else each.type for each in fields(Child)]
_values = attrgetter(*_COLUMNS)


def append(store: Store, children: Sequence[Child], new_totals: Totals) -> None:
    def row(child: Child) -> list[Any]:
        *head, assessment, source = _values(child)
        return [*head, assessment and to_json(assessment), source]

    store.insert("children", [row(child) for child in children], new_totals)


def add_race(store: Store, race: Race, new_totals: Totals) -> None:
    """In place of any that closed the search before."""
    store.rows("DELETE FROM races WHERE json LIKE '%\"closing\":true%'")
    store.insert("races", [(race.proposed, to_json(race))], new_totals)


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
    """The best distinct programs: those of the last race in its order, and then the others.

    A child that has raced has its latest rating as its fitness.
    """
    races = store.all(Race)
    raced, last = _raced(store, races), [e.child for race in races[-1:] for e in race.leaders]
    rated = sorted(raced.values(), key=_fittest_first)
    unraced = select(store, "WHERE outcome = 'ok' ORDER BY fitness DESC, id")
    rest = merge(rated, (each for each in unraced if each.id not in raced), key=_fittest_first)
    best: dict[str, Child] = {}
    for each in chain(map(raced.__getitem__, last), rest):
        if len(best) >= count:
            break
        if each.fitness is not None:
            best.setdefault(each.fingerprint, each)
    return list(best.values())


def champions(store: Store) -> list[Child]:
    """Each that led in its time: the first child and those that won a race, if there was one."""
    if not (races := store.all(Race)):
        return list(select(store, "WHERE champion ORDER BY id"))
    raced = _raced(store, races)
    winners = [raced[race.leaders[0].child] for race in races if race.leaders[0].races]
    latest = {each.id: each for each in reversed(winners) if each.id}
    return [raced.get(0) or child(store, 0), *reversed(latest.values())]


def lineage(store: Store, number: int) -> list[Child]:
    """From the warm start down to child `number`."""
    line = [child(store, number)]
    while (parent := line[-1].parent) is not None and parent < line[-1].id:
        line.append(child(store, parent))
    return line[::-1]


def parts(store: Store, number: int) -> list[str]:
    """The programs from which a child or an ancestor borrowed, in order."""
    names = (each.mutation for each in lineage(store, number))
    return list(dict.fromkeys(x.removeprefix(BORROWED) for x in names if x.startswith(BORROWED)))


def pareto_front(store: Store) -> list[Child]:
    """The programs that no other matches in gain, cost and state at once, by falling gain."""
    raced = _raced(store, store.all(Race))
    gain, cost = (f"json_extract(assessment, '$.{name}')" for name in ("gain", "cost"))
    query = f"""SELECT id, max(coalesce({gain}, fitness)) FROM children NOT INDEXED
        WHERE outcome = 'ok' AND id NOT IN (SELECT value FROM json_each(?))
        GROUP BY round({cost}, 2), round(state, 2)"""
    others = [child(store, number) for number, _ in store.rows(query, to_json(list(raced)))]
    entries = (each for each in (*raced.values(), *others) if each.fitness is not None)
    rows = [(-(e.gain or e.fitness or 0), e.cost or 1, e.state, e.id, e) for e in entries]
    front: list[tuple[float, Child]] = []
    for _, time, state, _, each in sorted(rows):
        if not any(quicker < time + 0.01 and e.state < state + 0.01 for quicker, e in front):
            front.append((time, each))
    return [each for _, each in front]


def _raced(store: Store, races: Sequence[Race]) -> dict[int, Child]:
    """By id, with the fitness and the gain that the races showed in place of its own."""

    def rated(leader: Leader) -> Child:
        seen, rating = leader.assessment, leader.rating
        gain = None if rating is None else (seen.gain or 0) + rating - (seen.fitness or 0)
        seen = replace(seen, fitness=rating, gain=gain)
        return replace(child(store, leader.child), fitness=rating, assessment=seen)

    latest = {each.child: each for race in races for each in race.leaders}
    return {number: rated(each) for number, each in latest.items()}


def _fittest_first(each: Child) -> float:
    return math.inf if each.fitness is None else -each.fitness
