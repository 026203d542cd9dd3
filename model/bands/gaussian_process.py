"""The DREAM paper's band: a Gaussian process over five full refits."""

import warnings
from dataclasses import replace

import numpy as np

from remscale.data_specs.model import Model
from remscale.features.arrays import Floats
from remscale.model.bands.bootstrap import resample_weights
from remscale.model.design.effects import Curve, Effect
from remscale.model.likelihood.problem import SampledProblem
from remscale.model.solvers import estimate

_REFITS = 5
_GP_POINTS = 64  # the process costs their cube


def refit_tables(problem: SampledProblem, settings: Model, start: Floats) -> Floats:
    """Fit resamples afresh, smoothness and networks included, and give their tables as rows."""
    tables = []
    for replicate in range(_REFITS):
        weights = resample_weights(problem.likelihood.clusters.count, settings.seed, replicate)
        seed = int(np.random.SeedSequence(settings.seed, spawn_key=(replicate,)).generate_state(1)[0])
        tables.append(estimate(problem.weighted(weights), replace(settings, seed=seed), start=start).table)
    return np.array(tables)


def gaussian_process_band(effect: Effect, refits: Floats) -> tuple[Floats, Floats]:
    """Smooth ``refits`` (refits, points) of one term, and give the mean and twice the standard deviation.

    The noise term is fitted, and counts towards the width. Levels and surfaces are not smoothed.
    """
    mean, margin = refits.mean(0), 2 * refits.std(0, ddof=1)
    if not isinstance(effect, Curve) or not effect.is_smooth or not margin.any():
        return mean, margin
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

    places = effect.axes[0].places
    grid = np.linspace(0, 1, _GP_POINTS)
    observed = np.concatenate([np.interp(grid, places, refit[: len(places)]) for refit in refits])
    kernel = ConstantKernel() * RBF(0.1, (1 / _GP_POINTS, 10)) + WhiteKernel(0.01, (1e-9, 10))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        process = GaussianProcessRegressor(kernel, normalize_y=True).fit(np.tile(grid, len(refits))[:, None], observed)
    mean[: len(places)], deviation = process.predict(places[:, None], return_std=True)
    margin[: len(places)] = 2 * deviation
    return mean, margin
