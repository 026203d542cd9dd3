"""Kernels that group rows by a key, and search within the groups."""

import numpy as np

from remscale.features.arrays import Floats, Ints, Nodes, Values, offsets_of
from remscale.pipeline.runtime.compiled import inline_kernel, kernel


@kernel
def _fill_order(key: Nodes, cursor: Ints, order: Nodes) -> None:
    for row in range(key.size):
        order[cursor[key[row]]] = row
        cursor[key[row]] += 1


def group_by(key: Nodes, n_keys: int) -> tuple[Ints, Nodes]:
    """Return the boundaries of each key's run, and the stable order that sorts by key."""
    offsets, order = offsets_of(np.bincount(key, minlength=n_keys)), np.empty(key.size, np.int32)
    _fill_order(key, offsets.copy(), order)
    return offsets, order


@inline_kernel
def first_not_below(values: Floats, low: int, high: int, bound: float) -> int:
    """Find where ``bound`` belongs in the ascending ``values[low:high]``, with no branch to mispredict."""
    size = high - low
    while size > 1:
        half = size >> 1
        low += half * (values[low + half - 1] < bound)
        size -= half
    return low + 1 if size and values[low] < bound else low


@kernel
def _fill_below(offsets: Ints, values: Floats, key: Nodes, bound: Floats, out: Ints) -> None:
    for query in range(out.size):
        if query and key[query] == key[query - 1] and bound[query] == bound[query - 1]:
            out[query] = out[query - 1]
        elif key[query] < 0:
            out[query] = 0
        else:
            low = offsets[key[query]]
            out[query] = first_not_below(values, low, offsets[key[query] + 1], bound[query]) - low


def count_below(offsets: Ints, values: Values, key: Nodes, bound: Values) -> Ints:
    """Count the ``values < bound[i]`` in the ascending run of ``key[i]``; a negative key has none."""
    out = np.empty(key.size, np.int64)
    _fill_below(offsets, values, key, bound, out)
    return out
