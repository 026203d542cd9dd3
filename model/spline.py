"""Penalised splines (STREAM), with their smoothness chosen from the data."""

from dataclasses import replace

import numpy as np

from remscale.features.arrays import Floats
from remscale.model.basis import Basis, Block, spline_basis
from remscale.model.design import CURVE_KNOTS, Design
from remscale.model.information import cell_information, information_matrix
from remscale.model.likelihood import Contrasts, Likelihood
from remscale.model.newton import invert, screen_terms
from remscale.model.penalised import Solution, draw_contrasts, maximise_penalised
from remscale.model.planning import Plan
from remscale.model.smoothing import Prior

FEW_CLUSTERS = 30
_NEAR = 5.0  # a squared distance in standard errors, far less than that between a pilot and the whole
_POOLS = 512  # of clusters, enough to measure a variance to 6%
_OVERDISPERSED = 1.2
_NEARLY_COLLINEAR = 500  # variance inflation


def fit_spline(
    likelihood: Likelihood, plan: Plan, totals: Floats, start: Floats | None = None
) -> tuple[Solution, list[str]]:
    """Fit from the table ``start``, or from zero, and return notes on the terms as well."""
    design, n_events = plan.design, likelihood.n_events
    basis = spline_basis(design, totals, n_events)
    table = np.zeros(design.size) if start is None else basis.table(basis.project(start, totals))
    expected, priors = _expected_information(plan, totals, n_events), None
    pilot = likelihood.pilot()
    share = pilot.n_events / n_events if pilot else 1.0
    if pilot and start is None:
        # A share of the events brings the fit near enough for a few passes over them all to finish it.
        contrasts = draw_contrasts(pilot, table, expected * share)
        rough = maximise_penalised(pilot, _steadied(basis), np.zeros(basis.size), contrasts, tolerance=_NEAR)
        table, priors = rough.table, _with_dispersion(pilot, rough, 1.0) or rough.priors
        expected = cell_information(design, rough.contrasts) / share
    contrasts = draw_contrasts(likelihood, table, expected)
    screened, notes = _screen(basis, contrasts)
    priors = priors if screened.size == basis.size else None
    first = maximise_penalised(likelihood, screened, screened.project(table, totals), contrasts, priors)
    if priors or not (priors := _with_dispersion(pilot or likelihood, first, share)):
        return first, notes
    second = maximise_penalised(likelihood, screened, first.coefficients, first.contrasts, priors)
    return replace(second, trace=first.trace + second.trace), notes


def _with_dispersion(likelihood: Likelihood, solution: Solution, share: float) -> tuple[Prior, ...] | None:
    """Measure how far clustering inflates each term's variance, on a ``share`` of the solution's events.

    Taken as independent, correlated events would pass for detail in a curve. None: they are not correlated.
    """
    encoder, basis = likelihood.encoder, solution.basis
    if encoder.by_event or encoder.n_clusters < FEW_CLUSTERS:
        return None
    scores = basis.pull_back(likelihood.cluster_scores(solution.table, min(encoder.n_clusters, _POOLS)))
    priors = []
    for prior, span in zip(solution.priors, basis.spans, strict=True):
        information = solution.information[span, span]
        inverse = invert(information + prior.penalty)
        found = ((scores[:, span] @ inverse) * scores[:, span]).sum() / share
        ratio = found / max((inverse * information).sum(), 1e-300)
        priors.append(replace(prior, dispersion=float(ratio) if ratio > _OVERDISPERSED else 1.0))
    return tuple(priors) if any(prior.dispersion > 1 for prior in priors) else None


def _expected_information(plan: Plan, totals: Floats, n_events: int) -> Floats:
    """Guess the information in each cell when there are no effects."""
    design, sample = plan.design, plan.survey.sample
    expected = totals * n_events / plan.survey.n_controls / 2
    cases, members = {name: values[0] for name, values in sample.items()}, 1 + plan.survey.n_controls / n_events
    for term in (*design.of("curve"), *design.of("surface")):
        # A value that cases often have may be unknown among the controls.
        share = term.count_by_knot(cases) / max(len(cases[design.inputs[0]]), 1)
        own = expected[design.cells[term.label]]
        own[term.grid_cells()] = np.maximum(own[term.grid_cells()], share * n_events / members / 2)
    for term in design.of("linear"):
        gaps = [np.square(np.diff(column * 1.0, axis=0)).mean() for column in term.columns(sample)]
        expected[design.cells[term.label]] = np.array(gaps) * n_events / 4
    return expected


def _steadied(basis: Basis) -> Basis:
    """Penalise linear terms a little, since a share of the events may not determine them."""
    return replace(basis, blocks=tuple(replace(b, fixed=b.fixed + 1e-6 * ~b.shapes.any(1)) for b in basis.blocks))


def _screen(basis: Basis, contrasts: Contrasts) -> tuple[Basis, list[str]]:
    """Refuse slopes that the data cannot determine, and drop such levels."""
    named = Basis(basis.design, tuple(_keep(block, list(block.names)) for block in basis.blocks))
    names = [name for block in basis.blocks for name in block.names.values()]
    information = information_matrix(named, contrasts, 0)
    optional = {name for block in basis.blocks for name in block.term.optional_names}
    kept, notes = screen_terms(information, names, optional)
    information, left = information[np.ix_(kept, kept)], np.array(names)[kept]
    if len(close := left[np.diag(invert(information)) * np.diag(information) > _NEARLY_COLLINEAR]):
        listed = ", ".join(map(repr, close.tolist()))
        notes.append(f"{listed}: nearly collinear within risk sets, so only their sum is well determined.")
    dropped = set(names) - set(left.tolist())
    for name, other in _missing_at_first_knot(basis.design, contrasts).items():
        if name not in dropped:
            dropped.add(name)
            notes.append(f"{name!r} is determined by {other!r}, whose curve carries it, and was dropped.")
    blocks = [_keep(b, [i for i in range(len(b.fixed)) if b.names.get(i) not in dropped]) for b in basis.blocks]
    return Basis(basis.design, tuple(blocks)), notes


def _missing_at_first_knot(design: Design, contrasts: Contrasts) -> dict[str, str]:
    """Find terms missing exactly where another is least, as the time since an event is at a count of 0."""
    curves = list(zip(design.of("curve"), contrasts.cells, strict=False))
    return {
        term.missing_name: other.label
        for term, cells in curves
        if term.has_missing
        for other, other_cells in curves
        if other is not term and np.array_equal(cells == CURVE_KNOTS, other_cells == 0)
    }


def _keep(block: Block, columns: list[int]) -> Block:
    names = {new: block.names[old] for new, old in enumerate(columns) if old in block.names}
    return replace(
        block,
        matrix=block.matrix[:, columns],
        fixed=block.fixed[columns],
        shapes=block.shapes[columns],
        names=names,
    )
