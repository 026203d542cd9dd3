"""From staged participants, or from citations and their authors, to one row for each hyperevent."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from remscale.data_specs.errors import InputError
from remscale.data_specs.schemas import CITING_TIME, ITSELF, RECEIVER, RECEIVES, REFERENCES, SENDER, SENDS
from remscale.data_specs.settings.data import Data
from remscale.pipeline.hashing import scramble
from remscale.pipeline.ingest.events import EXTRAS, judged_sql
from remscale.pipeline.ingest.nodes import known_sql
from remscale.pipeline.ingest.partitions import describe_aside
from remscale.pipeline.runtime.database import Database
from remscale.pipeline.storage.folder import Folder, Part
from remscale.pipeline.storage.tables import write_table

_AUTHORS = {
    "inventors": "scoped_inventors",
    "authors": "(SELECT release, key, unnest(string_split(authors, ';')) AS member FROM scoped_authors)",
}


def add_authors(database: Database, data: Data, staged: dict[str, list[str]]) -> None:
    """Add the authors of a publisher's documents to the roster ``fresh``, each entering with its first."""
    if (table := next((table for table in _AUTHORS if table in staged), None)) is None:
        raise InputError(f'{data.source} has no inventors or authors, which network = "hyper" needs. Add their table.')
    time = CITING_TIME if CITING_TIME in database.columns("fresh") else "time"
    database.run(f"""
        CREATE TABLE documents AS
        SELECT release, key, {time} AS time FROM fresh WHERE reason IS NULL AND {time} IS NOT NULL;
        CREATE TABLE authored AS
        SELECT DISTINCT key AS event, time, member FROM {_AUTHORS[table]} JOIN documents USING (key, release)
        WHERE member IS NOT NULL;
        CREATE OR REPLACE TABLE fresh AS
        SELECT *, CASE WHEN reason IS NULL THEN row_number() OVER (PARTITION BY reason ORDER BY time, id, mode) - 1 END
               AS node
        FROM (SELECT * EXCLUDE (node) REPLACE ({RECEIVES}::TINYINT AS mode) FROM fresh
              UNION ALL BY NAME
              SELECT 0 AS release, text_key(member) AS key, member AS id, min(time) AS time, 'inf'::DOUBLE AS exit,
                     {SENDS}::TINYINT AS mode
              FROM authored GROUP BY member)""")


def participants_sql(database: Database, data: Data) -> str:
    """Select each participant's ``event, time, side, node, key`` and ``reason``, by the roster ``named``."""
    known = known_sql("named")
    if data.is_bulk:
        return f"""
            SELECT time, sender_key AS event, {RECEIVER} AS side, receiver AS node, receiver_key AS key, reason,
                   sender_key, receiver_key, sender_text, receiver_text
            FROM ({judged_sql(database, data, "scoped_events")})
            UNION ALL BY NAME
            SELECT a.time + 0e0 AS time, event, {SENDER} AS side, node::INTEGER AS node, key
            FROM authored AS a JOIN {known} AS n ON n.id = a.member AND n.mode = {SENDS}
            UNION ALL BY NAME
            SELECT d.time + 0e0 AS time, key AS event, {ITSELF} AS side, node::INTEGER AS node, key
            FROM documents AS d JOIN {known} USING (key)"""
    extras = [name for name in EXTRAS if name in database.columns("scoped_events")]
    _refuse_conflicts(database, data, ["time", *extras])
    end = f"CASE WHEN side = {SENDER} THEN '{'sender' if data.directed else 'member'}' ELSE 'receiver' END"
    return f"""
        SELECT e.time + 0e0 AS time, event, side, node::INTEGER AS node, n.key,
               CASE WHEN e.reason IS NOT NULL THEN e.reason
                    WHEN n.key IS NULL THEN 'unknown_' || {end}
                    WHEN n.reason IS NOT NULL THEN {end} || '_' || n.reason
                    WHEN {data.citing} AND side = {RECEIVER} AND n.time >= e.time THEN 'receiver_not_older'
                    WHEN e.time NOT BETWEEN n.time AND n.exit THEN {end} || '_not_present' END AS reason,
               sender_key, receiver_key, sender_text, receiver_text {"".join(f", {name}" for name in extras)}
        FROM scoped_events AS e LEFT JOIN {known} AS n ON n.key = coalesce(sender_key, receiver_key)"""


