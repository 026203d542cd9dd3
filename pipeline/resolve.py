"""Join the staged tables into the partitions of a store, keeping those that a change cannot reach."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.data_specs.study import Data
from remscale.data_specs.tables import ATTRIBUTE, RECEIVES, SENDS
from remscale.data_specs.versions import STAGE_VERSIONS
from remscale.pipeline import partitions, resolve_nodes
from remscale.pipeline.attributes import Attributes, joined_sets, names_in, type_attributes
from remscale.pipeline.changes import KEY_OF, find_first_partition, relabel
from remscale.pipeline.clock import Clock
from remscale.pipeline.database import Database
from remscale.pipeline.execution import run_tasks
from remscale.pipeline.folder import Folder, Part, digest
from remscale.pipeline.network import Network, Partition
from remscale.pipeline.progress import progress
from remscale.pipeline.resolve_events import EXTRAS, judged_sql
from remscale.pipeline.resources import Resources
from remscale.pipeline.shuffle import Shuffle, choose_starts

# What sorting one partition takes, in bytes: measured on 20M and 42M events at one time.
_EVENT_BYTES, _BASE_BYTES = 105, 5 * 10**8
_WITH_ATTRIBUTES = ("attributes", "changes", "pairs")


def staged_parts(records: list[dict[str, Any]]) -> dict[str, list[str]]:
    """List the staged parts of each table."""
    tables: dict[str, list[str]] = {}
    for record in records:
        for table, name in record["parts"].items():
            tables.setdefault(table, []).append(name)
    return tables


def resolve(
    database: Database,
    folder: Folder,
    data: Data,
    clock: Clock,
    records: list[dict[str, Any]],
    old: Network | None,
    resources: Resources,
    partition_events: int,
) -> tuple[dict[str, Any], list[Part]]:
    """Write what has changed, and return the store's content and all its resolved parts."""
    staged = staged_parts(records)
    for table, names in staged.items():
        rows = database.parquet(
            [folder.path(name) for name in names],
            by_name=not data.is_patents or table not in ("nodes", "events", "classes", "texts"),
        )
        database.run(f"CREATE VIEW {'untyped' if table in _WITH_ATTRIBUTES else 'staged'}_{table} AS FROM {rows}")
    event_columns = database.columns("staged_events")
    timed = "time" in event_columns
    of_nodes, of_pairs = _type_attributes(database, data, staged, records)
    attributes = database.columns("staged_attributes") if "attributes" in staged else {}
    notes = _match_patents(database, data) if data.is_patents and "attributes" in staged else []
    infer = _infers_entry(database, data, has_nodes="nodes" in staged, timed=timed)

    # What else, besides the staged rows, decides a partition.
    rules = digest(
        STAGE_VERSIONS["ingest"],
        data.kind,
        data.cite_same_time,
        data.ignore_case,
        data.types,
        data.withdrawn,
        infer,
        event_columns,
        attributes,
        partition_events,
    )
    comparable = old is not None and old.snapshot.content["rules"] == rules
    starts = [partition.start for partition in old.partitions] if old and comparable else [-math.inf]
    first, by_partition = 0, []
    if old and comparable and not timed and old.snapshot.is_whole():
        first = find_first_partition(database, old, staged_parts(old.snapshot.content["sources"]), staged)
        by_partition = [{t: old.snapshot.parts[name] for t, name in p.parts.items()} for p in old.partitions[:first]]
    for table in staged.keys() & KEY_OF.keys():
        within = f"WHERE {KEY_OF[table]} IN (FROM scope)" if first else ""
        kind = "TABLE" if first and table == "events" else "VIEW"
        database.run(f"CREATE {kind} scoped_{table} AS FROM staged_{table} {within}")

    with progress("Joining", 4) as advance:
        listed = resolve_nodes.listed_sql(data, has_nodes="nodes" in staged, infer=infer)
        first_node = sum(parts["nodes"].info["rows"] for parts in by_partition)
        resolve_nodes.create_fresh_roster(database, data, listed, since=starts[first], first_node=first_node)
        if old and first:
            for number, part in relabel(database, old, first).items():
                by_partition[number]["aside"] = part
            earlier = database.parquet(old.paths("roster")[:first])
            # Joining a few events to the whole roster would build a hash table of every node, twice.
            database.run(f"""
                CREATE VIEW roster AS FROM fresh UNION ALL BY NAME FROM {earlier};
                CREATE TABLE named AS SELECT * EXCLUDE (id) FROM roster
                WHERE key IN (SELECT unnest([sender_key, receiver_key]) FROM scoped_events)""")
        else:
            database.run("CREATE VIEW roster AS FROM fresh; CREATE VIEW named AS FROM fresh")
        advance(1)
        starts = starts[:first] + _cut(database, starts[first:], partition_events, timed=timed)
        queries = {"roster": "FROM fresh"} | _details(database, data, staged)
        nodes = {name: Shuffle(database, name, sql, starts) for name, sql in queries.items()}
        advance(1)
        events = Shuffle(database, "events", judged_sql(database, data, "scoped_events"), starts)
        advance(2)
    side_tables = _side_tables(database, folder, data, staged, notes)
    database.run("DROP TABLE fresh")

    def write_partition(number: int) -> dict[str, Part]:
        with database.sibling() as own:
            parts = partitions.write_events(
                own, folder, events.rows(number), citation=data.kind == "citation", timed=timed
            )
            return parts | partitions.write_nodes(
                own, folder, {name: own_rows.rows(number) for name, own_rows in nodes.items()}
            )

    local = Resources(workers=_affordable_workers(data, events, resources, partition_events))
    by_partition += run_tasks(write_partition, range(first, len(starts)), local, "Writing partitions")

    facts = {
        "network": data.kind,
        "cite_same_time": data.cite_same_time,
        "clock": asdict(clock),
        "two_mode": data.two_mode,
        "entry_inferred": infer and data.kind != "citation",
    }
    content = facts | {
        "rules": rules,
        "attributes": names_in(database, "staged_attributes") if attributes else [],
        "spelt": sorted(of_nodes.spelt),
        "faults": {"nodes": of_nodes.faults, "pairs": of_pairs.faults},
        "notes": notes,
        "event_columns": [name for name in EXTRAS if name in event_columns],
        "set_aside": _count_reasons([parts["aside"] for parts in by_partition]),
        "nodes_set_aside": _count_reasons([parts["roster"] for parts in by_partition]),
        "side_tables": {name: part.name for name, part in side_tables.items()},
    }
    chain = _chain(
        digest(facts, content["side_tables"], sorted(of_nodes.faults), sorted(of_pairs.faults)), starts, by_partition
    )
    content["partitions"] = [asdict(partition) for partition in chain]
    return content, [*(part for parts in by_partition for part in parts.values()), *side_tables.values()]


