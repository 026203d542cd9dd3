"""Sort one partition's rows, and write its parts, named by their content."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from remscale.data_specs.schemas import CITING_TIME, EVENTS, NODES, REFERENCES
from remscale.pipeline.ingest.events import EXTRAS
from remscale.pipeline.ingest.people import Topic, by_node_sql
from remscale.pipeline.ingest.rules import LISTS_A_REFERENCE, EventRules
from remscale.pipeline.runtime.database import Database
from remscale.pipeline.storage.folder import Folder, Part
from remscale.pipeline.storage.tables import write_table


def write_nodes(
    database: Database, folder: Folder, rows: dict[str, pa.Table], topics: Mapping[str, Topic]
) -> dict[str, Part]:
    """Write a partition's ``roster`` and ``nodes``, from its roster and any classes, texts, attributes and topics."""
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
        **{name: by_node_sql(name, topic) for name, topic in topics.items()},
    }
    if CITING_TIME in listed.schema.names:
        columns[CITING_TIME] = listed[CITING_TIME].slice(0, n_nodes)
    for name in sorted(by_node.keys() & rows.keys()):
        values = database.table(by_node[name])
        row = pc.index_in(listed["node"].slice(0, n_nodes), values["node"].combine_chunks())
        columns |= {column: values[column].take(row) for column in values.schema.names if column != "node"}
    for name, column in columns.items():
        nodes = nodes.append_column(name, column)
    return {"roster": write_table(folder, "roster", listed), "nodes": write_table(folder, "nodes", nodes)}


def write_events(
    database: Database, folder: Folder, rows: pa.Table, rules: EventRules, *, timed: bool
) -> dict[str, Part]:
    """Write a partition's ``events``, ``references`` and ``aside``, from the rows that ``judged_sql`` selects."""
    names = [name for name in EVENTS.names if name in rows.schema.names]
    kept = rows["reason"].is_null().to_numpy()
    events = rows.select(names).filter(kept).combine_chunks()
    order = _sort_order(events)
    events = events.take(order)
    if rules.lists_references and (repeated := _repeats(events, "sender", "receiver")).any():
        events = events.filter(~repeated)
        kept[np.flatnonzero(kept)[order[repeated]]] = False
    aside = describe_aside(database, rows.filter(~kept))
    references = REFERENCES.empty_table().select(["sender", "count"])
    if rules.lists_references:
        listed = aside["listed"].to_numpy()
        repeated = _repeats(aside, "sender_key", "receiver_key") & listed
        aside = aside.set_column(3, "reason", pc.if_else(repeated, "duplicate", aside["reason"]))
        outside = aside.filter(listed & ~repeated & aside["node"].is_valid().to_numpy())
        references = _count_references(events, outside, timed=timed)
    events = events.cast(pa.schema(EVENTS.field(name).with_nullable(name in EXTRAS) for name in names))
    tables = {"events": events, "references": references, "aside": aside.drop_columns(["node", "listed"])}
    return {name: write_table(folder, name, table) for name, table in tables.items()}


def describe_aside(database: Database, rows: pa.Table) -> pa.Table:
    """Give the rows that are set aside their ids, in a total order. One without a reason is a duplicate."""
    rows = rows.set_column(rows.schema.names.index("reason"), "reason", rows["reason"].fill_null("duplicate"))
    database.register("own_aside", rows)
    aside = database.table(f"""
        SELECT id_of(sender_key, sender_text) AS sender, id_of(receiver_key, receiver_text) AS receiver, time,
               reason, sender_key, receiver_key, sender AS node, {LISTS_A_REFERENCE} AS listed
        FROM own_aside""").combine_chunks()
    reason = pc.index_in(aside["reason"], aside["reason"].unique().sort())
    keys = (reason, aside["time"], pc.invert(aside["listed"]), aside["receiver_key"], aside["sender_key"])
    return aside.take(np.lexsort([key.to_numpy() for key in keys]))


def _count_references(events: pa.Table, outside: pa.Table, *, timed: bool) -> pa.Table:
    """Count each sender's events together with its references to what is ``outside`` the network."""
    senders = np.concatenate([events["sender"].to_numpy(), outside["node"].to_numpy()])
    if not timed:
        return pa.table(list(np.unique(senders, return_counts=True)), schema=REFERENCES.remove(2))
    times = np.concatenate([events["time"].to_numpy(), outside["time"].to_numpy()])
    rows = pa.table({"sender": senders, "time": times}).group_by(["sender", "time"]).aggregate([([], "count_all")])
    rows = rows.sort_by([("sender", "ascending"), ("time", "ascending")])
    return pa.table([rows["sender"], rows["count_all"], rows["time"]], schema=REFERENCES)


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
