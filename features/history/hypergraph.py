"""All hyperevents in memory, and the same as events between pairs."""

from functools import lru_cache

import numpy as np
import pyarrow as pa

from remscale.features.arrays import Floats, Ints, Nodes, distinct, offsets_of, pair_code, ranges, split_code
from remscale.features.history.events import EventLog, Events, Rows
from remscale.features.history.memo import Memo
from remscale.features.hyperedges import Hyperedges, NodeSets

_AT_ONCE = 2**16  # events


class Hypergraph:
    """Events are numbered in the order of the store. Threads may share it.

    An event has these *sides*: ``senders``, ``receivers``, ``all`` of those, ``itself`` as a receiver that can be
    cited, and the ``cited authors``, who wrote any of its receivers.
    """

    def __init__(self, edges: Hyperedges, itself: NodeSets, weight: Floats, n_nodes: int, *, directed: bool) -> None:
        self.edges, self.time, self.weight, self.n_nodes, self.directed = edges, edges.time, weight, n_nodes, directed
        self._itself, self._memo = itself, Memo()
        self._narrowed_from: tuple[Hypergraph, Ints] | None = None

    @classmethod
    def read(cls, log: EventLog, n_nodes: int, *, directed: bool) -> "Hypergraph":
        senders, receivers, itself = (
            NodeSets.join(NodeSets.of_lists(log.column(chunk, name)) for chunk in log.chunks)
            for name in ("senders", "receivers", "itself")
        )
        events = log.read_all()
        return cls(Hyperedges(senders, receivers, events.time), itself, events.weight, n_nodes, directed=directed)

    def narrowed(self, rows: Ints) -> "Hypergraph":
        """Keep some of the events. Who wrote what is still known from all of them."""
        weight = self.weight[rows] if self.weight.size else self.weight
        view = Hypergraph(self.edges.take(rows), self._itself.take(rows), weight, self.n_nodes, directed=self.directed)
        view._narrowed_from = self, rows
        return view

    def side(self, name: str) -> NodeSets:
        if name == "itself":
            return self._itself
        return self._memo.keep(name, self._cited_authors if name == "cited authors" else lambda: self.edges.side(name))

    def events_of(self, side: str) -> tuple[Ints, Nodes]:
        """List, ascending, the events that have each node on this side: the bounds of each node's run, and the runs."""
        from remscale.features.grouping import group_by

        def arrange() -> tuple[Ints, Nodes]:
            offsets, order = group_by(self.side(side).nodes, self.n_nodes)
            return offsets, self.side(side).owners()[order]

        return self._memo.keep(("events of", side), arrange)

    def _cited_authors(self) -> NodeSets:
        if self._narrowed_from:
            whole, rows = self._narrowed_from
            return whole.side("cited authors").take(rows)
        senders, pieces = self.edges.senders, []
        first, sizes = np.zeros((2, self.n_nodes), np.int64)
        written = self._itself.owners()
        first[self._itself.nodes], sizes[self._itself.nodes] = senders.offsets[written], senders.sizes[written]
        written_at = np.full(self.n_nodes, np.inf)
        written_at[self._itself.nodes] = self.time[written]
        for start in range(0, self.time.size, _AT_ONCE):
            cited = self.edges.receivers.between(start, start + _AT_ONCE)
            citing = cited.owners()
            # A patent can be cited as a publication before its own event, which must not reach back in time.
            known = written_at[cited.nodes] <= self.time[start:][citing]
            row, place = ranges(first[cited.nodes], sizes[cited.nodes] * known)
            owner, nodes = split_code(distinct(pair_code(citing[row], senders.nodes[place])))
            pieces.append(NodeSets(offsets_of(np.bincount(owner, minlength=cited.sizes.size)), nodes))
        return NodeSets.join(pieces)


class PairsOfHyperevents(EventLog):
    """Each sender with each receiver, or each two members. Chunks keep their bounds, as in ``EventsOfCategory``."""

    def __init__(self, log: EventLog, graph: Hypergraph) -> None:
        super().__init__(log.partitions)
        self._log, self._graph = log, graph
        self._first = offsets_of(np.array([partition.n_events for partition in log.partitions]))
        self.count = int(graph.edges.senders.count_pairs(graph.edges.receivers if graph.directed else None).sum())
        self.read = lru_cache(maxsize=2)(self._read)

    def column(self, rows: Rows, name: str) -> pa.ChunkedArray:
        return self._log.column(rows, name).take(self._pairs(rows)[0])

    def _pairs(self, rows: Rows) -> tuple[Nodes, Nodes, Nodes]:
        bounds = self._first[rows.partition] + rows.first, self._first[rows.partition] + rows.stop
        senders, receivers = (sets.between(*bounds) for sets in self._graph.edges[:2])
        return senders.pairs(receivers if self._graph.directed else None)

    def _read(self, rows: Rows) -> Events:
        (event, sender, receiver), whole = self._pairs(rows), self._log.read(rows)
        return Events(whole.time[event], sender, receiver, whole.weight[event] if whole.weight.size else whole.weight)
