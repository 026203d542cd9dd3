"""The one rule for the variance of coefficients, and for the intervals and bands that follow from it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from remscale.data_specs.summaries import Coefficient, quantile_95
from remscale.features.arrays import Floats


class Contrast(NamedTuple):
    """f(end) - f(start), for each pair of values. The last three are NaN where the fit has no variance."""

    estimate: Floats
    error: Floats  # the standard error that tests use
    lower: Floats
    upper: Floats


@dataclass(frozen=True, slots=True)
class Variance:
    """Two covariance matrices of the same coefficients."""

    model: Floats  # A^-1, where A is the information plus any penalty
    clustered: Floats | None = None
    freedom: float | None = None  # of `clustered`, for Student's distribution

    @classmethod
    def sandwich(cls, model: Floats, middle: Floats, freedom: float, prior: Floats | float = 0.0) -> "Variance":
        """Add A^-1 (``middle`` + ``prior``) A^-1. A penalty as the ``prior`` allows for smoothing bias.

        Clustering in several ways subtracts, so ``middle`` may have negative eigenvalues. Those are taken as zero.
        """
        scale = np.sqrt(np.where(model.diagonal() > 0, model.diagonal(), 1.0))
        sizes, vectors = np.linalg.eigh(model / np.outer(scale, scale))
        root = scale[:, None] * vectors * np.sqrt(np.maximum(sizes, 0))
        sizes, vectors = np.linalg.eigh(root.T @ (middle + prior) @ root)
        turned = root @ vectors
        return cls(model, (turned * np.maximum(sizes, 0)) @ turned.T, freedom)

    def part(self, span: slice) -> "Variance":
        """Give that of some of the coefficients."""
        return Variance(
            self.model[span, span], None if self.clustered is None else self.clustered[span, span], self.freedom
        )

    def of_combinations(self, rows: Floats) -> "Variance":
        """Give that of ``rows`` times the coefficients."""
        clustered = None if self.clustered is None else rows @ self.clustered @ rows.T
        return Variance(rows @ self.model @ rows.T, clustered, self.freedom)

    def coefficient(self, estimate: float, index: int, scale: float = 1.0) -> Coefficient:
        """Give ``estimate`` the standard errors of ``scale`` times the coefficient at ``index``."""
        se = float(scale * np.sqrt(self.model[index, index]))
        if self.clustered is None:
            return Coefficient(float(estimate), se)
        return Coefficient(float(estimate), se, float(scale * np.sqrt(self.clustered[index, index])))

    def error(self, rows: Floats) -> Floats:
        """Give the standard error that tests use, for each of ``rows`` times the coefficients."""
        variance = quadratic_form(rows, self.model)
        # Where data is thin, residuals are too small to measure it, so the model-based variance is a floor.
        return np.sqrt(
            variance if self.clustered is None else np.maximum(variance, quadratic_form(rows, self.clustered))
        )

    def margin(self, rows: Floats) -> Floats:
        """Give the half-width of each 95% interval."""
        return quantile_95(self.freedom) * self.error(rows)


def quadratic_form(rows: Floats, matrix: Floats) -> Floats:
    """Give r' M r for each row r, and never less than zero."""
    return np.maximum(((rows @ matrix) * rows).sum(1), 0)
