"""Numba kernels that read from the table and add to its gradient.

A position is 16 bits: the knot at or below a value, then the share of the way to the next, in 256ths. Arrays
are laid out (inputs, members, events), so each inner loop streams through memory against one small table.
Indices are unsigned, which spares Numba its check for negative ones.
"""

from math import factorial

import numpy as np
from numba import uint32, uint64
from numpy.typing import NDArray

from remscale.features.arrays import Floats
from remscale.model.design.cells import CURVE_CELLS, SURFACE_SIDE
from remscale.pipeline.runtime.compiled import allocating_kernel, fused_kernel, inline_kernel, kernel

Positions = NDArray[np.uint16]
Codes = NDArray[np.int32]

_BLOCK = 4096  # values, which stay in the first-level cache
_STRIP = 512  # events, whose members stay in the cache
_TAYLOR = tuple(1 / factorial(power) for power in range(13, -1, -1))


@allocating_kernel
def place(
    x: NDArray[np.number], knots: Floats, centre: float, guesses: NDArray[np.uint8], missing: int, out: Positions
) -> None:
    """Fill ``out`` with the position of each ``x``.

    ``guesses`` gives, for the top 16 bits of ``float32(x - centre)``, a knot that is not above ``x``.
    """
    low, high = knots[0], knots[-1]
    edges = np.append(knots, np.inf)
    slopes = 256 / np.diff(edges)
    shifted = np.empty(_BLOCK, np.float32)
    bits = shifted.view(np.uint32)
    for first in range(0, x.size, _BLOCK):
        block, positions = x[first : first + _BLOCK], out[first : first + _BLOCK]
        for i in range(block.size):
            shifted[i] = block[i] - centre
        for i in range(block.size):
            if np.isnan(block[i]):
                positions[i] = missing << 8
                continue
            value = min(max(block[i], low), high)
            knot = uint64(guesses[bits[i] >> uint32(16)])
            knot += uint64(value >= edges[knot + uint64(1)])
            while value >= edges[knot + uint64(1)]:
                knot += uint64(1)
            positions[i] = np.int64(knot) * 256 + np.int64((value - edges[knot]) * slopes[knot] + 0.5)


@allocating_kernel
def interpolate(x: Floats, knots: Floats, values: Floats, missing: float, out: Floats) -> None:
    """``np.interp`` on up to 256 knots, with a search that has no branch to mispredict. NaN gives ``missing``."""
    edges, slopes = np.full(256, np.inf), np.zeros(256)
    edges[: knots.size], slopes[: knots.size - 1] = knots, np.diff(values) / np.diff(knots)
    for i in range(x.size):
        value, knot = min(max(x[i], knots[0]), knots[-1]), uint64(0)
        for stride in (128, 64, 32, 16, 8, 4, 2, 1):
            knot += uint64(stride) * uint64(edges[knot + uint64(stride)] <= value)
        out[i] = missing if np.isnan(x[i]) else values[knot] + slopes[knot] * (value - edges[knot])


@kernel
def rank_clusters(cluster: NDArray[np.int64], known: NDArray[np.int64], out: Codes) -> None:
    """Fill ``out`` with the position of each cluster in ``known``, which ascends."""
    for i in range(cluster.size):
        out[i] = out[i - 1] if i and cluster[i] == cluster[i - 1] else np.searchsorted(known, cluster[i])


