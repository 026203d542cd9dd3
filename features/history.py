"""A store as the terms see it: node arrays loaded once, and events in bounded chunks."""

import threading
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from remscale.data_specs.errors import InputError
from remscale.data_specs.tables import canonical
from remscale.features.arrays import Floats, Nodes, Values
from remscale.pipeline.folder import Folder
from remscale.pipeline.network import Network, Sets
from remscale.pipeline.resources import Resources

if TYPE_CHECKING:
    from remscale.features.pair_index import PairIndex
    from remscale.features.vectors.mapped import Vectors

CHUNK_EVENTS = 1_500_000
_BYTES_PER_CHANGE = 100  # at the peak of arranging them
_INDEX_BYTES_PER_EVENT = 110  # at the peak of building it, where no pair repeats
Kept = TypeVar("Kept")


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


class History:
    """All that is read from one state of a store. Threads may share it.

    It holds every event, later ones included: a term looks only at those before the time it is asked about.
    ``states`` is a folder in which running totals may be saved for the next refresh.
    """

    def __init__(
        self,
        network: Network,
        vectors: "Vectors | None" = None,
        resources: Resources | None = None,
        states: Folder | None = None,
    ) -> None:
        self.network, self.vectors, self.states = network, vectors, states
        self.resources = resources or Resources()
        self.most_changes = min(self.resources.memory_bytes // _BYTES_PER_CHANGE, 2**30)  # that may be listed
        self.n_nodes = network.n_nodes
        self.time_unit = network.clock.unit or "time"
        self.chunks = [
            chunk
            for number, partition in enumerate(network.partitions)
            for chunk in Rows(number, 0, partition.n_events).split(CHUNK_EVENTS)
        ]
        self.saved_states: set[str] = set()
        self.kinds_built: set[Any] = set()  # the class of each term that was built on this history
        self.read = lru_cache(maxsize=8)(partial(_read_events, network))
        self._only_of: int | None = None
        self._kept: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def prepare_for(self, sender: int, *, own_pairs_only: bool) -> None:
        """Expect questions about one sender at one time, for which each tally goes through all the events.

        With ``own_pairs_only``, the index holds just the events that this node sends or receives.
        """
        n_chunks = self.resources.memory_bytes // 4 // (24 * CHUNK_EVENTS)
        self.read = lru_cache(maxsize=n_chunks)(self.read)
        self._only_of = sender if own_pairs_only else None

    def keep(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """Return ``make()``, which is called once however many terms and threads ask for ``key``."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._kept:
                self._kept[key] = make()
            return self._kept[key]

    def node_column(self, column: str) -> pa.ChunkedArray:
        """Read a column of the nodes, by node number."""
        return self.network.nodes(column)

    def node_array(self, column: str) -> Values:
        """Read ``time``, ``exit``, ``key``, ``mode`` or a numeric attribute, by node number."""
        self.network.require_sound("nodes", canonical(column))
        return self.keep(("nodes", column), lambda: _writable(self.node_column(column)))

    @property
    def entry(self) -> Floats:
        """Each node's entry time, ascending."""
        return self.node_array("time")

    def sets(self, column: str) -> Sets:
        """Read ``classes``, or an attribute split on ``;``."""
        self.network.require_sound("nodes", canonical(column))
        return self.keep(("sets", column), lambda: self.network.node_sets(column))

    def between(self, start: float, end: float) -> Iterator[Rows]:
        """List the chunks that may hold an event with ``start <= time <= end``."""
        for chunk in self.chunks:
            partition = self.network.partitions[chunk.partition]
            if partition.stop > start and partition.start <= end:
                yield chunk

    def events(self) -> Events:
        """Read all the events of the index at once."""
        chunks: Iterator[Events] = map(self.read, self.chunks)
        if self._only_of is not None:
            chunks = (_involving(events, self._only_of) for events in chunks)
        elif self.network.n_events * _INDEX_BYTES_PER_EVENT > self.resources.memory_bytes:
            raise InputError(
                f"Pair, triad and second-order terms, first contacts and past partners need an index of all "
                f"{self.network.n_events:,} events, about "
                f"{self.network.n_events * _INDEX_BYTES_PER_EVENT / 1e9:.1f} GB. "
                "Raise the memory setting, or leave those out."
            )
        empty = Events(np.empty(0), np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))
        return Events(*map(np.concatenate, zip(empty, *chunks, strict=True)))

    @property
    def index(self) -> "PairIndex":
        """The events arranged by pair and by node."""
        from remscale.features.pair_index import PairIndex

        return self.keep("index", lambda: PairIndex(self.events(), self.n_nodes))


def _involving(events: Events, node: int) -> Events:
    rows = np.flatnonzero((events.sender == node) | (events.receiver == node))
    return Events._make(column[rows] if column.size else column for column in events)


def _writable(column: Any) -> Values:
    # Numba would compile a second copy of each kernel for Arrow's read-only arrays.
    return np.require(column.to_numpy(), requirements=["C", "W"])


def _read_events(network: Network, rows: Rows) -> Events:
    weighted = "weight" in network.event_columns
    names = Events._fields[: 3 + weighted]
    table = network.event_rows(network.partitions[rows.partition], names, rows.first, rows.stop)
    time, sender, receiver = (_writable(table[name]) for name in names[:3])
    return Events(time, sender, receiver, _writable(table["weight"]) if weighted else np.empty(0))
