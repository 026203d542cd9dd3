"""A history to which a simulation adds events. Terms that are built on it stay valid, while time moves forward."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from remscale.data_specs.manifests import Partition
from remscale.features.arrays import Flags, Floats, Nodes, Values
from remscale.features.history.events import EventLog, Events, Rows
from remscale.features.history.history import History


class Stream(NamedTuple):
    """Events with all that a history keeps of them. Without weights, each is 1."""

    time: Floats
    sender: Nodes
    receiver: Nodes
    weight: Floats
    category: Values  # of objects: a name, or None

    @classmethod
    def of(cls, history: History) -> "Stream":
        """Read all events."""
        log, events = history.events, history.events.read_all()
        category = np.full(events.time.size, None)
        if "category" in history.facts.event_columns:
            category = np.concatenate([log.column(chunk, "category").to_numpy() for chunk in log.chunks])
        return cls(*events[:3], events.weight if events.weight.size else np.ones(events.time.size), category)

    @classmethod
    def join(cls, pieces: Iterable["Stream"]) -> "Stream":
        return cls._make(map(np.concatenate, zip(*pieces, strict=True)))

    def take(self, rows: Values | slice) -> "Stream":
        return Stream._make(column[rows] for column in self)


class _GrowingEvents(EventLog):
    """Its ``count`` is the most that it can hold. Places that are not filled yet hold events at an infinite time."""

    def __init__(self, most: int, n_nodes: int) -> None:
        super().__init__([Partition(-np.inf, np.inf, most + 1, n_nodes, "", {})])
        self.chunks, self.size = [Rows(0, 0, self.count)], 0
        nodes = np.zeros((2, self.count), np.int32)
        self.stream = Stream(
            np.full(self.count, np.inf), nodes[0], nodes[1], np.ones(self.count), np.full(self.count, None)
        )
        self.read = lambda rows: Events(*self.stream[:4])

    def add(self, events: Stream) -> None:
        for column, new in zip(self.stream, events, strict=True):
            column[self.size : self.size + new.size] = new
        self.size += events.time.size

    def column(self, rows: Rows, name: str) -> pa.ChunkedArray:
        return pa.chunked_array([pa.array(self.stream.category[rows.first : rows.stop], pa.string())])

    def mark_all(self, category: str) -> Flags:
        return self.stream.category[: self.size] == category

    def read_all(self, involving: int | None = None) -> Events:
        return Events(*self.stream.take(slice(self.size))[:4])


class GrowingHistory(History):
    """It has the nodes of another history, and room for ``most`` events. One thread uses it."""

    is_growing = True
    events: _GrowingEvents

    def __init__(self, like: History, most: int) -> None:
        super().__init__(like.facts, _GrowingEvents(most, like.n_nodes), like.nodes, like.vectors, like.resources)
        self._views: dict[str, GrowingHistory] = {}

    @property
    def stream(self) -> Stream:
        """The events so far."""
        return self.events.stream.take(slice(self.events.size))

    def add(self, events: Stream) -> None:
        """Add events that are all later than those so far."""
        self._of_events.forget_all_but("index")  # a view's shifts also follow the events that it lacks
        if not events.time.size:
            return
        if events.time.size > 1:
            events = events.take(np.lexsort((events.receiver, events.sender, events.time)))
        self.events.add(events)
        if index := self._of_events.find("index"):
            index.add(self._indexed(Events(*events[:4])))
        for category, view in self._views.items():
            view.add(events.take(events.category == category))

    def of_category(self, category: str) -> History:
        if category not in self._views:
            view = self._narrowed(category, _GrowingEvents(self.events.count, self.n_nodes))
            view._views, self._views[category] = {}, view
            view.add(self.stream.take(self.events.mark_all(category)))
        return self._views[category]

    def require_categories(self, categories: Iterable[str], key: str) -> None:
        """Any may be yet to occur."""
