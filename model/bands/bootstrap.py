"""Refit on resampled clusters, at the fitted penalty."""

import numpy as np
from numpy.typing import NDArray

from remscale.data_specs.errors import InputError
from remscale.data_specs.summaries import Z95
from remscale.features.arrays import Floats
from remscale.model.estimators.estimate import Quadratic
from remscale.model.estimators.penalised import CONVERGED
from remscale.model.likelihood.cpu import Likelihood
from remscale.model.likelihood.sets import Weights
from remscale.model.line_search import LineSearch
from remscale.model.newton import invert
from remscale.model.variance import quadratic_form

_MAX_PASSES = 50  # about 10 are needed
_RESAMPLE = 4  # the purpose of the draws


def resample_weights(n_clusters: int, seed: int, replicate: int) -> Weights:
    """Draw how often each cluster counts in one replicate."""
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(_RESAMPLE, replicate)))
    return np.bincount(rng.integers(n_clusters, size=n_clusters), minlength=n_clusters).astype(np.uint8)


def bootstrap(likelihood: Likelihood, maximum: Quadratic, replicates: int, seed: int) -> Floats:
    """Give each replicate's change in the coefficients, with shape (replicates, coefficients).

    All replicates share each pass over the events. They share the information matrix too, as the preconditioner of
    conjugate gradients (Polak and Ribiere), and each has a line search of its own.
    """
    basis, penalty, n_clusters = maximum.basis, maximum.penalty, likelihood.clusters.count
    if n_clusters < 10:
        raise InputError('The bootstrap needs at least 10 clusters. Name a finer `cluster`, or set bands = "sandwich".')
    weights = np.array([resample_weights(n_clusters, seed, r) for r in range(replicates)])
    inverse = invert(maximum.information + penalty)

    def evaluate(points: Floats, which: NDArray[np.intp]) -> tuple[Floats, Floats]:
        values, gradients = likelihood.gradients(basis.table(points), weights[which])
        return values - quadratic_form(points, penalty) / 2, basis.pull_back(gradients) - points @ penalty

    points = np.tile(maximum.coefficients, (replicates, 1))
    values, gradients = evaluate(points, np.arange(replicates))
    directions = gradients @ inverse
    searches = [LineSearch(values[r], gradients[r] @ directions[r]) for r in range(replicates)]
    for _ in range(_MAX_PASSES):
        active = np.flatnonzero(quadratic_form(gradients, inverse) > CONVERGED * min(1, basis.size / 50))
        if not len(active):
            return points - maximum.coefficients
        trials = np.array([points[r] + searches[r].length * directions[r] for r in active])
        for r, trial, value, gradient in zip(active, trials, *evaluate(trials, active), strict=True):
            search = searches[r]
            if not search.accepts(value):
                continue
            # The slope before and after the step says how long it should have been.
            fall = max(search.slope - gradient @ directions[r], 1e-300)
            length = search.length * np.clip(search.slope / fall, 0.5, 2)
            newton = inverse @ gradient
            turn = max(0, newton @ (gradient - gradients[r]) / (gradients[r] @ inverse @ gradients[r]))
            conjugate = newton + turn * directions[r]
            directions[r] = conjugate if conjugate @ gradient > 0.2 * newton @ gradient else newton
            points[r], gradients[r] = trial, gradient
            searches[r] = LineSearch(value, gradient @ directions[r], length)
    raise InputError('Bootstrap replicates did not converge: a term rests on few clusters. Set bands = "sandwich".')


def percentile_margins(refits: Floats, bias_variance: Floats) -> tuple[Floats, Floats]:
    """Give how far the band reaches below and above the estimate, from ``refits`` (replicates, points).

    Refits are smoothed a second time, so their spread is used and their centre is not.
    """
    low, middle, high = np.quantile(refits, [0.025, 0.5, 0.975], axis=0)
    extra = Z95**2 * bias_variance
    return np.sqrt((middle - low) ** 2 + extra), np.sqrt((high - middle) ** 2 + extra)


def smoothing_bias(maximum: Quadratic) -> Floats:
    """Give the covariance that refitting misses: the posterior's, less the estimate's between samples."""
    inverse = invert(maximum.information + maximum.penalty)
    posterior = invert(maximum.information + maximum.band_penalty)
    root = np.sqrt(maximum.dispersion)
    return (posterior - inverse @ maximum.information @ inverse) * np.outer(root, root)
