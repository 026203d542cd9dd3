"""Figures of a sampled fit: its effects, and its convergence."""

from collections.abc import Mapping
from dataclasses import astuple, replace
from functools import reduce
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from remscale.data_specs.formula import TIME
from remscale.data_specs.summaries import Equality, SampledSummary, quantile_95
from remscale.features.arrays import Floats
from remscale.model.design.effects import BandedEffect, Effect, Linear
from remscale.model.design.knots import short
from remscale.model.design.table import Design
from remscale.model.plots.scales import scale_axis
from remscale.model.plots.style import (
    ACCENT,
    GREY,
    LINE,
    colour_of,
    describe_clustering,
    draw_band,
    label,
    panels,
    plain,
)

_EFFECT = "effect on log rate"
_MAX_LINES = 12  # more linear terms than this share one panel
_DENSITY_HEIGHT = 0.14  # of a panel
_DENSITY_BINS = 50
_WIDEST_BAND = 20  # a wider band runs off its panel
_BANDS = {
    "sandwich": "Bands: pointwise 95%, {}.",
    "bootstrap": "Bands: pointwise 95%, the wider of the bootstrap's and the sandwich's, {}.",
    "gp": "Bands: Gaussian process over five refits, ±2 sd.",
    "none": "",
}


def draw_effects(
    design: Design, banded: Mapping[str, BandedEffect], report: SampledSummary, anchors: Mapping[str, float]
) -> Figure:
    """Give each term a panel."""
    lines = [effect for effect in design.linear if len(effect.axes) == 1 and not effect.has_levels and not effect.group]
    lines = lines if len(lines) > _MAX_LINES else []
    effects = [effect for effect in design.effects if effect not in lines]
    in_panels: list[list[Effect]] = []
    for own in design.by_term().values():
        if own[0] in effects:
            in_panels += [own] if len(own[0].axes) == 1 else [[effect] for effect in own]
    note = [f"{name} is measured from {_spell(design, name, anchor)}." for name, anchor in anchors.items()]
    note += [f"{'Other effects' if anchors else 'Effects'} are centred over the risk sets, whose density is in grey."]
    if design.groups:
        note.append("Groups are centred alike, over the values that all have, and p tests that they are equal.")
    note += [_BANDS[report.bands].format(describe_clustering(report))]
    note += [f"{name} is held to no linear trend, which age carries." for name in report.trendless]
    if not report.convergence.converged:
        note.append(
            "The networks fall short of the attainable likelihood, and any bands are stretched to allow for it."
        )
    stray = dict.fromkeys(axis.name for effect in effects for axis in effect.axes if axis.usual)
    note += [f"Stray values of {name} lie beyond its panel." for name in stray]
    with panels(len(in_panels) + bool(lines), note=" ".join(note)) as (figure, grid):
        for axes, own in zip(grid, in_panels, strict=False):
            shown = [_without_strays(effect, banded[effect.label]) for effect in own]
            if len(own[0].axes) == 2:
                _draw_surface(axes, *shown[0])
            elif own[0].group:
                _draw_groups(axes, shown, (report.equality or {}).get(own[0].term))
            else:
                (_draw_levels if own[0].has_levels else _draw_curve)(axes, *shown[0])
        if lines:
            _draw_slopes(grid[-1], report, lines)
    return figure


def _spell(design: Design, label: str, value: float) -> str:
    (axis,) = next(effect.axes for effect in design.effects if effect.label == label)
    return axis.levels[int(np.searchsorted(axis.knots, value))] if axis.levels else short(value)


def _without_strays(effect: Effect, banded: BandedEffect) -> tuple[Effect, BandedEffect]:
    """Drop the knots of stray values, which would squeeze all others into a corner."""
    if not any(axis.usual for axis in effect.axes):
        return effect, banded
    kept = [np.clip(axis.knots, *axis.usual or (None, np.inf)) == axis.knots for axis in effect.axes]
    axes = tuple(
        replace(axis, knots=axis.knots[own], places=(axis.places[own] - axis.places[own][0]) / np.ptp(axis.places[own]))
        for axis, own in zip(effect.axes, kept, strict=True)
    )
    points = np.r_[reduce(np.logical_and.outer, kept).ravel(), np.ones(int(effect.has_missing), bool)]
    return replace(effect, axes=axes), BandedEffect(*(values[points] for values in astuple(banded)))


def draw_convergence(report: SampledSummary, losses: Floats) -> Figure:
    """Draw how far each of Newton's passes was from the end, and Adam's loss, for whichever was used."""
    trace = np.array(report.convergence.log_likelihoods)
    by_newton, by_adam = report.convergence.solver != "adam", len(losses) > 0
    with panels(by_newton + by_adam) as (figure, grid):
        if by_newton:
            grid[0].plot(np.arange(len(trace)), trace[-1] - trace, "o-", color=LINE, markersize=3)
            grid[0].set_yscale("symlog", linthresh=1)
            grid[0].xaxis.set_major_locator(MaxNLocator(integer=True))
            label(grid[0], "Newton's method", "pass over all events", "log-likelihood still to gain")
        if by_adam:
            grid[-1].plot(losses, color=LINE, linewidth=0.8)
            grid[-1].axhline(-trace[-1] / report.events_modelled, color=ACCENT, linewidth=0.8, label="final")
            grid[-1].legend()
            label(grid[-1], "Adam", "step", "loss per event, in the batch")
    return figure


