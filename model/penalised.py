"""Maximise the penalised likelihood in a basis, by Newton's method with an estimated information matrix.

Gradients come from all events, so the maximum is exact for its penalty however rough the matrix is.
"""

from dataclasses import dataclass

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.features.arrays import Floats
from remscale.model.basis import Basis
from remscale.model.information import cell_information, information_matrix, rarity_of
from remscale.model.likelihood import Contrasts, Likelihood
from remscale.model.newton import solve
from remscale.model.smoothing import Prior, initial_priors, join_penalties, update_priors

CONVERGED = 0.05  # squared length of the next step, in standard errors, summed over all coefficients
_MAX_ITERATIONS = 100
_SMOOTHING_ITERATIONS = 15
_LONGEST_STEP = 8.0  # that a cell of a curve or surface may ask for
_SUFFICIENT = 0.15  # of the gain that the slope promises; a Newton step on a quadratic makes 0.5
_OVERRATED = 0.3  # by which a step may meet more curvature than the quadratic model has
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
    tolerance: float = CONVERGED,
) -> Solution:
    """Climb from ``coefficients``, near which ``contrasts`` were drawn. ``select`` moves the penalty too."""
    design, workers = likelihood.design, likelihood.encoder.workers
    information = information_matrix(basis, contrasts, workers)
    priors = priors or initial_priors(basis, information)
    value, by_cell = likelihood.gradient(basis.table(coefficients))
    trace, drawn_at, previous, diagonal = [value], coefficients, np.inf, cell_information(design, contrasts)
    choices, trusted = 0, True
    for _ in range(_MAX_ITERATIONS):
        gradient, curvature = basis.pull_back(by_cell), _curvature(basis, information, diagonal, by_cell)
        if select and trusted:
            priors = update_priors(basis, priors, curvature, gradient + curvature @ coefficients)
            choices += 1
        penalty = join_penalties(basis, priors)
        ascent = gradient - penalty @ coefficients
        step = solve(curvature + penalty, ascent)
        decrement = float(step @ ascent)
        if decrement < tolerance and (trusted or not select):
            return Solution(basis, coefficients, priors, value, contrasts, information, tuple(trace))
        # Once steps are within the noise of the estimate, a better penalty would gain nothing.
        select &= (decrement > 0.5 or choices < 3 or not trusted) and choices < _SMOOTHING_ITERATIONS
        objective = value - coefficients @ penalty @ coefficients / 2
        share = 1.0
        while True:
            moved = coefficients + share * step
            value, by_cell = likelihood.gradient(basis.table(moved))
            if value - moved @ penalty @ moved / 2 > objective + _SUFFICIENT * share * decrement or share < 1e-15:
                break
            share /= 2
        # The penalty is chosen from the quadratic model, so it stays as it is after a step that the model overrated.
        bend = step @ curvature @ step / 2
        shortfall = float(gradient @ step - bend) - (value - trace[-1])
        trusted = decrement < 0.5 or (share == 1 and shortfall < _OVERRATED * float(bend) + 0.5)
        coefficients = moved
        trace.append(value)
        drift = coefficients - drawn_at
        stale = drift @ information @ drift > _STALE**2 * contrasts.weight.sum()
        if stale or share < 1 or (decrement > 0.5 * previous and (not select or choices > 5)):
            contrasts = draw_contrasts(likelihood, basis.table(moved), diagonal)
            information, drawn_at = information_matrix(basis, contrasts, workers), moved
            diagonal = cell_information(design, contrasts)
        previous = decrement
    raise InputError(
        f"The fit did not converge. Look for terms among {', '.join(t.label for t in design.terms)} that "
        "separate cases from controls or nearly repeat each other, and remove them."
    )


def _curvature(basis: Basis, information: Floats, diagonal: Floats, by_cell: Floats) -> Floats:
    """Add to the information of each cell whose gradient would send it further than the longest step.

    In a sparse tail, or where probabilities are near 0 or 1, there is a gradient and next to no curvature. The
    quadratic model would promise a gain there that does not exist, to the step and to the choice of penalty alike.
    """
    lacking, curvature = np.maximum(np.abs(by_cell) / _LONGEST_STEP - diagonal, 0), information.copy()
    for block, span in zip(basis.blocks, basis.spans, strict=True):
        if block.term.form != "linear":
            curvature[span, span] += (block.matrix.T * lacking[basis.design.cells[block.term.label]]) @ block.matrix
    return curvature
