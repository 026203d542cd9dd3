"""Write tables for other programs, as CSV or Parquet."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv
import pyarrow.parquet as pq

from remscale.data_specs.errors import InputError
from remscale.data_specs.schemas import CITING_TIME
from remscale.model.passes import read_inputs, real_members
from remscale.pipeline.runtime.executor import Threads
from remscale.pipeline.runtime.progress import progress
from remscale.pipeline.storage.event_store import EventStore
from remscale.pipeline.storage.folder import write_atomically
from remscale.pipeline.storage.shards import LISTS, RowGroup, Shards

_FORMULA_STARTS = pa.array(list("=+-@\t\r"))
_PARQUET = partial(pq.ParquetWriter, use_dictionary=False)  # dictionaries cost half as much again, and save 2%


def _defused(text: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula. A signed number is left alone."""
    risky = pc.is_in(pc.utf8_slice_codeunits(text, 0, 1), _FORMULA_STARTS)
    if not pc.any(risky).as_py():
        return text
    risky = pc.and_(risky, pc.invert(pc.match_substring_regex(text, r"^[-+][0-9.]+$")))
    return pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)


def _for_spreadsheets(table: pa.Table) -> pa.Table:
    texts = pa.string(), pa.large_string()
    columns = [_defused(column.cast(pa.string())) if column.type in texts else column for column in table.columns]
    return pa.table(columns, _defused(pa.array(table.schema.names)).to_pylist())


def write_tables(tables: Iterable[pa.Table], path: Path) -> None:
    """Write one or more tables of one schema. A file that exists is replaced only once the new one is whole."""
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{path}: the name must end in .csv or .parquet.")
    is_csv = path.suffix.lower() == ".csv"
    rest = iter(map(_for_spreadsheets, tables) if is_csv else tables)
    first = next(rest)

    def write(temporary: Path) -> None:
        with (pacsv.CSVWriter if is_csv else _PARQUET)(temporary, first.schema) as writer:
            for table in chain([first], rest):
                writer.write_table(table)

    write_atomically(path, write)


def write_columns(columns: dict[str, Any], path: Path) -> None:
    write_tables([pa.table({name: pa.array(values, from_pandas=True) for name, values in columns.items()})], path)


def write_frame(frame: Any, path: Path) -> None:
    write_tables([pa.Table.from_pandas(frame).replace_schema_metadata()], path)


def export_rows(shards: Shards, store: EventStore, path: Path) -> None:
    """Write a row for each case and each control, with the users' own ids."""
    levels = {statistic: shards.level_names(statistic) for statistic in shards.manifest.level_names}
    rows = partial(_rows, shards, store.nodes("id").combine_chunks(), levels)

    def tables() -> Iterator[pa.Table]:
        with progress("Exporting", len(shards.groups)) as advance:
            for table in Threads(1).stream(rows, shards.groups):  # the next is made while this one is written
                yield table
                advance(1)

    write_tables(tables(), path)


def _rows(shards: Shards, ids: pa.Array, levels: dict[str, pa.Array], group: RowGroup) -> pa.Table:
    names = [column.name for column in shards.columns]
    arrays = read_inputs(shards, group, ["time", *names], ["event", "n_members", "sender", "receiver", "offset"])
    real = real_members(arrays["n_members"], shards.members).T
    padded = not real[:, -1].all()

    def flat(values: Any) -> Any:
        rows = np.broadcast_to(np.atleast_2d(values).T, real.shape)
        return rows[real] if padded else rows.ravel()

    if shards.manifest.has_sets:
        sides, lists = LISTS if shards.manifest.directed else ("members",), shards.read_lists(group)
        rows = np.flatnonzero(real)
        ends = {
            name: _spell_sets(own, ids, shards.members).take(rows)
            for name, own in zip(sides, lists.columns, strict=False)
        }
    else:
        nodes = {end: flat(arrays[end]) for end in ("sender", "receiver")}
        ends = {end: ids.take(pa.array(own, mask=own < 0)) for end, own in nodes.items()}
    columns = {
        "event": flat(arrays["event"]),
        "case": flat((np.arange(shards.members) == 0).astype(np.int8)[:, None]),
        **ends,
        "time": flat(arrays["time"]),
        "offset": flat(arrays["offset"] if arrays["offset"].size else 0).astype(np.float64),
    }
    for column in shards.columns:
        values = pa.array(flat(arrays[column.name]).astype(np.float64), from_pandas=True)
        if column.levels is not None:
            values = pa.array(column.levels, pa.string()).take(values.cast(pa.int32()))
        elif column.statistic in levels:
            values = levels[column.statistic].take(values.cast(pa.int32()))
        columns[column.name] = values
    return pa.table(columns)


def _spell_sets(lists: pa.ChunkedArray, ids: pa.Array, members: int) -> pa.Array:
    """Give each member of each event the ids of its nodes, joined by semicolons."""
    whole = lists.combine_chunks()
    offsets = np.r_[0, np.cumsum((whole.value_lengths().to_numpy() // members).repeat(members))]
    return pc.binary_join(pa.ListArray.from_arrays(offsets, ids.take(whole.flatten())), ";")


def export_set_aside(store: EventStore, path: Path, *, nodes: bool) -> None:
    """Write the rows that ingest set aside."""
    if nodes and not store.partitions:
        raise InputError("Case-control rows have no table of nodes.")

    def read(part: str) -> pa.Table:
        table = pq.ParquetFile(part).read()
        table = table.filter(pc.is_valid(table["reason"]))
        internal = ("key", "sender_key", "receiver_key", "release", "mode", "node", "exit", CITING_TIME)
        return table.select([name for name in table.schema.names if name not in internal])

    write_tables(map(read, store.paths("roster" if nodes else "aside")), path)
