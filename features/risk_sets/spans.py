"""Sets whose members come and go: counting them, and picking the k-th, at any time."""

from typing import NamedTuple

import numpy as np

from remscale.features.arrays import Floats, Ints, Nodes, Values, just_after, offsets_of, search_runs
from remscale.features.grouping import count_below, group_by
from remscale.pipeline.runtime.compiled import kernel


class Spans:
    """Items that are present while ``start <= t <= stop``, each in the group of its ``key``.

    Starts must ascend. Within a group the items keep their order, so later ones never move earlier ones.
    """

    def __init__(self, items: Values, start: Floats, stop: Floats, key: Nodes | None = None, n_keys: int = 1) -> None:
        if not (kept := start <= stop).all():
            items, start, stop, key = items[kept], start[kept], stop[kept], None if key is None else key[kept]
        self.keyed = key is not None
        if key is None:
            self.offsets = np.array([0, items.size])
        else:
            self.offsets, order = group_by(key, n_keys)
            items, start, stop = items[order], start[order], stop[order]
        self.items, self.start = items, start
        leaving = np.flatnonzero(stop < np.inf)
        self.leaving = leaving[np.argsort(stop[leaving], kind="stable")]
        self.leaving_time = stop[self.leaving]
        group = np.searchsorted(self.offsets, self.leaving, "right") - 1
        self._stop = self.leaving_time[np.argsort(group, kind="stable")]
        self._stop_offsets = offsets_of(np.bincount(group, minlength=self.offsets.size - 1))

    def count(self, time: Floats, key: Values | None = None) -> Ints:
        """Count the items present at ``time[i]``, in the group ``key[i]`` if there are groups."""
        if key is None or not self.keyed:
            begun = search_runs(self.start, time, "right")
            return begun - search_runs(self._stop, time, "left") if self._stop.size else begun
        begun = count_below(self.offsets, self.start, key, just_after(time))
        return begun - count_below(self._stop_offsets, self._stop, key, time)


class SparseSpans(Spans):
    """The same, for keys that may be any whole numbers."""

    def __init__(self, items: Values, start: Floats, stop: Floats, key: Ints) -> None:
        keys, group = np.unique(key, return_inverse=True)
        super().__init__(items, start, stop, group.astype(np.int32), keys.size)
        self._keys = np.append(keys, np.iinfo(np.int64).max)

    def group_of(self, key: Values) -> Nodes:
        """Give each key's place in ``offsets``, or -1 if no item has it."""
        place = np.searchsorted(self._keys, key)
        return np.where(self._keys[place] == key, place, -1).astype(np.int32)

    def count(self, time: Floats, key: Values | None = None) -> Ints:
        assert key is not None
        return super().count(time, self.group_of(key))


class _Departures(NamedTuple):
    tree: Nodes  # Fenwick tree over the items, counting those that have left
    item: Ints
    time: Floats


@kernel
def _fill_places(gone: _Departures, n_gone: int, first: Ints, rank: Ints, time: Floats, out: Ints) -> int:
    tree, top = gone.tree, 1
    while 2 * top < tree.size:
        top *= 2
    for i in range(out.size):
        while True:
            if n_gone < gone.time.size and gone.time[n_gone] < time[i]:
                place, change = gone.item[n_gone] + 1, 1
            elif n_gone and gone.time[n_gone - 1] >= time[i]:
                place, change = gone.item[n_gone - 1] + 1, -1
            else:
                break
            n_gone += change
            while place < tree.size:
                tree[place] += change
                place += place & -place
        wanted, place = rank[i] + first[i], first[i]
        while place:
            wanted -= tree[place]
            place -= place & -place
        stride = top
        while stride:
            if place + stride < tree.size and stride - tree[place + stride] <= wanted:
                place += stride
                wanted -= stride - tree[place]
            stride >>= 1
        out[i] = place
    return n_gone


class Picker:
    """Picks present items by rank. One thread uses a picker; it is fastest when times move little."""

    def __init__(self, spans: Spans) -> None:
        self._spans, self._n_gone = spans, 0
        tree = np.zeros(spans.items.size + 1 if spans.leaving.size else 0, np.int32)
        self._gone = _Departures(tree, spans.leaving, spans.leaving_time)

    def pick(self, uniform: Floats, time: Floats, key: Nodes | None = None) -> Values:
        """Turn each number in [0, 1) into one of the items that ``Spans.count`` counts."""
        spans = self._spans
        place = (uniform * spans.count(time, key)).astype(np.int64)
        first = spans.offsets[key] if spans.keyed else np.zeros_like(place)
        if spans.leaving.size:
            self._n_gone = _fill_places(self._gone, self._n_gone, first, place, time, place)
        elif spans.keyed:
            place += first
        return spans.items[place]
