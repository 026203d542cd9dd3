"""The shares of a mixture's components that leave the smallest gap.

Let w be a pair's probability under the model over that under the mixture. In a pool of M, a case with a large w
outweighs its controls and so counts for less than it should, and a member with a large w is too seldom drawn. The
shares minimise the mean of log(1 + w / M), over the cases and over the model alike. Cases are needed as well as the
model, since a wrong model expects few where there may be many.
"""

from collections.abc import Mapping

import numpy as np

from remscale.features.arrays import Floats
from remscale.features.sampling.design import UNIFORM
from remscale.model.sampled import one_blas_thread

_LEAST_UNIFORM = 0.04  # so that no pair is ever far less likely than under uniform sampling
# A component that would get less than the first is not worth evaluating. Any other gets the second, since the few pairs
# that it alone reaches have extreme values: without new papers, the age effect on hep-th is off by 0.03.
_NEGLIGIBLE, _LEAST_SHARE = 0.002, 1 / 64
_STEPS = 128  # to which shares are rounded, so that their last digits do not matter
_ITERATIONS = 30


def best_shares(
    shares: Mapping[str, float], chances: Floats, in_pool: Floats, size: int, *, prune: bool
) -> dict[str, float]:
    """Improve the ``shares`` by which pools were drawn, for pools of ``size``.

    ``chances`` is (components, events, members), and ``in_pool`` is each member's probability in its pool. Until it
    is time to ``prune``, every component keeps a share, since it may gain from a better pilot.
    """
    weight, earlier = in_pool.copy(), np.array(list(shares.values())) / sum(shares.values())
    weight[:, 0] += 1
    chances, weight = chances.reshape(len(shares), -1), weight.ravel()
    floor = np.array([_LEAST_UNIFORM if name == UNIFORM else 0.0 if prune else _LEAST_SHARE for name in shares])
    mixed = np.full(len(shares), 1 / len(shares))
    with one_blas_thread():
        by_model = in_pool.ravel() * in_pool.shape[1] * (earlier @ chances)
        for _ in range(_ITERATIONS if weight.size else 0):
            chance = mixed @ chances
            pull = weight * by_model / (by_model + size * chance)
            # This is EM's update for the members weighted by `pull`. The root keeps it from overshooting.
            mixed = np.maximum(mixed * np.sqrt(chances @ (pull / chance) / pull.sum()), floor)
            mixed /= mixed.sum()
    kept = {name: own for name, own in zip(shares, mixed.tolist(), strict=True) if own >= _NEGLIGIBLE or not prune}
    return {name: round(max(own, _LEAST_SHARE) * _STEPS) / _STEPS for name, own in kept.items()}
