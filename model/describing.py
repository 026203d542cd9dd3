"""From a point estimate to the fit that users see: bands, coefficients, importance and notes."""

from dataclasses import replace
from typing import Any

import numpy as np

from remscale.data_specs.effects import Z95
from remscale.data_specs.model import Model
from remscale.features.arrays import Floats
from remscale.model import bands
from remscale.model.design import Term
from remscale.model.estimation import Estimate, estimate
from remscale.model.fitted import SampledFit, Shape
from remscale.model.knots import short
from remscale.model.likelihood import Likelihood
from remscale.model.newton import invert
from remscale.model.planning import Plan
from remscale.model.spline import FEW_CLUSTERS

_MANY_CASES = 0.02


def describe(likelihood: Likelihood, plan: Plan, totals: Floats, settings: Model, point: Estimate) -> SampledFit:
    """Add the bands that ``settings`` asks for."""
    design, survey, maximum = plan.design, plan.survey, point.maximum
    encoder, basis = likelihood.encoder, maximum.basis
    spread = bands.covariances(likelihood, maximum, clustered=settings.bands != "none")
    if settings.bands == "bootstrap":
        changes = bands.bootstrap(likelihood, maximum, settings.replicates, settings.seed)
        bias = bands.smoothing_bias(maximum)
    elif settings.bands == "gp":
        refits = np.array([_refit(likelihood, plan, totals, settings, point, r) for r in range(bands.GP_REFITS)])
    freedom = (invert(maximum.information + maximum.penalty) * maximum.information).sum(1)
    controls = {name: values[1] for name, values in survey.sample.items()}

    shapes, coefficients, importance, degrees = {}, {}, {}, {}
    for block, span in zip(basis.blocks, basis.spans, strict=True):
        term, cells = block.term, design.cells[block.term.label]
        readout = bands.readout(term, totals[cells], survey.n_controls)
        values, rows = readout @ point.table[cells], readout @ block.matrix
        if settings.bands == "bootstrap":
            low, high = np.quantile(changes[:, span] @ rows.T, [0.025, 0.975], axis=0)
            extra = Z95**2 * bands.quadratic_form(rows, bias[span, span])
            # Refits are smoothed a second time, so their spread is used and their centre is not.
            middle = np.median(changes[:, span] @ rows.T, axis=0)
            lower, upper = (
                values - np.sqrt((middle - low) ** 2 + extra),
                values + np.sqrt((high - middle) ** 2 + extra),
            )
        elif settings.bands == "gp":
            middle, margin = bands.gaussian_process_band(term, refits[:, cells] @ readout.T)
            lower, upper = middle - margin, middle + margin
        else:
            margin = bands.sandwich_margin(rows, span, spread) * (np.nan if settings.bands == "none" else 1)
            lower, upper = values - margin, values + margin
        shapes[term.label] = Shape(values, lower, upper, _density(term, controls))
        importance[term.label] = float(term.evaluate(point.table[cells], controls).std())
        degrees[term.label] = float(freedom[span].sum())
        for column, name in block.names.items():
            if not term.has_network or name in term.optional_names:
                row = _coefficient(term, name, block.matrix[:, column], point.table[cells], span.start + column, spread)
                coefficients[name] = dict.fromkeys(row) if name in point.unbounded else row

    notes = [*plan.notes, *point.notes]
    if settings.bands != "none" and encoder.n_clusters < FEW_CLUSTERS:
        notes.append(f"There are only {encoder.n_clusters} clusters, so bands and clustered standard errors are rough.")
    notes += filter(None, (_beyond_controls(term, plan, totals) for term in design.of("curve") if term.has_network))
    n_events = likelihood.n_events
    missing = {
        name: {
            "cases": extent.missing_cases / n_events,
            "controls": extent.missing_controls / survey.n_controls,
        }
        for name, extent in survey.extents.items()
        if extent.missing_cases + extent.missing_controls
    }
    report = {
        "kind": settings.kind,
        "events_modelled": n_events,
        "log_likelihood": point.log_likelihood,
        "coefficients": coefficients,
        "importance": importance,
        "degrees_of_freedom": degrees,
        "missing": missing,
        "notes": notes,
        "time_origin": next((a.origin for t in design.terms for a in t.axes if a.origin is not None), None),
        "trendless": [term.label for term in design.terms if term.trendless],
        "bands": settings.bands,
        "clustered_by": "event" if encoder.by_event else "cluster",
        "architecture": list(settings.layers) if len(point.weights) else None,
        "convergence": {
            "converged": True,
            "passes": len(point.trace),
            "adam_steps": len(point.losses),
            "log_likelihoods": list(point.trace),
            "device": likelihood.device,
        },
    }
    return SampledFit(settings.kind, design, point.table, shapes, report, point.losses, point.weights)


def _beyond_controls(term: Term, plan: Plan, totals: Floats) -> str | None:
    """Say where a curve rests on cases alone, if many lie there."""
    (axis,) = term.axes
    reached = axis.knots[totals[plan.design.cells[term.label]][term.grid_cells()] > 0]
    cases = plan.survey.sample[axis.name][0]
    if not reached.size or (share := np.mean((cases < reached[0]) | (cases > reached[-1]))) < _MANY_CASES:
        return None
    return (
        f"The controls' {term.label!r} runs from {short(reached[0])} to {short(reached[-1])}, and {share:.0%} of the "
        "cases lie outside, where the curve is not determined. Use more controls, or counter_match."
    )


def _coefficient(
    term: Term, name: str, column: Floats, own: Floats, index: int, spread: bands.Covariances
) -> dict[str, Any]:
    """Read the coefficient at ``index``, whose basis column is ``column``, from the term's ``own`` cells."""
    cell, scale = int(column.argmax()), 1.0
    # In a table, a level is measured from the reference, and "missing" from the mean.
    value = own[cell] - (own[term.axes[0].reference] if term.form == "curve" and cell < term.shape[0] else 0)
    if term.form == "curve" and name == term.label:
        gap = np.ptp(term.axes[0].knots)
        value, scale = value / gap, (column[1] - column[0]) / gap
    return {
        "estimate": float(value),
        "se": float(scale * np.sqrt(spread.model[index, index])),
        "cluster_se": None if spread.clustered is None else float(scale * np.sqrt(spread.clustered[index, index])),
    }


def _refit(
    likelihood: Likelihood, plan: Plan, totals: Floats, settings: Model, point: Estimate, replicate: int
) -> Floats:
    """Fit a resample from scratch, smoothness and networks included."""
    weights = bands.resample_weights(likelihood.encoder.n_clusters, settings.seed, replicate)
    seed = int(np.random.SeedSequence(settings.seed, spawn_key=(replicate,)).generate_state(1)[0])
    return estimate(likelihood.weighted(weights), plan, totals, replace(settings, seed=seed), start=point.table).table


def _density(term: Term, controls: dict[str, Floats]) -> Floats:
    missing = term.is_missing(controls)
    return np.r_[term.count_by_knot(controls), [missing.sum()] * term.has_missing] / max(len(missing), 1)
