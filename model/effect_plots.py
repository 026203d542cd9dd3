"""Figures of a sampled fit: its effects, and its convergence."""

from dataclasses import astuple, replace
from functools import reduce
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from remscale.data_specs.effects import TIME, Z95
from remscale.features.arrays import Floats
from remscale.model.design import Term
from remscale.model.fitted import SampledFit, Shape
from remscale.model.knots import Axis, short
from remscale.model.plots import ACCENT, GREY, LINE, draw_band, label, panels, plain, show_dates

_EFFECT = "effect on log rate"
_MAX_LINES = 12  # more linear terms than this share one panel
_DENSITY_HEIGHT = 0.14  # of a panel
_DENSITY_BINS = 50
_WIDEST_BAND = 20
_BANDS = {
    "sandwich": "Bands: pointwise 95%, clustered sandwich.",
    "bootstrap": "Bands: pointwise 95%, bootstrap.",
    "gp": "Bands: Gaussian process over five refits, ±2 sd.",
    "none": "",
}


def draw_effects(fit: SampledFit) -> Figure:
    """Give each term a panel."""
    terms = list(fit.design.terms)
    lines = [term for term in fit.design.of("linear") if len(term.axes) == 1 and not term.has_levels]
    lines = lines if len(lines) > _MAX_LINES else []
    terms = [term for term in terms if term not in lines]
    note = ["Effects are centred over the controls, whose density is in grey.", _BANDS[fit.report["bands"]]]
    note += [f"{name} is held to no linear trend, which age carries." for name in fit.report["trendless"]]
    stray = dict.fromkeys(axis.name for term in terms for axis in term.axes if axis.usual)
    note += [f"Stray values of {name} lie beyond its panel." for name in stray]
    with panels(len(terms) + bool(lines), note=" ".join(note)) as (figure, grid):
        for axes, term in zip(grid, terms, strict=False):
            draw = _draw_surface if len(term.axes) == 2 else _draw_levels if term.has_levels else _draw_curve
            draw(axes, *_without_strays(term, fit.shapes[term.label]))
        if lines:
            _draw_slopes(grid[-1], fit, lines)
    return figure


def _without_strays(term: Term, shape: Shape) -> tuple[Term, Shape]:
    """Drop the knots of stray values, which would squeeze all others into a corner."""
    if not any(axis.usual for axis in term.axes):
        return term, shape
    kept = [np.clip(axis.knots, *axis.usual or (None, np.inf)) == axis.knots for axis in term.axes]
    axes = tuple(
        replace(axis, knots=axis.knots[own], places=(axis.places[own] - axis.places[own][0]) / np.ptp(axis.places[own]))
        for axis, own in zip(term.axes, kept, strict=True)
    )
    points = np.r_[reduce(np.logical_and.outer, kept).ravel(), np.ones(int(term.has_missing), bool)]
    return replace(term, axes=axes), Shape(*(values[points] for values in astuple(shape)))


def draw_convergence(fit: SampledFit) -> Figure:
    """Draw how far each pass was from the end, and Adam's loss."""
    trace = np.array(fit.report["convergence"]["log_likelihoods"])
    with panels(1 + bool(len(fit.losses))) as (figure, grid):
        grid[0].plot(np.arange(len(trace)), trace[-1] - trace, "o-", color=LINE, markersize=3)
        grid[0].set_yscale("symlog", linthresh=1)
        grid[0].xaxis.set_major_locator(MaxNLocator(integer=True))
        label(grid[0], "Newton's method", "pass over all events", "log-likelihood still to gain")
        if len(fit.losses):
            grid[1].plot(fit.losses, color=LINE, linewidth=0.8)
            grid[1].axhline(-trace[-1] / fit.report["events_modelled"], color=ACCENT, linewidth=0.8, label="final")
            grid[1].legend()
            label(grid[1], "Adam", "step", "loss per event, in the batch")
    return figure


