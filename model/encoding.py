"""Row groups as the kernels want them, kept in memory while they fit."""

from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from remscale.model import table_kernels
from remscale.model.design import CURVE_KNOTS, SURFACE_KNOTS
from remscale.model.knots import Axis
from remscale.model.passes import count_readers, member_offsets, read_inputs, scramble
from remscale.model.planning import Plan
from remscale.model.survey import MAX_CLUSTERS
from remscale.pipeline.resources import Resources
from remscale.pipeline.shards import Shards

_LIBRARY_BYTES = 10**9  # PyTorch, Numba and Arrow, once loaded


class Chunk(NamedTuple):
    """Encoded events, in NumPy arrays or in tensors. Events lie along the last axis of each."""

    positions: Any  # uint16 (curves + 2 * surfaces, members, events)
    linear: Any  # float64 (linear cells, members, events)
    offset: Any  # float64 (members, events), -inf for padding; no rows if it is zero throughout
    cluster: Any  # int32 (events,), below the encoder's n_clusters


class Encoder:
    """Reads and encodes row groups. With ``by_event``, events are their own clusters."""

    def __init__(self, shards: Shards, plan: Plan, resources: Resources, *, by_event: bool = False) -> None:
        design = self.design = plan.design
        self.shards, self.by_event = shards, by_event
        self.workers = count_readers(shards, len(design.inputs) + design.size - design.first_linear, resources)
        self._cluster_field = "event" if by_event else "cluster"
        self._clusters = None if by_event else plan.survey.clusters
        self.n_clusters = MAX_CLUSTERS if self._clusters is None else len(self._clusters)
        self._axes = [
            (axis, _guess_knots(axis), CURVE_KNOTS if term.form == "curve" else SURFACE_KNOTS)
            for term in (*design.of("curve"), *design.of("surface"))
            for axis in term.axes
        ]
        # Columns far from zero, such as Unix times, are moved to it, or the score would lose its digits.
        spans = [(column.min(), column.max()) for term in design.of("linear") for column in term.columns(term.grid())]
        self._shifts = np.array([np.clip(0.0, float(low), float(high)) for low, high in spans])
        self.shift_totals = np.r_[np.zeros(design.first_linear), self._shifts * plan.survey.n_controls]
        member_bytes = 2 * len(self._axes) + 8 * len(spans) + 8  # the last for an offset
        self.group_bytes = max(group.n_events for group in shards.groups) * (shards.members * member_bytes + 4)
        self._cache: dict[int, Chunk] = {}
        self._lock = Lock()
        self.room_bytes = int(0.8 * resources.memory_bytes) - _LIBRARY_BYTES  # left for the cache

    def read(self, number: int) -> Chunk:
        """Give one row group. Safe in threads."""
        if (chunk := self._cache.get(number)) is None:
            chunk = self._encode(number)
            with self._lock:
                if (size := sum(array.nbytes for array in chunk)) <= self.room_bytes:
                    self._cache[number] = chunk
                    self.room_bytes -= size
        return chunk

    def cluster_sizes(self) -> NDArray[np.int64]:
        """Count the events of each cluster."""
        sizes = np.zeros(self.n_clusters, np.int64)
        for group in self.shards.groups:
            np.add.at(sizes, self._number(self.shards.read(group, [self._cluster_field])[self._cluster_field]), 1)
        return sizes

    def _number(self, cluster: NDArray[np.int64]) -> NDArray[np.int32]:
        if self._clusters is None:
            # Patents with neighbouring numbers are pooled, so that their row of scores stays in the cache.
            return (scramble(cluster >> 4) // np.uint64(2**64 // MAX_CLUSTERS)).astype(np.int32)
        numbers = np.empty(len(cluster), np.int32)
        table_kernels.rank_clusters(np.require(cluster, requirements="W"), self._clusters, numbers)
        return numbers

    def _encode(self, number: int) -> Chunk:
        design, group = self.design, self.shards.groups[number]
        arrays = read_inputs(self.shards, group, design.inputs, [self._cluster_field, "n_members", "offset"])
        shape = (self.shards.members, group.n_events)
        positions = np.empty((len(self._axes), *shape), np.uint16)
        for out, (axis, guesses, missing) in zip(positions, self._axes, strict=True):
            values = np.require(arrays[axis.name], requirements=["C", "W"]).ravel()
            table_kernels.place(values, axis.knots, float(axis.centre), guesses, missing, out.ravel())
        linear = np.empty((design.size - design.first_linear, *shape))
        columns = (column for term in design.of("linear") for column in term.columns(arrays))
        for cell, column in enumerate(columns):
            np.subtract(column, self._shifts[cell], out=linear[cell])
        cluster = self._number(arrays[self._cluster_field])
        offset = member_offsets(arrays, self.shards.members)
        return Chunk(positions, linear, np.zeros((0, group.n_events)) if offset is None else offset, cluster)


def _guess_knots(axis: Axis) -> NDArray[np.uint8]:
    """For each value of the top 16 bits of a float32, find a knot below every number that rounds to it."""
    # Rounding keeps order, so a knot whose own bits sort strictly lower is certainly lower.
    bits = (axis.knots[1:] - axis.centre).astype(np.float32).view(np.uint32) >> 16
    rank = np.where(bits < 2**15, bits + 2**15, 2**16 - 1 - bits)
    lower = np.r_[0, np.cumsum(np.bincount(rank, minlength=2**16))[:-1]].astype(np.uint8)
    return np.r_[lower[2**15 :], lower[2**15 - 1 :: -1]]
