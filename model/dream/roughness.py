"""Carry a spline fit's penalty and constraints over to any function on a term's knots."""

from dataclasses import dataclass

import numpy as np

from remscale.features.arrays import Floats
from remscale.model.basis import Block, grid_weights, second_differences, trend_of, without_trend


@dataclass(frozen=True, slots=True)
class Roughness:
    """``centring`` makes a network's outputs an effect on the grid, with penalty |root @ effect|^2 / 2."""

    centring: Floats
    root: Floats


def roughness_of(block: Block, penalty: Floats, totals: Floats) -> Roughness:
    """Give the penalty on the grid that agrees with ``penalty`` on the block's own splines."""
    term = block.term
    weights = grid_weights(term, totals)
    identity = np.eye(len(weights))
    if term.form == "surface":
        # Projection on the tensor basis keeps a network's surface apart from the main effects.
        splines = block.matrix[term.grid_cells()]
        coefficients = np.linalg.pinv(splines)
        centring = splines @ np.linalg.pinv(splines[term.network_points()])
        return Roughness(centring, np.sqrt(np.diag(penalty))[:, None] * coefficients)
    places, n_bends = term.axes[0].places, len(block.bends)
    differences, lengths = second_differences(places)
    curvature = np.sqrt(lengths)[:, None] * differences
    hats = curvature @ block.matrix[: len(places), :n_bends]
    coefficients = np.linalg.solve(hats.T @ hats, hats.T @ curvature)
    strength = np.interp(places[1:-1], block.bends, np.diag(penalty)[:n_bends] / block.shapes[:n_bends, 0])
    values, vectors = np.linalg.eigh(penalty[:n_bends, :n_bends])
    within = (vectors * np.sqrt(np.maximum(values, 0))).T @ coefficients
    root = np.vstack([within, np.sqrt(strength)[:, None] * (curvature - hats @ coefficients)])
    if term.trendless:
        return Roughness(without_trend(identity, places, weights), root)
    trend = trend_of(term, weights)
    slope = np.sqrt(penalty[n_bends, n_bends]) * weights * trend / (weights @ trend**2)
    return Roughness(identity - weights, np.vstack([root, slope]))
