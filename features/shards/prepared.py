"""Turn prepared case-control rows into shards."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.formula import NO_GROUP, NodeTerm, canonical, parse_call
from remscale.data_specs.manifests import Column
from remscale.data_specs.schemas import ATTRIBUTE
from remscale.data_specs.settings.sample import Sample
from remscale.data_specs.versions import STAGE_VERSIONS
from remscale.features.arrays import run_starts
from remscale.features.terms.wrappers import wrap
from remscale.pipeline.storage.event_store import EventStore
from remscale.pipeline.storage.folder import Folder, digest
from remscale.pipeline.storage.shards import (
    SampledSets,
    Shards,
    check_names,
    commit_shards,
    write_shard,
)
from remscale.pipeline.storage.tables import write_level_names

_SHARD_ROWS = 2**19  # cases and controls


def _parse(statistic: str, known: Sequence[str]) -> tuple[list[str], str]:
    """Split ``log1p(x)`` into its wrappers, innermost first, and the table's column, whose name may hold more."""
    call, wrappers = parse_call(statistic), list[str]()
    while canonical(call.text) not in known:
        if call.inner is None:
            raise InputError(
                f"Term {call.text!r} is no column of both the cases and the controls. {suggest(call.text, known)}"
            )
        call, wrappers = call.inner, [call.name, *wrappers]
    return wrappers, canonical(call.text)


def _levels(file: pq.ParquetFile, name: str) -> tuple[str, ...] | None:
    if not pa.types.is_string(file.schema_arrow.field(name).type):
        return None
    return tuple(sorted(pc.unique(file.read([name])[name]).drop_null().to_pylist()))


def _values(cells: pa.ChunkedArray, column: Column, wrappers: list[str]) -> NDArray[np.float64]:
    if column.levels is not None:
        if wrappers:
            raise InputError(
                f"Term {column.name!r} needs numbers, but its column holds text such as {column.levels[-1]!r}."
            )
        cells = pc.index_in(cells, pa.array(column.levels))
    values = cells.to_numpy().astype(np.float64)
    for wrapper in wrappers:
        values = wrap(wrapper, values, column.name)
    return values


class _Levels(NamedTuple):
    """Those of a node term: the ids at one end, or the values of any column of the table."""

    column: str
    names: pa.Array

    @classmethod
    def of(cls, statistic: str, store: EventStore, file: pq.ParquetFile) -> "_Levels":
        name = canonical(parse_call(statistic).arguments[0])
        if name in ("sender", "receiver"):
            if pc.min(file.read([name])[name]).as_py() < 0:
                raise InputError(f"Term {statistic!r}: some cases or controls do not name their {name}. Add those ids.")
            return cls(name, store.nodes("id").combine_chunks())
        if name not in (known := ["sender", "receiver", *store.manifest.attributes]):
            raise InputError(f"Term {statistic!r}: the rows have no column {name!r}. {suggest(name, known)}")
        cells = file.read([ATTRIBUTE + name]).column(0)
        return cls(ATTRIBUTE + name, cells.cast(pa.string()).fill_null(NO_GROUP).unique())

    def numbers(self, rows: pa.Table) -> NDArray[np.int32]:
        cells = rows[self.column]
        if self.column.startswith(ATTRIBUTE):
            cells = pc.index_in(cells.cast(pa.string()).fill_null(NO_GROUP), self.names)
        return cells.to_numpy()


def _whole_strata(file: pq.ParquetFile, step: int) -> Iterator[pa.Table]:
    """Read about ``step`` rows at a time, never splitting a case from its controls."""
    pending = file.schema_arrow.empty_table()
    for batch in file.iter_batches(step):
        rows = pa.concat_tables([pending, pa.table(batch)])
        last = np.flatnonzero(run_starts(rows["event"].to_numpy()))[-1]
        if batch.num_rows < step:
            last = rows.num_rows
        pending = rows.slice(last)
        yield rows.slice(0, last)
    yield pending


def shards_of_prepared(store: EventStore, sample: Sample, statistics: Sequence[str], root: Path, *, key: str) -> Shards:
    """Commit shards for the rows in ``sample``'s period. With no ``statistics``, all columns are taken."""
    manifest = store.manifest
    if not manifest.timed and (sample.start, sample.end) != (None, None):
        raise InputError('[sample] start and end need a column of times. Name it: columns = { time = "day" }.')
    start, end = store.clock.period(sample)
    folder, (path,), members = Folder(root, "shards"), store.paths("rows"), manifest.members or 1
    file = pq.ParquetFile(path)
    levelled = {statistic: _Levels.of(statistic, store, file) for statistic in statistics if NodeTerm.of(statistic)}
    parsed = {own: _parse(own, manifest.attributes) for own in statistics or manifest.attributes if own not in levelled}
    for _, name in parsed.values():
        store.require_sound("prepared", name)
    columns = [Column(own, own, levels=_levels(file, ATTRIBUTE + name)) for own, (_, name) in parsed.items()]
    check_names(columns)

    def write(rows: pa.Table, target: Path) -> dict[str, Any]:
        first = np.flatnonzero(run_starts(rows["event"].to_numpy()))
        n_members, member = np.diff(first, append=rows.num_rows), np.arange(members)[:, None]
        row = first + np.where(member < n_members, member, 0)  # (members, events); padding repeats the case
        sender = rows["sender"].to_numpy()[row]
        sets = SampledSets(
            **{name: rows[name].to_numpy()[first] for name in ("event", "time", "cluster")},
            risk_set_size=np.zeros(first.size, np.int64),
            n_members=n_members.astype(np.int16),
            sender=sender[:1] if (sender == sender[0]).all() else sender,
            receiver=rows["receiver"].to_numpy()[row],
            offset=rows["offset"].to_numpy()[row] if "offset" in rows.schema.names else None,
            values={c.name: _values(rows[ATTRIBUTE + parsed[c.name][1]], c, parsed[c.name][0])[row] for c in columns}
            | {statistic: own.numbers(rows)[row] for statistic, own in levelled.items()},
        )
        return write_shard(target, sets)

    # Strata of unequal sizes are padded to the largest.
    step = max(2 * members, _SHARD_ROWS * file.metadata.num_rows // max(1, members * manifest.strata))
    parts = []
    for number, rows in enumerate(_whole_strata(file, step)):
        time = rows["time"].to_numpy()
        if (modelled := rows.filter((start <= time) & (time <= end))).num_rows:
            recipe = digest(STAGE_VERSIONS["features"], Path(path).name, number, start, end, [*parsed, *levelled])
            parts.append(folder.write(f"shard-{recipe}.parquet", partial(write, modelled)))
    if not parts:
        raise InputError("No case-control row is left to model. Check the file, and start and end in [sample].")
    outside = manifest.strata - sum(part.info["events"] for part in parts)
    named = write_level_names(folder, {statistic: own.names for statistic, own in levelled.items()})
    return commit_shards(
        folder,
        key,
        parts,
        [*columns, *(Column(statistic, statistic, role="level") for statistic in levelled)],
        members=members,
        clock=store.clock,
        history_only=outside,
        level_names={statistic: part.name for statistic, part in named.items()},
        other_parts=named.values(),
    )
