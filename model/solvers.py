"""The point estimate of each kind of sampled model, which bands and cross-validation repeat on weighted clusters."""

import numpy as np

from remscale.data_specs.model import Model
from remscale.features.arrays import Floats
from remscale.model.archive import Arrays
from remscale.model.checkpoint import Checkpoint
from remscale.model.estimators.basis import spline_basis
from remscale.model.estimators.estimate import Estimate, Quadratic
from remscale.model.estimators.information import cell_information
from remscale.model.estimators.linear import fit_linear
from remscale.model.estimators.penalised import Solution, draw_pairs, maximise_penalised
from remscale.model.estimators.spline import expected_information, fit_spline
from remscale.model.likelihood.problem import SampledProblem
from remscale.model.newton import invert
from remscale.model.nodes.cache import NodeCache


def estimate(
    problem: SampledProblem,
    settings: Model,
    *,
    start: Floats | None = None,
    network: Arrays | None = None,
    checkpoint: Checkpoint | None = None,
) -> Estimate:
    """Fit from the table ``start`` and an earlier ``network`` of the same shape, or from where ``checkpoint`` is."""
    checkpoint = checkpoint or Checkpoint()
    if not problem.design.tabulated:
        return _with_node_effects(problem, settings, _estimate_linear(problem, start))
    if settings.kind == "spline" or not problem.design.smooth:
        return _with_node_effects(problem, settings, estimate_splines(problem, start)[0])
    from remscale.model.dream import hybrid, plain_adam

    if settings.solver == "adam":
        return plain_adam.fit_by_adam(problem, settings, network, checkpoint)
    first, splines = estimate_splines(problem, checkpoint.state.get("table", start))
    checkpoint.update({"table": first.table})
    if (first := _with_node_effects(problem, settings, first)).node_effects and first.maximum:
        # The networks start from the splines' maximum with those effects held.
        pairs = draw_pairs(problem.likelihood, first.table, cell_information(problem.design, splines.pairs))
        coefficients = first.maximum.coefficients
        splines = maximise_penalised(
            problem.likelihood, splines.basis, coefficients, pairs, splines.priors, select=False
        )
    return hybrid.fit_hybrid(problem, settings, first, splines, network, checkpoint)


def estimate_splines(problem: SampledProblem, start: Floats | None = None) -> tuple[Estimate, Solution]:
    """Fit penalised splines, whatever the kind of model."""
    splines, notes = fit_spline(problem, start)
    return Estimate(splines.table, splines.log_likelihood, splines.trace, Quadratic.of(splines), tuple(notes)), splines


def _with_node_effects(problem: SampledProblem, settings: Model, first: Estimate) -> Estimate:
    if not isinstance(cache := problem.likelihood.cache, NodeCache):
        return first
    from remscale.model.nodes.fitting import add_node_effects

    return add_node_effects(problem, cache, settings, first, expected_information(problem))


def _estimate_linear(problem: SampledProblem, start: Floats | None) -> Estimate:
    design, fit = problem.design, fit_linear(problem.likelihood, start)
    basis = spline_basis(design, problem.totals, 0).keeping(lambda part, k: fit.kept[design.cells_of(part.effect)][k])
    information, no_penalty = invert(fit.covariance[np.ix_(fit.kept, fit.kept)]), np.zeros((basis.size, basis.size))
    maximum = Quadratic(
        basis, fit.estimate[fit.kept], fit.log_likelihood, information, no_penalty, no_penalty, np.ones(basis.size)
    )
    names = [name for effect in design.effects for name in effect.product.names]
    unbounded = frozenset(name for name, flag in zip(names, fit.unbounded, strict=True) if flag)
    return Estimate(fit.estimate, fit.log_likelihood, fit.trace, maximum, fit.notes, unbounded)
