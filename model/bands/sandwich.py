"""The variance of a sampled fit's coefficients."""

import numpy as np

from remscale.model.estimators.estimate import Quadratic
from remscale.model.estimators.middle import sampled_middle
from remscale.model.likelihood.problem import SampledProblem
from remscale.model.newton import invert
from remscale.model.variance import Variance


def variance_at(problem: SampledProblem, maximum: Quadratic, *, clustered: bool) -> Variance:
    """Give A^-1 and, if ``clustered``, the sandwich. Both treat the penalty as a prior, to allow for smoothing bias."""
    basis, groupings = maximum.basis, problem.groupings
    model = invert(maximum.information + maximum.band_penalty)
    if not clustered or groupings is None:
        return Variance(model)
    middle = sampled_middle(
        problem.likelihood,
        groupings,
        basis,
        basis.table(maximum.coefficients),
        invert(maximum.information + maximum.penalty),
    )
    prior = maximum.band_penalty * np.sqrt(np.outer(maximum.dispersion, maximum.dispersion))
    return Variance.sandwich(model, middle, groupings.freedom, prior)
