"""The one rule for the variance of coefficients, and for the intervals and bands that follow from it."""

from dataclasses import dataclass

import numpy as np

from remscale.data_specs.summaries import Z95, Coefficient
from remscale.features.arrays import Floats

_MANY_CLUSTERS = 1000  # past this, Student's quantile is within 0.2% of the normal one


@dataclass(frozen=True, slots=True)
class Variance:
    """Two covariance matrices of the same coefficients."""

    model: Floats  # A^-1, where A is the information plus any penalty
    clustered: Floats | None = None
    n_clusters: int = 0

    @classmethod
    def sandwich(cls, model: Floats, scores: Floats, n_clusters: int, prior: Floats | float = 0.0) -> "Variance":
        """Add A^-1 (U'U + ``prior``) A^-1, where U is ``scores``, of shape (clusters, coefficients).

        This is Lin and Wei's estimate with no small-sample factor, as ``survival::coxph`` gives it. Several clusters
        may share a row. A penalty as the ``prior`` allows for smoothing bias. One cluster gives no estimate.
        """
        if n_clusters < 2:
            return cls(model)
        return cls(model, model @ (scores.T @ scores + prior) @ model, n_clusters)

    def coefficient(self, estimate: float, index: int, scale: float = 1.0) -> Coefficient:
        """Give ``estimate`` the standard errors of ``scale`` times the coefficient at ``index``."""
        se = float(scale * np.sqrt(self.model[index, index]))
        if self.clustered is None:
            return Coefficient(float(estimate), se)
        return Coefficient(float(estimate), se, float(scale * np.sqrt(self.clustered[index, index])))

    def margin(self, rows: Floats, span: slice = slice(None)) -> Floats:
        """Give the half-width of the 95% interval for each of ``rows`` times the coefficients in ``span``."""
        variance = quadratic_form(rows, self.model[span, span])
        if self.clustered is None:
            return Z95 * np.sqrt(variance)
        # Where data is thin, residuals are too small to measure it, so the model-based variance is a floor.
        variance = np.maximum(variance, quadratic_form(rows, self.clustered[span, span]))
        if self.n_clusters > _MANY_CLUSTERS:
            return Z95 * np.sqrt(variance)
        from scipy.special import stdtrit

        return stdtrit(self.n_clusters - 1, 0.975) * np.sqrt(variance)


def quadratic_form(rows: Floats, matrix: Floats) -> Floats:
    """Give r' M r for each row r, and never less than zero."""
    return np.maximum(((rows @ matrix) * rows).sum(1), 0)
