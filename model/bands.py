"""Pointwise 95% bands: the clustered sandwich, the bootstrap, and a Gaussian process over five refits."""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from remscale.data_specs.effects import Z95
from remscale.data_specs.errors import InputError
from remscale.features.arrays import Floats
from remscale.model.design import CURVE_KNOTS, Term
from remscale.model.estimation import Quadratic
from remscale.model.likelihood import Likelihood, Weights
from remscale.model.newton import invert
from remscale.model.penalised import CONVERGED

GP_REFITS = 5
_SCORE_CELLS = 2**23  # of the scores by cluster; more clusters than fit are merged at random
_MAX_PASSES = 50
_GP_POINTS = 64
_RESAMPLE = 4


@dataclass(frozen=True, slots=True)
class Covariances:
    """Of the coefficients. Both allow for smoothing bias, by treating the penalty as a prior."""

    model: Floats
    clustered: Floats | None  # None if there is one cluster, or bands were declined
    n_clusters: int

    @property
    def quantile(self) -> float:
        """Student's 97.5% point for the number of clusters."""
        if self.clustered is None or self.n_clusters > 1000:
            return Z95
        from scipy.special import stdtrit

        return float(stdtrit(self.n_clusters - 1, 0.975))


def covariances(likelihood: Likelihood, maximum: Quadratic, *, clustered: bool) -> Covariances:
    """Give A^-1 and A^-1 (M + S) A^-1: S is the penalty, A the information plus S, M the meat."""
    basis, n_clusters = maximum.basis, likelihood.encoder.n_clusters
    model = invert(maximum.information + maximum.band_penalty)
    if not clustered or n_clusters < 2:
        return Covariances(model, None, n_clusters)
    n_rows = min(n_clusters, max(1024, _SCORE_CELLS // basis.design.size))
    scores = basis.pull_back(likelihood.cluster_scores(basis.table(maximum.coefficients), n_rows))
    meat = scores.T @ scores + maximum.band_penalty * maximum.dispersion
    return Covariances(model, model @ meat @ model, n_clusters)


def readout(term: Term, totals: Floats, n_controls: int) -> Floats:
    """Give the matrix from a term's cells to its centred values on its grid, and then at "missing"."""
    if term.form == "linear":
        rows = np.column_stack(term.columns(term.grid())).astype(np.float64)
        mean = totals / max(n_controls - (totals[-1] if term.has_missing else 0), 1)
    else:
        rows = np.eye(term.n_cells)[term.grid_cells()]
        mean = totals * rows.sum(0) / max(totals @ rows.sum(0), 1e-12)
    if term.has_missing:
        cell = -1 if term.form == "linear" else CURVE_KNOTS
        rows, mean[cell] = np.vstack([rows, np.eye(term.n_cells)[cell]]), 0
    return rows - mean


def sandwich_margin(rows: Floats, span: slice, spread: Covariances) -> Floats:
    """Give the half-width of the band for ``rows``, which multiply the coefficients in ``span``."""
    variance = quadratic_form(rows, spread.model[span, span])
    if spread.clustered is not None:
        # Where data is thin, residuals are too small to measure it, so the model-based variance is a floor.
        variance = np.maximum(variance, quadratic_form(rows, spread.clustered[span, span]))
    return spread.quantile * np.sqrt(variance)


def quadratic_form(rows: Floats, matrix: Floats) -> Floats:
    return np.maximum(((rows @ matrix) * rows).sum(1), 0)


def resample_weights(n_clusters: int, seed: int, replicate: int) -> Weights:
    """Draw how often each cluster counts in one replicate."""
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(_RESAMPLE, replicate)))
    return np.bincount(rng.integers(n_clusters, size=n_clusters), minlength=n_clusters).astype(np.uint8)


def bootstrap(likelihood: Likelihood, maximum: Quadratic, replicates: int, seed: int) -> Floats:
    """Refit on resampled clusters, at the same penalty, and give each replicate's change in the coefficients.

    All replicates share each pass over the events. They share the information matrix too, and make up for
    that by conjugate directions and by a step length of their own.
    """
    basis, penalty = maximum.basis, maximum.penalty
    if likelihood.encoder.n_clusters < 10:
        raise InputError('The bootstrap needs at least 10 clusters. Name a finer `cluster`, or set bands = "sandwich".')
    weights = np.array([resample_weights(likelihood.encoder.n_clusters, seed, r) for r in range(replicates)])
    inverse = invert(maximum.information + penalty)

    def climb(points: Floats, which: NDArray[np.intp]) -> tuple[Floats, Floats]:
        values, gradients = likelihood.gradients(basis.table(points), weights[which])
        return values - quadratic_form(points, penalty) / 2, basis.pull_back(gradients) - points @ penalty

    points = np.tile(maximum.coefficients, (replicates, 1))
    values, ascents = climb(points, np.arange(replicates))
    directions, lengths = ascents @ inverse, np.ones(replicates)
    for _ in range(_MAX_PASSES):
        active = np.flatnonzero(quadratic_form(ascents, inverse) > CONVERGED * min(1, basis.size / 50))
        if not len(active):
            return points - maximum.coefficients
        trials = points[active] + lengths[active, None] * directions[active]
        for r, trial, value, ascent in zip(active, trials, *climb(trials, active), strict=True):
            if not value > values[r]:
                lengths[r] /= 3
                continue
            # The slope before and after the step says how long it should have been.
            before, after = ascents[r] @ directions[r], ascent @ directions[r]
            lengths[r] *= np.clip(before / max(before - after, 1e-300), 0.5, 2)
            natural = inverse @ ascent
            turn = max(0, natural @ (ascent - ascents[r]) / (ascents[r] @ inverse @ ascents[r]))
            direction = natural + turn * directions[r]
            directions[r] = direction if direction @ ascent > 0.2 * natural @ ascent else natural
            points[r], values[r], ascents[r] = trial, value, ascent
    raise InputError('Bootstrap replicates did not converge: a term rests on few clusters. Set bands = "sandwich".')


def smoothing_bias(maximum: Quadratic) -> Floats:
    """Give the covariance that refitting misses: the posterior's, less the estimate's between samples."""
    inverse = invert(maximum.information + maximum.penalty)
    posterior = invert(maximum.information + maximum.band_penalty)
    root = np.sqrt(maximum.dispersion)
    return (posterior - inverse @ maximum.information @ inverse) * np.outer(root, root)


def gaussian_process_band(term: Term, refits: Floats) -> tuple[Floats, Floats]:
    """Smooth ``refits`` (refits, points) of one term, and give the mean and twice the standard deviation.

    The noise term is fitted, and counts towards the width. Levels and surfaces are not smoothed.
    """
    mean, margin = refits.mean(0), 2 * refits.std(0, ddof=1)
    if term.form != "curve" or not term.has_network or not margin.any():
        return mean, margin
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

    places = term.axes[0].places
    grid = np.linspace(0, 1, _GP_POINTS)
    observed = np.concatenate([np.interp(grid, places, refit[: len(places)]) for refit in refits])
    kernel = ConstantKernel() * RBF(0.1, (1 / _GP_POINTS, 10)) + WhiteKernel(0.01, (1e-9, 10))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        process = GaussianProcessRegressor(kernel, normalize_y=True).fit(np.tile(grid, len(refits))[:, None], observed)
    mean[: len(places)], deviation = process.predict(places[:, None], return_std=True)
    margin[: len(places)] = 2 * deviation
    return mean, margin
