"""Compare staged rows by content, to find which partitions a change of the sources can reach."""

from bisect import bisect_right
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq

from remscale.pipeline.ingest.nodes import known_sql
from remscale.pipeline.runtime.database import Database
from remscale.pipeline.storage.event_store import EventStore
from remscale.pipeline.storage.folder import Part
from remscale.pipeline.storage.tables import write_table

KEY_OF = {"nodes": "key", "classes": "key", "texts": "key", "attributes": "key", "events": "sender_key"}
KEY_OF |= dict.fromkeys(("assignees", "inventors", "fields", "authors"), "key")


def find_first_partition(
    database: Database, old: EventStore, before: dict[str, list[str]], after: dict[str, list[str]]
) -> int:
    """Number the first partition to resolve again, for citations that take their senders' times.

    ``before`` and ``after`` list the staged parts of each table. Creates ``changed``, the keys whose rows differ, and
    ``scope``, the keys of all nodes and senders that have a row from that partition on, or will have.
    """
    folder = old.snapshot.folder
    database.run("CREATE TABLE changed (key BIGINT)")
    for table, key in KEY_OF.items():
        was, now = Counter(before.get(table, [])), Counter(after.get(table, []))
        sides = []
        for names, sign in ((was - now, "-"), (now - was, "")):
            if names:
                rows = database.parquet([folder.path(name) for name in names.elements()], by_name=True)
                content = "release, key, text_key" if table == "texts" else "*COLUMNS(*)"
                sides.append(f"SELECT {key} AS key, {sign}(hash({content}) >> 1)::BIGINT AS content FROM {rows}")
        if sides:
            database.run(f"""INSERT INTO changed SELECT key FROM ({" UNION ALL ".join(sides)})
                             GROUP BY key HAVING sum(content) <> 0""")

    starts = [partition.start for partition in old.partitions]
    rosters, asides = old.paths("roster"), old.paths("aside")
    earliest = database.value(f"""
        SELECT min(time) FROM (SELECT key, time FROM {database.parquet(rosters)}
                               UNION ALL SELECT key, time FROM staged_nodes) SEMI JOIN changed USING (key)""")
    first = len(starts) - 1 if earliest is None else bisect_right(starts, earliest) - 1
    database.run(f"""
        CREATE TABLE scope AS
        FROM changed
        UNION SELECT key FROM {database.parquet(rosters[first:])}
        UNION SELECT sender_key FROM {database.parquet(asides[first:])}""")
    return first


def relabel(database: Database, old: EventStore, first: int) -> dict[int, Part]:
    """Rewrite the set-aside rows, before partition ``first``, that cite a changed node.

    Such a node is younger than they are, if it is known at all, so they stay aside and only their reason may change.
    """
    paths = old.paths("aside")[:first]
    cited = f"(SELECT file_index, receiver_key AS key FROM {database.parquet(paths)})"
    parts = {}
    for (number,) in database.run(f"SELECT DISTINCT file_index FROM {cited} SEMI JOIN changed USING (key)"):
        table = pq.ParquetFile(paths[number]).read()
        database.register("earlier", table.append_column("position", pa.arange(0, table.num_rows)))
        reasons = database.table(f"""
            SELECT CASE WHEN c.key IS NULL OR NOT (e.reason = 'unknown_receiver' OR e.reason ^@ 'receiver_')
                            THEN e.reason
                        WHEN r.key IS NULL THEN 'unknown_receiver'
                        ELSE 'receiver_' || coalesce(r.reason, 'not_older') END
            FROM earlier AS e LEFT JOIN (SELECT DISTINCT key FROM changed) AS c ON c.key = e.receiver_key
            LEFT JOIN {known_sql("fresh")} AS r ON r.key = c.key ORDER BY position""").column(0)
        table = table.set_column(table.schema.names.index("reason"), "reason", reasons)
        parts[number] = write_table(old.snapshot.folder, "aside", table)
    return parts
