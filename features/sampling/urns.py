"""Draw items in proportion to their weights, in constant time (Chen and Asau's guide table)."""

from typing import Any

import numpy as np

from remscale.features.arrays import Floats, Ints, Nodes, Values, offsets_of
from remscale.pipeline.runtime.compiled import kernel


@kernel
def _deal(items: Values, weights: Values, key: Nodes, cursor: Ints, dealt: Values, running: Floats) -> None:
    """Group the items by key, each with its weight."""
    for i in range(items.size):
        place = cursor[key[i]]
        cursor[key[i]], dealt[place], running[place] = place + 1, items[i], weights[i]


@kernel
def _arrange(offsets: Ints, running: Floats, guide: Nodes, totals: Floats) -> None:
    """Turn each run of weights into running totals, and count the items that end before each equal share of it."""
    for key in range(totals.size):
        first, stop, total = offsets[key], offsets[key + 1], 0.0
        for place in range(first, stop):
            total += running[place]
            running[place] = total
        totals[key], scale, passed = total, (stop - first) / total if total > 0 else 0.0, first
        # Counting has no branch to mispredict, as merging the two lists would.
        for place in range(first, stop - 1):
            share = first + 1 + np.int64(running[place] * scale)
            guide[share if share < stop else guide.size - 1] += 1
        for share in range(first, stop):
            passed += guide[share]
            guide[share] = passed


@kernel
def _fill_places(
    offsets: Ints, running: Floats, guide: Nodes, totals: Floats, key: Nodes, uniform: Floats, out: Ints
) -> None:
    # Two loops let the cache misses of each overlap.
    for i in range(out.size):
        first, stop = offsets[key[i]], offsets[key[i] + 1]
        out[i] = guide[first + np.int64(uniform[i] * (stop - first))] if totals[key[i]] > 0 else -1
    for i in range(out.size):
        if out[i] >= 0:
            point, last = uniform[i] * totals[key[i]], offsets[key[i] + 1] - 1
            while out[i] < last and running[out[i]] <= point:
                out[i] += 1


class Urns:
    """An urn of weighted items for each key. With no keys, there is one urn.

    >>> Urns(np.array([7, 8, 9]), np.array([1.0, 0.0, 3.0])).draw(np.array([0.2, 0.3]))
    array([7, 9])
    """

    def __init__(self, items: Values, weights: Values, key: Nodes | None = None, n_keys: int = 1) -> None:
        self._items, self._running = np.empty(items.size + 1, items.dtype), np.empty(items.size)
        self._items[-1], self._guide = -1, np.zeros(items.size + 1, np.int32)  # the guide's last entry is never read
        if key is None:
            self._offsets, self._items[:-1], self._running[:] = np.array([0, items.size]), items, weights
        else:
            self._offsets = offsets_of(np.bincount(key, minlength=n_keys))
            _deal(items, weights, key, self._offsets.copy(), self._items, self._running)
        self.totals = np.zeros(self._offsets.size - 1)
        _arrange(self._offsets, self._running, self._guide, self.totals)

    def draw(self, uniform: Floats, key: Nodes | None = None) -> Values:
        """Turn each number in [0, 1) into an item of the urn ``key[i]``, or -1 if that has no weight."""
        places, key = np.empty(uniform.size, np.int64), np.zeros(uniform.size, np.int32) if key is None else key
        _fill_places(self._offsets, self._running, self._guide, self.totals, key, uniform, places)
        return self._items[places]


def ratio(numerator: Any, denominator: Any) -> Floats:
    """Divide, with 0 where the denominator is: an empty component gives nothing."""
    return numerator / np.where(denominator > 0, denominator, np.inf)
