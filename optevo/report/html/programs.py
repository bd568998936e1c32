"""Tables of a search's programs, whose rows open to show a diff and a lineage."""

from collections.abc import Sequence
from typing import NamedTuple

from optevo.dsl.algebra.difference import Line, difference
from optevo.report import tables
from optevo.report.snapshot import ANCESTORS, Search, Snapshot
from optevo.report.tables import Table
from optevo.store.search_records import Child


class Detail(NamedTuple):
    """`lines` is the child's source merged with its parent's. `line` ends with the child."""

    child: Child
    lines: Sequence[Line]
    line: list[Child]


def detail(child: Child, search: Search) -> Detail:
    line = [child]
    while len(line) <= ANCESTORS and (parent := line[0].parent) in search.known:
        line.insert(0, search.known[parent])
    before = line[-2:][0]
    return Detail(child, difference(before.program(), child.program()).lines, line)


def front_table(search: Search) -> Table:
    top = tables.top_table(search.front)
    return Table("", top.header[:5], [row[:5] for row in top.rows])


def programs_table(run: Snapshot, search: Search) -> Table:
    top = tables.top_table(search.listed)
    names = {each.child: each.name for each in run.funnel.entrants} if run.funnel else {}
    rows, front = [], {each.id for each in search.front}
    for child, row in zip(search.listed, top.rows, strict=True):
        notes = ["finalist"] * (child.id in names) + ["Pareto front"] * (child.id in front)
        parent = tables.number(child.parent, "d")
        rows.append((*row[:-1], parent, ", ".join(notes)))
    return Table("", (*top.header[:-1], "parent", "note"), rows, top.note)
