"""Ways to draw one end of a pair, each with the exact chance of any node.

A draw may give -1, or a node that is not at risk. A chance is asked only for a node that is.
"""

from typing import NamedTuple, Protocol

import numpy as np

from remscale.features.arrays import Floats, Ints, Nodes, Values, as_index, search_runs
from remscale.features.grouping import first_not_below
from remscale.features.history.history import History
from remscale.features.risk_sets.matching import Strata
from remscale.features.risk_sets.spans import Picker, Spans
from remscale.features.sampling.urns import Urns, ratio
from remscale.features.terms.hints import Side
from remscale.pipeline.runtime.compiled import kernel


class NodeCells(NamedTuple):
    """A division of the nodes."""

    of_node: Nodes
    n_cells: int


class NodeDraw(Protocol):
    """``case`` is the case's node at this end. ``sender`` is the case's, or for the receivers' end the drawn one."""

    def draw(self, uniform: Floats, case: Nodes, sender: Nodes, time: Floats) -> Nodes: ...

    def chance(self, node: Nodes, sender: Nodes, time: Floats) -> Floats | float: ...


class AnyNode:
    """Each node that is present in the case's stratum, alike."""

    def __init__(self, spans: Spans, strata: Strata) -> None:
        self._spans, self._picker, self._strata = spans, Picker(spans), strata

    def draw(self, uniform: Floats, case: Nodes, sender: Nodes, time: Floats) -> Nodes:
        return self._picker.pick(uniform, time, self._strata.key(case))

    def chance(self, node: Nodes, sender: Nodes, time: Floats) -> Floats:
        return 1 / self._spans.count(time, self._strata.key(node))


class Newcomers:
    """Each node that has arrived after ``since``, alike."""

    def __init__(self, spans: Spans, since: float) -> None:
        first = np.searchsorted(spans.start, since, "right")
        self._nodes, self._arrival = spans.items[first:], spans.start[first:]

    def draw(self, uniform: Floats, case: Nodes, sender: Nodes, time: Floats) -> Nodes:
        count, drawn = self._count(time), np.full(time.size, -1, np.int32)
        drawn[count > 0] = self._nodes[(uniform * count).astype(np.int64)[count > 0]]
        return drawn

    def chance(self, node: Nodes, sender: Nodes, time: Floats) -> Floats | float:
        # Nodes are numbered in order of arrival.
        return ratio(node >= self._nodes[0], self._count(time)) if self._nodes.size else 0.0

    def _count(self, time: Floats) -> Ints:
        return search_runs(self._arrival, time, "right")


class ByWeight:
    """``nodes`` in proportion to ``weights``, which are by number. With ``cells``, only from the sender's own."""

    def __init__(self, nodes: Nodes, weights: Values, cells: NodeCells | None = None) -> None:
        self._weights, self._cells, rows = weights, cells, as_index(nodes)
        self._urns = Urns(nodes, weights[rows], *((cells.of_node[rows], cells.n_cells) if cells else ()))

    def draw(self, uniform: Floats, case: Nodes, sender: Nodes, time: Floats) -> Nodes:
        return self._urns.draw(uniform, self._cells.of_node[sender] if self._cells else None)

    def chance(self, node: Nodes, sender: Nodes, time: Floats) -> Floats:
        if not self._cells:
            return ratio(self._weights[node], self._urns.totals)
        own = self._cells.of_node[sender]
        return np.where(self._cells.of_node[node] == own, ratio(self._weights[node], self._urns.totals[own]), 0.0)


class InStratum(ByWeight):
    """The same, where the cells are strata, from the case's own."""

    def draw(self, uniform: Floats, case: Nodes, sender: Nodes, time: Floats) -> Nodes:
        return super().draw(uniform, case, case, time)

    def chance(self, node: Nodes, sender: Nodes, time: Floats) -> Floats:
        return super().chance(node, node, time)


class ByAffinity(ByWeight):
    """In proportion to a node's weight, times the ``affinity`` of the sender's cell for the node's."""

    _cells: NodeCells

    def __init__(self, nodes: Nodes, weights: Values, cells: NodeCells, affinity: Floats) -> None:
        super().__init__(nodes, weights, cells)
        self._affinity, self._running = affinity, np.cumsum(affinity * self._urns.totals, axis=1)

    def draw(self, uniform: Floats, case: Nodes, sender: Nodes, time: Floats) -> Nodes:
        cell, rest = np.empty(sender.size, np.int32), np.empty(sender.size)
        _fill_cells(self._running, self._cells.of_node[sender], uniform, cell, rest)
        return self._urns.draw(rest, cell)

    def chance(self, node: Nodes, sender: Nodes, time: Floats) -> Floats:
        own, count = self._cells.of_node[sender], self._cells.n_cells
        affinity = self._affinity.take(own * count + self._cells.of_node[node])
        return ratio(self._weights[node] * affinity, self._running[:, -1].take(own))


@kernel
def _fill_cells(running: Floats, own: Nodes, uniform: Floats, cell: Nodes, rest: Floats) -> None:
    """Draw a cell from each row of running totals. Where the number falls within the cell is a new uniform one."""
    for i in range(cell.size):
        row = running[own[i]]
        point = uniform[i] * row[-1]
        cell[i] = first_not_below(row, 0, row.size - 1, point)
        low = row[cell[i] - 1] if cell[i] else 0.0
        rest[i] = min((point - low) / (row[cell[i]] - low), 1 - 2.0**-40) if point > low else 0.0


class RecentNodes:
    """The ``side`` of one of the last ``length`` events."""

    def __init__(self, history: History, side: Side, length: int) -> None:
        self._history, self._side, self._length = history, side, length

    def draw(self, uniform: Floats, case: Nodes, sender: Nodes, time: Floats) -> Nodes:
        nodes, first, stop = self._windows(time)
        return np.append(nodes, np.int32(-1))[
            np.where(stop > first, first + (uniform * (stop - first)).astype(np.int64), -1)
        ]

    def chance(self, node: Nodes, sender: Nodes, time: Floats) -> Floats:
        nodes, first, stop = self._windows(time)
        out = np.empty(node.size)
        _fill_shares(nodes, first, stop, node, np.zeros(self._history.n_nodes, np.int16), out)
        return out

    def _windows(self, time: Floats) -> tuple[Nodes, Ints, Ints]:
        """Give the nodes of all the events concerned, and where each time's window begins and ends among them."""
        log = self._history.events
        events = log.numbered(max(log.count_before(time[0]) - self._length, 0), log.count_before(time[-1]))
        stop = search_runs(events.time, time, "left")
        return getattr(events, self._side), np.maximum(stop - self._length, 0), stop


@kernel
def _fill_shares(nodes: Nodes, first: Ints, stop: Ints, node: Nodes, counts: Values, out: Floats) -> None:
    """Give the share of ``nodes[first[i]:stop[i]]`` that is ``node[i]``. The windows only move forward."""
    low = high = 0
    for i in range(out.size):
        for place in range(low, min(high, first[i])):
            counts[nodes[place]] -= 1
        for place in range(max(high, first[i]), stop[i]):
            counts[nodes[place]] += 1
        low, high = first[i], stop[i]
        out[i] = counts[node[i]] / (high - low) if high > low else 0.0
