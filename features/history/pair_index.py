"""The events arranged by pair and by node, to answer about any pair at any time.

An *edge* is an ordered pair with at least one event. Edges are numbered by their first event, and each
node lists its edges in that order, so those that exist at a given time are a prefix of its list.
"""

import threading
from typing import NamedTuple

import numpy as np

from remscale.features.arrays import Floats, Ints, Nodes, Values, ranges, search_runs, window_start
from remscale.features.grouping import count_below, first_not_below, group_by
from remscale.features.history.events import Events, join_events
from remscale.pipeline.runtime.compiled import inline_kernel, kernel, prefetch

OUT, IN = 0, 1  # a node's edges as their sender; as their receiver
_AHEAD = 16  # rows: about as many loads as a core keeps in flight
_window_start = inline_kernel(window_start)


class Graph(NamedTuple):
    """The first axis of the last three is ``OUT`` or ``IN``."""

    codes: Ints  # open-addressed table of pair codes; 0, which would be a self-loop, marks a free slot
    edge_in_slot: Nodes
    first_time: Floats  # by edge, ascending
    offsets: Ints
    edges: Nodes
    neighbours: Nodes


class Series(NamedTuple):
    """Events grouped by a key, in time order, with the running total just after each."""

    offsets: Ints
    time: Floats
    total: Floats
    window: float
    half_life: float


@inline_kernel
def _home(codes: Ints, code: int) -> int:
    mixed = np.uint64(code) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return int(np.int64((mixed >> np.uint64(32)) * np.uint64(codes.size) >> np.uint64(32)))


@inline_kernel
def _fetch_ahead(codes: Ints, sender: Nodes, receiver: Nodes, row: int) -> None:
    """Ask for a later row's slot, so that the misses of a large table overlap."""
    row = min(row + _AHEAD, sender.size - 1)
    prefetch(codes.ctypes.data + 8 * _home(codes, np.int64(sender[row]) << 32 | receiver[row]))


@inline_kernel
def _slot(codes: Ints, code: int) -> int:
    slot = np.int64(_home(codes, code))
    while codes[slot] != 0 and codes[slot] != code:
        slot = slot + 1 if slot + 1 < codes.size else np.int64(0)
    return int(slot)


@kernel
def _number_edges(
    sender: Nodes, receiver: Nodes, codes: Ints, edge_in_slot: Nodes, known: int, edge: Nodes, first_row: Nodes
) -> int:
    """Number each row's edge, new ones from ``known`` on. Count the new ones, and give the first row of each."""
    n_edges = 0
    for row in range(sender.size):
        _fetch_ahead(codes, sender, receiver, row)
        code = np.int64(sender[row]) << 32 | receiver[row]
        slot = _slot(codes, code)
        if codes[slot] == 0:
            codes[slot], edge_in_slot[slot], first_row[n_edges] = code, known + n_edges, row
            n_edges += 1
        edge[row] = edge_in_slot[slot]
    return n_edges


@kernel
def _accumulate(offsets: Ints, time: Floats, total: Floats, half_life: float) -> None:
    for key in range(offsets.size - 1):
        for row in range(offsets[key] + 1, offsets[key + 1]):
            kept = np.exp2((time[row - 1] - time[row]) / half_life) if half_life < np.inf else 1.0
            total[row] += total[row - 1] * kept


@inline_kernel
def total_before(series: Series, key: int, time: float) -> float:
    """Total the events of ``key`` strictly before ``time``, within the series' window or with its decay."""
    low = series.offsets[key]
    stop = first_not_below(series.time, low, series.offsets[key + 1], time)
    if stop == low:
        return 0.0
    total = series.total[stop - 1]
    if series.half_life < np.inf:
        total *= np.exp2((series.time[stop - 1] - time) / series.half_life)
    elif series.window < np.inf:
        first = first_not_below(series.time, low, stop, _window_start(time, series.window))
        if first > low:
            total -= series.total[first - 1]
    return total


