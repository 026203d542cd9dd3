"""The variance of a sampled fit's coefficients."""

import numpy as np

from remscale.features.arrays import Floats
from remscale.model.estimators.estimate import Quadratic
from remscale.model.estimators.middle import sampled_middle
from remscale.model.likelihood.problem import SampledProblem
from remscale.model.newton import invert
from remscale.model.variance import Variance


def middle_at(problem: SampledProblem, maximum: Quadratic) -> Floats | None:
    """Give the variance of the score, if the fit is clustered."""
    if problem.groupings is None:
        return None
    table, inverse = maximum.basis.table(maximum.coefficients), invert(maximum.information + maximum.penalty)
    return sampled_middle(problem.likelihood, problem.groupings, maximum.basis, table, inverse)


def variance_at(problem: SampledProblem, maximum: Quadratic, middle: Floats | None) -> Variance:
    """Give A^-1 and, with a ``middle``, the sandwich. Both take the penalty as a prior, to allow for smoothing bias."""
    model = invert(maximum.information + maximum.band_penalty)
    if middle is None or problem.groupings is None:
        return Variance(model)
    prior = maximum.band_penalty * np.sqrt(np.outer(maximum.dispersion, maximum.dispersion))
    return Variance.sandwich(model, middle, problem.groupings.freedom, prior)
