"""A history with one more node, which has sent and received nothing: a patent that is not yet granted."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from remscale.data_specs.errors import InputError
from remscale.data_specs.tables import SENDS
from remscale.features.arrays import Floats, Nodes, Values
from remscale.features.history import History
from remscale.features.vectors.mapped import Vectors
from remscale.pipeline.network import Network, Sets
from remscale.pipeline.resources import Resources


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


class WithNewcomer(History):
    """The newcomer is the last node. Its attributes are missing, and so is its vector if none is given."""

    def __init__(
        self,
        network: Network,
        vectors: Vectors | None,
        time: float,
        vector: Values | None,
        classes: Sequence[str],
        resources: Resources | None,
    ) -> None:
        super().__init__(network, vectors and _WithVector(vectors, network.n_nodes, vector), resources)
        self.n_nodes, self._time, self._classes = network.n_nodes + 1, time, sorted(set(classes))

    def node_column(self, column: str) -> pa.ChunkedArray:
        stored = super().node_column(column)
        own: Any = {"exit": np.inf, "key": 0, "mode": SENDS}.get(column)
        if column == "time":
            own = max(self._time, stored[-1].as_py())
        return pa.chunked_array([*stored.chunks, pa.array([own], stored.type)])

    def sets(self, column: str) -> Sets:
        stored, own = super().sets(column), self._classes if column == "classes" else []
        levels = tuple(dict.fromkeys([*stored.levels, *own]))
        codes = np.array([levels.index(name) for name in own], np.int32)
        return Sets(np.append(stored.offsets, stored.offsets[-1] + codes.size), np.append(stored.codes, codes), levels)