@inline_kernel
def find_edge(graph: Graph, direction: int, node: int, other: int) -> int:
    """Number the edge from ``node`` to ``other`` (``OUT``) or the reverse (``IN``); -1 if it never fires."""
    code = np.int64(other) << 32 | node if direction else np.int64(node) << 32 | other
    slot = _slot(graph.codes, code)
    return graph.edge_in_slot[slot] if graph.codes[slot] else -1


@kernel
def _fill_edges(graph: Graph, sender: Nodes, receiver: Nodes, out: Nodes) -> None:
    for query in range(out.size):
        _fetch_ahead(graph.codes, sender, receiver, query)
        out[query] = find_edge(graph, np.int64(OUT), np.int64(sender[query]), receiver[query])


@kernel
def _fill_totals(series: Series, key: Nodes, time: Floats, out: Floats) -> None:
    for query in range(out.size):
        out[query] = total_before(series, key[query], time[query]) if key[query] >= 0 else 0.0


def series_of(key: Nodes, n_keys: int, time: Floats, weight: Floats | None, half_life: float) -> Series:
    """Group some events, which are in time order, by their ``key``. With no ``weight``, each counts once."""
    offsets, order = group_by(key, n_keys)
    time, total = time[order], np.ones(order.size) if weight is None else weight[order]
    _accumulate(offsets, time, total, float(half_life))
    return Series(offsets, time, total, np.inf, float(half_life))


def totals_before(series: Series, key: Nodes, time: Floats) -> Floats:
    """Total the events of ``key[i]`` before ``time[i]``; a negative key has none."""
    out = np.empty(key.size)
    _fill_totals(series, key, time, out)
    return out


def _append(offsets: Ints, key: Nodes, *columns: tuple[Values, Values]) -> tuple[Ints, list[Values]]:
    """Put new values after the old ones of their keys, and move ``offsets`` in place. Give their places, ascending."""
    order = np.argsort(key, kind="stable")
    before = offsets[key[order] + 1]
    for own in key.tolist():
        offsets[own + 1 :] += 1
    return before + np.arange(key.size), [np.insert(old, before, new[order]) for old, new in columns]


