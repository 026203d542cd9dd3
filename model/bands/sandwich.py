"""The variance of a sampled fit's coefficients."""

import numpy as np
from scipy.linalg import eigh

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
    information = maximum.information if maximum.given_nodes is None else maximum.given_nodes
    table, inverse = maximum.basis.table(maximum.coefficients), invert(information + maximum.penalty)
    middle = sampled_middle(problem.likelihood, problem.groupings, maximum.basis, table, inverse)
    if maximum.given_nodes is None:
        return middle
    # The scores are those for known node effects. Each direction keeps its ratio of variance to information.
    known, scale = information + maximum.penalty, 1 / np.sqrt((information + maximum.penalty).diagonal() + 1e-300)
    scaled = [own * np.outer(scale, scale) for own in (maximum.information + maximum.penalty, known)]
    shares, vectors = eigh(scaled[0], scaled[1] + 1e-12 * np.eye(len(scale)))
    shrink = (scaled[1] @ vectors * np.sqrt(shares.clip(0, 1))) @ vectors.T * np.outer(1 / scale, scale)
    return shrink @ middle @ shrink.T


def variance_at(problem: SampledProblem, maximum: Quadratic, middle: Floats | None) -> Variance:
    """Give A^-1 and, with a ``middle``, the sandwich. Both take the penalty as a prior, to allow for smoothing bias."""
    model = invert(maximum.information + maximum.band_penalty)
    if middle is None or problem.groupings is None:
        return Variance(model)
    prior = maximum.band_penalty * np.sqrt(np.outer(maximum.dispersion, maximum.dispersion))
    return Variance.sandwich(model, middle, problem.groupings.freedom, prior)