def _refuse_conflicts(database: Database, data: Data, columns: list[str]) -> None:
    for column in columns:
        differs = f"min({column}) < max({column}) OR count({column}) BETWEEN 1 AND count(*) - 1"
        rows = "scoped_events WHERE reason IS NULL AND label IS NOT NULL"
        if label := database.value(f"SELECT min(label) FROM {rows} GROUP BY event HAVING {differs} ORDER BY 1 LIMIT 1"):
            raise InputError(
                f"{data.source}: the rows of the event {label!r} differ in their {column}. Give each event an id of "
                "its own or, if each row is an event, rename the column `event`."
            )


def write_hyperevents(database: Database, folder: Folder, rows: pa.Table, data: Data) -> dict[str, Part]:
    """Write a partition's ``events``, ``references`` and ``aside``, from the rows of ``participants_sql``."""
    rows = rows.combine_chunks()
    kept = np.flatnonzero(rows["reason"].is_null().to_numpy())
    event, node, side = (rows[name].take(kept).to_numpy() for name in ("event", "node", "side"))
    order = np.lexsort((node.astype(np.int64) * 4 + side, event))
    kept, event, node, side = kept[order], event[order], node[order], side[order]
    again = np.zeros(kept.size, bool)
    again[1:] = (event[1:] == event[:-1]) & (node[1:] == node[:-1])
    is_loop = np.zeros(rows.num_rows, bool)
    is_loop[kept[again & (side != np.roll(side, 1))]] = True
    is_aside = np.ones(rows.num_rows, bool)
    is_aside[kept[~again]] = False
    aside = rows.drop_columns("reason").append_column("reason", pc.if_else(is_loop, "self_loop", rows["reason"]))
    aside = aside.filter(is_aside)
    tables = {
        "events": _gather(rows, kept[~again], event[~again], node[~again], side[~again], data),
        "references": REFERENCES.empty_table().select(["sender", "count"]),
        "aside": describe_aside(database, aside.append_column("sender", aside["node"])).drop_columns(
            ["node", "listed"]
        ),
    }
    return {name: write_table(folder, name, table) for name, table in tables.items()}


def _gather(rows: pa.Table, kept: NDArray, event: NDArray, node: NDArray, side: NDArray, data: Data) -> pa.Table:
    """Make ``HYPEREVENTS`` of the ``kept`` rows, which are in order of event and then of node."""
    first = np.flatnonzero(np.diff(event, prepend=~event[:1]))
    number = np.repeat(np.arange(first.size), np.diff(first, append=event.size))

    def listed(wanted: int) -> pa.ListArray:
        offsets = np.r_[0, np.cumsum(np.bincount(number[side == wanted], minlength=first.size))]
        return pa.ListArray.from_arrays(offsets.astype(np.int32), node[side == wanted])

    def member(lists: pa.ListArray, place: int) -> NDArray[np.int32]:
        offsets = lists.offsets.to_numpy()
        at = np.where(np.diff(offsets) > place, offsets[:-1] + place, -1)
        return np.append(lists.values.to_numpy(), np.int32(-1))[at]

    senders, receivers = listed(SENDER), listed(RECEIVER)
    hashes = scramble(scramble(rows["key"].take(kept).to_numpy() + 1) + side.astype(np.uint64))
    extras = [name for name in EXTRAS if name in rows.schema.names]
    table = pa.table(
        {
            "time": rows["time"].take(kept[first]),
            "sender": member(senders, 0),
            "receiver": member(receivers, 0) if data.directed else member(senders, 1),
            **{name: rows[name].take(kept[first]) for name in extras},
            "key": np.add.reduceat(hashes, first).view(np.int64),
            "senders": senders,
            "receivers": receivers,
            "itself": listed(ITSELF),
        }
    )
    return table.sort_by([(name, "ascending") for name in ("time", "key", *extras)])
