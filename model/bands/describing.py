"""From a point estimate to the fit that users see: bands, coefficients, importance and notes."""

from dataclasses import replace

import numpy as np

from remscale.data_specs.manifests import Sampling
from remscale.data_specs.model import Model
from remscale.data_specs.summaries import INTERCEPT, Coefficient, Convergence, SampledSummary, period_note
from remscale.model.bands.equality import equality_tests
from remscale.model.bands.period import PeriodMoments
from remscale.model.bands.pointwise import band_effects, effect_variances
from remscale.model.bands.sandwich import middle_at, variance_at
from remscale.model.design.effects import Curve
from remscale.model.design.knots import short
from remscale.model.design.table import Design
from remscale.model.estimators.estimate import Estimate, Quadratic
from remscale.model.gap import gap_of
from remscale.model.groupings import few_groups_note
from remscale.model.likelihood.problem import SampledProblem
from remscale.model.sampled_fit import SampledFit
from remscale.model.solvers import estimate_splines
from remscale.model.variance import Variance

_SHOWN = ("proposal", "controls", "candidates")
_LARGE_GAP = 0.04  # in log rate, for a note
_MANY_CASES = 0.02  # outside the controls' range, for a note


def describe(problem: SampledProblem, settings: Model, point: Estimate) -> SampledFit:
    """Add the bands that ``settings`` asks for, and the summary."""
    design, survey, likelihood = problem.design, problem.survey, problem.likelihood
    with_bands = settings.bands != "none"
    if point.maximum is None and with_bands:
        splines = estimate_splines(problem)[0]
        point = replace(point, maximum=splines.maximum, notes=splines.notes)
    maximum, manifest = point.maximum, likelihood.cache.shards.manifest
    period = PeriodMoments.of(problem, point) if manifest.period else None
    if period and maximum and manifest.sampling and manifest.sampling.proposal == "model":
        maximum = replace(maximum, information=period.information)
    clustered = (
        with_bands
        or bool(design.groups)
        or any(effect.coefficients(point.table[design.cells_of(effect)]) for effect in design.effects)
    )
    middle = middle_at(problem, maximum) if maximum and clustered else None
    variance = variance_at(problem, maximum, middle) if maximum else None
    groupings = problem.groupings if variance and variance.clustered is not None else None
    sampling, gap = manifest.sampling, gap_of(problem, point.table)
    notes = [*problem.plan.notes, *point.notes, *_sampling_notes(sampling, gap), *few_groups_note(groupings)]
    shortfall = maximum.log_likelihood - point.log_likelihood if maximum and point.network else None
    short_of_maximum = _shortfall_note(shortfall, maximum, settings)
    notes += short_of_maximum
    notes += [note for curve in design.curves if curve.is_smooth for note in _beyond_controls(curve, problem)]

    coefficients = _coefficients(design, point, variance)
    if period and manifest.period:
        coefficients = {INTERCEPT: period.intercept(variance)} | coefficients
        notes.append(
            period_note(
                manifest.clock, manifest.period, "pair" if (survey.identities.receiver >= 0).all() else "sender"
            )
        )

    report = SampledSummary(
        kind=settings.kind,
        events_modelled=likelihood.n_events,
        log_likelihood=point.log_likelihood,
        coefficients=coefficients,
        likelihood="timing" if manifest.period else "order",
        period=manifest.period,
        importance={
            effect.label: float(values.std())
            for effect in design.effects
            if (values := effect.evaluate(point.table[design.cells_of(effect)], effect.among(survey.controls))).size
        },
        degrees_of_freedom=maximum.degrees_of_freedom if maximum else {},
        missing={
            name: {
                "cases": extent.missing_cases / likelihood.n_events,
                "controls": extent.missing_controls / survey.n_controls,
            }
            for name, extent in survey.extents.items()
            if extent.missing_cases + extent.missing_controls
        },
        notes=notes,
        time_origin=next((a.origin for effect in design.effects for a in effect.axes if a.origin is not None), None),
        trendless=[effect.label for effect in design.effects if effect.trendless],
        bands=settings.bands,
        clustered_by=groupings.label if groupings else "none",
        cluster_freedom=variance.freedom if variance else None,
        sampling={key: vars(sampling)[key] for key in _SHOWN if vars(sampling)[key]} if sampling else None,
        gap=gap,
        node_effects=point.node_terms,
        criterion=point.criterion,
        by=manifest.by,
        groups=problem.plan.group_sizes or None,
        equality=equality_tests(problem, point, middle) if design.groups and variance else None,
        architecture=list(settings.layers) if point.network else None,
        convergence=Convergence(
            converged=not short_of_maximum,
            passes=len(point.trace),
            adam_steps=len(point.losses),
            log_likelihoods=list(point.trace),
            device=likelihood.cache.device.name,
            solver=settings.solver if point.network else None,
            shortfall=shortfall,
        ),
    )
    variances = effect_variances(maximum, variance) if maximum and variance and clustered else {}
    banded = band_effects(problem, settings, point, variances)
    return SampledFit(
        design, point.table, banded, report, point.losses, point.network, variances, node_effects=point.node_effects
    )


