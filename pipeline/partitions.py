"""Sort one partition's rows, and write its parts, named by their content."""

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
from remscale.pipeline.resolve_events import EXTRAS, LISTS_A_REFERENCE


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
        reasons = pc.value_counts(table["reason"].drop_null()).to_pylist() if "reason" in table.schema.names else []
        return {"rows": table.num_rows, "reasons": {row["values"]: row["counts"] for row in reasons}}

    return folder.write(f"{label}-{xxhash.xxh3_128_hexdigest(content)}.parquet", write)


def write_nodes(database: Database, folder: Folder, rows: dict[str, pa.Table]) -> dict[str, Part]:
    """Write a partition's ``roster`` and ``nodes``, from its roster and any classes, texts and attributes."""
    for name, table in rows.items():
        database.register(f"own_{name}", table)
    listed = database.table("FROM own_roster ORDER BY node, key, release, reason, time")
    n_nodes = listed.num_rows - listed["node"].null_count
    nodes = listed.slice(0, n_nodes).select(NODES.names[:5])
    first = listed["node"][0].as_py() if n_nodes else 0
    columns: dict[str, pa.Array] = {name: pa.nulls(n_nodes, NODES.field(name).type) for name in NODES.names[5:]}
    if "classes" in rows:
        members = rows["classes"].select(["node", "class"]).combine_chunks()
        levels = members["class"].unique().sort()
        rank = pc.index_in(members["class"], levels).to_numpy()
        pairs = np.sort(members["node"].to_numpy() << 32 | rank)
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]
        offsets = np.searchsorted(pairs >> 32, first + np.arange(n_nodes + 1)).astype(np.int32)
        none = pa.array(np.diff(offsets) == 0)
        columns["classes"] = pa.ListArray.from_arrays(offsets, levels.take(pairs & 0xFFFFFFFF), mask=none)
    by_node = {
        "texts": "SELECT node, min(text_key) AS text_key FROM own_texts GROUP BY node",
        "attributes": "SELECT * EXCLUDE (time) FROM own_attributes",
    }
    for name in sorted(by_node.keys() & rows.keys()):
        values = database.table(by_node[name])
        row = pc.index_in(listed["node"].slice(0, n_nodes), values["node"].combine_chunks())
        columns |= {column: values[column].take(row) for column in values.schema.names if column != "node"}
    for name, column in columns.items():
        nodes = nodes.append_column(name, column)
    return {"roster": write_table(folder, "roster", listed), "nodes": write_table(folder, "nodes", nodes)}


def write_events(database: Database, folder: Folder, rows: pa.Table, *, citation: bool, timed: bool) -> dict[str, Part]:
    """Write a partition's ``events``, ``references`` and ``aside``."""
    names = [name for name in EVENTS.names if name in rows.schema.names]
    kept = rows["reason"].is_null().to_numpy()
    order = np.flatnonzero(kept)
    events = rows.select(names).filter(kept).combine_chunks()
    by_rank = _sort_order(events)
    events, order = events.take(by_rank), order[by_rank]
    again = _repeats(events, "sender", "receiver") if citation else np.zeros(order.size, bool)
    events = events.filter(~again) if again.any() else events

    kept[order[again]] = False
    aside = rows.filter(~kept)
    aside = aside.set_column(rows.schema.names.index("reason"), "reason", aside["reason"].fill_null("duplicate"))
    database.register("own_aside", aside)
    aside = database.table(f"""
        SELECT id_of(sender_key, sender_text) AS sender, id_of(receiver_key, receiver_text) AS receiver, time,
               reason, sender_key, receiver_key, sender AS node, {LISTS_A_REFERENCE} AS listed
        FROM own_aside""").combine_chunks()
    reason = pc.index_in(aside["reason"], aside["reason"].unique().sort())
    keys = (reason, aside["time"], pc.invert(aside["listed"]), aside["receiver_key"], aside["sender_key"])
    aside = aside.take(np.lexsort([key.to_numpy() for key in keys]))
    references = REFERENCES.empty_table().select([0, 1])
    if citation:
        listed = aside["listed"].to_numpy()
        again = _repeats(aside, "sender_key", "receiver_key") & listed
        aside = aside.set_column(3, "reason", pc.if_else(again, "duplicate", aside["reason"]))
        outside = aside.filter(listed & ~again & aside["node"].is_valid().to_numpy())
        senders = np.concatenate([events["sender"].to_numpy(), outside["node"].to_numpy()])
        if timed:
            times = np.concatenate([events["time"].to_numpy(), outside["time"].to_numpy()])
            rows = (
                pa.table({"sender": senders, "time": times}).group_by(["sender", "time"]).aggregate([([], "count_all")])
            )
            rows = rows.sort_by([("sender", "ascending"), ("time", "ascending")])
            references = pa.table([rows["sender"], rows["count_all"], rows["time"]], schema=REFERENCES)
        else:
            references = pa.table(list(np.unique(senders, return_counts=True)), schema=references.schema)
    events = events.cast(pa.schema(EVENTS.field(name).with_nullable(name in EXTRAS) for name in names))
    tables = {"events": events, "references": references, "aside": aside.drop_columns(["node", "listed"])}
    return {name: write_table(folder, name, table) for name, table in tables.items()}


def _sort_order(events: pa.Table) -> NDArray[np.intp]:
    """Order events by their columns. Of a citation's duplicates, the examiner's comes first, and so is kept."""
    keys = [
        events["time"].to_numpy(),
        events["sender"].to_numpy().astype(np.int64) << 32 | events["receiver"].to_numpy(),
    ]
    for name in events.schema.names[3:]:
        column = events[name]
        if name == "category":
            levels = sorted(column.unique().drop_null().to_pylist(), key=lambda level: (level != "examiner", level))
            column = pc.index_in(column, pa.array(levels, pa.string())).fill_null(len(levels))
        keys.append(column.to_numpy())
    return np.lexsort(keys[::-1])


def _repeats(table: pa.Table, *columns: str) -> NDArray[np.bool_]:
    """Mark each row that has the same values as the one before."""
    same = np.ones(table.num_rows, bool)
    same[:1] = False
    for column in columns:
        values = table[column].to_numpy()
        same[1:] &= values[1:] == values[:-1]
    return same
