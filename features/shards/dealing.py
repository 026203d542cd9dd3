"""Shards for the timing likelihood, in which each case meets controls from the whole period.

All points are shuffled, and dealt to the cases in proportion to the pilot's rate. A member's offset is minus the
pilot's score, plus a constant by which the sum of exp(score + offset) over a set estimates the integral of the total
rate, over the number of events.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa

from remscale.data_specs.errors import InputError
from remscale.data_specs.schemas import OWN_TIME
from remscale.features.arrays import Ints, Values, ranges
from remscale.features.sampling.design import SamplingDesign
from remscale.features.sampling.over_time import Points
from remscale.features.shards.points import EVENT_FIELDS, PointParts
from remscale.pipeline.resources import Resources
from remscale.pipeline.runtime.database import connect
from remscale.pipeline.storage.folder import Part, digest
from remscale.pipeline.storage.shards import GROUP_EVENTS, SampledSets, write_shard

_UNIT, _MOST_EVENTS = 2**20, 2.0**24  # a point is worth whole units of an event, so that sums are exact
_GOLDEN = 0.6180339887498949  # steps of this size keep the copies of a point far apart
_SHARD_CELLS = 2**24
_OFFSET_STEPS = 1024  # the constant is rounded, so that single precision holds the offsets exactly


def deal(
    parts: PointParts, design: SamplingDesign, resources: Resources, *, label: str, has_receivers: bool
) -> list[Part]:
    """Make the shards, unless all exist."""
    folder, n_events, controls = parts.folder, parts.n_events, design.sampling.controls
    size = max(1, min(16 * GROUP_EVENTS, _SHARD_CELLS // ((1 + controls) * (len(parts.columns) + 4))))
    key = digest([part.name for part in parts.parts], design.digest, size)
    wanted = [f"{label}-{digest(key, first)}.parquet" for first in range(0, n_events, size)]
    if all(found := list(map(folder.find, wanted))):
        return list(filter(None, found))
    if not (worth := sum(int(_worth(points, design).sum()) for points, _ in parts.read())):
        raise InputError("No pair is at risk in the period of observation. Check start, end and the nodes' times.")
    shift = np.log(worth / _UNIT / n_events / (1 + controls)) - design.sampling.log_rate
    asked = n_events * controls + 10 * (n_events * controls) ** 0.5 + 100  # so that chance never leaves too few

    def copies(points: Points) -> pa.RecordBatch:
        counts = np.floor(_worth(points, design) * (asked / worth) + points.lot * _UNIT % 1).astype(np.int64)
        row, copy = ranges(np.zeros_like(counts), counts)
        return _as_batch(points.take(row), design, {"place": (points.lot[row] + copy * _GOLDEN) % 1})

    def as_sets(cases: pa.Table, points: pa.Table) -> SampledSets:
        def members(name: str) -> Values:
            dealt = points[name].slice(0, len(cases) * controls).to_numpy()
            return np.vstack([cases[name].to_numpy(), dealt.reshape(-1, controls).T])

        values = {column.name: members(f"c{k}") for k, column in enumerate(parts.columns)}
        return SampledSets(
            **{name: cases[name].to_numpy() for name in ("time", *EVENT_FIELDS)},
            n_members=np.full(len(cases), 1 + controls, np.int16),
            sender=members("sender"),
            receiver=members("receiver") - (not has_receivers),
            offset=(round(shift * _OFFSET_STEPS) / _OFFSET_STEPS - members("score")).astype(np.float32),
            values=values | {OWN_TIME: members("time")},
        )

    batches = (copies(points) for points, _ in parts.read())
    cases = (
        _as_batch(points.take(points.is_case), design, {name: x[points.is_case] for name, x in fields.items()})
        for points, fields in parts.read()
    )
    with connect(folder.scratch, resources, share=0.4) as database:
        first = next(batches)
        database.register("points", pa.RecordBatchReader.from_batches(first.schema, chain([first], batches)))
        shuffled = database.batches("SELECT * EXCLUDE (place) FROM points ORDER BY place", GROUP_EVENTS)
        tables = zip(wanted, _in_tables(cases, size), _in_tables(shuffled, size * controls), strict=False)
        return [folder.write(name, partial(write_shard, block=as_sets(own, dealt))) for name, own, dealt in tables]


def _worth(points: Points, design: SamplingDesign) -> Ints:
    return np.round(np.minimum(points.events(design), _MOST_EVENTS) * _UNIT).astype(np.int64)


def _as_batch(points: Points, design: SamplingDesign, more: dict[str, Values]) -> pa.RecordBatch:
    columns = {f"c{k}": values.astype(np.float64, copy=False) for k, values in enumerate(points.columns.values())}
    return pa.record_batch(points.candidates._asdict() | columns | {"score": points.score(design)} | more)


def _in_tables(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.Table]:
    """Cut a stream into tables of ``size`` rows, and any shorter rest."""
    held: list[pa.RecordBatch] = []
    for batch in batches:
        held.append(batch)
        while sum(map(len, held)) >= size:
            table = pa.Table.from_batches(held)
            yield table.slice(0, size)
            held = table.slice(size).to_batches()
    if sum(map(len, held)):
        yield pa.Table.from_batches(held)
