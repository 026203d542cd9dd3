"""Maximise the penalised likelihood in a basis, by Newton's method with an estimated information matrix.

Gradients come from all events, so the maximum is exact for its penalty however rough the matrix is.
"""

from dataclasses import dataclass

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.model.basis import Basis
from remscale.model.information import cell_information, information_matrix, rarity_of
from remscale.model.knots import Floats
from remscale.model.likelihood import Contrasts, Likelihood
from remscale.model.newton import solve
from remscale.model.smoothing import Prior, initial_priors, join_penalties, update_priors

CONVERGED = 0.05  # squared length of the next step, in standard errors, summed over all coefficients
_MAX_ITERATIONS = 100
_SMOOTHING_ITERATIONS = 15
_LONGEST_STEP = 20.0  # in any cell of a curve or surface
_LEAST_DAMPING = 0.02  # information added to each cell; one event brings up to 0.25
_STALE = 0.07  # a change in the score, as a root mean square, after which contrasts are drawn again


@dataclass(frozen=True, eq=False)
class Solution:
    """A maximum, with what is needed to draw bands around it or to go on from it."""

    basis: Basis
    coefficients: Floats
    priors: tuple[Prior, ...]
    log_likelihood: float
    contrasts: Contrasts
    information: Floats
    trace: tuple[float, ...]  # the log-likelihood after each pass

    @property
    def table(self) -> Floats:
        return self.basis.table(self.coefficients)


def draw_contrasts(likelihood: Likelihood, table: Floats, expected: Floats) -> Contrasts:
    """Draw contrasts, given a guess at the information in each cell."""
    return likelihood.contrasts(table, rarity_of(likelihood.design, expected))


def maximise_penalised(
    likelihood: Likelihood,
    basis: Basis,
    coefficients: Floats,
    contrasts: Contrasts,
    priors: tuple[Prior, ...] | None = None,
    *,
    select: bool = True,
) -> Solution:
    """Climb from ``coefficients``, near which ``contrasts`` were drawn. ``select`` moves the penalty too."""
    design, workers = likelihood.design, likelihood.encoder.workers
    information = information_matrix(basis, contrasts, workers)
    priors = priors or initial_priors(basis, information)
    value, gradient = _derivatives(likelihood, basis, coefficients)
    trace, drawn_at, previous, damping = [value], coefficients, np.inf, 0.0
    for iteration in range(_MAX_ITERATIONS):
        # In a sparse tail, or where probabilities are near 0 or 1, there is a gradient and next to no curvature.
        # Damping every cell alike holds such a step back, and leaves the well determined parts to move.
        while True:
            curvature = information + damping * _cell_metric(basis) if damping else information
            chosen = priors
            if select and iteration < _SMOOTHING_ITERATIONS:
                chosen = update_priors(basis, priors, curvature, gradient + curvature @ coefficients)
            penalty = join_penalties(basis, chosen)
            ascent = gradient - penalty @ coefficients
            step = solve(curvature + penalty, ascent)
            if not np.abs(basis.table(step) - basis.offset)[: design.first_linear].max() > _LONGEST_STEP:
                break
            damping = max(4 * damping, _LEAST_DAMPING)
        priors, decrement = chosen, float(step @ ascent)
        if decrement < CONVERGED:
            return Solution(basis, coefficients, priors, value, contrasts, information, tuple(trace))
        # Once steps are within the noise of the estimate, a better penalty would gain nothing.
        select &= decrement > 0.5 or iteration < 2
        objective = value - coefficients @ penalty @ coefficients / 2
        share = 1.0
        while True:
            moved = coefficients + share * step
            value, gradient = _derivatives(likelihood, basis, moved)
            if value - moved @ penalty @ moved / 2 > objective + 0.01 * share * decrement or share < 1e-15:
                break
            share /= 2
        coefficients = moved
        trace.append(value)
        drift = coefficients - drawn_at
        stale = drift @ information @ drift > _STALE**2 * contrasts.weight.sum()
        if stale or share < 1 or (not select and decrement > 0.5 * previous):
            contrasts = draw_contrasts(likelihood, basis.table(moved), cell_information(design, contrasts))
            information, drawn_at = information_matrix(basis, contrasts, workers), moved
        previous = decrement
        damping = max(4 * damping, _LEAST_DAMPING) if share < 0.5 else damping
    raise InputError(
        f"The fit did not converge. Look for terms among {', '.join(t.label for t in design.terms)} that "
        "separate cases from controls or nearly repeat each other, and remove them."
    )


def _cell_metric(basis: Basis) -> Floats:
    """Give the matrix of the sum of squares over the cells of curves and surfaces."""
    metric = np.zeros((basis.size, basis.size))
    for block, span in zip(basis.blocks, basis.spans, strict=True):
        if block.term.form != "linear":
            metric[span, span] = block.matrix.T @ block.matrix
    return metric


def _derivatives(likelihood: Likelihood, basis: Basis, coefficients: Floats) -> tuple[float, Floats]:
    value, gradient = likelihood.gradient(basis.table(coefficients))
    return value, basis.pull_back(gradient)
