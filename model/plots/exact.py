"""Figures of Cox and Aalen fits."""

import numpy as np
from matplotlib.figure import Figure

from remscale.data_specs.summaries import AalenSummary, CoxSummary
from remscale.features.arrays import Floats, Values
from remscale.model.plots.style import (
    ACCENT,
    GREY,
    LINE,
    describe_clustering,
    draw_band,
    label,
    panels,
    plain,
    show_dates,
)

_MOST_AALEN_TERMS = 24


def draw_cox(report: CoxSummary, spread: Floats, margin: Floats) -> Figure:
    """Draw a forest plot, from each column's standard deviation within risk sets and its coefficient's margin."""
    coefficients = report.coefficients
    estimate = np.array([row.estimate for row in coefficients.values()], float)
    note = "Each coefficient is scaled by its term's standard deviation within risk sets. "
    note += f"Bars: 95% intervals, {describe_clustering(report)}."
    with panels(1, note=note) as (figure, (axes,)):
        figure.set_size_inches(6.5, 1.5 + 0.24 * len(coefficients))
        place = np.arange(len(coefficients))
        axes.axvline(0, color=GREY, linewidth=0.5)
        axes.errorbar(estimate * spread, place, xerr=margin * spread, fmt="o", color=LINE, markersize=3.5)
        axes.set_yticks(place, [plain(f"{n}  ({b:.3g})", 70) for n, b in zip(coefficients, estimate, strict=True)])
        axes.set_ylim(len(coefficients) - 0.4, -0.6)
        label(axes, "Cox coefficients", "log rate ratio per standard deviation")
    return figure


def draw_aalen(report: AalenSummary, cumulative: dict[str, Values], smoothed: dict[str, Values]) -> Figure:
    """Draw the two tables of an Aalen fit side by side."""
    names = list(report.coefficients)[:_MOST_AALEN_TERMS]
    dated = report.dated
    note = (
        "Cumulative coefficients, and their slopes smoothed with a bandwidth of "
        f"{report.bandwidth:.3g}{' days' if dated else ''}. Bands: pointwise 95%, {describe_clustering(report)}."
    )
    if len(names) < len(report.coefficients):
        note += f" The first {len(names)} of {len(report.coefficients)} terms are shown."
    curves = [(cumulative, "cumulative", LINE), (smoothed, "coefficient", ACCENT)]
    with panels(2 * len(names), columns=2 if len(names) < 4 else 4, note=note) as (figure, grid):
        for place, axes in enumerate(grid):
            name, (table, meaning, colour) = names[place // 2], curves[place % 2]
            rows = table["term"] == name
            x, estimate, lower, upper = (table[key][rows] for key in ("x", "estimate", "lower", "upper"))
            draw_band(axes, x, estimate, lower, upper, colour)
            label(axes, name, "" if dated else "time", meaning)
            if dated:
                show_dates(axes.xaxis)
    return figure
