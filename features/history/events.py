"""All events in time order, read in chunks of bounded size from a store or from memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from remscale.data_specs.errors import InputError
from remscale.data_specs.manifests import Partition
from remscale.features.arrays import Flags, Floats, Ints, Nodes, writable
from remscale.pipeline.storage.event_store import EventStore

# A usual partition is then one chunk, and a chunk's four columns take at most 36 MB.
CHUNK_EVENTS = 1_500_000
_EVENT_BYTES = 24  # a time, two nodes and a weight
_RECENT_CHUNKS = 8  # each thread's tallies read the present chunk, and the one at the start of a window


class Events(NamedTuple):
    """Events in the order of the store. ``weight`` is empty where the data has none."""

    time: Floats
    sender: Nodes
    receiver: Nodes
    weight: Floats


@dataclass(frozen=True, slots=True)
class Rows:
    """The events ``first <= row < stop`` of one partition."""

    partition: int
    first: int
    stop: int

    def split(self, most: int) -> list["Rows"]:
        """Cut into the fewest even pieces of at most ``most`` events."""
        size = self.stop - self.first
        pieces = -(-size // most)
        cuts = [self.first + size * piece // pieces for piece in range(pieces + 1)] if size else []
        return [Rows(self.partition, first, stop) for first, stop in pairwise(cuts)]


class EventLog(ABC):
    """Threads may share it. ``read(chunk)`` gives the events of one of ``chunks``, and keeps the most recent."""

    def __init__(self, partitions: Sequence[Partition]) -> None:
        self.partitions = partitions
        self.count = sum(partition.n_events for partition in partitions)
        self.chunks = [
            chunk
            for number, partition in enumerate(partitions)
            for chunk in Rows(number, 0, partition.n_events).split(CHUNK_EVENTS)
        ]
        self.read: Callable[[Rows], Events]

    @abstractmethod
    def column(self, rows: Rows, name: str) -> pa.ChunkedArray:
        """Read ``cluster``, ``category``, or a column of ``HYPEREVENTS``."""

    def mark(self, rows: Rows, category: str) -> Flags:
        """Tell which events are of a category."""
        return pc.is_in(self.column(rows, "category"), pa.array([category])).to_numpy()

    def mark_all(self, category: str) -> Flags:
        """Do the same for the events that ``read_all`` gives."""
        return np.concatenate([self.mark(chunk, category) for chunk in self.chunks])

    def keep_more_chunks(self, n_bytes: int) -> None:
        """Keep as many chunks as fit in ``n_bytes``, for work that goes through the events many times."""
        self.read = lru_cache(maxsize=n_bytes // (_EVENT_BYTES * CHUNK_EVENTS))(self.read)

    def between(self, start: float, end: float) -> Iterator[Rows]:
        """List the chunks that may hold an event with ``start <= time <= end``."""
        for chunk in self.chunks:
            partition = self.partitions[chunk.partition]
            if partition.stop > start and partition.start <= end:
                yield chunk

    def times_between(self, start: float, end: float) -> Floats:
        """List, ascending, the times of the events with ``start <= time <= end``."""
        time = join_events(map(self.read, self.between(start, end))).time
        return time[(start <= time) & (time <= end)]

    def count_before(self, time: float) -> int:
        """Count the events strictly before ``time``."""
        count = 0
        for chunk in self.chunks:
            partition = self.partitions[chunk.partition]
            if partition.stop <= time:
                count += chunk.stop - chunk.first
            elif partition.start < time:
                count += int(np.searchsorted(self.read(chunk).time, time))
        return count

    def locate(self, first: int, stop: int) -> Iterator[tuple[Rows, Rows]]:
        """Find the events ``first <= number < stop``, counted over all partitions: each chunk, with its rows."""
        passed = 0
        for chunk in self.chunks:
            shift, passed = chunk.first - passed, passed + chunk.stop - chunk.first
            rows = Rows(chunk.partition, max(first + shift, chunk.first), min(stop + shift, chunk.stop))
            if rows.first < rows.stop:
                yield chunk, rows

    def numbered(self, first: int, stop: int) -> Events:
        """Read the events ``first <= number < stop``."""
        return join_events(
            Events._make(column[rows.first - chunk.first : rows.stop - chunk.first] for column in self.read(chunk))
            for chunk, rows in self.locate(first, stop)
        )

    def time_of(self, number: int) -> float:
        return float(self.numbered(number, number + 1).time[0])

    def read_all(self, involving: int | None = None) -> Events:
        """Read all events at once, or only those that the node ``involving`` sends or receives."""
        chunks: Iterator[Events] = map(self.read, self.chunks)
        if involving is not None:
            chunks = (_involving(events, involving) for events in chunks)
        return join_events(chunks)


class StoredEvents(EventLog):
    """The events of a committed store."""

    def __init__(self, store: EventStore) -> None:
        super().__init__(store.partitions)
        self._store = store
        self.read = lru_cache(maxsize=_RECENT_CHUNKS)(partial(_read_events, store))

    def column(self, rows: Rows, name: str) -> pa.ChunkedArray:
        return self._store.event_rows(self.partitions[rows.partition], [name], rows.first, rows.stop)[name]


class EventsInMemory(EventLog):
    """At most one chunk of events, among ``n_nodes`` nodes."""

    def __init__(self, events: Events, n_nodes: int) -> None:
        super().__init__([Partition(-np.inf, np.inf, events.time.size, n_nodes, "", {})])
        self.read = lambda rows: events

    def column(self, rows: Rows, name: str) -> pa.ChunkedArray:
        raise InputError(f"Simulated events have no {name}.")


class EventsOfCategory(EventLog):
    """Another log's events of one category. Its chunks keep their bounds, so its events cannot be found by number."""

    def __init__(self, log: EventLog, category: str) -> None:
        super().__init__(log.partitions)
        self._log, self._category = log, category
        self.read = lru_cache(maxsize=_RECENT_CHUNKS)(lambda rows: _take(log.read(rows), self._kept(rows)))

    def column(self, rows: Rows, name: str) -> pa.ChunkedArray:
        return self._log.column(rows, name).take(self._kept(rows))

    def _kept(self, rows: Rows) -> Ints:
        return np.flatnonzero(self._log.mark(rows, self._category))


def join_events(pieces: Iterable[Events]) -> Events:
    empty = Events(np.empty(0), np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))
    return Events(*map(np.concatenate, zip(empty, *pieces, strict=True)))


def _involving(events: Events, node: int) -> Events:
    return _take(events, np.flatnonzero((events.sender == node) | (events.receiver == node)))


def _take(events: Events, rows: Ints) -> Events:
    return Events._make(column[rows] if column.size else column for column in events)


def _read_events(store: EventStore, rows: Rows) -> Events:
    weighted = "weight" in store.manifest.event_columns
    names = Events._fields if weighted else Events._fields[:3]
    table = store.event_rows(store.partitions[rows.partition], names, rows.first, rows.stop)
    time, sender, receiver = (writable(table[name]) for name in names[:3])
    return Events(time, sender, receiver, writable(table["weight"]) if weighted else np.empty(0))
