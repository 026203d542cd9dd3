"""Compare staged rows by content, to find which partitions a change of the sources can reach."""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass

from remscale.pipeline.database import Database
from remscale.pipeline.network import Network

KEY_OF = {"nodes": "key", "classes": "key", "texts": "key", "attributes": "key", "events": "sender_key"}


@dataclass(frozen=True, slots=True)
class Reach:
    """The partitions to be resolved again."""

    first: int  # this one and all after it
    relabelled: tuple[int, ...] = ()  # earlier ones, with a set-aside row whose receiver has changed


def find_reach(database: Database, old: Network, before: dict[str, list[str]], after: dict[str, list[str]]) -> Reach:
    """Find the reach for citations that take their senders' times, from the staged parts of each table.

    Creates ``scope``, the keys of all nodes and senders that have a row in those partitions, or will have.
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
    relabelled: tuple[int, ...] = ()
    if first:
        cited = f"SELECT file_index, receiver_key AS key FROM {database.parquet(asides[:first])}"
        rows_hit = database.run(f"SELECT DISTINCT file_index FROM ({cited}) SEMI JOIN changed USING (key)")
        relabelled = tuple(sorted(number for (number,) in rows_hit))

    dirty = [*relabelled, *range(first, len(starts))]
    database.run(f"""
        CREATE TABLE scope AS
        FROM changed
        UNION SELECT key FROM {database.parquet([rosters[number] for number in dirty])}
        UNION SELECT sender_key FROM {database.parquet([asides[number] for number in dirty])}""")
    return Reach(first, relabelled)
