"""The style and the grid of panels that all figures share. Nothing here touches pyplot or global state."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil
from textwrap import fill
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import TABLEAU_COLORS
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from remscale.data_specs.summaries import FitSummary

LINE = "#1b4f8a"
ACCENT = "#c4501b"
GREY = "#8a8f98"
COLOURS = (LINE, ACCENT, "#2a8a62", "#8a4f9e", "#b8930f", "#3aa0c4", GREY)

_PANEL_INCHES = (3.0, 2.4)
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.labelsize": 8.5,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "lines.linewidth": 1.4,
    "legend.frameon": False,
    "legend.fontsize": 8,
}


def colour_of(number: int) -> str:
    """Give each of up to 17 lines a colour of its own."""
    return (*COLOURS, *TABLEAU_COLORS)[number]


def plain(text: str, width: int = 40) -> str:
    """Wrap a user's text, and keep Matplotlib from reading it as mathematics.

    >>> print(plain("cost in $"))
    cost in \\$
    """
    return fill(text, width).replace("$", r"\$")


@contextmanager
def panels(count: int, *, columns: int | None = None, note: str = "") -> Iterator[tuple[Figure, list[Axes]]]:
    """Give a figure of ``count`` panels, to be drawn inside the block. Pass users' text through ``plain``."""
    columns = columns or (count if count <= 3 else 2 if count == 4 else 3 if count in (5, 6, 9) else 4)
    rows = ceil(count / columns)
    width = _PANEL_INCHES[0] * columns if count > 1 else 4.6
    height = _PANEL_INCHES[1] * rows if count > 1 else 3.2
    caption = plain(note, int(width * 17))
    with rc_context(_STYLE):
        figure = Figure((width, height + 0.14 * len(caption.splitlines())), dpi=150, layout="constrained")
        if caption:
            figure.supxlabel(caption, fontsize=7.5, color="#444444", x=0.01, ha="left")
        yield figure, [figure.add_subplot(rows, columns, panel + 1) for panel in range(count)]


def label(axes: Axes, title: str, x: str = "", y: str = "") -> None:
    """Title a panel and its two axes."""
    axes.set_title(plain(title), loc="left")
    axes.set_xlabel(plain(x))
    axes.set_ylabel(plain(y))


def draw_band(axes: Axes, x: Any, estimate: Any, lower: Any, upper: Any, colour: str = LINE) -> None:
    """Draw a curve in its band, over a line at zero."""
    axes.axhline(0, color=GREY, linewidth=0.5, zorder=1)
    axes.fill_between(x, lower, upper, color=colour, alpha=0.22, linewidth=0)
    axes.plot(x, estimate, color=colour)


def show_dates(ruler: Axis) -> None:
    """Label an axis of days since 1970 with dates."""
    locator = AutoDateLocator(minticks=2, maxticks=5)
    ruler.set_major_locator(locator)
    ruler.set_major_formatter(ConciseDateFormatter(locator))


def describe_clustering(report: FitSummary) -> str:
    """Say what a figure's intervals allow for."""
    if report.clustered_by in ("none", "event"):
        return "with events taken as independent"
    return plain(f"clustered by {report.clustered_by}", 200)
