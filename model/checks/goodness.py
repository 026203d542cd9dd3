"""Goodness of fit of a sampled model, in one pass: events by covariate bin, and score residuals over time."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from remscale.data_specs.formula import TIME
from remscale.features.arrays import Floats
from remscale.model.design.effects import BandedEffect, Effect, Inputs
from remscale.model.design.knots import short
from remscale.model.passes import member_offsets, read_inputs, take_readers
from remscale.model.sampled_fit import SampledFit
from remscale.pipeline.resources import Resources
from remscale.pipeline.runtime.memory import Budget
from remscale.pipeline.runtime.progress import progress
from remscale.pipeline.storage.shards import RowGroup, Shards

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BINS = 10
_STEPS = 200
_MAX_PANELS = 16


@dataclass(frozen=True, eq=False)
class Bins:
    """Cases of one input, observed and expected, by bin. The last bin is for missing values."""

    labels: tuple[str, ...]
    observed: Floats
    expected: Floats
    variance: Floats  # of their difference, if the model is right and known

    @property
    def standardised(self) -> Floats:
        return (self.observed - self.expected) / np.sqrt(np.maximum(self.variance, 1e-9))


@dataclass(frozen=True, eq=False)
class GoodnessOfFit:
    """Neither part gives a p-value: the reference lines ignore the fitting, and any clustering."""

    bins: dict[str, Bins]  # by input
    time: Floats
    residuals: dict[str, Floats]  # by term: cumulative score for its strength, over its total standard deviation
    dated: bool

    def summary(self) -> dict[str, Any]:
        """Give, ready for JSON, the bins of each input and the largest excursion of each term."""
        return {
            "bins": {
                name: [
                    {"bin": label, "observed": round(observed), "expected": expected, "z": z}
                    for label, observed, expected, z in zip(
                        bins.labels,
                        bins.observed.tolist(),
                        bins.expected.tolist(),
                        bins.standardised.tolist(),
                        strict=True,
                    )
                ]
                for name, bins in self.bins.items()
            },
            "largest_z": {name: float(abs(bins.standardised).max()) for name, bins in self.bins.items()},
            "largest_drift": {name: float(abs(path).max()) for name, path in self.residuals.items()},
        }

    def figures(self) -> dict[str, "Figure"]:
        """Draw both parts, for the 16 inputs and terms that fit worst."""
        from remscale.model.plots.style import ACCENT, GREY, LINE, label, panels, plain, show_dates

        summary = self.summary()
        note = "Observed over expected events, by bin. Bars are two standard errors of a correct model."
        names = _worst(summary["largest_z"])
        with panels(len(names), note=note) as (by_bin, grid):
            for axes, name in zip(grid, names, strict=True):
                bins = self.bins[name]
                expected, x = np.maximum(bins.expected, 1e-9), np.arange(len(bins.labels))
                axes.axhline(1, color=GREY, linewidth=0.6)
                axes.errorbar(
                    x,
                    bins.observed / expected,
                    2 * np.sqrt(bins.variance) / expected,
                    fmt="o",
                    color=LINE,
                    markersize=3,
                    linewidth=1,
                )
                every = -(-len(x) // 20)
                axes.set_xticks(
                    x[::every],
                    [plain(text[:20]) for text in bins.labels[::every]],
                    rotation=60,
                    ha="right",
                    fontsize=6.5,
                )
                label(axes, name, "", "observed / expected")
        note = (
            "Cumulative score residuals. A path that strays well past the dashed lines "
            "suggests an effect that changes with time: try x:time."
        )
        names = _worst(summary["largest_drift"])
        with panels(len(names), note=note) as (over_time, grid):
            for axes, name in zip(grid, names, strict=True):
                axes.axhline(0, color=GREY, linewidth=0.6)
                for side in (-1.36, 1.36):  # a Brownian bridge stays inside 95 times in 100
                    axes.axhline(side, color=ACCENT, linewidth=0.7, linestyle="--")
                axes.plot(self.time, self.residuals[name], color=LINE, linewidth=1)
                label(axes, name, "" if self.dated else "time", "standardised residual")
                if self.dated:
                    show_dates(axes.xaxis)
        return {"observed_expected": by_bin, "score_residuals": over_time}


def goodness_of_fit(fit: SampledFit, shards: Shards, resources: Resources) -> GoodnessOfFit:
    """Compare the fit with the events in ``shards``, for any number of controls."""
    design = fit.design
    mains = {effect.label: effect for effect in design.effects if len(effect.axes) == 1}
    cuts = {name: _cut(effect, fit.banded[name]) for name, effect in mains.items()}
    n_steps = min(_STEPS, shards.n_events)
    firsts = np.cumsum([0, *(group.n_events for group in shards.groups)]).tolist()

    def task(item: tuple[RowGroup, int]) -> tuple[list[Floats], Floats, Floats]:
        group, first = item
        arrays = read_inputs(shards, group, [*fit.columns, TIME], ["n_members", "offset"])
        scores = [effect.evaluate(fit.table[design.cells_of(effect)], arrays) for effect in design.effects]
        offset = member_offsets(arrays, shards.members)
        score = sum(scores, 0.0 if offset is None else offset) + fit.node_score(arrays) + np.zeros(arrays[TIME].shape)
        p = np.exp(score - score.max(0))
        p /= p.sum(0)
        step = (first + np.arange(group.n_events)) * n_steps // shards.n_events
        paths = np.empty((len(scores), 2, n_steps))
        for path, own in zip(paths, scores, strict=True):
            gap = np.broadcast_to(own - own[0], p.shape)
            mean = np.einsum("me,me->e", p, gap)
            path[0] = np.bincount(step, -mean, n_steps)
            path[1] = np.bincount(step, np.einsum("me,me,me->e", p, gap, gap) - mean**2, n_steps)
        ends = np.full(n_steps, -np.inf)
        ends[step] = arrays[TIME][0]
        return [_count(mains[name], arrays, edges, p) for name, (edges, _) in cuts.items()], paths, ends

    counts = [np.zeros((3, len(edges) + 2)) for edges, _ in cuts.values()]
    paths, time = np.zeros((len(design.effects), 2, n_steps)), np.full(n_steps, -np.inf)
    readers = take_readers(shards, len(design.inputs) + len(design.effects), Budget(resources))
    with progress("Checking the fit", len(shards.groups)) as advance:
        for found, moved, ends in readers.stream(task, zip(shards.groups, firsts, strict=False)):
            counts = [old + new for old, new in zip(counts, found, strict=True)]
            paths, time = paths + moved, np.maximum(time, ends)
            advance(1)

    bins = {}
    for (name, (_, labels)), table in zip(cuts.items(), counts, strict=True):
        used = table[1] > 0
        bins[name] = Bins(tuple(np.array([*labels, "missing"])[used].tolist()), *table[:, used])
    residuals = {}
    last = np.r_[time[1:] > time[:-1], True]  # tied events have no order, so only the end of a tie is shown
    for effect, (residual, variance) in zip(design.effects, paths.cumsum(2), strict=True):
        total = max(variance[-1], 1e-300)
        # A penalty leaves the total a little off zero. That is no drift, so it is taken out evenly.
        residuals[effect.label] = ((residual - residual[-1] * variance / total) / np.sqrt(total))[last]
    return GoodnessOfFit(bins, time[last], residuals, shards.clock.dated)


def _worst(sizes: dict[str, float]) -> list[str]:
    worst = sorted(sizes, key=lambda name: -sizes[name])[:_MAX_PANELS]
    return [name for name in sizes if name in worst]


def _cut(effect: Effect, banded: BandedEffect) -> tuple[Floats, list[str]]:
    """Give edges, where bin k holds edges[k - 1] < x <= edges[k], and a label for each bin.

    Bins hold about equal shares of the cases that the fitted curve implies, and of the controls, averaged.
    """
    (axis,) = effect.axes
    if axis.levels is not None or len(axis.knots) <= _BINS:
        return (axis.knots[1:] + axis.knots[:-1]) / 2, list(axis.levels or (f"{x:.6g}" for x in axis.knots))
    controls, estimate = banded.density[: len(axis.knots)] + 1e-12, banded.estimate[: len(axis.knots)]
    cases = controls * np.exp(np.minimum(estimate, 5))
    share = np.cumsum(controls / controls.sum() + cases / cases.sum()) / 2
    edges = np.unique(axis.knots[np.minimum(np.searchsorted(share, np.arange(1, _BINS) / _BINS), len(share) - 2)])
    return edges, [*(f"≤ {short(x)}" for x in edges), f"> {short(edges[-1])}"]


def _count(effect: Effect, arrays: Inputs, edges: Floats, p: Floats) -> Floats:
    """Give, by bin of an effect's input, the observed cases in its group, the expected, and the variance."""
    values = arrays[effect.axes[0].name]
    if (outside := effect.outside(arrays)) is not None:
        values, p = values[:, ~outside[0]], p[:, ~outside[0]]
    n_bins = len(edges) + 2
    which = np.zeros(values.shape, np.int16)
    for edge in edges:
        which += values > edge
    which[np.isnan(values)] = n_bins - 1
    events = np.arange(p.shape[1])
    chance = np.bincount((events * n_bins + which).ravel(), p.ravel(), len(events) * n_bins).reshape(-1, n_bins)
    expected = np.ones(len(events)) @ chance
    variance = np.maximum(expected - np.einsum("eb,eb->b", chance, chance), 0)
    return np.array([np.bincount(which[0], minlength=n_bins), expected, variance])
