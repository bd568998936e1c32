"""From matplotlib to SVG that can stand inside a page."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import wraps
from io import StringIO
from itertools import cycle, product
from typing import Any, Concatenate, NamedTuple, ParamSpec

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.mathtext import MathTextParser
from matplotlib.ticker import MaxNLocator

from optevo.configs.schema import BASELINE
from optevo.dsl.algebra.formula import latex_lines
from optevo.dsl.program import Program
from optevo.report.palette import COLOURS

P = ParamSpec("P")

BLUE, ORANGE, GREEN, PINK, YELLOW, SKY = COLOURS
INK, GREY, PALE = "#1f2328", "#6e7781", "#c9ced4"
HALF, THIRD = (4.9, 2.95), (3.3, 2.5)
"""Inches, for a chart of which two or three share a row."""

DASHED: dict[str, Any] = {"color": INK, "linewidth": 0.7, "dashes": (4, 3)}
"""For a baseline."""

_MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆"}
_LONGEST_LABEL = 18
_LONGEST_FORMULA = 4000
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "optevo",
    "text.parse_math": False,
    "text.color": INK,
    "font.size": 9,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "lines.linewidth": 1.5,
    "lines.markersize": 4.5,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "legend.handlelength": 1.1,
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 1.0,
    "legend.borderaxespad": 0,
    **{f"{axis}tick.color": GREY for axis in "xy"},
    **{f"{axis}tick.labelsize": 8.5 for axis in "xy"},
    **{f"{axis}tick.major.width": 0.6 for axis in "xy"},
}
_BALLAST = re.compile(r'<defs>\s*<style.*?</defs>|(?<=<g) id="[^"]*"|(?<=\n) +', re.DOTALL)
"""A style rule that would reach the whole page, ids that all figures share, and indentation."""


class Pen(NamedTuple):
    """How one program is drawn. `symbol` is its marker as a character, for a key in the page."""

    colour: str
    marker: str
    symbol: str


def pens(names: Iterable[str]) -> dict[str, Pen]:
    """AdamW is always black."""
    shifts = cycle(product(range(len(_MARKERS)), range(len(COLOURS))))
    markers, chosen = list(_MARKERS), {}
    for name in dict.fromkeys(names):
        if name == BASELINE:
            chosen[name] = Pen(INK, "o", _MARKERS["o"])
        else:
            lap, index = next(shifts)
            marker = markers[(lap + index) % len(markers)]
            chosen[name] = Pen(COLOURS[index], marker, _MARKERS[marker])
    return chosen


def label(name: str) -> str:
    return name if len(name) <= _LONGEST_LABEL else f"…{name[1 - _LONGEST_LABEL :]}"


def percent(share: float, _: object = None) -> str:
    return f"{round(share * 100, 6) + 0.0:g}%".replace("-", "\N{MINUS SIGN}")


def chart(
    size: tuple[float, float],
) -> Callable[[Callable[Concatenate[Axes, P], None]], Callable[P, Markup]]:
    """Turns a function that draws on axes into one that gives SVG."""

    def decorate(draw: Callable[Concatenate[Axes, P], None]) -> Callable[P, Markup]:
        @wraps(draw)
        def drawn(*args: P.args, **kwargs: P.kwargs) -> Markup:
            with _styled():
                figure = Figure(size)
                axes = figure.add_subplot()
                # A layout engine would double the time that a chart takes.
                margins(axes)
                axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
                axes.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
                draw(axes, *args, **kwargs)
                return _svg(figure)

        return drawn

    return decorate


def margins(axes: Axes, left: float = 0.7, right: float = 0.16, top: float = 0.24) -> None:
    """In inches."""
    width, height = (dots / axes.figure.dpi for dots in axes.figure.bbox.size)
    axes.figure.subplots_adjust(left / width, 0.46 / height, 1 - right / width, 1 - top / height)


def key_above(axes: Axes) -> None:
    axes.legend(loc="lower left", bbox_to_anchor=(-0.01, 1), ncols=6)


def formula(program: Program) -> Markup | None:
    """The program as maths, unless it is too long or too deeply nested to typeset."""
    lines = [f"${line}$".replace(r"\frac", r"\dfrac") for line in latex_lines(program)]
    try:
        return _typeset(lines) if sum(map(len, lines)) <= _LONGEST_FORMULA else None
    except RecursionError:
        return None


def _typeset(lines: list[str]) -> Markup:
    """As outlines, so that the reader needs no font."""
    font = FontProperties(size=12, math_fontfamily="cm")
    with _styled({"svg.fonttype": "path", "text.parse_math": True}):
        boxes = [MathTextParser("path").parse(line, 72, font) for line in lines]
        width, gap = max(box.width for box in boxes) + 4, 9
        height = sum(box.height + gap for box in boxes)
        figure = Figure((width / 72, height / 72), dpi=72)
        top = height - gap / 2
        for line, box in zip(lines, boxes, strict=True):
            figure.text(1 / width, (top - box.height + box.depth) / height, line, font=font)
            top -= box.height + gap
        return _svg(figure)


@contextmanager
def _styled(*more: dict[str, object]) -> Iterator[None]:
    """The same whatever the user's own matplotlib settings."""
    with matplotlib.style.context(["default", _STYLE, *more]), warnings.catch_warnings():
        # The browser sets the text, in fonts that may well have the glyph.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def _svg(figure: Figure) -> Markup:
    """Matplotlib escapes the text in it."""
    text = StringIO()
    blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(text, format="svg", metadata=blank, transparent=True)
    return Markup("<svg" + _BALLAST.sub("", text.getvalue().partition("<svg")[2]))