class PairIndex:
    """Every event, by edge and by node. Threads may share it. It has ``room`` for so many more to be added."""

    def __init__(self, events: Events, n_nodes: int, room: int = 0) -> None:
        self.events, self._n_nodes = events, n_nodes
        size = events.time.size
        slots = min(5 * min(size + room, n_nodes**2) // 2 + 8, 2**32 - 1)
        codes, edge_in_slot = np.zeros(slots, np.int64), np.full(slots, -1, np.int32)
        self.edge_of_event, first_row = np.empty(size, np.int32), np.empty(size, np.int32)
        n_edges = _number_edges(events.sender, events.receiver, codes, edge_in_slot, 0, self.edge_of_event, first_row)
        first_row = first_row[:n_edges]
        self.ends = np.stack([events.sender[first_row], events.receiver[first_row]])
        offsets, edges = map(np.stack, zip(*(group_by(end, n_nodes) for end in self.ends), strict=True))
        neighbours = np.stack([self.ends[IN][edges[OUT]], self.ends[OUT][edges[IN]]])
        self.graph = Graph(codes, edge_in_slot, events.time[first_row], offsets, edges, neighbours)
        self._series: dict[tuple[int | None, bool, float], Series] = {}
        self._lock = threading.Lock()

    def add(self, events: Events) -> None:
        """Take in a few later events, by moving what follows their places. No other thread may be using the index."""
        graph, known, (edge, first_row) = self.graph, self.ends.shape[1], np.empty((2, events.time.size), np.int32)
        n_new = _number_edges(events.sender, events.receiver, graph.codes, graph.edge_in_slot, known, edge, first_row)
        self.events = join_events([self.events, events])
        self.edge_of_event = np.concatenate([self.edge_of_event, edge])
        if n_new:
            rows, numbers = first_row[:n_new], np.arange(known, known + n_new)
            ends = np.stack([events.sender[rows], events.receiver[rows]])
            lists = [
                _append(
                    graph.offsets[way], ends[way], (graph.edges[way], numbers), (graph.neighbours[way], ends[1 - way])
                )[1]
                for way in (OUT, IN)
            ]
            edges, neighbours = map(np.stack, zip(*lists, strict=True))
            first_time, self.ends = np.concatenate([graph.first_time, events.time[rows]]), np.hstack([self.ends, ends])
            self.graph = graph._replace(first_time=first_time, edges=edges, neighbours=neighbours)
        for (direction, weighted, half_life), old in self._series.items():
            offsets = np.append(old.offsets, old.offsets[-1].repeat(n_new)) if direction is None else old.offsets
            key = edge if direction is None else (events.sender, events.receiver)[direction]
            weight = events.weight if weighted else np.ones(key.size)
            places, (time, total) = _append(offsets, key, (old.time, events.time), (old.total, weight))
            for place, first in zip(places.tolist(), offsets[np.sort(key)].tolist(), strict=True):
                _accumulate(np.array([max(first, place - 1), place + 1]), time, total, old.half_life)
            self._series[direction, weighted, half_life] = old._replace(offsets=offsets, time=time, total=total)

    def series(
        self,
        direction: int | None = None,
        *,
        weighted: bool = False,
        window: float = np.inf,
        half_life: float = np.inf,
    ) -> Series:
        """Group the events by edge, or by their sender (``OUT``) or receiver (``IN``)."""
        events, key = self.events, (direction, weighted, half_life)
        with self._lock:
            if key not in self._series:
                of_event, n_keys = self.edge_of_event, self.ends.shape[1]
                if direction is not None:
                    of_event, n_keys = (events.sender, events.receiver)[direction], self._n_nodes
                weight = events.weight if weighted else None
                self._series[key] = series_of(of_event, n_keys, events.time, weight, half_life)
        return self._series[key]._replace(window=float(window))

    def edge(self, sender: Nodes, receiver: Nodes) -> Nodes:
        """Find the edge of each pair, or -1 if it never fires."""
        out = np.empty(sender.size, np.int32)
        _fill_edges(self.graph, sender, receiver, out)
        return out

    def first_time(self, sender: Nodes, receiver: Nodes) -> Floats:
        """Find when each pair first fires, or +inf if it never does."""
        edge = self.edge(sender, receiver)
        time = np.full(edge.size, np.inf)
        time[edge >= 0] = self.graph.first_time[edge[edge >= 0]]
        return time

    def last_time(self, sender: Nodes, receiver: Nodes, time: Floats) -> Floats:
        """Find when each pair last fired before ``time[i]``, or NaN if it has not."""
        series, edge = self.series(), self.edge(sender, receiver)
        count = totals_before(series, edge, time).astype(np.int64)
        last, seen = np.full(time.size, np.nan), count > 0
        last[seen] = series.time[series.offsets[edge[seen]] + count[seen] - 1]
        return last

    def n_edges(self, time: Floats) -> Ints:
        """Count the edges that have fired before each time."""
        return search_runs(self.graph.first_time, time, "left")

    def n_neighbours(self, direction: int, node: Nodes, time: Floats) -> Ints:
        """Count the edges of ``node[i]`` that have fired before ``time[i]``."""
        return count_below(self.graph.offsets[direction], self.graph.edges[direction], node, self.n_edges(time))

    def partners(self, direction: int, node: Nodes, time: Floats) -> tuple[Ints, Nodes]:
        """List the neighbours that each ``node[i]`` has by ``time[i]``, each after its ``i``."""
        row, place = ranges(self.graph.offsets[direction][node], self.n_neighbours(direction, node, time))
        return row, self.graph.neighbours[direction][place]
