"""Models whose terms are all linear: exact derivatives, and Newton's method."""

import numpy as np

from remscale.features.arrays import Floats
from remscale.model.data.encoding import EncodedSets
from remscale.model.likelihood.cpu import Likelihood
from remscale.model.likelihood.sets import probabilities
from remscale.model.newton import Derivatives, Maximum, maximise

_BLOCK_VALUES = 2**16  # worked on at a time, to stay in the cache


def fit_linear(likelihood: Likelihood, start: Floats | None = None) -> Maximum:
    """Maximise the likelihood. The table of such a model is its coefficients."""
    effects = likelihood.design.effects
    names = [name for effect in effects for name in effect.product.names]
    optional = {name for effect in effects for name in effect.product.optional_names}
    return maximise(lambda table: _derivatives(likelihood, table), names, optional=optional, start=start)


def _derivatives(likelihood: Likelihood, table: Floats) -> Derivatives:
    size = len(table)

    def task(sets: EncodedSets, _: int) -> Derivatives:
        weights = likelihood.weights
        weight = np.zeros(0) if weights is None else weights[sets.cluster].astype(np.float64)
        value, p = probabilities(likelihood.design, sets, table, weight)
        gradient, information = np.zeros(size), np.zeros((size, size))
        step = max(_BLOCK_VALUES // (size * (len(p) - 1)), 2048 // len(p), 1)
        for first in range(0, p.shape[1], step):
            events = slice(first, first + step)
            # Measured from the case, a term that is constant within the risk set is exactly zero.
            gaps = sets.linear[:, 1:, events] - sets.linear[:, :1, events]
            own = weight[events] if weight.size else 1.0
            if len(p) == 2:
                gradient -= gaps[:, 0] @ (own * p[1, events])
                roots = gaps[:, 0] * np.sqrt(own * p[0, events] * p[1, events])
            else:
                mean = np.einsum("kme,me->ke", gaps, p[1:, events])
                gradient -= (mean * own).sum(1)
                centred = np.concatenate([-mean[:, None], gaps - mean[:, None]], axis=1)
                roots = (centred * np.sqrt(own * p[:, events])).reshape(size, -1)
            information += roots @ roots.T
        return value, gradient, information

    value, gradient, information = 0.0, np.zeros(size), np.zeros((size, size))
    for part in likelihood.each("Fitting", task):
        value, gradient, information = value + part[0], gradient + part[1], information + part[2]
    return value, gradient, information
