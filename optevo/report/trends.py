"""A funnel's scores on tasks that differ in one way only: length, batch or width."""

from typing import NamedTuple

from optevo.proxy_tasks.catalog import VARIANTS, VARIED, VARIED_BY
from optevo.report.tables import Table
from optevo.store.funnel_records import FunnelRecord, Score


class Trend(NamedTuple):
    """`scores` has each contestant's at each of `labels`, or None where it did not run."""

    task: str
    axis: str
    labels: list[str]
    scores: dict[str, list[Score | None]]


def trends(funnel: FunnelRecord) -> list[Trend]:
    """For the variants of a built-in task, and for any task that a rung has stretched."""
    rows = [(each.name, s) for rung in funnel.rungs for each in rung.standings for s in each.scores]
    scores = {(name, score.task, score.steps): score for name, score in rows}
    lengths = {s.task: sorted({n for _, task, n in scores if task == s.task}) for _, s in rows}

    def trend(task: str, axis: str, points: dict[str, tuple[str, int]]) -> Trend:
        names = (each.name for each in funnel.entrants[1:])
        lines = {name: [scores.get((name, *at)) for at in points.values()] for name in names}
        return Trend(task, axis, list(points), {k: v for k, v in lines.items() if any(v)})

    varied = [
        trend(
            VARIED,
            axis,
            {"1x": (VARIED, lengths[VARIED][0]), f"{VARIED_BY[axis]:g}x": (task, lengths[task][0])},
        )
        for task, axis in VARIANTS.items()
        if task in lengths and VARIED in lengths
    ]
    stretched = [
        trend(task, "steps", {f"{steps:,}": (task, steps) for steps in each})
        for task, each in lengths.items()
        if len(each) > 1
    ]
    return varied + stretched


def trend_tables(funnel: FunnelRecord) -> list[Table]:
    def cell(score: Score | None) -> str:
        found = (score.speedup, score.time_speedup) if score else ()
        return " / ".join(f"{each.bound}{each.factor:.2f}x" for each in found if each) or "-"

    return [
        Table(
            f"Speed-up against {each.axis} on {each.task}, in steps / wall time",
            ("program", *each.labels),
            [(name, *map(cell, scores)) for name, scores in each.scores.items()],
        )
        for each in trends(funnel)
    ]
