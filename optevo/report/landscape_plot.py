"""Draws paths over a test function's contours, as a figure or as the bytes of a file."""

from collections.abc import Iterable
from io import BytesIO
from itertools import cycle, product
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray
from PIL import Image

from optevo.dsl.program import Program
from optevo.errors import InputError
from optevo.report.landscape import Landscape, Surface, Trajectory, descend
from optevo.report.palette import COLOURS

FORMATS = ("png", "svg", "gif")
_GROUND = LinearSegmentedColormap.from_list("ground", ["#FFFFFF", "#D8D8D8"])
_INK = "#222222"
_FRAMES = 50
_LONGEST_NAME = 32

Array = NDArray[Any]


class _NotebookFigure(Figure):
    """A notebook shows a plain figure only once pyplot has been imported."""

    def _repr_png_(self) -> bytes:
        return _saved(self, "png", dpi=110)


def plot(programs: Iterable[Program], function: str = "himmelblau", **options: Any) -> Figure:
    """The figure of the programs' paths. The options are those of `descend`."""
    return _draw(descend(programs, function, **options))[0]


def format_of(suffix: str) -> str:
    if (name := suffix.lower().lstrip(".")) not in FORMATS:
        raise InputError(f"the picture's name must end in .png, .svg or .gif, not {suffix!r}")
    return name


def render(landscape: Landscape, suffix: str) -> bytes:
    """The picture in the format that a file's `suffix` names. A GIF is animated."""
    name = format_of(suffix)
    figure, tracks = _draw(landscape)
    if name == "gif":
        return _animation(figure, tracks, landscape.steps)
    # With no date and no random ids, the same paths give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "optevo"}):
        return _saved(figure, name, dpi=180, metadata={"Date": None})


class _Track:
    """One path's line, and the mark at its head: a dot, or a cross where it diverged."""

    def __init__(self, axes: Axes, path: Trajectory, box: Array, colour: str, dashes: str) -> None:
        self._points = _until_edge(path.points, box) if path.diverged else path.points
        self._diverged = path.diverged
        (self.line,) = axes.plot([], [], dashes, color=colour, linewidth=1.3, alpha=0.9, zorder=3)
        (self.head,) = axes.plot([], [], dashes, color=colour, markeredgecolor="white", zorder=5)
        self.head.set_clip_on(not path.diverged)
        self.show(len(self._points))

    def show(self, step: int) -> None:
        points = self._points[: step + 1]
        crossed = self._diverged and len(points) == len(self._points)
        self.line.set_data(*points.T)
        self.head.set_data(*points[-1:].T)
        self.head.set(marker="X" if crossed else "o", markersize=11 if crossed else 7)


def _draw(landscape: Landscape) -> tuple[Figure, list[_Track]]:
    figure = _NotebookFigure(figsize=(7.4, 4.9), layout="constrained")
    axes = figure.add_subplot()
    box = _view(landscape)
    _contours(axes, landscape.surface, box)
    styles = cycle(product(("-", "-.", ":"), COLOURS))
    tracks = []
    for path in landscape.paths:
        dashes, colour = ("--", _INK) if path.reference else next(styles)
        tracks.append(_Track(axes, path, box, colour, dashes))
    mark: dict[str, Any] = {"color": _INK, "markerfacecolor": "white", "markeredgewidth": 1.0}
    (start,) = axes.plot(*landscape.start, "s", markersize=6, zorder=6, **mark)
    (minima,) = axes.plot(*np.transpose(landscape.surface.minima), "*", markersize=17, **mark)
    labels = [_label(path, box) for path in landscape.paths]
    _legend(axes, [*(each.head for each in tracks), start, minima], [*labels, "start", "minimum"])
    axes.set(xlim=box[:, 0], ylim=box[:, 1], xlabel="$x$", ylabel="$y$")
    axes.set_title(landscape.surface.title, loc="left", fontweight="bold")
    settings = f"{landscape.steps:,} steps, learning rate {landscape.learning_rate:g}"
    axes.set_title(settings, loc="right", fontsize=9, color="#555555")
    axes.tick_params(labelsize=9, length=3)
    return figure, tracks


