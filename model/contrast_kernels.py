"""Numba kernels for the information matrix of a table.

An event's information is the sum over pairs of members of p_j p_l (x_j - x_l)(x_j - x_l)'. Each such pair is
a contrast. Drawing contrasts in proportion to their leverage estimates the matrix at a cost that does not
grow with the events or the controls, and takes every one where data is scarce.
"""

import numpy as np
from numba import njit, uint64
from numpy.typing import NDArray

from remscale.model.knots import Floats
from remscale.model.table_kernels import Positions


@njit(cache=True, nogil=True)
def raise_to_rarest(cells: Positions, rarity: Floats, out: Floats) -> None:
    """Raise ``out[event]`` to the rarity of each cell by which a control differs from its case."""
    members, events = cells.shape
    for member in range(1, members):
        for event in range(events):
            case, control = cells[0, event], cells[member, event]
            out[event] = max(out[event], max(rarity[case], rarity[control]) * (case != control))


@njit(cache=True, nogil=True)
def draw_contrasts(
    probability: Floats,
    weight: Floats,
    counts: NDArray[np.int64],
    uniform: Floats,
    pairs: NDArray[np.int64],
    out: Floats,
) -> None:
    """Fill ``pairs`` (2, contrasts) with flat indices of members, and ``out`` with their weights.

    An event gets ``counts[event]`` contrasts. If that is all of them, their weights are exact. Otherwise they
    are drawn with probability p_j p_l, and each weighs ``weight[event]``.
    """
    members, events = probability.shape
    at = 0
    for event in range(events):
        if counts[event] == 0:
            continue
        p = probability[:, event]
        if counts[event] == members * (members - 1) // 2:
            for one in range(members):
                for other in range(one):
                    pairs[0, at], pairs[1, at] = one * events + event, other * events + event
                    out[at] = weight[event] * p[one] * p[other]
                    at += 1
            continue
        spread = 0.0
        for member in range(members):
            spread += p[member] * (1 - p[member])
        for _ in range(counts[event]):
            one, left = -1, uniform[0, at] * spread
            while left >= 0 and one < members - 1:
                one += 1
                left -= p[one] * (1 - p[one])
            other, left = -1, uniform[1, at] * (1 - p[one])
            while left >= 0 and other < members - 1:
                other += 1
                left -= p[other] * (other != one)
            pairs[0, at], pairs[1, at] = one * events + event, other * events + event
            out[at] = weight[event]
            at += 1


@njit(cache=True, nogil=True)
def cross_cells(one: Positions, other: Positions, weight: Floats, out: Floats) -> None:
    """Add the information between the cells of two terms, each given with shape (2, contrasts)."""
    for i in range(weight.size):
        a, b, c, d = uint64(one[0, i]), uint64(one[1, i]), uint64(other[0, i]), uint64(other[1, i])
        if a != b and c != d:
            out[a, c] += weight[i]
            out[a, d] -= weight[i]
            out[b, c] -= weight[i]
            out[b, d] += weight[i]


@njit(cache=True, nogil=True)
def cross_linear(cells: Positions, gaps: Floats, weight: Floats, out: Floats) -> None:
    """Add the information between a term's cells and linear columns, given as (columns, contrasts)."""
    for column in range(len(gaps)):
        for i in range(weight.size):
            if cells[0, i] != cells[1, i]:
                out[cells[0, i], column] += weight[i] * gaps[column, i]
                out[cells[1, i], column] -= weight[i] * gaps[column, i]
