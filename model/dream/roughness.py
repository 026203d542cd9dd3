"""Carry a spline fit's penalty over to any function on an effect's grid."""

import numpy as np

from remscale.features.arrays import Floats
from remscale.model.design.effects import Surface, Tabulated
from remscale.model.estimators.basis import EffectBasis, second_differences, trend_of


def roughness_root(part: EffectBasis, penalty: Floats, totals: Floats) -> Floats:
    """Give R, such that |R f|^2 is b' ``penalty`` b wherever f, on the grid, is the part's spline with coefficients b.

    A curve's wiggles between the spline's breakpoints are penalised at the strength that holds there. A surface has
    none, since its network is projected on the spline basis.
    """
    effect = part.effect
    assert isinstance(effect, Tabulated)
    if isinstance(effect, Surface):
        return np.sqrt(np.diag(penalty))[:, None] * np.linalg.pinv(part.matrix[effect.grid_cells()])
    places, count = effect.axes[0].places, len(part.breakpoints)
    differences, lengths = second_differences(places)
    curvature = np.sqrt(lengths)[:, None] * differences
    hats = curvature @ part.matrix[: len(places), :count]
    coefficients = np.linalg.solve(hats.T @ hats, hats.T @ curvature)
    strength = np.interp(places[1:-1], part.breakpoints, np.diag(penalty)[:count] / part.shapes[:count, 0])
    values, vectors = np.linalg.eigh(penalty[:count, :count])
    within = (vectors * np.sqrt(np.maximum(values, 0))).T @ coefficients
    root = np.vstack([within, np.sqrt(strength)[:, None] * (curvature - hats @ coefficients)])
    if effect.trendless:
        return root
    weights = effect.grid_weights(totals)
    trend = trend_of(effect, weights)
    return np.vstack([root, np.sqrt(penalty[count, count]) * weights * trend / (weights @ trend**2)])