def _view(landscape: Landscape) -> Array:
    """The lower and upper corners. They make room for the start, but never follow a path."""
    low, high = np.array(landscape.surface.corners, float)
    start = np.array(landscape.start)
    margin = 0.05 * (np.maximum(high, start) - np.minimum(low, start))
    return np.array([np.minimum(low, start - margin), np.maximum(high, start + margin)])


def _contours(axes: Axes, surface: Surface, box: Array) -> None:
    x, y = np.meshgrid(*np.linspace(box[0], box[1], 240).T)
    height = surface.loss(x, y) - surface.loss(*surface.minima[0])
    # On a logarithmic scale both the valley floor and the walls get their share of the lines.
    height = np.log(height + np.quantile(height, 0.01))
    levels = np.linspace(height.min(), height.max(), 17)
    axes.contourf(x, y, height, levels, cmap=_GROUND, zorder=0)
    axes.contour(x, y, height, levels, colors="#8E8E8E", linewidths=0.35, linestyles="-", zorder=1)


def _legend(axes: Axes, handles: list[Line2D], labels: list[str]) -> None:
    legend = axes.legend(
        handles,
        ["-"] * len(labels),
        loc="upper left",
        bbox_to_anchor=(1.02, 1),
        borderaxespad=0,
        frameon=False,
        fontsize=9 if len(labels) <= 12 else 6,
        labelspacing=0.9 if len(labels) <= 12 else 0.3,
    )
    # Set afterwards, since matplotlib reads meaning into a leading underscore and into dollars.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False, usetex=False)


def _label(path: Trajectory, box: Array) -> str:
    name = "".join(filter(str.isprintable, path.name))
    if len(name) > _LONGEST_NAME:
        name = f"…{name[1 - _LONGEST_NAME :]}"
    if path.diverged:
        return f"{name}\ndiverged at step {len(path.points)}"
    where = "" if _inside(path.points[-1:], box).all() else ", out of view"
    return f"{name}\nfinal loss {path.losses[-1]:.2g}{where}"


def _inside(points: Array, box: Array) -> Array:
    return np.asarray(((box[0] <= points) & (points <= box[1])).all(axis=1))


def _until_edge(points: Array, box: Array) -> Array:
    """A path up to where it first leaves the view, so that its wild swings hide nothing."""
    inside = _inside(points, box)
    if inside.all():
        return points
    out = inside.argmin()
    last, step = points[out - 1], points[out] - points[out - 1]
    moving = step != 0
    share = np.min((np.clip(points[out], *box) - last)[moving] / step[moving])
    return np.vstack([points[:out], last + share * step])


def _saved(figure: Figure, name: str, **options: Any) -> bytes:
    figure.savefig(file := BytesIO(), format=name, **options)
    return file.getvalue()


def _animation(figure: Figure, tracks: list[_Track], steps: int) -> bytes:
    canvas: Any = FigureCanvasAgg(figure)
    moving = [*(track.line for track in tracks), *(track.head for track in tracks)]
    for artist in moving:
        artist.set_animated(True)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    frames = []
    for step in np.linspace(0, steps, min(steps, _FRAMES) + 1).round().astype(int):
        canvas.restore_region(background)
        for track in tracks:
            track.show(step)
        for artist in moving:
            figure.draw_artist(artist)
        frames.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    # One palette for all frames, or the background would flicker.
    palette = frames[-1].quantize()
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    milliseconds = [80] * len(rest) + [1500]
    first.save(file := BytesIO(), "GIF", save_all=True, append_images=rest, duration=milliseconds,
               loop=0)  # fmt: skip
    return file.getvalue()
