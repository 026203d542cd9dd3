"""What a term is built on: the events, the nodes and the vectors, and whatever terms have made of them."""

from collections.abc import Callable, Hashable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np
import pyarrow.compute as pc

from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.manifests import NetworkFacts
from remscale.data_specs.schemas import IN_SEQUENCE
from remscale.features.arrays import Floats, Nodes, Values
from remscale.features.candidates import Candidates
from remscale.features.history.events import EventLog, Events, EventsOfCategory, StoredEvents
from remscale.features.history.hypergraph import Hypergraph, PairsOfHyperevents
from remscale.features.history.memo import Memo
from remscale.features.history.network import Network
from remscale.features.history.nodes import NodeTable, StoredNodes
from remscale.pipeline.capacity import require_nodes
from remscale.pipeline.resources import Resources
from remscale.pipeline.runtime.memory import Budget
from remscale.pipeline.storage.event_store import EventStore
from remscale.pipeline.storage.folder import Folder

if TYPE_CHECKING:
    from remscale.features.history.pair_index import PairIndex
    from remscale.features.vectors.mapped import Vectors

# Bytes at the peak: the sizes of the arrays that exist together, rounded up.
_BYTES_PER_CHANGE = 100  # while a log of changes is arranged
_PARTICIPANT_BYTES = 16
_INDEX_BYTES_PER_EVENT = 110  # while the pair index is built, where no pair repeats


@dataclass
class SavedTallies:
    """A folder in which running totals are saved for the next refresh, and the parts that were read or written."""

    folder: Folder
    used: set[str] = field(default_factory=set)


class Spreads(Protocol):
    """What ``std`` needs of the study's risk sets, which are built on a history and so cannot be named here."""

    are_alike: bool  # at one time there is one risk set, of ordered pairs

    def of(self, statistic: str) -> Callable[[Candidates], tuple[Floats, Floats]]:
        """Make a function, for one thread, of the mean and the standard deviation over each candidate's risk set."""


