"""The risk set of a hyperevent: all sets of its sizes, among the nodes that are eligible and present."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from remscale.features.arrays import Flags, Floats, Ints, Nodes, Values, offsets_of, run_starts, search_runs
from remscale.features.candidates import Candidates
from remscale.features.history.events import Rows
from remscale.features.history.history import History
from remscale.features.hyperedges import Hyperedges
from remscale.features.risk_sets.presence import Presence
from remscale.features.risk_sets.spans import Spans
from remscale.pipeline.hashing import scramble

_LARGEST_LOG_SIZE = 30.0  # of a risk set whose size is stored. Rounding gives those below a million exactly
_ALONE = 2**30  # flipped in a lone member's number, to stand in for a second member


class Standing(NamedTuple):
    """The nodes that can be on one side, at the time of each of some candidates."""

    items: Nodes  # the eligible ones, ascending
    eligible: Flags  # this and the next two are by node
    arrival: Floats
    exit: Floats
    n_arrived: Ints  # by candidate: how many of `items` have


def log_choose(n: Values, k: Values) -> Floats:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


class SetSpace:
    """In one mode, senders and receivers have no node in common. Threads may share this."""

    def __init__(self, history: History, nodes: Presence, max_size: int | None, *, fixed_senders: bool) -> None:
        self._history, self._nodes, self._max_size = history, nodes, max_size or np.inf
        self.graph, self.is_one_mode = history.hypergraph, not history.facts.two_mode
        self.sides = [*([] if fixed_senders else ["senders"]), *(["receivers"] if history.facts.directed else [])]
        self._eligible = {"senders": nodes.sends, "receivers": nodes.receives}
        self._spans: dict[str, Spans] = {side: nodes.spans(self._eligible[side]) for side in self.sides}
        self._first = offsets_of(np.array([partition.n_events for partition in history.events.partitions]))

    def identify(self, rows: Rows) -> tuple[Ints, Flags]:
        """Give the ids of some events, and tell which of them are in their own risk sets."""
        own = slice(self._first[rows.partition] + rows.first, self._first[rows.partition] + rows.stop)
        return self._ids[own], self._at_risk[own]

    def of(self, event: Ints) -> Hyperedges:
        """Give the events that have these ids."""
        order, ids = self._by_id
        return self.graph.edges.take(order[np.searchsorted(ids, event)])

    def standing(self, side: str, time: Floats) -> Standing:
        spans, nodes = self._spans[side], self._nodes
        n_arrived = search_runs(spans.start, time, "right")
        return Standing(spans.items, self._eligible[side], nodes.arrival, nodes.exit, n_arrived)

    def log_count(self, sets: Hyperedges, side: str) -> Floats:
        """Give the log of the number of sets that one side could be: for the receivers, given the senders."""
        taken = sets.senders.sizes if side == "receivers" and self.is_one_mode else 0
        return log_choose(self._spans[side].count(sets.time) - taken, sets.side(side).sizes)

    def log_sizes(self, sets: Hyperedges) -> Floats:
        """Give the log of the size of each one's risk set."""
        return sum((self.log_count(sets, side) for side in self.sides), np.zeros(sets.time.size))

    def sizes(self, sets: Hyperedges) -> Ints:
        """Give those sizes, or 0 where one is too large to count."""
        log_size = self.log_sizes(sets)
        return np.rint(np.exp(np.where(log_size < _LARGEST_LOG_SIZE, log_size, -np.inf))).astype(np.int64)

    def most_members(self, start: float, end: float) -> int:
        """Give the size of the largest risk set in a period, or some huge number if that is too large to count."""
        rows = np.flatnonzero(self._at_risk & (start <= self.graph.time) & (self.graph.time <= end))
        return round(np.exp(min(self.log_sizes(self.graph.edges.take(rows)).max(initial=0), _LARGEST_LOG_SIZE)))

    def first_members(self, sets: Hyperedges) -> Candidates:
        """Give the pair by which errors are clustered: the first of each side, or the first two members."""
        sender = sets.senders.member(0)
        if self._history.facts.directed:
            return Candidates(sender, sets.receivers.member(0), sets.time)
        second = sets.senders.member(1)
        return Candidates(sender, np.where(second < 0, sender ^ _ALONE, second), sets.time)

    @cached_property
    def _at_risk(self) -> Flags:
        edges, held = self.graph.edges, np.ones(self.graph.time.size, bool)
        for side in ("senders", "receivers")[: 1 + self._history.facts.directed]:
            sets = edges.side(side)
            sizes = sets.sizes
            stands = self._eligible[side][sets.nodes] & self._nodes.is_present(sets.nodes, edges.time.repeat(sizes))
            held &= (sizes > 0) & (sizes <= self._max_size)
            held[sets.owners()[~stands]] = False
        return held

    @cached_property
    def _ids(self) -> Ints:
        """Hash each event's participants, time and occurrence number."""
        log, time = self._history.events, self.graph.time
        key = np.concatenate([log.column(chunk, "key").to_numpy() for chunk in log.chunks])
        row = np.arange(key.size)
        occurrence = row - np.maximum.accumulate(row * run_starts(time, key))
        hashed = scramble(scramble(key) + scramble(time.view(np.int64) ^ (time.view(np.int64) >> 32)))
        return scramble(hashed + occurrence.astype(np.uint64)).view(np.int64)

    @cached_property
    def _by_id(self) -> tuple[Ints, Ints]:
        order = np.argsort(self._ids)
        return order, self._ids[order]
