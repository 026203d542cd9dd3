"""Numba kernels for the information matrix of a table.

An event's information is the sum over pairs of members of p_j p_l (x_j - x_l)(x_j - x_l)'. Drawing
pairs in proportion to their leverage estimates the matrix at a cost that does not grow with the events or the
controls, and takes every one where data is scarce.
"""

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from remscale.features.arrays import Floats
from remscale.model.design.table_kernels import Positions
from remscale.pipeline.runtime.compiled import allocating_kernel, kernel


@kernel
def raise_to_cell_rates(cells: Positions, sampling_rate: Floats, out: Floats) -> None:
    """Where a control and its case are in different cells, raise ``out`` for both to their cell's rate."""
    members, events = cells.shape
    for member in range(1, members):
        for event in range(events):
            case, control = cells[0, event], cells[member, event]
            # Members in one cell tell nothing about it. A product in place of a branch keeps the loop in SIMD.
            out[0, event] = max(out[0, event], sampling_rate[case] * (case != control))
            out[member, event] = max(out[member, event], sampling_rate[control] * (case != control))


@allocating_kernel
def draw_pairs(
    probability: Floats,
    highest_rate: Floats,
    weight: Floats,
    counts: NDArray[np.int64],
    uniform: Floats,
    pairs: NDArray[np.int64],
    out: Floats,
) -> None:
    """Fill ``pairs`` (2, pairs) with flat indices of members, and ``out`` with their weights.

    An event gets ``counts[event]`` pairs. If that is all of them, each weighs p_j p_l ``weight[event]``.
    Otherwise each is drawn in proportion to p_j p_l (r_j + r_l), and weighs 1 / (r_j + r_l); r is ``highest_rate``.
    """
    members, events = probability.shape
    leverage, mass = np.empty(members), np.empty(members)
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
        r = highest_rate[:, event]
        first = second = 0.0
        for member in range(members):
            first += p[member] * (1 - p[member]) * r[member]
            second += p[member]
            leverage[member], mass[member] = first, second
        for _ in range(counts[event]):
            one = min(np.searchsorted(leverage, uniform[0, at] * first, "right"), members - 1)
            point = uniform[1, at] * (second - p[one])
            point += p[one] * (point >= mass[one] - p[one])  # step over the first member
            other = min(np.searchsorted(mass, point, "right"), members - 1)
            pairs[0, at], pairs[1, at] = one * events + event, other * events + event
            out[at] = 1 / (r[one] + r[other] + 1e-200) if one != other else 0.0
            at += 1


@kernel
def cross_cells(one: Positions, other: Positions, weight: Floats, out: Floats) -> None:
    """Add the information between the cells of two terms, each given with shape (2, pairs)."""
    for i in range(weight.size):
        a, b, c, d = uint64(one[0, i]), uint64(one[1, i]), uint64(other[0, i]), uint64(other[1, i])
        if a != b and c != d:
            out[a, c] += weight[i]
            out[a, d] -= weight[i]
            out[b, c] -= weight[i]
            out[b, d] += weight[i]


@kernel
def add_diagonal(cells: Positions, weight: Floats, out: Floats) -> None:
    """Add each cell's own information."""
    for i in range(weight.size):
        a, b = uint64(cells[0, i]), uint64(cells[1, i])
        if a != b:
            out[a] += weight[i]
            out[b] += weight[i]


@kernel
def cross_linear(cells: Positions, gaps: Floats, weight: Floats, out: Floats) -> None:
    """Add the information between a term's cells and linear columns, given as (columns, pairs)."""
    for column in range(len(gaps)):
        for i in range(weight.size):
            if cells[0, i] != cells[1, i]:
                out[cells[0, i], column] += weight[i] * gaps[column, i]
                out[cells[1, i], column] -= weight[i] * gaps[column, i]
