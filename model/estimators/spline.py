"""Penalised splines (STREAM), with their smoothness chosen from the data."""

from dataclasses import replace

import numpy as np

from remscale.features.arrays import Floats
from remscale.model.design.cells import CURVE_KNOTS
from remscale.model.design.table import Design
from remscale.model.estimators.basis import Basis, spline_basis
from remscale.model.estimators.information import cell_information, information_matrix
from remscale.model.estimators.penalised import Solution, draw_pairs, maximise_penalised
from remscale.model.estimators.smoothing import Prior
from remscale.model.likelihood.cpu import Likelihood
from remscale.model.likelihood.problem import SampledProblem
from remscale.model.likelihood.sets import MemberPairs
from remscale.model.newton import invert, screen_terms

FEW_CLUSTERS = 30  # a variance from fewer has a standard error of over a quarter
_NEAR = 5.0  # a squared distance in standard errors, far less than that between a pilot and the whole
_POOLS = 512  # of clusters, enough to measure a variance to 6%
_OVERDISPERSED = 1.2  # three of those standard errors above 1
_NEARLY_COLLINEAR = 500  # variance inflation


def fit_spline(problem: SampledProblem, start: Floats | None = None) -> tuple[Solution, list[str]]:
    """Fit from the table ``start``, or from zero, and return notes on the terms as well."""
    design, likelihood, totals = problem.design, problem.likelihood, problem.totals
    n_events = likelihood.n_events
    basis = spline_basis(design, totals, n_events)
    table = np.zeros(design.size) if start is None else basis.table(basis.project(start, totals))
    expected, priors = _expected_information(problem), None
    pilot = likelihood.pilot()
    share = pilot.n_events / n_events if pilot else 1.0
    if pilot and start is None:
        # A share of the events brings the fit near enough for a few passes over them all to finish it.
        pairs = draw_pairs(pilot, table, expected * share)
        rough = maximise_penalised(pilot, _steadied(basis), np.zeros(basis.size), pairs, tolerance=_NEAR)
        table, priors = rough.table, _with_dispersion(pilot, rough, 1.0) or rough.priors
        expected = cell_information(design, rough.pairs) / share
    pairs = draw_pairs(likelihood, table, expected)
    screened, notes = _screen(basis, pairs)
    priors = priors if screened.size == basis.size else None
    first = maximise_penalised(likelihood, screened, screened.project(table, totals), pairs, priors)
    if priors:  # the pilot has measured the dispersion
        return first, notes
    priors = _with_dispersion(pilot or likelihood, first, share)
    if priors is None:
        return first, notes
    second = maximise_penalised(likelihood, screened, first.coefficients, first.pairs, priors)
    return replace(second, trace=first.trace + second.trace), notes


def _with_dispersion(likelihood: Likelihood, solution: Solution, share: float) -> tuple[Prior, ...] | None:
    """Measure how far clustering inflates each term's variance, on a ``share`` of the solution's events.

    Taken as independent, correlated events would pass for detail in a curve. None: they are not correlated.
    """
    clusters, basis = likelihood.clusters, solution.basis
    if clusters.by_event or clusters.count < FEW_CLUSTERS:
        return None
    scores = basis.pull_back(likelihood.cluster_scores(solution.table, min(clusters.count, _POOLS)))
    priors = []
    for prior, span in zip(solution.priors, basis.spans, strict=True):
        information = solution.information[span, span]
        inverse = invert(information + prior.penalty)
        found = ((scores[:, span] @ inverse) * scores[:, span]).sum() / share
        ratio = found / max((inverse * information).sum(), 1e-300)
        priors.append(replace(prior, dispersion=float(ratio) if ratio > _OVERDISPERSED else 1.0))
    return tuple(priors) if any(prior.dispersion > 1 for prior in priors) else None


def _expected_information(problem: SampledProblem) -> Floats:
    """Guess the information in each cell when there are no effects."""
    design, sample, n_events = problem.design, problem.survey.sample, problem.likelihood.n_events
    expected = problem.totals * n_events / problem.survey.n_controls / 2
    cases, members = {name: values[0] for name, values in sample.items()}, 1 + problem.survey.n_controls / n_events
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


def _screen(basis: Basis, pairs: MemberPairs) -> tuple[Basis, list[str]]:
    """Refuse slopes that the data cannot determine, and drop such levels."""
    named = basis.keeping(lambda part, column: column in part.names)
    names = [name for part in basis.parts for name in part.names.values()]
    information = information_matrix(named, pairs, 0)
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
