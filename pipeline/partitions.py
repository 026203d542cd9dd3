"""Cut resolved rows by time, and write each partition's parts, named by their content."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash
from numpy.typing import NDArray

from remscale.data_specs.tables import EVENTS, NODES, REFERENCES
from remscale.pipeline.database import Database
from remscale.pipeline.folder import Folder, Part
from remscale.pipeline.resolve_events import EXTRAS, LISTS_A_REFERENCE, tie_breaks


def choose_starts(
    kept: Sequence[float], times: NDArray[np.float64], counts: NDArray[np.int64], target: int
) -> list[float]:
    """Give the start of each partition, from about how many events fall at each of the ascending ``times``.

    The ``kept`` starts stand up to the first partition that has grown too large, since shards follow them.
    """
    sizes = np.bincount(np.searchsorted(kept, times, side="right") - 1, counts, len(kept))
    distinct = np.bincount(np.searchsorted(kept, times, side="right") - 1, minlength=len(kept))
    overfull = np.flatnonzero((sizes > 3 * target) & (distinct > 1) & (sizes > 2 * counts.max(initial=0)))
    starts = list(kept[: overfull[0] + 1] if overfull.size else kept)
    later = times >= starts[-1]
    before = (np.cumsum(counts[later]) - counts[later]) // target
    return starts + times[later][1:][np.diff(before) > 0].tolist()


def partition_sql(starts: Sequence[float], low: int = 0, high: int | None = None) -> str:
    """Find the partition of the column ``time`` by bisection. A row without a time goes to the last."""
    high = len(starts) if high is None else high
    if high - low == 1:
        return str(low)
    middle = (low + high) // 2
    earlier, later = partition_sql(starts, low, middle), partition_sql(starts, middle, high)
    return f"CASE WHEN time < '{starts[middle]!r}'::DOUBLE THEN {earlier} ELSE {later} END"


class Shuffle:
    """A query's rows, written once into a scratch folder for each partition."""

    def __init__(
        self, database: Database, name: str, sql: str, starts: Sequence[float], wanted: Sequence[int]
    ) -> None:
        self._root = database.scratch / name
        self._empty = self._root / "empty.parquet"
        rows = f"FROM (SELECT *, {partition_sql(starts)} AS part FROM ({sql}))"
        if len(wanted) < len(starts):
            rows += f" WHERE part IN ({', '.join(map(str, wanted))})"
        options = (
            "PARQUET_VERSION v2",
            "COMPRESSION uncompressed",
            "DICTIONARY_SIZE_LIMIT 100",
            "WRITE_BLOOM_FILTER false",
        )
        database.write(rows, self._root, "PARTITION_BY part", *options)
        self._root.mkdir(exist_ok=True)
        database.write(f"FROM ({sql}) LIMIT 0", self._empty)

    def rows(self, database: Database, number: int) -> str:
        return database.parquet(sorted((self._root / f"part={number}").glob("*.parquet")) or [self._empty])


def write_table(folder: Folder, label: str, table: pa.Table) -> Part:
    """Store a table under the hash of its bytes, so that an unchanged one keeps its name."""
    sink = pa.BufferOutputStream()
    numbers = [f.name for f in table.schema if pa.types.is_integer(f.type)]
    pq.write_table(
        table.combine_chunks(),
        sink,
        compression="lz4",
        use_dictionary=["time", "exit", "reason", "category", "classes.list.element"],
        column_encoding=dict.fromkeys(numbers, "DELTA_BINARY_PACKED"),
        write_statistics=["key", "time"],
        row_group_size=2**20,
    )
    content = sink.getvalue()

    def write(path: Path) -> dict[str, Any]:
        path.write_bytes(memoryview(content))
        reasons = (
            pc.value_counts(table["reason"].drop_null()).to_pylist() if "reason" in table.schema.names else []
        )
        return {"rows": table.num_rows, "reasons": {row["values"]: row["counts"] for row in reasons}}

    return folder.write(f"{label}-{xxhash.xxh3_128_hexdigest(content)}.parquet", write)