def _type_attributes(
    database: Database, data: Data, staged: dict[str, list[str]], records: list[dict[str, Any]]
) -> list[Attributes]:
    """Create the typed views of the tables with attributes, and describe those of nodes and those of pairs."""
    found = []
    for tables, keys in ((("attributes", "changes"), ("nodes", "changes")), (("pairs",), ("pairs",))):
        rows = {table: f"untyped_{table}" for table in tables if table in staged}
        typed = type_attributes(database, list(rows.values()), [r for r in records if r["table"] in keys])
        if data.is_patents and "attributes" in rows:
            rows["attributes"] = joined_sets(database, rows["attributes"], typed)
        for table, own in rows.items():
            database.run(f"CREATE VIEW staged_{table} AS {typed.select(database, own)}")
        found.append(typed)
    return found


def _match_patents(database: Database, data: Data) -> list[str]:
    """Refuse a table of attributes that has few ids in common with the patents, and note any that it lacks."""
    sizes = [database.value(f"SELECT count(DISTINCT key) FROM {t}") for t in ("untyped_attributes", "staged_nodes")]
    shared = database.value("SELECT count(DISTINCT key) FROM untyped_attributes SEMI JOIN staged_nodes USING (key)")
    counts = f"{shared:,} of its {sizes[0]:,} ids are among the {sizes[1]:,} patents"
    if 2 * shared < min(sizes):
        raise InputError(f"{data.nodes}: only {counts}. Check how it spells their numbers.")
    return [f"In the table of nodes, {counts}."] if shared < sizes[0] else []


