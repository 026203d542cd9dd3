"""Maximise the penalised likelihood in a basis, by Newton's method with an estimated information matrix.

Gradients come from all events, so the maximum is exact for its penalty however rough the matrix is.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from remscale.data_specs.errors import Unidentified
from remscale.features.arrays import Floats
from remscale.model.design.effects import Tabulated
from remscale.model.estimators.basis import Basis
from remscale.model.estimators.information import cell_information, information_matrix, sampling_rates
from remscale.model.estimators.smoothing import Prior, initial_priors, join_penalties, update_priors
from remscale.model.likelihood.cpu import Likelihood
from remscale.model.likelihood.sets import MemberPairs
from remscale.model.line_search import LineSearch
from remscale.model.newton import solve

CONVERGED = 0.05  # squared length of the next step, in standard errors, summed over all coefficients
_MAX_ITERATIONS = 100  # fits take 5 to 20
_SMOOTHING_ITERATIONS = 15  # after which the penalty is fixed, so that the steps must converge
_LONGEST_STEP = 8.0  # that a cell of a curve or surface may ask for
_OVERRATED = 0.3  # by which a step may meet more curvature than the quadratic model has
_STALE = 0.07  # a change in the score, as a root mean square, after which pairs are drawn again


@dataclass(frozen=True, eq=False)
class Solution:
    """A maximum, with what is needed to draw bands around it or to go on from it."""

    basis: Basis
    coefficients: Floats
    priors: tuple[Prior, ...]
    log_likelihood: float
    pairs: MemberPairs
    information: Floats
    trace: tuple[float, ...]  # the log-likelihood after each pass

    @cached_property
    def penalty(self) -> Floats:
        return join_penalties(self.basis, self.priors)

    @property
    def table(self) -> Floats:
        return self.basis.table(self.coefficients)


def draw_pairs(likelihood: Likelihood, table: Floats, expected: Floats) -> MemberPairs:
    """Draw pairs, given a guess at the information in each cell."""
    return likelihood.pairs(table, sampling_rates(likelihood.design, expected))


def maximise_penalised(
    likelihood: Likelihood,
    basis: Basis,
    coefficients: Floats,
    pairs: MemberPairs,
    priors: tuple[Prior, ...] | None = None,
    *,
    select: bool = True,
    tolerance: float = CONVERGED,
) -> Solution:
    """Maximise log L(table) - b' S b / 2 over the basis' coefficients b, where S joins the ``priors``.

    It starts from ``coefficients``, near which ``pairs`` were drawn. With ``select``, S is chosen along the way.
    """
    design, workers = likelihood.design, likelihood.cache.readers.workers
    information = information_matrix(basis, pairs, workers)
    priors = priors or initial_priors(basis, information)
    value, by_cell = likelihood.gradient(basis.table(coefficients))
    trace, drawn_at, previous, diagonal = [value], coefficients, np.inf, cell_information(design, pairs)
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
            return Solution(basis, coefficients, priors, value, pairs, information, tuple(trace))
        # Once steps are within the noise of the estimate, a better penalty would gain nothing.
        select &= (decrement > 0.5 or choices < 3 or not trusted) and choices < _SMOOTHING_ITERATIONS
        objective = value - coefficients @ penalty @ coefficients / 2
        search = LineSearch(float(objective), decrement)
        while True:
            moved = coefficients + search.length * step
            value, by_cell = likelihood.gradient(basis.table(moved))
            if search.accepts(value - float(moved @ penalty @ moved) / 2) or search.failed:
                break
        # The penalty is chosen from the quadratic model, so it stays as it is after a step that the model overrated.
        quadratic_part = step @ curvature @ step / 2
        shortfall = float(gradient @ step - quadratic_part) - (value - trace[-1])
        trusted = decrement < 0.5 or (search.length == 1 and shortfall < _OVERRATED * float(quadratic_part) + 0.5)
        coefficients = moved
        trace.append(value)
        drift = coefficients - drawn_at
        stale = drift @ information @ drift > _STALE**2 * pairs.weight.sum()
        if stale or search.length < 1 or (decrement > 0.5 * previous and (not select or choices > 5)):
            pairs = draw_pairs(likelihood, basis.table(moved), diagonal)
            information, drawn_at = information_matrix(basis, pairs, workers), moved
            diagonal = cell_information(design, pairs)
        previous = decrement
    raise Unidentified(
        f"The fit did not converge. Look for terms among {', '.join(t.label for t in design.effects)} that "
        "separate cases from controls or nearly repeat each other, and remove them."
    )


def _curvature(basis: Basis, information: Floats, diagonal: Floats, by_cell: Floats) -> Floats:
    """Add to the information of each cell whose gradient would send it further than the longest step.

    In a sparse tail, or where probabilities are near 0 or 1, there is a gradient and next to no curvature. The
    quadratic model would promise a gain there that does not exist, to the step and to the choice of penalty alike.
    """
    lacking, curvature = np.maximum(np.abs(by_cell) / _LONGEST_STEP - diagonal, 0), information.copy()
    for part, span in zip(basis.parts, basis.spans, strict=True):
        if isinstance(part.effect, Tabulated):
            curvature[span, span] += (part.matrix.T * lacking[basis.design.cells_of(part.effect)]) @ part.matrix
    return curvature
