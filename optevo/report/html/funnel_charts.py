"""The charts of funnels, comparisons and sweeps."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from optevo.report.html import drawing
from optevo.report.html.drawing import DASHED, GREY, HALF, INK, THIRD, Pen, chart
from optevo.report.trends import Trend
from optevo.store.funnel_records import FunnelRecord, RungRecord, Standing
from optevo.store.study_records import Comparison, Point, SweepRecord
from optevo.training.verdict import SpeedUp

Pens = Mapping[str, Pen]

_SPEEDUP = "speed-up in steps over tuned AdamW"
_LOSS = "validation loss"
_VERDICTS = {"better": drawing.GREEN, "undecided": GREY, "worse": drawing.ORANGE}
_WORST_SHADE = 0.25
"""A sensitivity map is palest from this far above its lowest loss."""


@chart(HALF)
def speedups(axes: Axes, funnel: FunnelRecord, pens: Pens, in_time: bool = False) -> None:
    lines = {
        name: [
            (each.time_speedup if in_time else each.speedup) if each and _trains(each) else None
            for each in (rung.standing(name) for rung in funnel.rungs)
        ]
        for name in (each.name for each in funnel.entrants[1:])
    }
    _speedup_lines(axes, [f"{rung.scale:,}x" for rung in funnel.rungs], lines, pens)
    axes.set(xlabel="rung", ylabel=f"speed-up in {'wall time' if in_time else 'steps'}")


@chart(THIRD)
def trend(axes: Axes, shown: Trend, pens: Pens, in_time: bool = False) -> None:
    lines = {
        name: [(s.time_speedup if in_time else s.speedup) if s else None for s in scores]
        for name, scores in shown.scores.items()
    }
    _speedup_lines(axes, shown.labels, lines, pens)
    axes.set(xlabel=shown.axis, ylabel=f"speed-up in {'wall time' if in_time else 'steps'}")


@chart(THIRD)
def curves(axes: Axes, rung: RungRecord, task: str, pens: Pens) -> None:
    """The mean over the seeds that finished, in a band from the lowest to the highest."""
    scores = [(s.name, each) for s in rung.standings for each in s.scores if each.task == task]
    for name, score in scores:
        if done := [each.curve for each in score.results if each.status == "ok" and each.curve]:
            steps, losses = np.array(done).transpose(2, 0, 1)
            colour, marker, _ = pens[name]
            axes.fill_between(steps[0], losses.min(0), losses.max(0), fc=colour, alpha=0.13)
            axes.plot(steps[0], losses.mean(0), color=colour, marker=marker, ms=3, lw=1.2)
    drawing.margins(axes, top=0.08)
    axes.set(xlabel="step", ylabel=_LOSS)


@chart(HALF)
def ranking(axes: Axes, comparison: Comparison) -> None:
    standings = comparison.standings
    axes.figure.set_size_inches(HALF[0], 0.7 + 0.22 * len(standings))  # type: ignore[union-attr]
    for row, each in enumerate(standings):
        colour = _VERDICTS[each.effect.verdict]
        low, factor, high = _span(each.speedup if _trains(each) else None)
        axes.plot([low, high], [row, row], color=colour)
        axes.plot(factor, row, "o", color=colour)
        if not _trains(each):
            axes.plot(0, row, "x", color=colour, ms=6, mew=1.5, clip_on=False)
    axes.axvline(1, **DASHED)
    names = [drawing.label(each.name) for each in standings]
    axes.set_yticks(range(len(names)), names, color=INK)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set(
        xlabel=_SPEEDUP,
        xlim=(0, _reach([each.speedup for each in standings])),
        ylim=(len(names) - 0.4, -0.6),
    )
    drawing.margins(axes, left=0.2 + 0.075 * max(map(len, names)), top=0.08)


@chart(HALF)
def batch_sizes(axes: Axes, sweep: SweepRecord, pens: Pens) -> None:
    sizes = sorted({point.batch_size for point in sweep.points})
    axes.set_xscale("log")
    for name, (colour, marker, _) in pens.items():
        if line := [point for point in sweep.points if point.program == name]:
            places = [point.batch_size for point in line]
            losses = np.ma.masked_invalid([point.losses for point in line]).filled(math.nan)
            axes.fill_between(places, losses.min(1), losses.max(1), fc=colour, alpha=0.13)
            axes.plot(places, losses.mean(1), color=colour, marker=marker)
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes], rotation=25 * (len(sizes) > 7))
    axes.xaxis.set_minor_locator(NullLocator())
    drawing.margins(axes, top=0.08)
    axes.set(xlabel="batch size", ylabel=f"tuned {_LOSS}", xlim=(sizes[0] / 1.4, sizes[-1] * 1.4))


@chart(HALF)
def sensitivity(axes: Axes, sweep: SweepRecord, name: str) -> None:
    """Shaded alike for every program, by how far a loss is above that program's lowest."""
    cells: dict[tuple[int, int], Point] = {
        point.cell: point for point in sweep.points if point.program == name and point.cell
    }
    columns, rows = (n + 1 for n in max(cells))
    losses = np.array([[fmean(cells[i, j].losses) for i in range(columns)] for j in range(rows)])
    lowest = losses.min() if np.isfinite(losses.min()) else 0.0
    excess = np.minimum((losses - lowest) / (abs(lowest) or 1) / _WORST_SHADE, 1)
    axes.pcolormesh(excess, cmap="Blues_r", vmin=-0.15, vmax=1.05, edgecolor="white", lw=0.5)
    for (j, i), loss in np.ndenumerate(losses):
        text = f"{loss:#.3g}" if math.isfinite(loss) else "\N{MULTIPLICATION SIGN}"
        colour, weight = "white" if excess[j, i] < 0.3 else INK, 700 if loss == lowest else 400
        axes.text(i + 0.5, j + 0.5, text, ha="center", va="center", c=colour, weight=weight, size=8)
    decays = [f"{cells[columns // 2, j].weight_decay:.2g}" for j in range(rows)]
    axes.set_xticks(np.arange(columns) + 0.5, [f"{cells[i, 0].lr:.2g}" for i in range(columns)])
    axes.set_yticks(np.arange(rows) + 0.5, decays)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    drawing.margins(axes, left=0.76, top=0.08)
    axes.set(xlabel="learning rate", ylabel="weight decay")