@allocating_kernel
def gather(positions: Positions, n_curves: int, table: Floats, score: Floats) -> None:
    """Add the curves and surfaces to ``score``, of shape (members, events)."""
    total = score.ravel()
    lines = np.empty((CURVE_CELLS, 2))
    for curve in range(n_curves):
        cells, at = table[curve * CURVE_CELLS :], positions[curve].ravel()
        for knot in range(CURVE_CELLS - 1):
            rise = cells[knot + 1] - cells[knot]
            lines[knot, 0], lines[knot, 1] = cells[knot] - knot * rise, rise / 256
        for i in range(at.size):
            below = uint32(at[i]) >> uint32(8)
            total[i] += lines[below, 0] + lines[below, 1] * np.int32(at[i])
    for surface in range((len(positions) - n_curves) // 2):
        cells = table[n_curves * CURVE_CELLS + surface * SURFACE_SIDE**2 :]
        rows, columns = (
            positions[n_curves + 2 * surface].ravel(),
            positions[n_curves + 2 * surface + 1].ravel(),
        )
        for i in range(rows.size):
            corner = (rows[i] >> 8) * SURFACE_SIDE + (columns[i] >> 8)
            down, across = (rows[i] & 255) / 256, (columns[i] & 255) / 256
            near = cells[corner] + across * (cells[corner + 1] - cells[corner])
            corner += SURFACE_SIDE
            far = cells[corner] + across * (cells[corner + 1] - cells[corner])
            total[i] += near + down * (far - near)


@fused_kernel
def _exp(x: float) -> float:
    """exp(x) for x <= 0, to the last digit or so. It lets ``softmax`` use SIMD, at 4.8 times the library's speed."""
    halvings = np.floor(max(x, -700.0) * 1.4426950408889634 + 0.5)
    rest = max(x, -700.0) - halvings * 0.6931471803691238 - halvings * 1.9082149292705877e-10  # log 2, in two parts
    series = 0.0
    for coefficient in _TAYLOR:
        series = series * rest + coefficient
    power = np.int64(np.int64(np.int32(halvings) + np.int32(1023)) << 52).view(np.float64)
    return 0.0 if x < -700 else series * power


@allocating_kernel
def softmax(score: Floats, weight: Floats) -> float:
    """Turn scores into probabilities, in place, and return the log-likelihood. No weights means ones."""
    members, events = score.shape
    log_likelihood, pending = 0.0, 1.0
    for first in range(0, events, _STRIP):
        case = score[0, first : first + _STRIP].copy()
        top, total = case.copy(), np.zeros(case.size)
        for member in range(1, members):
            row = score[member, first : first + _STRIP]
            for i in range(row.size):
                top[i] = max(top[i], row[i])
        for member in range(members):
            row = score[member, first : first + _STRIP]
            for i in range(row.size):
                row[i] = _exp(row[i] - top[i])
                total[i] += row[i]
        inverse = 1 / total
        for member in range(members):
            row = score[member, first : first + _STRIP]
            for i in range(row.size):
                row[i] *= inverse[i]
        for i in range(case.size):
            times = weight[first + i] if weight.size else 1.0
            log_likelihood += times * (case[i] - top[i])
            # Each total lies between 1 and the number of members, so one logarithm serves many events.
            if times == 1:
                pending *= total[i]
            elif times:
                log_likelihood -= times * np.log(total[i])
            if pending > 1e250:
                log_likelihood -= np.log(pending)
                pending = 1.0
    return log_likelihood - np.log(pending)


@allocating_kernel
def scatter(positions: Positions, n_curves: int, amount: Floats, out: Floats) -> None:
    """The transpose of ``gather``: add ``amount`` to the cells of ``out``."""
    members, events = amount.shape
    for curve in range(n_curves):
        first = curve * CURVE_CELLS
        # Four sets of sums, so that a run of equal values does not wait on one cell.
        moments = np.zeros((4, CURVE_CELLS, 2))
        at, flat = positions[curve].ravel(), amount.ravel()
        for i in range(at.size):
            below, lane = uint32(at[i]) >> uint32(8), uint64(i) & uint64(3)
            moments[lane, below, 0] += flat[i]
            moments[lane, below, 1] += flat[i] * np.int32(at[i] & 255)
        for copy in range(4):
            for knot in range(CURVE_CELLS - 1):
                out[first + knot] += moments[copy, knot, 0] - moments[copy, knot, 1] / 256
                out[first + knot + 1] += moments[copy, knot, 1] / 256
    for surface in range((len(positions) - n_curves) // 2):
        first = n_curves * CURVE_CELLS + surface * SURFACE_SIDE**2
        rows, columns = positions[n_curves + 2 * surface], positions[n_curves + 2 * surface + 1]
        for member in range(members):
            for event in range(events):
                corner = first + (rows[member, event] >> 8) * SURFACE_SIDE + (columns[member, event] >> 8)
                far = amount[member, event] * ((rows[member, event] & 255) / 256)
                near, across = amount[member, event] - far, (columns[member, event] & 255) / 256
                out[corner] += near * (1 - across)
                out[corner + 1] += near * across
                out[corner + SURFACE_SIDE] += far * (1 - across)
                out[corner + SURFACE_SIDE + 1] += far * across


@kernel
def round_to_cells(positions: Positions, n_curves: int, out: Positions) -> None:
    """Fill ``out``, of shape (curves + surfaces, members, events), with a cell beside each value.

    A value goes to either knot as often as it weighs on it. Were it always the nearest, an input on a lattice
    would leave knots that have a gradient and no information, and Newton's steps would be unbounded.
    """
    for effect in range(len(out)):
        for member in range(out.shape[1]):
            cells = out[effect, member]
            first = effect if effect < n_curves else 2 * effect - n_curves
            at = positions[first, member]
            for i in range(at.size):
                cells[i] = _round(at[i], i)
            if effect >= n_curves:
                at = positions[first + 1, member]
                for i in range(at.size):
                    cells[i] = cells[i] * SURFACE_SIDE + _round(at[i], i + at.size)


@inline_kernel
def _round(position: int, event: int) -> int:
    """Choose a knot by a draw that an event's members and terms share, so that equal or mirrored ones stay so."""
    bits = uint32(uint32(event + 1) * uint32(0x9E3779B1))
    draw = uint32(uint32(bits ^ (bits >> uint32(15))) * uint32(0x85EBCA6B)) >> uint32(24)
    share = position & 255
    return (position >> 8) + ((share >= 128) != (np.int64(draw) < min(share, 256 - share)))
