"""The variance of a sampled fit's coefficients."""

from remscale.model.estimators.estimate import Quadratic
from remscale.model.likelihood.cpu import Likelihood
from remscale.model.newton import invert
from remscale.model.variance import Variance

# Scores by cluster take this many numbers, 64 MB. More clusters than fit are pooled regardless of their data, which
# leaves the estimate unbiased; 1,024 pools still measure a variance to 4%.
_SCORE_CELLS, _FEWEST_POOLS = 2**23, 1024


def variance_at(likelihood: Likelihood, maximum: Quadratic, *, clustered: bool) -> Variance:
    """Give A^-1 and, if ``clustered``, the sandwich. Both treat the penalty as a prior, to allow for smoothing bias."""
    basis, n_clusters = maximum.basis, likelihood.clusters.count
    model = invert(maximum.information + maximum.band_penalty)
    if not clustered:
        return Variance(model)
    n_rows = min(n_clusters, max(_FEWEST_POOLS, _SCORE_CELLS // basis.design.size))
    scores = basis.pull_back(likelihood.cluster_scores(basis.table(maximum.coefficients), n_rows))
    return Variance.sandwich(model, scores, n_clusters, maximum.band_penalty * maximum.dispersion)