def _speedup_lines(
    axes: Axes, labels: Sequence[str], lines: Mapping[str, Sequence[SpeedUp | None]], pens: Pens
) -> None:
    """Each is set a little aside, so that no interval hides another."""
    for index, (name, line) in enumerate(lines.items()):
        shift = (index - (len(lines) - 1) / 2) * min(0.07, 0.6 / len(lines))
        (colour, marker, _), places = pens[name], [n + shift for n in range(len(line))]
        axes.plot(places, [_span(each)[1] for each in line], c=colour, marker=marker, lw=0.9)
        for place, each in zip(places, line, strict=True):
            axes.plot([place] * 2, _span(each)[::2], "_-", color=colour, lw=1.1, ms=6)
            if each and each.bound:
                at = place, each.factor
                axes.annotate(each.bound, at, (5, 0), textcoords="offset points", va="center")
    axes.axhline(1, **DASHED)
    axes.set_xticks(range(len(labels)), labels)
    axes.yaxis.set_major_formatter("{x:g}x")
    axes.set(xlim=(-0.5, len(labels) - 0.5), ylim=(0, _reach([*chain(*lines.values())])))
    drawing.margins(axes, top=0.08)


def _trains(standing: Standing) -> bool:
    return all(math.isfinite(score.loss) for score in standing.scores)


def _span(found: SpeedUp | None) -> tuple[float, float, float]:
    """A speed-up between the ends of its interval, or nothing that would be drawn."""
    if not found:
        return math.nan, math.nan, math.nan
    return found.low or found.factor, found.factor, found.high or found.factor


def _reach(found: Sequence[SpeedUp | None]) -> float:
    """Room for every speed-up. A very wide interval runs off the chart."""
    return 1.1 * max(
        [1, *(min(each.high or each.factor, 1.5 * each.factor) for each in found if each)]
    )
