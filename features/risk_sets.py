"""Who is at risk when, and which events are modelled."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.sample import Sample
from remscale.data_specs.tables import RECEIVES, SENDS
from remscale.features.arrays import Flags, Floats, Ints, Nodes, Values, just_after, offsets_of, pair_code
from remscale.features.draws import SENDER_SHARE, event_ids, uniform
from remscale.features.history import History, Rows
from remscale.features.spans import Spans

NOTHING_MODELLED = (
    "No event is modelled: all {:,} only build history. Check start, end, classes, sender_classes, categories and "
    "sender_share under [sample]."
)


class Cases(NamedTuple):
    """Modelled events, in the order of the store."""

    event: Ints
    time: Floats
    sender: Nodes
    receiver: Nodes
    cluster: Ints

    def take(self, rows: Flags | Ints | slice) -> "Cases":
        return Cases._make(column[rows] for column in self)


class RiskSets:
    """The risk set at every time. Threads may share it.

    A pair of distinct nodes is at risk while one is an eligible sender and the other an eligible receiver,
    both are present, and, among first contacts, it has not fired. With ``fixed_sender``, an event's risk
    set holds only the pairs that share its sender.
    """

    def __init__(self, history: History, sample: Sample) -> None:
        network = history.network
        self.history, self.sample = history, sample
        self.start, self.end = network.period(sample)
        self.citation, self.once = network.kind == "citation", network.kind == "first-contact"
        self.fixed_sender = self.citation or sample.receiver_choice
        if sample.categories and "category" not in network.event_columns:
            raise InputError("[sample] categories needs a `category` column in the events.")

        self.receives = self._in_classes("classes")
        self.sends = self.receives & self._in_classes("sender_classes")
        if network.two_mode:
            mode = history.node_array("mode")
            self.sends, self.receives = self.sends & (mode & SENDS > 0), self.receives & (mode & RECEIVES > 0)
        if sample.sender_share < 1:
            drawn = uniform(sample.seed, SENDER_SHARE, history.node_array("key"))
            self.sends = self.sends & (drawn < sample.sender_share)
        self._strict = (self.citation and not network.cite_same_time) or network.entry_inferred
        self._everyone = bool(self.sends.all() and self.receives.all())
        self.arrival = just_after(history.entry) if self._strict else history.entry
        self.exit = history.node_array("exit")
        self._exits = bool(self.exit.min() < np.inf)
        self.receivers = self.node_spans(self.receives)
        if not self.fixed_sender:
            self.senders = self.node_spans(self.sends)
            self._both = self.node_spans(self.sends & self.receives)
        self._fired = self.fired_spans() if self.once else None

    def node_spans(self, chosen: Flags, key: Nodes | None = None, n_keys: int = 1) -> Spans:
        """Follow the presence of the chosen nodes, grouped by each node's ``key`` if there is one."""
        rows = slice(None) if chosen.all() else chosen
        nodes = np.arange(chosen.size, dtype=np.int32)[rows]
        return Spans(nodes, self.arrival[rows], self.exit[rows], None if key is None else key[rows], n_keys)

    def pair_spans(self, sender: Nodes, receiver: Nodes, after: Floats, until: Floats | float) -> Spans:
        """Follow the eligible ones among some pairs while they are present and ``after < t <= until``."""
        code, start = pair_code(sender, receiver), just_after(after)
        stop = np.minimum(np.minimum(self.exit[sender], self.exit[receiver]), until)
        rows = np.flatnonzero(self.sends[sender] & self.receives[receiver])
        rows = rows[np.lexsort((code[rows], start[rows]))]
        key = sender[rows] if self.fixed_sender else None
        return Spans(code[rows], start[rows], stop[rows], key, self.history.n_nodes)

    def fired_spans(self, among: Callable[[Nodes, Nodes], Flags] | None = None) -> Spans:
        """Follow the pairs that have fired, or those of them that ``among`` accepts."""
        index = self.history.index
        sender, receiver = index.ends
        rows = among(sender, receiver) if among else slice(None)
        return self.pair_spans(sender[rows], receiver[rows], index.graph.first_time[rows], np.inf)

    def present(self, node: Nodes, time: Floats | float) -> Flags:
        arrived = self.arrival[node] <= time
        return arrived & (time <= self.exit[node]) if self._exits else arrived

    def nodes_at(self, chosen: Flags, time: float) -> Nodes:
        """List the chosen nodes that are present."""
        stop = np.searchsorted(self.arrival, time, "right")
        return np.flatnonzero(chosen[:stop] & (time <= self.exit[:stop])).astype(np.int32)

    def allows(self, sender: Nodes, receiver: Nodes, time: Floats | float) -> Flags:
        """Tell which pairs of eligible, present nodes are at risk."""
        allowed = sender != receiver
        return allowed & (self.history.index.first_time(sender, receiver) >= time) if self.once else allowed

    def sizes(self, sender: Nodes, time: Floats) -> Ints:
        """Count the risk set of an event by ``sender[i]`` at ``time[i]``, the event included."""
        size = self.receivers.count(time)
        if self.fixed_sender:
            size -= self.receives[sender] & self.present(sender, time)
        else:
            size = size * self.senders.count(time) - self._both.count(time)
        return size - self._fired.count(time, sender) if self._fired else size

    def cases(self, chunk: Rows, rows: Rows | None = None) -> Cases:
        """Pick the modelled events of a chunk, or of some of its ``rows``."""
        history, network, rows = self.history, self.history.network, rows or chunk
        part = slice(rows.first - chunk.first, rows.stop - chunk.first)
        events = history.read(chunk)
        time, sender, receiver = events.time[part], events.sender[part], events.receiver[part]
        key = history.node_array("key")

        def column(name: str) -> pa.ChunkedArray:
            return network.event_rows(network.partitions[rows.partition], [name], rows.first, rows.stop)[name]

        event = event_ids(key, sender, receiver, time, self._repeats_before(chunk, part.start))
        cluster = column("cluster").to_numpy() if "cluster" in network.event_columns else key[sender]
        keep = (self.start <= time) & (time <= self.end)
        if not self._everyone:
            keep &= self.sends[sender] & self.receives[receiver]
        if self._strict and not self.citation:
            keep &= self.present(sender, time) & self.present(receiver, time)
        if self.sample.categories:
            keep &= pc.is_in(column("category"), pa.array(self.sample.categories)).to_numpy()
        cases = Cases(event, time, sender, receiver, cluster)
        return cases if keep.all() else cases.take(keep)

    def iter_cases(self) -> Iterator[Cases]:
        """Go through the modelled events in bounded pieces, none of them empty."""
        found = False
        for cases in map(self.cases, self.history.between(self.start, self.end)):
            if cases.time.size:
                found = True
                yield cases
        if not found:
            raise InputError(NOTHING_MODELLED.format(self.history.network.n_events))

    def _repeats_before(self, chunk: Rows, row: int) -> int:
        """Count the events before a row of a chunk that have its time, sender and receiver."""
        history, repeats = self.history, 0
        number, first = history.chunks.index(chunk), [column[row] for column in history.read(chunk)[:3]]
        while history.network.kind == "repeated" and (row or history.chunks[number].first):
            if not row:
                number -= 1
                row = history.chunks[number].stop - history.chunks[number].first
            events: tuple[Values, ...] = history.read(history.chunks[number])[:3]
            same = np.all([column[:row] == value for column, value in zip(events, first, strict=True)], axis=0)
            repeats, row = repeats + int(same.sum()), 0
            if not same.all():
                break
        return repeats

    def _in_classes(self, key: str) -> Flags:
        """Mark the nodes that have a class with one of the prefixes under ``key``; all nodes if there is none."""
        if not (prefixes := tuple(getattr(self.sample, key))):
            return np.ones(self.history.n_nodes, bool)
        sets = self.history.sets("classes")
        for prefix in prefixes:
            if not any(level.startswith(prefix) for level in sets.levels):
                hint = suggest(prefix, sorted(sets.levels)) if sets.levels else "The nodes have no classes."
                raise InputError(f"[sample] {key} has {prefix!r}, with which no class starts. {hint}")
        wanted = np.array([level.startswith(prefixes) for level in sets.levels], bool)
        return np.diff(offsets_of(wanted[sets.codes])[sets.offsets]) > 0
