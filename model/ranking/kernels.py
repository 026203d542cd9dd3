"""The parts of ranking that visit every node, or every slot."""

import numpy as np
from numpy.typing import NDArray

from remscale.features.arrays import Floats, Ints, Nodes
from remscale.pipeline.runtime.compiled import inline_kernel, kernel


@kernel
def count_sums(a: Floats, a_counts: Ints, b: Floats, b_counts: Ints, bounds: Floats, out: Ints) -> None:
    """Count the pairs with a + b >= each bound. ``a`` and ``b`` ascend, and each value occurs ``counts`` times."""
    for k in range(bounds.size):
        j, reaching, total = b.size, 0, 0
        for i in range(a.size):
            while j and a[i] + b[j - 1] >= bounds[k]:
                j -= 1
                reaching += b_counts[j]
            total += a_counts[i] * reaching
        out[k] = total


@inline_kernel
def _bucket(score: float, low: float, scale: float, last: int) -> np.uint32:
    return np.uint32(min(max((score - low) * scale + 1, 0.0), last))


@inline_kernel
def _n_reached(bounds: Floats, count: np.uint32, score: float) -> np.uint32:
    while count < bounds.size and bounds[count] <= score:
        count += np.uint32(1)
    return count


@kernel
def correct_for_slots(
    a: Floats, b: Floats, weight: Floats, sender: Nodes, receiver: Nodes, c: Floats, excess: Floats,
    bounds: Floats, below: NDArray[np.uint32], moved: Ints, lines: Floats,
) -> None:  # fmt: skip
    """Move each slot from the score a + b to a + b + c.

    ``moved[k]`` gains the pairs that now reach exactly k of the ascending ``bounds``, and loses those that
    did. ``lines[s]`` gains the change in the total weight of sender s, where ``excess`` is exp(c) - 1.
    ``below`` comes zeroed, and counts the bounds under each of some even buckets, so that few are searched.
    """
    low, last = bounds[0], below.size - 1
    scale = (last - 3) / max(bounds[-1] - low, 1e-200)
    for bound in bounds:
        below[_bucket(bound, low, scale, last) + 1] += 1
    for bucket in range(last):
        below[bucket + 1] += below[bucket]
    for slot in range(c.size):
        s, r = np.uint32(sender[slot]), np.uint32(receiver[slot])
        before = a[s] + b[r]
        moved[_n_reached(bounds, below[_bucket(before, low, scale, last)], before)] -= 1
        moved[_n_reached(bounds, below[_bucket(before + c[slot], low, scale, last)], before + c[slot])] += 1
        lines[s] += weight[r] * excess[slot]