def _draw_curve(axes: Axes, effect: Effect, banded: BandedEffect) -> None:
    (axis,) = effect.axes
    x, size = axis.knots, len(axis.knots)
    draw_band(axes, x, banded.estimate[:size], banded.lower[:size], banded.upper[:size])
    _crop_wide_tails(axes, banded)
    if size <= 12:
        axes.plot(x, banded.estimate[:size], "o", color=LINE, markersize=3)
    unit = axis.unit if isinstance(effect, Linear) else scale_axis(axes, axis)
    if effect.has_missing:
        axes.axhline(
            banded.estimate[-1],
            color=ACCENT,
            linewidth=0.9,
            linestyle="--",
            label=f"missing ({100 * banded.density[-1]:.3g}% of those at risk)",
        )
        axes.legend(loc="best", handlelength=1.5)
    if size > 1:
        _draw_density(axes, x, banded.density[:size])
        axes.set_xlim(x[0], x[-1])
    label(axes, effect.label, unit, _EFFECT)


def _draw_groups(axes: Axes, shown: list[tuple[Effect, BandedEffect]], test: Equality | None) -> None:
    """Overlay the curves, or set side by side the levels, that one term has in each group."""
    first = shown[0][0]
    (axis,), unit = first.axes, ""
    for number, (effect, banded) in enumerate(shown):
        rows, colour = banded.supported(effect), colour_of(number)
        estimate, lower, upper = banded.estimate[rows], banded.lower[rows], banded.upper[rows]
        if effect.has_levels:
            x = np.arange(estimate.size) + 0.6 * ((number + 0.5) / len(shown) - 0.5)
            axes.vlines(x, lower, upper, color=colour, linewidth=1.2)
            axes.plot(x, estimate, "o", color=colour, markersize=3)
        else:
            draw_band(axes, axis.knots[rows], estimate, lower, upper, colour)
        axes.lines[-1].set_label(plain(effect.group.name if effect.group else ""))
    _crop_wide_tails(axes, BandedEffect(*map(np.concatenate, zip(*(astuple(own) for _, own in shown), strict=True))))
    if first.has_levels or not isinstance(first, Linear):
        unit = scale_axis(axes, axis)
    axes.legend(loc="best", handlelength=1.2, fontsize=7)
    title = first.term
    if test:
        title += ", p < 0.001" if test.p < 0.001 else f", p = {test.p:.2g}"
    label(axes, title, unit or axis.unit, _EFFECT)


def _crop_wide_tails(axes: Axes, banded: BandedEffect) -> None:
    """Let a band that says nothing, as where only cases have such values, run off the panel."""
    telling = banded.upper - banded.lower < _WIDEST_BAND
    if telling.any() and not telling.all():
        low, high = banded.lower[telling].min(), banded.upper[telling].max()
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


def _draw_levels(axes: Axes, effect: Effect, banded: BandedEffect) -> None:
    (axis,) = effect.axes
    _draw_intervals(axes, banded.estimate, banded.lower, banded.upper)
    levels = axis.levels or ()
    scale_axis(axes, replace(axis, levels=(*levels, "(missing)") if effect.has_missing else levels))
    label(axes, effect.label, "", _EFFECT)


def _draw_slopes(axes: Axes, report: SampledSummary, effects: list[Linear]) -> None:
    """Draw many linear terms at once, each as its effect for one standard deviation."""
    rows = [report.coefficients[effect.label] for effect in effects]
    slope = np.array([row.estimate for row in rows], float)
    margin = quantile_95(report.cluster_freedom) * np.array([max(row.se or 0, row.cluster_se or 0) for row in rows])
    scale = np.array([report.importance[effect.label] for effect in effects]) / np.maximum(abs(slope), 1e-300)
    _draw_intervals(axes, slope * scale, (slope - margin) * scale, (slope + margin) * scale)
    scale_axis(axes, replace(effects[0].axes[0], levels=tuple(effect.label for effect in effects)))
    axes.tick_params("x", labelsize=5, labelrotation=90)
    label(axes, "Linear terms", "", "effect of one sd")


def _draw_surface(axes: Axes, effect: Effect, banded: BandedEffect) -> None:
    size = int(np.prod(effect.shape))
    estimate, lower, upper = (
        array[:size].reshape(effect.shape).T for array in (banded.estimate, banded.lower, banded.upper)
    )
    seen = banded.density[:size].reshape(effect.shape).T > 0
    limit = max(float(np.abs(estimate[seen]).max(initial=0)), 0.01)
    centres = [
        axis.knots if axis.levels is None else np.arange(len(axis.knots), dtype=np.float64) for axis in effect.axes
    ]
    edges = [np.r_[c - 0.5, c[-1] + 0.5] if a.levels else _edges(c) for a, c in zip(effect.axes, centres, strict=True)]
    mesh = axes.pcolormesh(*edges, estimate, cmap="RdBu_r", vmin=-limit, vmax=limit, rasterized=True)
    rows, columns = np.nonzero((lower > 0) | (upper < 0))
    axes.plot(centres[0][columns], centres[1][rows], ".", color="black", markersize=0.6, alpha=0.6)
    bar = axes.figure.colorbar(mesh, ax=axes, pad=0.02, aspect=25)
    bar.set_label("dots: band excludes zero", fontsize=7)
    names = []
    for axis, side in zip(effect.axes, "xy", strict=True):
        names.append(
            scale_axis(axes, replace(axis, unit=axis.unit if axis.name == TIME else axis.name), side) or axis.name
        )
    axes.set(xlim=edges[0][[0, -1]], ylim=edges[1][[0, -1]])
    label(axes, effect.label, *names)