def write_nodes(database: Database, folder: Folder, roster: str, details: dict[str, str]) -> dict[str, Part]:
    """Write one partition's ``roster`` and ``nodes``. ``details`` holds its classes, texts and attributes."""
    listed = database.table(f"FROM {roster} ORDER BY node, key, release, reason, time")
    n_nodes = listed.num_rows - listed["node"].null_count
    nodes = listed.slice(0, n_nodes).select(NODES.names[:5])
    first = listed["node"][0].as_py() if n_nodes else 0
    columns: dict[str, pa.Array] = {
        name: pa.nulls(n_nodes, NODES.field(name).type) for name in NODES.names[5:]
    }
    if "classes" in details:
        members = database.table(
            f"SELECT DISTINCT node, class FROM {details['classes']} ORDER BY node, class"
        )
        offsets = np.searchsorted(members["node"].to_numpy(), first + np.arange(n_nodes + 1)).astype(np.int32)
        none = pa.array(np.diff(offsets) == 0)
        columns["classes"] = pa.ListArray.from_arrays(offsets, members["class"].combine_chunks(), mask=none)
    by_node = {
        "texts": "SELECT node, min(text_key) AS text_key FROM {} GROUP BY node",
        "attributes": "SELECT * EXCLUDE (time) FROM {}",
    }
    for name in by_node.keys() & details.keys():
        values = database.table(by_node[name].format(details[name]))
        row = pc.index_in(listed["node"].slice(0, n_nodes), values["node"].combine_chunks())
        columns |= {column: values[column].take(row) for column in values.schema.names if column != "node"}
    for name, column in columns.items():
        nodes = nodes.append_column(name, column)
    return {"roster": write_table(folder, "roster", listed), "nodes": write_table(folder, "nodes", nodes)}


def write_events(database: Database, folder: Folder, rows: str, *, citation: bool) -> dict[str, Part]:
    """Write one partition's ``events``, ``references`` and ``aside``."""
    extras = [name for name in EXTRAS if name in database.columns(rows)]
    order = ", ".join(["time", "sender", "receiver", *tie_breaks(extras)])
    columns = ", ".join(["time", "sender", "receiver", *extras])
    events = database.table(f"SELECT {columns} FROM {rows} WHERE reason IS NULL ORDER BY {order}")
    aside = database.table(f"""
        SELECT id_of(sender_key, sender_text) AS sender, id_of(receiver_key, receiver_text) AS receiver, time,
               reason, sender_key, receiver_key, sender AS node, {LISTS_A_REFERENCE} AS listed
        FROM {rows} WHERE reason IS NOT NULL ORDER BY sender_key, receiver_key, listed DESC, time, reason""")
    references = REFERENCES.empty_table()
    if citation:
        events, aside, references = _without_duplicates(database, rows, events, aside)
    events = events.cast(
        pa.schema(EVENTS.field(name).with_nullable(name in EXTRAS) for name in events.schema.names)
    )
    tables = {"events": events, "references": references, "aside": aside.drop_columns(["node", "listed"])}
    return {name: write_table(folder, name, table) for name, table in tables.items()}


def _repeats(table: pa.Table, *columns: str) -> NDArray[np.bool_]:
    """Mark each row that has the same values as the one before."""
    same = np.ones(table.num_rows, bool)
    same[:1] = False
    for column in columns:
        values = table[column].to_numpy()
        same[1:] &= values[1:] == values[:-1]
    return same


def _without_duplicates(
    database: Database, rows: str, events: pa.Table, aside: pa.Table
) -> tuple[pa.Table, pa.Table, pa.Table]:
    """Set repeated citations aside, and count each sender's distinct references."""
    listed = aside["listed"].to_numpy()
    again = _repeats(aside, "sender_key", "receiver_key") & listed
    aside = aside.set_column(3, "reason", pc.if_else(again, "duplicate", aside["reason"]))
    outside = aside["node"].filter(listed & ~again).drop_null().to_numpy()

    again = _repeats(events, "sender", "receiver")
    if again.any():
        database.register("again", events.filter(again).select(["time", "sender", "receiver"]))
        duplicates = database.table(f"""
            SELECT id_of(sender_key, sender_text) AS sender, id_of(receiver_key, receiver_text) AS receiver, time,
                   'duplicate' AS reason, sender_key, receiver_key, again.sender AS node, false AS listed
            FROM again JOIN (SELECT DISTINCT sender, receiver, sender_key, receiver_key, sender_text, receiver_text
                             FROM {rows} SEMI JOIN again USING (sender, receiver)) USING (sender, receiver)
            ORDER BY sender_key, receiver_key""")
        events, aside = events.filter(~again), pa.concat_tables([aside, duplicates])

    senders, counts = np.unique(np.concatenate([events["sender"].to_numpy(), outside]), return_counts=True)
    return events, aside, pa.table([senders, counts], schema=REFERENCES)
