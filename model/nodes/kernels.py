"""Kernels that read node effects, and add to totals by level. ``levels`` has the shape (ends, members, events)."""

import numpy as np

from remscale.features.arrays import Floats, Nodes, Values
from remscale.pipeline.runtime.compiled import allocating_kernel, kernel, prefetch, summing_kernel

_AHEAD = 24  # members: the totals of millions of levels lie outside the processor's cache


@kernel
def add_effects(levels: Nodes, effects: Floats, score: Floats) -> None:
    for end in range(len(levels)):
        for member in range(len(score)):
            own, row = levels[end, member], score[member]
            for event in range(row.size):
                prefetch(effects.ctypes.data + 8 * np.int64(own[min(event + _AHEAD, row.size - 1)]))
                row[event] += effects[np.uint32(own[event])]


@allocating_kernel
def add_derivatives(levels: Nodes, residual: Floats, out: Floats) -> None:
    """Add each level's gradient and information to the two columns of ``out``, from outcomes less probabilities.

    Members that have the case's level count as one with it. Other members with one level count apart, which overstates
    the information a little.
    """
    n_events = residual.shape[1]
    for end in range(len(levels)):
        cases, left = levels[end, 0], residual[0].copy()
        for member in range(1, len(residual)):
            own, row = levels[end, member], residual[member]
            for event in range(n_events):
                prefetch(out.ctypes.data + 16 * np.int64(own[min(event + _AHEAD, n_events - 1)]))
                if own[event] == cases[event]:
                    left[event] += row[event]
                else:
                    out[np.uint32(own[event]), 0] += row[event]
                    out[np.uint32(own[event]), 1] -= row[event] * (1 + row[event])
        for event in range(n_events):
            prefetch(out.ctypes.data + 16 * np.int64(cases[min(event + _AHEAD, n_events - 1)]))
            out[np.uint32(cases[event]), 0] += left[event]
            out[np.uint32(cases[event]), 1] += max(left[event] * (1 - left[event]), 0.0)


@allocating_kernel
def add_census(levels: Nodes, chance: Floats, out: Floats) -> None:
    """Add to each level's row: its cases; those with a rival; and, as a rival, its chances and their squares."""
    for end in range(len(levels)):
        cases = levels[end, 0]
        has_rival = np.zeros(cases.size, np.bool_)
        for member in range(1, len(chance)):
            for event in range(cases.size):
                level, own = levels[end, member, event], chance[member, event]
                if level != cases[event] and own > 0:
                    has_rival[event] = True
                    out[level, 2] += own
                    out[level, 3] += own * own
        for event in range(cases.size):
            out[cases[event], 0] += 1
            out[cases[event], 1] += has_rival[event]


@kernel
def add_rows(slot: Nodes, rows: Floats, out: Floats) -> None:
    """Add each of ``rows`` to that row of ``out`` which its ``slot`` names, unless that is negative."""
    for i in range(slot.size):
        if slot[i] >= 0:
            for k in range(rows.shape[1]):
                out[slot[i], k] += rows[i, k]


@summing_kernel
def dot(narrow: Values, wide: Floats) -> float:
    """NumPy would first copy the single-precision vector, here and below."""
    total = 0.0
    for i in range(wide.size):
        total += narrow[i] * wide[i]
    return total


@kernel
def add_multiple(narrow: Values, factor: float, wide: Floats) -> None:
    for i in range(wide.size):
        wide[i] += factor * narrow[i]
