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
_LONGEST_STEP = 8.0  # in any cell of a curve or surface
_LEAST_DAMPING = 1e-5  # as a share of the most information that each cell has had
_SUFFICIENT = 0.15  # of the gain that the slope promises; a Newton step on a quadratic makes 0.5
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
    trace, drawn_at, previous, damping, choices = [value], coefficients, np.inf, 0.0, 0
    peak = diagonal = cell_information(design, contrasts)
    for _ in range(_MAX_ITERATIONS):
        curvature = _damped(basis, information, damping, peak)
        if select:
            priors = update_priors(basis, priors, curvature, gradient + curvature @ coefficients)
        penalty = join_penalties(basis, priors)
        ascent = gradient - penalty @ coefficients
        step = solve(curvature + penalty, ascent)
        # Damping shortens a step, so only a step without it can show that the maximum is near.
        if not damping:
            if step @ ascent < CONVERGED:
                return Solution(basis, coefficients, priors, value, contrasts, information, tuple(trace))
            # Once steps are within the noise of the estimate, a better penalty would gain nothing.
            choices += 1
            select &= (step @ ascent > 0.5 or choices < 3) and choices < _SMOOTHING_ITERATIONS
        while _reach(basis, step) > _LONGEST_STEP:
            damping = max(6 * damping, _LEAST_DAMPING)
            step = solve(_damped(basis, information, damping, peak) + penalty, ascent)
        decrement = float(step @ ascent)
        objective = value - coefficients @ penalty @ coefficients / 2
        share = 1.0
        while True:
            moved = coefficients + share * step
            value, gradient = _derivatives(likelihood, basis, moved)
            if value - moved @ penalty @ moved / 2 > objective + _SUFFICIENT * share * decrement or share < 1e-15:
                break
            share /= 2
        coefficients = moved
        trace.append(value)
        drift = coefficients - drawn_at
        stale = drift @ information @ drift > _STALE**2 * contrasts.weight.sum()
        if stale or share < 1 or (not select and decrement > 0.5 * previous):
            contrasts = draw_contrasts(likelihood, basis.table(moved), diagonal)
            information, drawn_at = information_matrix(basis, contrasts, workers), moved
            peak = np.maximum(peak, diagonal := cell_information(design, contrasts))
        previous = decrement
        # A step that had to be cut by more than half calls for more damping. One that did not, for less.
        damping = max(6 * damping, 1e-3) if share < 0.5 else damping / 16 * (damping > 0.05)
    raise InputError(
        f"The fit did not converge. Look for terms among {', '.join(t.label for t in design.terms)} that "
        "separate cases from controls or nearly repeat each other, and remove them."
    )


def _reach(basis: Basis, step: Floats) -> float:
    """Give the furthest that a step moves any cell of a curve or surface."""
    return float(np.abs(basis.table(step) - basis.offset)[: basis.design.first_linear].max())


def _damped(basis: Basis, information: Floats, damping: float, peak: Floats) -> Floats:
    """Add to each cell of the curves and surfaces a share of its ``peak`` information, and a little more.

    In a sparse tail, or where probabilities are near 0 or 1, there is a gradient and next to no curvature.
    This holds such a step back, and leaves the well determined parts to move.
    """
    if not damping:
        return information
    damped = information.copy()
    for block, span in zip(basis.blocks, basis.spans, strict=True):
        if block.term.form != "linear":
            damped[span, span] += (
                block.matrix.T * (damping * (peak[basis.design.cells[block.term.label]] + 1))
            ) @ block.matrix
    return damped


def _derivatives(likelihood: Likelihood, basis: Basis, coefficients: Floats) -> tuple[float, Floats]:
    value, gradient = likelihood.gradient(basis.table(coefficients))
    return value, basis.pull_back(gradient)
