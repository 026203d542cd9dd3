"""Penalised splines (STREAM), with their smoothness chosen from the data."""

from dataclasses import replace

import numpy as np

from remscale.features.arrays import Floats
from remscale.model.design.cells import CURVE_KNOTS
from remscale.model.design.table import Design
from remscale.model.estimators.basis import Basis, spline_basis
from remscale.model.estimators.information import cell_information, information_matrix, sampling_rates
from remscale.model.estimators.middle import FULL_WORK, sampled_middle
from remscale.model.estimators.penalised import Solution, draw_pairs, maximise_penalised
from remscale.model.estimators.smoothing import Prior
from remscale.model.likelihood.problem import SampledProblem
from remscale.model.likelihood.sets import MemberPairs
from remscale.model.newton import invert, screen_terms
from remscale.model.variance import quadratic_form

_NEAR = 5.0  # a squared distance in standard errors, far less than that between a pilot and the whole
_OVERDISPERSED = 1.2  # less may be the noise of the estimate
_STRONGLY_DISPERSED = 4.0
_WINDOW = 0.1  # over which the dispersion along a curve is averaged: a standard deviation, as a share of its length
_NEARLY_COLLINEAR = 500  # variance inflation


def fit_spline(problem: SampledProblem, start: Floats | None = None) -> tuple[Solution, list[str]]:
    """Fit from the table ``start``, or from zero, and return notes on the terms as well."""
    design, likelihood, totals = problem.design, problem.likelihood, problem.totals
    n_events = likelihood.n_events
    basis = spline_basis(design, totals, n_events)
    table = np.zeros(design.size) if start is None else basis.table(basis.project(start, totals))
    expected, priors = expected_information(problem), None
    pilot = likelihood.pilot()
    share = pilot.n_events / n_events if pilot else 1.0
    if pilot and start is None:
        # A share of the events brings the fit near enough for a few passes over them all to finish it.
        pairs = draw_pairs(pilot, table, expected * share)
        rough = maximise_penalised(pilot, _steadied(basis), np.zeros(basis.size), pairs, tolerance=_NEAR)
        table, priors = rough.table, _with_dispersion(problem, rough, share) or rough.priors
        expected = cell_information(design, rough.pairs) / share
    pairs = draw_pairs(likelihood, table, expected)
    telling = pairs
    if not information_matrix(_named(basis), pairs, 0).diagonal().all():
        # Offsets can make a rare and strong effect's members so unlikely, at the start, that no pair has one.
        telling = likelihood.pairs_without_offsets(sampling_rates(design, expected))
    screened, notes = _screen(basis, telling)
    priors = priors if screened.size == basis.size else None
    solution = maximise_penalised(likelihood, screened, screened.project(table, totals), pairs, priors)
    # A curve that traces single nodes leaves them no residuals, so a large dispersion is measured again without that.
    for measured in range(0 if priors is None else 1, 2):
        if measured and max(prior.dispersion for prior in solution.priors) < _STRONGLY_DISPERSED:
            break
        if priors := _with_dispersion(problem, solution, 1.0):
            again = maximise_penalised(likelihood, screened, solution.coefficients, solution.pairs, priors)
            solution = replace(again, trace=solution.trace + again.trace)
    return solution, notes


def _with_dispersion(problem: SampledProblem, solution: Solution, share: float) -> tuple[Prior, ...] | None:
    """Measure how far clustering inflates each term's variance, near a solution for a ``share`` of the events.

    Taken as independent, correlated events would pass for detail in a curve. None: they are not correlated.
    """
    groupings, basis = problem.groupings, solution.basis
    if groupings is None or not groupings.names or not problem.design.smooth:
        return None
    inverse = invert(solution.information + solution.penalty) * share
    middle = sampled_middle(problem.likelihood, groupings, basis, solution.table, inverse, FULL_WORK // 24) * share
    priors = []
    for part, prior, span in zip(basis.parts, solution.priors, basis.spans, strict=True):
        information = solution.information[span, span]
        inverse = invert(information + prior.penalty)
        ratio = (inverse * middle[span, span]).sum() / max((inverse * information).sum(), 1e-300)
        relief = np.ones(len(information))
        if ratio > _STRONGLY_DISPERSED and part.breakpoints.size:
            # Dispersion is low where nodes pass quickly, as at low counts, and there a curve may keep its detail.
            found, expected = (
                quadratic_form(inverse, own)[: part.breakpoints.size] for own in (middle[span, span], information)
            )
            window = np.exp(-0.5 * (np.subtract.outer(part.breakpoints, part.breakpoints) / _WINDOW) ** 2)
            relief[: len(window)] = np.clip(window @ found / (window @ expected + 1e-300), 1, ratio) / ratio
        priors.append(replace(prior, dispersion=float(ratio) if ratio > _OVERDISPERSED else 1.0, relief=relief))
    return tuple(priors) if any(prior.dispersion > 1 for prior in priors) else None


def expected_information(problem: SampledProblem) -> Floats:
    """Guess the information in each cell when there are no effects."""
    design, n_events = problem.design, problem.likelihood.n_events
    expected = problem.totals * n_events / problem.survey.n_controls / 2
    cases, members = problem.survey.cases, problem.likelihood.cache.shards.members
    for effect in design.tabulated:
        # A value that cases often have may be unknown among the controls.
        share = effect.count_by_knot(cases) / max(len(cases[design.inputs[0]]), 1)
        own = expected[design.cells_of(effect)]
        own[effect.grid_cells()] = np.maximum(own[effect.grid_cells()], share * n_events / members / 2)
    for linear in design.linear:
        expected[design.cells_of(linear)] = problem.survey.gap_variance(linear) * n_events / 4
    return expected


def _steadied(basis: Basis) -> Basis:
    """Penalise linear terms a little, since a share of the events may not determine them."""
    return replace(
        basis, parts=tuple(replace(b, fixed=np.where(b.shapes.any(1), b.fixed, b.fixed + 1e-6)) for b in basis.parts)
    )


def _named(basis: Basis) -> Basis:
    return basis.keeping(lambda part, column: column in part.names)


def _screen(basis: Basis, pairs: MemberPairs) -> tuple[Basis, list[str]]:
    """Refuse slopes that the data cannot determine, and drop such levels."""
    names = [name for part in basis.parts for name in part.names.values()]
    information = information_matrix(_named(basis), pairs, 0)
    optional = {name for part in basis.parts for name in part.effect.product.optional_names}
    kept, notes = screen_terms(information, names, optional)
    information, left = information[np.ix_(kept, kept)], np.array(names)[kept]
    if len(close := left[np.diag(invert(information)) * np.diag(information) > _NEARLY_COLLINEAR]):
        listed = ", ".join(map(repr, close.tolist()))
        notes.append(f"{listed}: nearly collinear within risk sets, so only their sum is well determined.")
    dropped = set(names) - set(left.tolist())
    for name, other in _missing_at_first_knot(basis.design, pairs).items():
        if name not in dropped:
            dropped.add(name)
            notes.append(f"{name!r} is determined by {other!r}, whose curve carries it, and was dropped.")
    return basis.keeping(lambda part, column: part.names.get(column) not in dropped), notes


def _missing_at_first_knot(design: Design, pairs: MemberPairs) -> dict[str, str]:
    """Find terms missing exactly where another is least, as the time since an event is at a count of 0."""
    curves = list(zip(design.curves, pairs.cells, strict=False))
    return {
        effect.product.missing_name: other.label
        for effect, cells in curves
        if effect.has_missing
        for other, other_cells in curves
        if other is not effect and np.array_equal(cells == CURVE_KNOTS, other_cells == 0)
    }