def _sampling_notes(sampling: Sampling | None, gap: dict[str, float] | None) -> list[str]:
    if gap is not None and sampling:
        wide = ", ".join(f"{label!r} by {size:.2f}" for label, size in gap.items() if size > _LARGE_GAP)
        advice = f"Raise candidates in [sample] above {sampling.candidates}."
        return (
            [f"Sampling may have moved these effects from their fit on whole risk sets: {wide}. {advice}"]
            if wide
            else []
        )
    risk = "Unless the model is right, the estimates differ from those on whole risk sets, by an unknown gap."
    if sampling is None:
        return [f"These controls were sampled beforehand, and cannot be drawn again. {risk}"]
    if sampling.proposal == "model":
        return [*sampling.notes, f"The controls were drawn for other terms, or for another form of them. {risk}"]
    remedy = "" if sampling.notes else ' proposal = "model" closes it.'
    return [*sampling.notes, f"The controls are {sampling.proposal}. {risk}{remedy}"]


def _shortfall_note(shortfall: float | None, maximum: Quadratic | None, settings: Model) -> list[str]:
    """Say if the networks fit worse than the true curves would.

    A maximum exceeds the truth's log-likelihood by half a chi-square on its degrees of freedom. The limit is the mean
    of that, and one standard deviation.
    """
    if shortfall is None or maximum is None:
        return []
    freedom = sum(maximum.degrees_of_freedom.values())
    if shortfall <= freedom / 2 + np.sqrt(freedom / 2):
        return []
    remedies = ["a larger architecture"]
    if settings.solver == "adam":
        remedies.append("more epochs")
    if settings.is_regularised:
        remedies.append("less dropout, ridge or lasso")
    bands = "" if settings.bands == "none" else " The bands are stretched to hold the splines' bands as well."
    return [
        f"The networks fall short of the log-likelihood that splines attain, by {shortfall:,.0f}, so their curves miss "
        f'something.{bands} Use {", ".join(remedies)}, or kind = "spline".'
    ]


def _beyond_controls(curve: Curve, problem: SampledProblem) -> list[str]:
    """Say where a curve rests on cases alone, if many lie there."""
    (axis,) = curve.axes
    reached = axis.knots[problem.reached[problem.design.cells_of(curve)][curve.grid_cells()]]
    cases = curve.among(problem.survey.cases)[axis.name]
    if (
        not (reached.size and cases.size)
        or (share := np.mean((cases < reached[0]) | (cases > reached[-1]))) < _MANY_CASES
    ):
        return []
    return [
        f"The controls' {curve.label!r} runs from {short(reached[0])} to {short(reached[-1])}, and {share:.0%} of the "
        "cases lie outside, where the curve is not determined. Use more controls."
    ]


def _coefficients(design: Design, point: Estimate, variance: Variance | None) -> dict[str, Coefficient]:
    """List the coefficients that were not dropped, with their standard errors where there is a variance."""
    found: dict[str, Coefficient] = {}
    for number, effect in enumerate(design.effects):
        values = effect.coefficients(point.table[design.cells_of(effect)])
        if point.maximum is None or variance is None:
            found |= {name: Coefficient(value) for name, value in values.items()}
            continue
        part, span = point.maximum.basis.parts[number], point.maximum.basis.spans[number]
        for column, name in part.names.items():
            if name in point.unbounded:
                found[name] = Coefficient()
            elif name in values:
                # What one unit of the basis' coefficient adds to the reported one.
                scale = effect.coefficients(part.matrix[:, column])[name]
                found[name] = variance.coefficient(values[name], span.start + column, scale)
    return found
