"""The vectors of a network's nodes, mapped from disk: as given, and as int8 for cosines."""

import threading
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from remscale.data_specs.errors import InputError
from remscale.data_specs.manifests import VectorManifest
from remscale.pipeline.storage.folder import Snapshot

PENDING = -2  # the slot of a text that is not embedded yet; -1 is that of a node with no text


def quantise(vectors: NDArray[Any]) -> NDArray[np.int8]:
    """Scale each row to fill [-127, 127], which leaves its cosines alone, and round it."""
    if vectors.dtype == np.int8:
        return vectors
    values: NDArray[Any] = vectors.astype(np.float64 if vectors.itemsize > 4 else np.float32)
    largest = np.abs(values).max(axis=1, keepdims=True)
    values /= np.where(largest > 0, largest, 1)
    return np.rint(np.multiply(values, 127, out=values), out=values).astype(np.int8)


class Vectors:
    """One committed state of a vector folder. It is cheap to serialise."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.manifest = VectorManifest.from_json(snapshot.content)
        self.width = len(self.manifest.names)
        self._chunks: list[NDArray[np.int8]] = []
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Vectors, (self.snapshot,)

    def cosine(self, a: NDArray[np.integer[Any]], b: NDArray[np.integer[Any]]) -> NDArray[np.float32]:
        """Take cosines of pairs of nodes; NaN where either has no vector, or a zero one."""
        self._require(a, b)
        return self._cosines(self._addresses(a), self._addresses(b)).reshape(np.shape(b))

    def cosine_to(self, vector: NDArray[Any], b: NDArray[np.integer[Any]]) -> NDArray[np.float32]:
        """Take the cosine of one vector with each node's."""
        if np.shape(vector) != (self.width,):
            raise ValueError(f"expected a vector of {self.width} numbers")
        self._require(b)
        codes = np.ascontiguousarray(quantise(np.asarray(vector)[None]))
        return self._cosines(np.full(np.size(b), codes.ctypes.data, np.int64), self._addresses(b))

    def raw(self, nodes: NDArray[np.integer[Any]]) -> NDArray[np.float64]:
        """Give the nodes' vectors unquantised, shape (nodes, width), with NaN for a node that has none."""
        self._require(nodes)
        slots = self._slots[nodes]
        out = np.full((slots.size, self.width), np.nan)
        for number in np.unique(slots[slots >= 0] >> 32):
            chunk = self.manifest.chunks[number]
            here = slots >> 32 == number
            out[here] = self._map(chunk.raw, chunk.dtype).reshape(-1, self.width)[slots[here] & 0xFFFFFFFF]
        return out

    def nearest(self, nodes: NDArray[np.integer[Any]], centres: NDArray[np.int8]) -> NDArray[np.int32]:
        """Lead each node down a tree of ``centres``, always to the child at the smallest angle, and give where it ends.

        The shape is (parents, children, width), and parent 0 is the root. Child j of the root is parent 1 + j, if there
        are more parents. Ends are numbered from 0, and a node with no vector gets -1.
        """
        from remscale.features.vectors.kernels import fill_nearest

        out = np.empty(nodes.size, np.int32)
        lengths = np.sqrt(np.square(centres, dtype=np.int64).sum(axis=2).clip(1))
        fill_nearest(self._addresses(nodes), centres, 1 / lengths, out)
        return out

    @property
    def n_nodes(self) -> int:
        return self._slots.size

    def any_pending(self, nodes: NDArray[Any]) -> bool:
        """Tell whether any of these nodes has a text that is not embedded yet."""
        return bool(self.manifest.pending and (self._slots[nodes] == PENDING).any())

    def _require(self, *nodes: NDArray[Any]) -> None:
        if any(map(self.any_pending, nodes)):
            raise InputError("A text that the study does not reach was asked for, and is not embedded yet.")

    def unmap(self) -> None:
        """Give the mapped pages back, until the next use. No other thread may be using the vectors."""
        self._chunks = []

    def _cosines(self, first: NDArray[np.int64], second: NDArray[np.int64]) -> NDArray[np.float32]:
        from remscale.features.vectors.kernels import fill_cosines

        if first.size != second.size:
            raise ValueError("expected as many first nodes as second ones")
        out = np.empty(second.size, np.float32)
        fill_cosines(first, second, self.width, out)
        return out

    def _addresses(self, nodes: NDArray[np.integer[Any]]) -> NDArray[np.int64]:
        from remscale.features.vectors.kernels import fill_addresses

        flat = np.ascontiguousarray(nodes, np.int64).ravel()
        if flat.size and not 0 <= flat.min() <= flat.max() < self._slots.size:
            raise IndexError("node number out of range")
        out = np.empty_like(flat)
        fill_addresses(self._slots, self._bases(), self.width, flat, out)
        return out

    def _map(self, name: str, dtype: str) -> NDArray[Any]:
        # Unlike numpy's, Arrow's mapping needs no open descriptor, and there may be a thousand chunks.
        with pa.memory_map(str(self.snapshot.path(name))) as file:
            return np.frombuffer(file.read_buffer(), dtype)

    @cached_property
    def _slots(self) -> NDArray[np.int64]:
        return self._map(self.manifest.slots, "int64")

    def _bases(self) -> NDArray[np.int64]:
        """Give the address of each chunk. They are mapped once, so that no thread's addresses lapse."""
        with self._lock:
            if not self._chunks:
                self._chunks = [self._map(chunk.codes, "int8") for chunk in self.manifest.chunks]
                self._chunk_addresses = np.array([chunk.ctypes.data for chunk in self._chunks], np.int64)
            return self._chunk_addresses
