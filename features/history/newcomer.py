"""One more node, which has sent and received nothing: a patent that is not yet granted."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from remscale.data_specs.errors import InputError
from remscale.data_specs.schemas import SENDS
from remscale.features.arrays import Floats, Nodes, Values
from remscale.features.history.events import StoredEvents
from remscale.features.history.history import History
from remscale.features.history.nodes import StoredNodes
from remscale.features.vectors.mapped import Vectors
from remscale.pipeline.resources import Resources
from remscale.pipeline.storage.event_store import EventStore, Sets


class _WithVector(Vectors):
    """Answers as if the newcomer, which is only ever the sender, were the last node."""

    def __init__(self, vectors: Vectors, node: int, vector: Values | None) -> None:
        super().__init__(vectors.snapshot)
        if vector is not None and (np.shape(vector) != (self.width,) or not np.isfinite(vector).all()):
            raise InputError(f"The new node's vector must be {self.width} finite numbers, like the others.")
        self._node, self._vector = node, vector

    def cosine(self, a: Nodes, b: Nodes) -> Values:  # type: ignore[override]
        if self._vector is None:
            return np.full(b.size, np.nan)
        return self.cosine_to(self._vector, np.minimum(b, self._node - 1))

    def raw(self, nodes: Values) -> Floats:
        rows = super().raw(np.minimum(nodes, self._node - 1))
        rows[nodes == self._node] = np.nan if self._vector is None else self._vector
        return rows


def with_newcomer(
    store: EventStore,
    vectors: Vectors | None,
    time: float,
    vector: Values | None,
    classes: Sequence[str],
    resources: Resources | None,
) -> History:
    """Give a history whose last node is new at ``time``. Its attributes are missing, as is a vector that is None."""
    nodes = _WithNode(store, time, classes)
    return History(
        store.manifest, StoredEvents(store), nodes, vectors and _WithVector(vectors, store.n_nodes, vector), resources
    )


class _WithNode(StoredNodes):
    def __init__(self, store: EventStore, time: float, classes: Sequence[str]) -> None:
        super().__init__(store)
        self.count, self._time, self._classes = store.n_nodes + 1, time, sorted(set(classes))

    def column(self, name: str) -> pa.ChunkedArray:
        stored = super().column(name)
        own: Any = {"exit": np.inf, "key": 0, "mode": SENDS}.get(name)
        if name == "time":
            own = max(self._time, stored[-1].as_py())
        return pa.chunked_array([*stored.chunks, pa.array([own], stored.type)])

    def references(self) -> Nodes:
        return np.append(super().references(), np.int32(0))

    def _read_sets(self, name: str) -> Sets:
        stored, own = super()._read_sets(name), self._classes if name == "classes" else []
        levels = pa.concat_arrays([stored.levels, pa.array(own, pa.string())]).unique() if own else stored.levels
        codes = np.array([levels.index(level).as_py() for level in own], np.int32)
        return Sets(np.append(stored.offsets, stored.offsets[-1] + codes.size), np.append(stored.codes, codes), levels)
