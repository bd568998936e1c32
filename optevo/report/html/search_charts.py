"""The charts of a search."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from optevo.configs.schema import BASELINE
from optevo.report.html import drawing
from optevo.report.html.drawing import (
    BLUE,
    DASHED,
    GREY,
    HALF,
    INK,
    ORANGE,
    PALE,
    SKY,
    YELLOW,
    chart,
)
from optevo.report.snapshot import Search, Span
from optevo.store.search_records import Selection, Totals

_OUTCOMES = {
    "cached": BLUE,
    "ok": drawing.GREEN,
    "stopped": YELLOW,
    "rejected": PALE,
    "diverged": ORANGE,
    "failed": INK,
}
_FITNESS = "fitness on the proxies"


@chart(HALF)
def fitness(axes: Axes, search: Search, totals: Totals, references: Mapping[str, float]) -> None:
    units = (("hours", 3600), ("minutes", 60), ("seconds", 1))
    unit, seconds = next((each for each in units if totals.elapsed > 2 * each[1]), units[-1])
    cloud = [dot.elapsed / seconds for dot in search.dots], [dot.fitness for dot in search.dots]
    axes.plot(*cloud, "o", ms=2.6, mew=0, color=SKY, alpha=0.7, label="a program")
    times = [dot.elapsed / seconds for dot in search.records] + [totals.elapsed / seconds]
    best = [dot.fitness for dot in (*search.records, search.records[-1])]
    axes.step(times, best, where="post", color=BLUE, linewidth=1.8, label="the leader")
    levels = {BASELINE: 0.0} | {name: x for name, x in references.items() if math.isfinite(x)}
    low, high = _fitness_range(axes, [*best, *levels.values()])
    written = -math.inf
    for name, level in sorted(levels.items(), key=lambda each: each[1]):
        axes.axhline(level, **DASHED)
        written = max(level, written + 0.06 * (high - low))
        place = axes.get_yaxis_transform()
        axes.text(1.015, written, drawing.label(name), va="center", size=8.5, transform=place)
    drawing.margins(axes, right=0.2 + 0.07 * max(len(drawing.label(name)) for name in levels))
    axes.set(xlabel=f"{unit} of evolution", ylabel=_FITNESS, xlim=(0, times[-1] or 1))
    drawing.key_above(axes)


@chart(HALF)
def outcomes(axes: Axes, spans: Sequence[Span]) -> None:
    floor = np.zeros(len(spans))
    for name, colour in _OUTCOMES.items():
        if any(shares := [span.shares[name] for span in spans]):
            top = floor + shares
            axes.stairs(
                top, _edges(spans), baseline=floor, fill=True, fc=colour, alpha=0.75, label=name
            )
            floor = top
    axes.yaxis.set_major_formatter(drawing.percent)
    axes.set(ylabel="share of proposals", ylim=(0, 1))
    _by_proposals(axes, spans)


@chart(HALF)
def statements(axes: Axes, spans: Sequence[Span]) -> None:
    live, written = [span.live for span in spans], [span.statements for span in spans]
    axes.stairs(live, _edges(spans), fill=True, fc=BLUE, alpha=0.75, label="live")
    axes.stairs(
        written, _edges(spans), baseline=live, fill=True, fc=YELLOW, alpha=0.75, label="redundant"
    )
    axes.set(ylabel="mean statements", ylim=(0, 1.1 * max(*written, 1)))
    _by_proposals(axes, spans)


@chart(HALF)
def overfitting(axes: Axes, selection: Selection) -> None:
    def points(ids: set[int | None]) -> tuple[list[float], list[float]]:
        chosen = [each for each in selection.transfers if each.child in ids]
        return [each.fitness for each in chosen], [each.gain for each in chosen]

    champions: set[int | None] = {each.child for each in selection.transfers if each.champion}
    finalists = {each.child for each in selection.finalists}
    axes.axhline(0, **DASHED)
    axes.plot(*points(champions), "o-", color=BLUE, label="champions, in order")
    if others := {each.child for each in selection.transfers if each.child not in champions}:
        axes.plot(*points({*others}), "s", color=GREY, label="runners-up")
    if finalists:
        axes.plot(*points(finalists), "o", ms=10, mfc="none", mec=ORANGE, label="finalists")
    if peak := selection.parted_at:
        axes.axvline(peak.fitness, color=GREY, linewidth=0.7, dashes=(1, 2))
    axes.margins(0.05, 0.1)
    if selection.of_loss:
        axes.yaxis.set_major_formatter(drawing.percent)
    axes.set(xlabel=_FITNESS, ylabel="gain on the larger tasks")
    drawing.key_above(axes)


@chart(HALF)
def pareto(axes: Axes, search: Search) -> None:
    """A line for each amount of state, to the nearest whole copy of the weights."""
    axes.axhline(0, **DASHED)
    groups = {f"{n}x state": n for n in sorted({round(each.state) for each in search.front})}
    for name, pen in drawing.pens(groups).items():
        group = [each for each in search.front if round(each.state) == groups[name]]
        line = zip(*sorted((each.cost, each.gain) for each in group), strict=True)
        axes.step(*line, where="post", color=pen.colour, marker=pen.marker, lw=1.1, label=name)
    scores = [each.gain or 0.0 for each in search.front]
    # A very cheap program is on the front however badly it trains, and would flatten the rest.
    _fitness_range(axes, [0.0, *(x for x in scores if x > max(scores) - 2)])
    axes.set(xlabel="a step's modelled time over AdamW's", ylabel="gain in steps")
    drawing.key_above(axes)


def _fitness_range(axes: Axes, levels: Sequence[float]) -> tuple[float, float]:
    """Room for `levels`, and some below for the programs that fell short."""
    span = max(max(levels) - min(levels), 0.1)
    return axes.set_ylim(min(levels) - 0.25 * span, max(levels) + 0.08 * span)


def _edges(spans: Sequence[Span]) -> list[int]:
    return [0, *(span.end for span in spans)]


def _by_proposals(axes: Axes, spans: Sequence[Span]) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set(xlabel="programs proposed", xlim=(0, spans[-1].end))
    drawing.key_above(axes)
