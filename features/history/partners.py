"""A node's distinct partners: how many it has, and in what order it last dealt with them."""

from typing import NamedTuple

import numpy as np

from remscale.features.arrays import Floats, Ints, Nodes, window_start
from remscale.features.grouping import count_below, first_not_below, group_by
from remscale.features.history.history import History
from remscale.features.history.pair_index import PairIndex
from remscale.pipeline.runtime.compiled import inline_kernel, kernel

_BYTES_PER_EVENT = 24  # of either arrangement, for one direction


@kernel
def _fill_previous(edge: Nodes, latest: Nodes, out: Nodes) -> None:
    for row in range(edge.size):
        out[row], latest[edge[row]] = latest[edge[row]], row


def _previous_rows(edge: Nodes, n_edges: int) -> Nodes:
    """Give each row the last earlier one with its edge, or -1."""
    out = np.empty(edge.size, np.int32)
    _fill_previous(edge, np.full(n_edges, -1, np.int32), out)
    return out


class PartnerCounts:
    """The partners that each node has in one direction of the pair index, within a window.

    A *spell* is a run of a pair's events, each within one window of the last. Those begun less those over are counted.
    """

    def __init__(self, history: History, direction: int, window: float) -> None:
        history.require_index()
        self._history, self._direction, self._window = history, direction, window
        self._key = "spells", direction, window
        history.claim_once(self._key, _BYTES_PER_EVENT, "Counts of partners")

    def at(self, node: Nodes, time: Floats) -> Ints:
        begun, over = self._history.keep_with_events(self._key, self._spells)
        count = count_below(*begun, node, time)
        return count - count_below(*over, node, window_start(time, self._window)) if self._window < np.inf else count

    def _spells(self) -> list[tuple[Ints, Floats]]:
        """Give each node's run, and the times, of the spells' first events and of their last."""
        index = self._history.index
        time, node = index.events.time, (index.events.sender, index.events.receiver)[self._direction]
        previous = _previous_rows(index.edge_of_event, index.ends.shape[1])
        continues = (previous >= 0) & (time[previous] >= window_start(time, self._window))
        is_last = np.full(time.size, self._window < np.inf)
        is_last[previous[continues]] = False
        runs = [(*group_by(node[rows], self._history.n_nodes), time[rows]) for rows in (~continues, is_last)]
        return [(offsets, times[order]) for offsets, order, times in runs]


class Contacts(NamedTuple):
    """The events of each node in one direction, in time order."""

    offsets: Ints
    time: Floats
    edge: Nodes
    previous: Nodes  # the place of the pair's last earlier event, or -1

    @classmethod
    def of(cls, index: PairIndex, direction: int, n_nodes: int) -> "Contacts":
        offsets, order = group_by((index.events.sender, index.events.receiver)[direction], n_nodes)
        edge = index.edge_of_event[order]
        return cls(offsets, index.events.time[order], edge, _previous_rows(edge, index.ends.shape[1]))


@inline_kernel
def _mark(tree: Nodes, first: int, stop: int, place: int, change: int) -> None:
    k = place - first + 1
    while first + k <= stop:
        tree[first + k - 1] += change
        k += k & -k


@inline_kernel
def _marked_before(tree: Nodes, first: int, place: int) -> int:
    k, total = place - first, 0
    while k:
        total += tree[first + k - 1]
        k -= k & -k
    return total


@kernel
def _fill_ranks(
    contacts: Contacts, tree: Nodes, taken: Nodes, node: Nodes, last: Floats, time: Floats, out: Ints
) -> None:
    """In each node's Fenwick tree, each pair's latest event among the first ``taken[node]`` is marked."""
    for i in range(out.size):
        first, stop = contacts.offsets[node[i]], contacts.offsets[node[i] + 1]
        place, now = first + taken[node[i]], first_not_below(contacts.time, first, stop, time[i])
        change = 1 if place < now else -1
        for moved in range(min(place, now), max(place, now)):
            _mark(tree, first, stop, moved, change)
            if contacts.previous[moved] >= 0:
                _mark(tree, first, stop, np.int64(contacts.previous[moved]), -change)
        taken[node[i]] = now - first
        after = first_not_below(contacts.time, first, now, np.nextafter(last[i], np.inf))
        out[i] = 1 + _marked_before(tree, first, now) - _marked_before(tree, first, after)


@kernel
def _list_overtaken(contacts: Contacts, following: Nodes, since: Floats, place: Nodes, edge: Nodes) -> int:
    """Pair each event with the edges that it overtakes, as far as there is room. Give the number of such pairs.

    ``following`` has room for a list of each node's pairs, as their latest events, the most recent first.
    """
    count = 0
    for node in range(contacts.offsets.size - 1):
        head = -1
        for row in range(contacts.offsets[node], contacts.offsets[node + 1]):
            following[row], head = head, row
            before, other = row, following[row]
            while other >= 0 and contacts.time[other] >= since[row] and count <= place.size:
                if other == contacts.previous[row]:
                    following[before] = following[other]
                else:
                    if count < place.size:
                        place[count], edge[count] = row, contacts.edge[other]
                    count, before = count + 1, other
                other = following[other]
    return count


class PartnerRanks:
    """The order in which each node last dealt with its partners, in one direction. One thread uses it."""

    def __init__(self, history: History, direction: int) -> None:
        history.require_index()
        self._history, self._direction = history, direction
        self._key = "contacts", direction
        history.claim_once(self._key, _BYTES_PER_EVENT, "Ranks of partners")
        self._tree, self._taken = np.zeros(0, np.int32), np.zeros(history.n_nodes, np.int32)
        self._marked: Contacts | None = None

    @property
    def _contacts(self) -> Contacts:
        history = self._history
        return history.keep_with_events(self._key, lambda: Contacts.of(history.index, self._direction, history.n_nodes))

    def at(self, node: Nodes, last: Floats, time: Floats) -> Ints:
        """Give one more than the number of partners that ``node[i]`` had after ``last[i]`` and before ``time[i]``."""
        out, contacts = np.empty(node.size, np.int64), self._contacts
        if contacts is not self._marked:  # a history that grows arranges them afresh
            self._marked, self._tree, self._taken = contacts, np.zeros_like(contacts.edge), np.zeros_like(self._taken)
        _fill_ranks(contacts, self._tree, self._taken, node, last, time, out)
        return out

    def overtaken(self, most: int) -> tuple[Floats, Nodes] | None:
        """List the times at which other events push an edge down, with those edges; None if over ``most``."""
        contacts = self._contacts
        since = np.where(contacts.previous >= 0, contacts.time[contacts.previous], -np.inf)
        place, edge = np.empty((2, most), np.int32)  # pages that are never written take no memory
        count = _list_overtaken(contacts, np.empty_like(contacts.edge), since, place, edge)
        return None if count > most else (contacts.time[place[:count]], edge[:count])