def _affordable_workers(data: Data, events: Shuffle, resources: Resources, partition_events: int) -> int:
    """Count the partitions that can be sorted at once, and refuse one that cannot be sorted at all."""
    largest = max(events.n_rows.values(), default=0)
    if largest > 2 * partition_events and (needed := _BASE_BYTES + largest * _EVENT_BYTES) > resources.memory_bytes:
        raise InputError(
            f"{data.source}: up to {largest:,} rows share one time, and must be sorted together. That needs about "
            f'{needed / 1e9:.1f} GB. Raise memory = "..." in [run], or give finer times.'
        )
    task_bytes = max(1000 * partition_events, 2 * largest * _EVENT_BYTES)
    return max(1, min(resources.workers, resources.memory_bytes // task_bytes))


def _infers_entry(database: Database, data: Data, *, has_nodes: bool, timed: bool) -> bool:
    if data.kind != "citation":
        return data.infer_entry
    if has_nodes and database.value("SELECT 1 FROM staged_nodes WHERE time IS NOT NULL LIMIT 1"):
        if data.infer_entry and not timed:
            raise InputError("[data] infer_entry would do nothing, since the citations have no times. Remove it.")
        return data.infer_entry
    if data.is_patents:
        raise InputError(f"{data.source} has no patent with a grant date. Check its table of patents.")
    if not timed:
        raise InputError(
            f"Neither {data.nodes or 'the nodes'} nor {data.source} gives a time. Add a column `time`, or name "
            'yours in [data]: columns = { time = "date" }.'
        )
    return True


def _cut(database: Database, kept: list[float], target: int, *, timed: bool) -> list[float]:
    """Choose partition starts from a sample of the events. No result depends on where they fall."""
    step = max(1, target // 2**14)
    time = "coalesce(e.time, s.time)" if timed else "s.time"
    sample = f"(FROM scoped_events WHERE hash(sender_key, receiver_key{', time' * timed}) % {step} = 0)"
    counts = database.table(
        f"""SELECT {time} + 0e0 AS time, count(*) * {step} AS n
            FROM {sample} AS e JOIN fresh AS s ON s.key = e.sender_key AND s.reason IS NULL
            WHERE isfinite({time}) AND {time} >= $since GROUP BY 1 ORDER BY 1""",
        since=kept[0],
    )
    return choose_starts(kept, counts["time"].to_numpy(), counts["n"].to_numpy().astype(np.int64), target)


def _details(database: Database, data: Data, staged: dict[str, list[str]]) -> dict[str, str]:
    """Select the classes, texts and attributes of the fresh nodes."""
    nodes = "JOIN (FROM fresh WHERE reason IS NULL) USING"
    queries = {
        "classes": f"SELECT node, time, class FROM scoped_classes {nodes} (key, release) WHERE class IS NOT NULL",
        "texts": f"SELECT node, time, text_key FROM scoped_texts {nodes} (key, release)",
    }
    if "attributes" in staged:
        rows = f"(SELECT node, time, id, a.* FROM scoped_attributes AS a {nodes} (key))"
        queries["attributes"] = resolve_nodes.one_row_each(database, rows, "node, time", label="id", source=data.nodes)
    return {name: sql for name, sql in queries.items() if name in staged}


def _side_tables(
    database: Database, folder: Folder, data: Data, staged: dict[str, list[str]], notes: list[str]
) -> dict[str, Part]:
    """Write the pairs and the changes, and add to ``notes`` how many of their rows are left out."""
    nodes = "(FROM roster WHERE reason IS NULL)"
    joins = {
        "pairs": (
            "sender, receiver",
            f"""(SELECT t.* REPLACE (s.node::INTEGER AS sender, r.node::INTEGER AS receiver),
                        t.sender || ' to ' || t.receiver AS label FROM staged_pairs AS t
                 JOIN {nodes} AS s ON s.id = t.sender AND s.mode & {SENDS} > 0
                 JOIN {nodes} AS r ON r.id = t.receiver AND r.mode & {RECEIVES} > 0)""",
        ),
        "changes": (
            "time, node",
            f"(SELECT t.*, n.node::INTEGER AS node, id AS label FROM staged_changes AS t JOIN {nodes} AS n USING (id))",
        ),
    }
    parts = {}
    for name in sorted(joins.keys() & staged.keys()):
        (keys, rows), source = joins[name], getattr(data, name)
        matched, listed = (database.value(f"SELECT count(*) FROM {table}") for table in (rows, f"staged_{name}"))
        if listed and not matched:
            raise InputError(f"{source}: no row names a node of the network. Check its ids.")
        if matched < listed:
            notes.append(f"{listed - matched:,} of the {listed:,} rows of `{name}` name no node, and are left out.")
        sql = resolve_nodes.one_row_each(database, rows, keys, label="label", source=source)
        table = database.table(f"{sql} ORDER BY {keys}")
        table = table.rename_columns([column.removeprefix(ATTRIBUTE) for column in table.schema.names])
        parts[name] = partitions.write_table(folder, name, table)
    return parts


def _count_reasons(parts: list[Part]) -> dict[str, int]:
    counts: dict[str, int] = {}
    for part in parts:
        for reason, count in part.info["reasons"].items():
            counts[reason] = counts.get(reason, 0) + count
    return dict(sorted(counts.items()))


def _chain(seed: str, starts: list[float], by_partition: list[dict[str, Part]]) -> list[Partition]:
    """Give each partition a digest of everything up to its end."""
    chain = []
    for start, stop, parts in zip(starts, [*starts[1:], math.inf], by_partition, strict=True):
        names = {table: part.name for table, part in sorted(parts.items())}
        seed = digest(seed, names["nodes"], names["events"], names["references"])
        chain.append(Partition(start, stop, parts["events"].info["rows"], parts["nodes"].info["rows"], seed, names))
    return chain