class History:
    """One state of a network. Threads may share it.

    It holds every event, later ones included: a term looks only at those strictly before the time it is asked about.
    """

    is_growing = False  # events are being added, as in a simulation

    def __init__(
        self,
        facts: NetworkFacts,
        events: EventLog,
        nodes: NodeTable,
        vectors: "Vectors | None" = None,
        resources: Resources | None = None,
        *,
        memo: Memo | None = None,
    ) -> None:
        self.facts, self.events, self.nodes, self.vectors = facts, events, nodes, vectors
        self.resources = resources or Resources()
        self.budget = Budget(self.resources)
        require_nodes(self.budget, nodes.count, vectors.width if vectors else 0)
        self.keep = (memo or Memo()).keep  # for what terms derive from the nodes and share
        self.saved_tallies: SavedTallies | None = None
        self.index_only_of: int | None = None  # a node: the index holds just the events that it sends or receives
        self.term_classes: set[Any] = set()  # of each term that was built on this history
        self.category: str | None = None  # if it holds the events of one alone
        self.whole: History | None = None  # then the history with all events
        self.candidate_type: str | None = None  # of typed events: that of the candidates which its terms are given
        self.spreads: Spreads | None = None
        self._of_events = Memo()

    @classmethod
    def of(cls, store: EventStore, vectors: "Vectors | None" = None, resources: Resources | None = None) -> Self:
        return cls(store.manifest, StoredEvents(store), StoredNodes(store), vectors, resources)

    @property
    def n_nodes(self) -> int:
        return self.nodes.count

    @property
    def entry(self) -> Floats:
        """Each node's entry time, ascending."""
        return self.nodes.array("time")

    @property
    def time_unit(self) -> str:
        """The label of a length of time."""
        return self.facts.clock.unit or "time"

    @property
    def most_changes(self) -> int:
        """How many changes may be listed in the memory that is left. Their positions are 32-bit numbers."""
        return min(self.budget.free_bytes // _BYTES_PER_CHANGE, 2**30)

    @property
    def sequences(self) -> Nodes | None:
        """The number of each node's sequence, if there are several."""

        def number() -> Nodes:
            names = pc.list_element(pc.split_pattern(self.nodes.ids(), IN_SEQUENCE, max_splits=1), 0)
            return np.array(pc.index_in(names, names.unique()), np.int32)

        return self.keep("sequences", number) if self.facts.has_sequences else None

    @property
    def sequence_numbers(self) -> Nodes:
        """The same, with all nodes in sequence 0 if there is only one."""
        sequences = self.sequences
        return self.keep("one sequence", lambda: np.zeros(self.n_nodes, np.int32)) if sequences is None else sequences

    def node_array(self, name: str) -> Values:
        """Read a numeric attribute, by node number."""
        return self.nodes.array(name)

    def network(self) -> Network:
        """Give what answers a plugin's questions about pairs, partners and ids."""
        return Network(self.nodes, lambda: self.index)

    def of_category(self, category: str) -> "History":
        """Give the same nodes with only the events of one category."""
        self.keep(("category", category), lambda: self.require_categories([category], "category"))
        return self._of_events.keep(
            ("category", category), lambda: self._narrowed(category, EventsOfCategory(self.events, category))
        )

    def _narrowed(self, category: str, events: EventLog) -> Self:
        view = copy(self)
        view.events, view.category, view.whole = events, category, self
        view.keep, view._of_events = Memo().keep, Memo()
        return view

    def of_pairs(self) -> "History":
        """Give the same nodes, with each hyperevent as the events of all its pairs."""

        def make() -> History:
            view = copy(self)
            view.facts, view._of_events = replace(self.facts, network="repeated"), Memo()
            view.events = PairsOfHyperevents(self.events, self.hypergraph)
            return view

        return self._of_events.keep("pairs", make)

    @property
    def hypergraph(self) -> Hypergraph:
        """All hyperevents. They are read on first use."""

        def read() -> Hypergraph:
            if self.whole and self.category is not None:
                return self.whole.hypergraph.narrowed(np.flatnonzero(self.whole.events.mark_all(self.category)))
            return Hypergraph.read(self.events, self.n_nodes, directed=self.facts.directed)

        self.claim_for_participants("hypergraph")
        return self._of_events.keep("hypergraph", read)

    def claim_for_participants(self, key: Hashable) -> None:
        """Claim the memory of one arrangement of the hyperevents, or refuse."""
        count = self.facts.participants
        what = f"Each arrangement of the hyperevents' {count:,} participants"
        self._of_events.keep(
            ("room", key), lambda: self.budget.require(_PARTICIPANT_BYTES * count, what, "use fewer terms")
        )

    def for_type(self, name: str) -> Self:
        """Give the same history, for terms that are asked about candidates of one type."""
        view = copy(self)
        view.candidate_type = name
        return view

    def require_categories(self, categories: Sequence[str], key: str) -> None:
        """Refuse a category, named under ``key``, that no event has. The latest events nearly always show them all."""
        if "category" not in self.facts.event_columns:
            raise InputError(f"{key} needs a `category` column in the events.")
        seen: set[str] = set()
        for chunk in reversed(self.events.chunks):
            seen.update(self.events.column(chunk, "category").drop_null().unique().to_pylist())
            if seen.issuperset(categories):
                return
        absent = next(name for name in categories if name not in seen)
        raise InputError(f"{key} has {absent!r}, which no event has. {suggest(absent, sorted(seen))}")

    @property
    def index(self) -> "PairIndex":
        """The events arranged by pair and by node. It is built on first use."""
        from remscale.features.history.pair_index import PairIndex

        self.require_index()
        room = 2 * self.events.count if self.is_growing else 0
        return self._of_events.keep(
            "index", lambda: PairIndex(self._indexed(self.events.read_all(self.index_only_of)), self.n_nodes, room)
        )

    def _indexed(self, events: Events) -> Events:
        """The index holds an undirected event in both directions."""
        if self.facts.directed:
            return events
        ends = np.c_[events.sender, events.receiver]
        return Events(events.time.repeat(2), ends.flatten(), ends[:, ::-1].flatten(), events.weight.repeat(2))

    def require_index(self) -> None:
        """Claim the index's memory, or refuse. What will use it calls this early, before threads are counted."""
        count = self.events.count
        what = f"For pair, triad and second-order terms, first contacts or past partners, an index of {count:,} events"
        self.claim_once("index", _INDEX_BYTES_PER_EVENT, what)

    def keep_with_events[Kept](self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """Do what ``keep`` does, for what is derived from the events."""
        return self._of_events.keep(key, make)

    def claim_once(self, key: Hashable, bytes_per_event: int, what: str) -> None:
        """Claim the memory of what is kept under ``key``, or refuse, as ``require_index`` does."""
        if self.index_only_of is None and not self.is_growing:
            n_bytes = bytes_per_event * self.events.count * (1 if self.facts.directed else 2)
            self._of_events.keep(("room", key), lambda: self.budget.require(n_bytes, what, "leave those out"))
