"""Hyperevents that might happen: candidates whose ends are sets."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from remscale.features.arrays import Floats, Ints, Nodes, Values, offsets_of, pair_code, ranges, writable


class NodeSets(NamedTuple):
    """Set i holds the distinct ``nodes[offsets[i]:offsets[i + 1]]``, ascending.

    >>> sets = NodeSets(np.array([0, 3, 4]), np.array([1, 5, 6, 2], np.int32))
    >>> [column.tolist() for column in sets.pairs()]
    [[0, 0, 0], [1, 1, 5], [5, 6, 6]]
    """

    offsets: Ints
    nodes: Nodes

    @classmethod
    def empty(cls, count: int) -> "NodeSets":
        return cls(np.zeros(count + 1, np.int64), np.empty(0, np.int32))

    @classmethod
    def of_lists(cls, lists: pa.ChunkedArray) -> "NodeSets":
        whole = lists.combine_chunks()
        return cls(offsets_of(whole.value_lengths().to_numpy()), writable(whole.flatten()))

    @classmethod
    def of_columns(cls, *columns: Nodes) -> "NodeSets":
        """Make a set of each row of some columns."""
        return cls(np.arange(columns[0].size + 1) * len(columns), np.stack(columns, axis=1).ravel())

    @classmethod
    def join(cls, pieces: Iterable["NodeSets"]) -> "NodeSets":
        pieces = [cls.empty(0), *pieces]
        sizes, nodes = np.concatenate([own.sizes for own in pieces]), np.concatenate([own.nodes for own in pieces])
        return cls(offsets_of(sizes), nodes)

    @property
    def sizes(self) -> Ints:
        return np.diff(self.offsets)

    def owners(self) -> Nodes:
        """Give the set of each of ``nodes``."""
        return np.repeat(np.arange(self.offsets.size - 1, dtype=np.int32), self.sizes)

    def member(self, place: int) -> Nodes:
        """Give each set's node at this place, or -1 if it has none."""
        return np.append(self.nodes, np.int32(-1))[np.where(self.sizes > place, self.offsets[:-1] + place, -1)]

    def take(self, rows: Values) -> "NodeSets":
        first = self.offsets[rows]
        sizes = self.offsets[rows + 1] - first
        return NodeSets(offsets_of(sizes), self.nodes[ranges(first, sizes)[1]])

    def between(self, first: int, stop: int) -> "NodeSets":
        """Give the sets ``first <= i < stop``, without a copy of their nodes."""
        offsets = self.offsets[first : stop + 1]
        return NodeSets(offsets - offsets[0], self.nodes[offsets[0] : offsets[-1]])

    def pairs(self, other: "NodeSets | None" = None) -> tuple[Nodes, Nodes, Nodes]:
        """List each set's number and both nodes of its distinct pairs, or of its pairs with the ``other``'s set."""
        owner = self.owners()
        if other is None:
            first = np.arange(1, owner.size + 1)
            row, place = ranges(first, self.offsets[1:][owner] - first)
        else:
            row, place = ranges(other.offsets[owner], other.sizes[owner])
        return owner[row], self.nodes[row], (other or self).nodes[place]

    def count_pairs(self, other: "NodeSets | None" = None) -> Ints:
        sizes = self.sizes
        return sizes * (sizes - 1) // 2 if other is None else sizes * other.sizes

    def union(self, other: "NodeSets") -> "NodeSets":
        """Join each set to the ``other``'s, with which it has no node in common."""
        codes = np.concatenate([pair_code(own.owners(), own.nodes) for own in (self, other)])
        return NodeSets(self.offsets + other.offsets, np.sort(codes).astype(np.int32))

    def in_order(self) -> "NodeSets":
        """Sort the nodes of sets that were drawn in any order. A node of -1, in a void set, becomes 0."""
        return NodeSets(self.offsets, np.sort(pair_code(self.owners(), self.nodes.clip(0))).astype(np.int32))

    def total(self, values: Values) -> Values:
        """Sum, within each set, one value for each of ``nodes``."""
        filled = np.flatnonzero(self.sizes)
        out = np.zeros(self.offsets.size - 1, values.dtype)
        out[filled] = np.add.reduceat(values, self.offsets[filled])
        return out


class Hyperedges(NamedTuple):
    """Candidates in ascending order of time. The members of an undirected one are its senders."""

    senders: NodeSets
    receivers: NodeSets
    time: Floats

    @classmethod
    def join(cls, pieces: Iterable["Hyperedges"]) -> "Hyperedges":
        senders, receivers, times = zip(*pieces, strict=True)
        return cls(NodeSets.join(senders), NodeSets.join(receivers), np.concatenate(times))

    def take(self, rows: Values) -> "Hyperedges":
        return Hyperedges(self.senders.take(rows), self.receivers.take(rows), self.time[rows])

    def with_side(self, name: str, sets: NodeSets) -> "Hyperedges":
        return self._replace(senders=sets) if name == "senders" else self._replace(receivers=sets)

    def side(self, name: str) -> NodeSets:
        """Give the ``senders``, the ``receivers``, or ``all`` participants."""
        if name == "all":
            return self.senders.union(self.receivers)
        return self.senders if name == "senders" else self.receivers
