"""The charts of funnels, comparisons and sweeps."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from optevo.funnel.record import FunnelRecord, RungRecord, Standing
from optevo.report.html import drawing
from optevo.report.html.drawing import DASHED, GREY, HALF, INK, THIRD, Pen, chart
from optevo.studies.comparison import Comparison
from optevo.studies.sweeps import Point, SweepRecord
from optevo.training.gain import Effect

Pens = Mapping[str, Pen]

_GAIN = "gain over tuned AdamW"
_LOSS = "validation loss"
_VERDICTS = {"better": drawing.GREEN, "undecided": GREY, "worse": drawing.ORANGE}
_WORST_SHADE = 0.25
"""A sensitivity map is palest from this far above its lowest loss."""


@chart(HALF)
def gains(axes: Axes, funnel: FunnelRecord, pens: Pens) -> None:
    low, high = _gain_range([each for rung in funnel.rungs for each in rung.standings])
    for pen, places, standings in _by_rung(axes, funnel, pens):
        means = [max(each.effect.gain, low) if _trains(each) else math.nan for each in standings]
        axes.plot(places, means, color=pen.colour, marker=pen.marker, linewidth=0.9)
        for place, each in zip(places, standings, strict=True):
            if _trains(each):
                axes.plot([place] * 2, _interval(each.effect), "_-", color=pen.colour, lw=1.1, ms=6)
            else:
                axes.plot(place, low, "x", color=pen.colour, ms=6, mew=1.5, clip_on=False)
    axes.axhline(0, **DASHED)
    axes.yaxis.set_major_formatter(drawing.percent)
    axes.set(ylabel=_GAIN, ylim=(low, high))


@chart(HALF)
def speedups(axes: Axes, funnel: FunnelRecord, pens: Pens) -> None:
    for pen, places, standings in _by_rung(axes, funnel, pens):
        factors = [each.speedup.factor if each.speedup else math.nan for each in standings]
        axes.plot(places, factors, color=pen.colour, marker=pen.marker, linewidth=0.9)
        for place, each in zip(places, standings, strict=True):
            if each.speedup and each.speedup.bound:
                sign, at = each.speedup.bound, (place, each.speedup.factor)
                axes.annotate(sign, at, (0, 5), textcoords="offset points", ha="center")
    axes.axhline(1, **DASHED)
    axes.yaxis.set_major_formatter("{x:g}x")
    axes.set(ylabel="speed-up in steps", ylim=(0, 1.1 * max(axes.get_ylim()[1], 1)))


@chart(THIRD)
def curves(axes: Axes, rung: RungRecord, task: str, pens: Pens) -> None:
    """The mean over the seeds that finished, in a band from the lowest to the highest."""
    showings = [(s.name, each) for s in rung.standings for each in s.showings if each.task == task]
    for name, showing in showings:
        if done := [each.curve for each in showing.results if each.status == "ok" and each.curve]:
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
    low, high = _gain_range(standings)
    for row, each in enumerate(standings):
        colour = _VERDICTS[each.effect.verdict]
        if _trains(each):
            axes.plot(_interval(each.effect), [row, row], color=colour)
            axes.plot(each.effect.gain, row, "o", color=colour)
        else:
            axes.plot(low, row, "x", color=colour, ms=6, mew=1.5, clip_on=False)
    axes.axvline(0, **DASHED)
    names = [drawing.label(each.name) for each in standings]
    axes.set_yticks(range(len(names)), names, color=INK)
    axes.xaxis.set_major_formatter(drawing.percent)
    axes.set(xlabel=_GAIN, xlim=(low, high), ylim=(len(names) - 0.4, -0.6))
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


def _by_rung(
    axes: Axes, funnel: FunnelRecord, pens: Pens
) -> Iterator[tuple[Pen, list[float], list[Standing]]]:
    """Each contestant but the gate, set a little aside so that no interval hides another."""
    rungs = funnel.rungs
    axes.set_xticks(range(len(rungs)), [f"{rung.scale:,}x" for rung in rungs])
    axes.set(xlabel="rung", xlim=(-0.5, len(rungs) - 0.5))
    drawing.margins(axes, top=0.08)
    names = [each.name for each in rungs[0].standings[1:]]
    for index, name in enumerate(names):
        shift = (index - (len(names) - 1) / 2) * min(0.07, 0.6 / len(names))
        ran = {n + shift: each for n, rung in enumerate(rungs) if (each := rung.standing(name))}
        yield pens[name], list(ran), list(ran.values())


def _trains(standing: Standing) -> bool:
    return all(math.isfinite(showing.loss) for showing in standing.showings)


def _interval(effect: Effect) -> list[float]:
    return [effect.gain if end is None else end for end in (effect.low, effect.high)]


def _gain_range(standings: Sequence[Standing]) -> tuple[float, float]:
    """All the means. An interval far wider than their spread runs off the chart."""
    effects = [each.effect for each in standings if _trains(each)]
    means = [0.0, *(effect.gain for effect in effects)]
    ends = [0.0, *(end for effect in effects for end in _interval(effect))]
    reach = max(max(means) - min(means), 0.02)
    low, high = max(min(ends), min(means) - reach), min(max(ends), max(means) + reach)
    pad = max(0.08 * (high - low), 0.002)
    return low - pad, high + pad
