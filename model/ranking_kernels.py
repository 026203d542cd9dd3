"""The part of ranking that visits every slot."""

import numpy as np

from remscale.features.arrays import Floats, Ints, Nodes
from remscale.features.compiled import kernel


@kernel
def _n_reached(bounds: Floats, score: float) -> int:
    if bounds.size == 2:
        return np.int64(score >= bounds[0]) + np.int64(score >= bounds[1])  # type: ignore[return-value]
    low, high = 0, bounds.size
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if score >= bounds[middle] else (low, middle)
    return low


@kernel
def correct_for_slots(
    a: Floats, b: Floats, weight: Floats, sender: Nodes, receiver: Nodes, c: Floats, excess: Floats,
    bounds: Floats, moved: Ints, lines: Floats,
) -> None:  # fmt: skip
    """Move each slot from the score a + b to a + b + c.

    ``moved[k]`` gains the pairs that now reach exactly k of the ascending ``bounds``, and loses those that
    did. ``lines[s]`` gains the change in the total weight of sender s, where ``excess`` is exp(c) - 1.
    """
    for slot in range(c.size):
        s, r = np.uint32(sender[slot]), np.uint32(receiver[slot])
        before, after = _n_reached(bounds, a[s] + b[r]), _n_reached(bounds, a[s] + b[r] + c[slot])
        if before != after:
            moved[before] -= 1
            moved[after] += 1
        lines[s] += weight[r] * excess[slot]
