"""The two forms that a row group takes for training: natural values, and positions on a design's knots.

In both, events lie along the last axis of every array, and member 0 is the case.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from remscale.model.archive import Arrays
from remscale.model.data.clusters import Clusters
from remscale.model.design import table_kernels
from remscale.model.design.cells import CURVE_KNOTS, SURFACE_KNOTS
from remscale.model.design.effects import Curve
from remscale.model.design.knots import Axis
from remscale.model.design.table import Design
from remscale.model.passes import member_offsets


class Encoding(Protocol):
    """Turns what ``read_inputs`` gives into named arrays, among them ``offset`` (members, events)."""

    inputs: Sequence[str]  # the columns that it reads
    fields: Sequence[str]  # and the other fields, besides `n_members` and `offset`
    member_bytes: int  # that it makes of each member

    def encode(self, arrays: Arrays, members: int) -> Arrays: ...


class NaturalValues:
    """``values`` (columns, members, events) as float32, with ``offset``, ``event``, ``time`` and ``cluster``."""

    def __init__(self, columns: Sequence[str]) -> None:
        self.inputs: Sequence[str] = columns
        self.fields: Sequence[str] = ("event", "time", "cluster")
        self.member_bytes = 4 * (len(columns) + 1)

    def encode(self, arrays: Arrays, members: int) -> Arrays:
        values, offset = np.array([arrays[name] for name in self.inputs], np.float32), member_offsets(arrays, members)
        offset32 = np.zeros(values.shape[1:], np.float32) if offset is None else offset.astype(np.float32)
        return {name: arrays[name] for name in self.fields} | {"values": values, "offset": offset32}


class EncodedSets(NamedTuple):
    """Sampled sets as the likelihood reads them, in NumPy arrays or in tensors."""

    positions: Any  # uint16 (curves + 2 * surfaces, members, events)
    linear: Any  # float64 (linear cells, members, events)
    offset: Any  # floats (members, events), -inf for padding; no rows if it is zero throughout
    cluster: Any  # int32 (events,), as `Clusters` numbers it


class KnotPositions:
    """The fields of ``EncodedSets``, for one design."""

    def __init__(self, design: Design, clusters: Clusters) -> None:
        self.design, self.clusters = design, clusters
        self._axes = [
            (effect, axis, _guess_knots(axis), CURVE_KNOTS if isinstance(effect, Curve) else SURFACE_KNOTS)
            for effect in design.tabulated
            for axis in effect.axes
        ]
        # Columns far from zero, such as Unix times, are moved to it, or the score would lose its digits.
        columns = [column for effect in design.linear for column in effect.columns(effect.grid())]
        self.shifts = np.array([np.clip(0.0, column.min(), column.max()) for column in columns])
        self.inputs: Sequence[str] = design.inputs
        self.fields: Sequence[str] = (clusters.field,)
        self.member_bytes = 2 * len(self._axes) + 8 * len(columns) + 8

    def encode(self, arrays: Arrays, members: int) -> Arrays:
        design, n_events = self.design, len(arrays["n_members"])
        positions = np.empty((len(self._axes), members, n_events), np.uint16)
        for out, (effect, axis, guesses, missing) in zip(positions, self._axes, strict=True):
            values = np.require(arrays[axis.name], requirements=["C", "W"]).ravel()
            table_kernels.place(values, axis.knots, float(axis.centre), guesses, missing, out.ravel())
            # In another group's set, all members get one value, which cancels.
            if (outside := effect.outside(arrays)) is not None:
                out[outside] = missing << 8
        linear = np.empty((len(self.shifts), members, n_events))
        for cell, column in enumerate(column for effect in design.linear for column in effect.columns(arrays)):
            np.subtract(column, self.shifts[cell], out=linear[cell])
        offset = member_offsets(arrays, members)
        if offset is not None and arrays["offset"].dtype == np.float32:
            offset = offset.astype(np.float32)
        cluster = self.clusters.number(arrays[self.clusters.field])
        return EncodedSets(positions, linear, np.zeros((0, n_events)) if offset is None else offset, cluster)._asdict()


def _guess_knots(axis: Axis) -> NDArray[np.uint8]:
    """For each value of the top 16 bits of a float32, find a knot below every number that rounds to it."""
    # Rounding keeps order, so a knot whose own bits sort strictly lower is certainly lower.
    bits = (axis.knots[1:] - axis.centre).astype(np.float32).view(np.uint32) >> 16
    rank = np.where(bits < 2**15, bits + 2**15, 2**16 - 1 - bits)
    lower = np.r_[0, np.cumsum(np.bincount(rank, minlength=2**16))[:-1]].astype(np.uint8)
    return np.r_[lower[2**15 :], lower[2**15 - 1 :: -1]]