def scale_axis(axes: Axes, axis: Axis, side: str = "x") -> str:
    """Give one side of a panel the scale and the ticks of an input, and return its label."""
    ruler = getattr(axes, f"{side}axis")
    low, high, centre, width = axis.knots[0], axis.knots[-1], axis.centre, axis.width
    if axis.levels is not None:
        rotation = 60 if side == "x" and sum(map(len, axis.levels)) > 30 else 0
        every = -(-len(axis.levels) // 20)
        names = [plain(level[:24]) for level in axis.levels[::every]]
        ruler.set_ticks(np.arange(len(axis.levels))[::every], names, rotation=rotation)
        return ""
    if axis.name == TIME and axis.unit:
        show_dates(ruler)
        return ""
    ruler.set_major_locator(MaxNLocator(5, integer=bool((axis.knots % 1 == 0).all()), steps=[1, 2, 5, 10]))
    if not width or abs(axis.places - (axis.knots - low) / (high - low)).max() < 0.3:
        return axis.unit
    functions = (lambda x: np.arcsinh((x - centre) / width), lambda u: centre + width * np.sinh(u))
    getattr(axes, f"set_{side}scale")("function", functions=functions)
    ruler.set_ticks(_round_ticks(axis))
    ruler.set_minor_locator(NullLocator())
    ruler.set_major_formatter(FuncFormatter(lambda x, _: short(x)))
    return f"{axis.unit}, log-like scale" if axis.unit else "log-like scale"


def _round_ticks(axis: Axis) -> list[float]:
    """Pick well-spaced round numbers on a stretched scale, the roundest first."""
    low, high = axis.knots[0], axis.knots[-1]
    powers = 10.0 ** np.arange(np.floor(np.log10(max(abs(low), abs(high)))), -13, -1)
    round_numbers = [0.0, *(sign * step * power for step in (1, 3) for power in powers for sign in (1, -1))]
    others = [float(f"{x:.{digits}g}") for digits in (1, 2, 4) for x in axis.knots[::8]]
    whole = (axis.knots % 1 == 0).all()
    ticks: dict[float, float] = {}
    for x in (*round_numbers, *others):
        if len(ticks) >= 3 and x not in round_numbers:
            break
        place = float(np.interp(x, axis.knots, axis.places))
        if low <= x <= high and not (whole and x % 1) and all(abs(place - p) > 0.17 for p in ticks.values()):
            ticks[x] = place
    return sorted(ticks)


def _draw_curve(axes: Axes, term: Term, shape: Shape) -> None:
    (axis,) = term.axes
    x, size = axis.knots, len(axis.knots)
    draw_band(axes, x, shape.estimate[:size], shape.lower[:size], shape.upper[:size])
    _crop_wide_tails(axes, shape)
    if size <= 12:
        axes.plot(x, shape.estimate[:size], "o", color=LINE, markersize=3)
    unit = axis.unit if term.form == "linear" else scale_axis(axes, axis)
    if term.has_missing:
        axes.axhline(
            shape.estimate[-1],
            color=ACCENT,
            linewidth=0.9,
            linestyle="--",
            label=f"missing ({100 * shape.density[-1]:.3g}% of controls)",
        )
        axes.legend(loc="best", handlelength=1.5)
    if size > 1:
        _draw_density(axes, x, shape.density[:size])
        axes.set_xlim(x[0], x[-1])
    label(axes, term.label, unit, _EFFECT)


def _crop_wide_tails(axes: Axes, shape: Shape) -> None:
    """Let a band that says nothing, as where only cases have such values, run off the panel."""
    telling = shape.upper - shape.lower < _WIDEST_BAND
    if telling.any() and not telling.all():
        low, high = shape.lower[telling].min(), shape.upper[telling].max()
        margin = max(0.15 * (high - low), 1)
        axes.set_ylim(low - margin, high + margin)


def _edges(x: Floats) -> Floats:
    return np.r_[x[0], (x[1:] + x[:-1]) / 2, x[-1]]


def _draw_density(axes: Axes, x: Floats, share: Floats) -> None:
    """Draw a histogram in a strip that is added beneath the curve."""
    firsts = np.arange(0, len(x), -(-len(x) // _DENSITY_BINS))
    edges = _edges(x)[np.r_[firsts, len(x)]]
    height = np.add.reduceat(share, firsts) / np.diff(axes.xaxis.get_transform().transform(edges))
    # A point mass would flatten all else, so it is cut off.
    ceiling = min(height.max(), 3 * np.sort(height)[-min(3, len(height))]) or height.max() or 1
    low, high = axes.get_ylim()
    strip: Any = np.minimum(height / ceiling, 1) * _DENSITY_HEIGHT
    axes.fill_between(
        edges,
        np.r_[strip, 0],
        step="post",
        color=GREY,
        alpha=0.45,
        linewidth=0,
        transform=axes.get_xaxis_transform(),
    )
    axes.set_ylim(low - (high - low) * _DENSITY_HEIGHT / (1 - _DENSITY_HEIGHT), high)


def _draw_intervals(axes: Axes, estimate: Floats, lower: Floats, upper: Floats) -> None:
    axes.axhline(0, color=GREY, linewidth=0.5)
    axes.vlines(np.arange(len(estimate)), lower, upper, color=LINE, linewidth=1.2)
    axes.plot(estimate, "o", color=LINE, markersize=3.5 if len(estimate) < 20 else 2)
    axes.set_xlim(-0.6, len(estimate) - 0.4)


def _draw_levels(axes: Axes, term: Term, shape: Shape) -> None:
    (axis,) = term.axes
    _draw_intervals(axes, shape.estimate, shape.lower, shape.upper)
    scale_axis(axes, replace(axis, levels=(*(axis.levels or ()), *["(missing)"] * term.has_missing)))
    label(axes, term.label, "", _EFFECT)


def _draw_slopes(axes: Axes, fit: SampledFit, terms: list[Term]) -> None:
    """Draw many linear terms at once, each as its effect for one standard deviation."""
    rows = [fit.report["coefficients"][term.label] for term in terms]
    slope = np.array([row["estimate"] for row in rows])
    margin = Z95 * np.array([max(row["se"], row["cluster_se"] or 0) for row in rows])
    scale = np.array([fit.report["importance"][term.label] for term in terms]) / np.maximum(abs(slope), 1e-300)
    _draw_intervals(axes, slope * scale, (slope - margin) * scale, (slope + margin) * scale)
    scale_axis(axes, replace(terms[0].axes[0], levels=tuple(term.label for term in terms)))
    axes.tick_params("x", labelsize=5, labelrotation=90)
    label(axes, "Linear terms", "", "effect of one sd")


def _draw_surface(axes: Axes, term: Term, shape: Shape) -> None:
    size = int(np.prod(term.shape))
    estimate, lower, upper = (
        array[:size].reshape(term.shape).T for array in (shape.estimate, shape.lower, shape.upper)
    )
    seen = shape.density[:size].reshape(term.shape).T > 0
    limit = max(float(np.abs(estimate[seen]).max(initial=0)), 0.01)
    centres = [
        axis.knots if axis.levels is None else np.arange(len(axis.knots), dtype=np.float64) for axis in term.axes
    ]
    edges = [np.r_[c - 0.5, c[-1] + 0.5] if a.levels else _edges(c) for a, c in zip(term.axes, centres, strict=True)]
    mesh = axes.pcolormesh(*edges, estimate, cmap="RdBu_r", vmin=-limit, vmax=limit, rasterized=True)
    rows, columns = np.nonzero((lower > 0) | (upper < 0))
    axes.plot(centres[0][columns], centres[1][rows], ".", color="black", markersize=0.6, alpha=0.6)
    bar = axes.figure.colorbar(mesh, ax=axes, pad=0.02, aspect=25)
    bar.set_label("dots: band excludes zero", fontsize=7)
    names = []
    for axis, side in zip(term.axes, "xy", strict=True):
        names.append(
            scale_axis(axes, replace(axis, unit=axis.unit if axis.name == TIME else axis.name), side) or axis.name
        )
    axes.set(xlim=edges[0][[0, -1]], ylim=edges[1][[0, -1]])
    label(axes, term.label, *names)
