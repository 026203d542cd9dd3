"""Models whose terms are all linear: exact derivatives, and Newton's method."""

import numpy as np

from remscale.features.arrays import Floats
from remscale.model.encoding import Chunk
from remscale.model.likelihood import Likelihood, probabilities
from remscale.model.newton import Derivatives, Maximum, maximise

_BLOCK_VALUES = 2**16  # worked on at a time, to stay in the cache


def fit_linear(likelihood: Likelihood, start: Floats | None = None) -> Maximum:
    """Maximise the likelihood. The table of such a model is its coefficients."""
    terms = likelihood.design.terms
    names = [name for term in terms for name in term.names]
    optional = {name for term in terms for name in term.optional_names}
    return maximise(lambda table: _derivatives(likelihood, table), names, optional=optional, start=start)


def _derivatives(likelihood: Likelihood, table: Floats) -> Derivatives:
    size = len(table)

    def task(chunk: Chunk, _: int) -> Derivatives:
        weights = likelihood.weights
        weight = np.zeros(0) if weights is None else weights[chunk.cluster].astype(np.float64)
        value, p = probabilities(likelihood.design, chunk, table, weight)
        gradient, information = np.zeros(size), np.zeros((size, size))
        step = max(_BLOCK_VALUES // (size * (len(p) - 1)), 2048 // len(p), 1)
        for first in range(0, p.shape[1], step):
            events = slice(first, first + step)
            # Measured from the case, a term that is constant within the risk set is exactly zero.
            gaps = chunk.linear[:, 1:, events] - chunk.linear[:, :1, events]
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
