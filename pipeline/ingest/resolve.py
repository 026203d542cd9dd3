"""Join the staged tables into the partitions of a store, keeping those that a change cannot reach."""

import math
from dataclasses import asdict

import numpy as np

from remscale.data_specs.clock import Clock
from remscale.data_specs.errors import InputError
from remscale.data_specs.limits import MAX_TYPES
from remscale.data_specs.manifests import Partition, SourceRecord, StoreManifest
from remscale.data_specs.schemas import CITING_TIME
from remscale.data_specs.settings.data import Data
from remscale.data_specs.settings.needs import Needs
from remscale.data_specs.versions import STAGE_VERSIONS
from remscale.pipeline.ingest.attributes import names_in
from remscale.pipeline.ingest.changes import KEY_OF, find_first_partition, relabel
from remscale.pipeline.ingest.dating import redate
from remscale.pipeline.ingest.events import EXTRAS, judged_sql, time_sql
from remscale.pipeline.ingest.hyperevents import add_authors, participants_sql, write_hyperevents
from remscale.pipeline.ingest.nodes import create_fresh_roster, listed_sql, one_row_each, with_everyone
from remscale.pipeline.ingest.partitions import write_events, write_nodes
from remscale.pipeline.ingest.people import Topic, find_topics
from remscale.pipeline.ingest.rules import rules_for
from remscale.pipeline.ingest.shuffle import Shuffle, choose_starts
from remscale.pipeline.ingest.side_tables import create_typed_views, match_nodes, write_side_tables
from remscale.pipeline.resources import Resources
from remscale.pipeline.runtime.database import Database
from remscale.pipeline.runtime.executor import Threads
from remscale.pipeline.runtime.memory import Budget
from remscale.pipeline.runtime.progress import progress
from remscale.pipeline.storage.event_store import EventStore
from remscale.pipeline.storage.folder import Folder, Part, digest

# What sorting one partition takes, in bytes: measured on 20M and 42M events at one time.
_EVENT_BYTES = 105
_WITH_ATTRIBUTES = ("attributes", "changes", "pairs", "globals")


def staged_parts(records: list[SourceRecord]) -> dict[str, list[str]]:
    """List the staged parts of each table."""
    tables: dict[str, list[str]] = {}
    for record in records:
        for table, name in record.parts.items():
            tables.setdefault(table, []).append(name)
    return tables


def resolve(
    database: Database,
    folder: Folder,
    data: Data,
    clock: Clock,
    records: list[SourceRecord],
    old: EventStore | None,
    resources: Resources,
    partition_events: int,
    needs: Needs,
) -> tuple[StoreManifest, list[Part]]:
    """Write what has changed, and return the store's manifest and all its resolved parts."""
    staged = staged_parts(records)
    tables = {
        table: database.parquet(
            [folder.path(name) for name in names], by_name=not data.is_bulk or table in _WITH_ATTRIBUTES
        )
        for table, names in staged.items()
    }
    # Where one row can move another's date or its ends, no partition is known to be safe from a change.
    redated = redate(database, data, tables)
    for table, rows in (tables | redated).items():
        database.run(f"CREATE VIEW {'untyped' if table in _WITH_ATTRIBUTES else 'staged'}_{table} AS FROM {rows}")
    cites_apart = "nodes" in redated and CITING_TIME in database.columns("staged_nodes")
    event_columns = database.columns("staged_events")
    timed = "time" in event_columns
    of_nodes, of_pairs, of_globals = create_typed_views(database, data, staged, records)
    attributes = database.columns("staged_attributes") if "attributes" in staged else {}
    own_attributes = names_in(database, "staged_attributes") if attributes else []
    topics = find_topics(needs.topics, staged, own_attributes)
    notes = match_nodes(database, folder, records)
    rules = rules_for(data)
    has_entries = "nodes" in staged and database.value("SELECT 1 FROM staged_nodes WHERE time IS NOT NULL LIMIT 1")
    infer = rules.infers_entry(has_entries=bool(has_entries), timed=timed)
    # What else, besides the staged rows, decides a partition.
    recipe = digest(
        STAGE_VERSIONS["ingest"],
        [data.kind, data.citing] if data.is_hyper else data.kind,
        data.cite_same_time,
        data.ignore_case,
        data.types,
        data.withdrawn,
        infer,
        event_columns,
        attributes,
        partition_events,
        [data.combine, bool(redated), topics, staged.get("locations")],
    )
    comparable = old is not None and old.manifest.rules == recipe
    starts = [partition.start for partition in old.partitions] if old and comparable else [-math.inf]
    first, by_partition = 0, []
    if old and comparable and not (timed or redated or data.is_hyper) and old.snapshot.is_whole():
        first = find_first_partition(database, old, staged_parts(old.manifest.sources), staged)
        by_partition = [{t: old.snapshot.parts[name] for t, name in p.parts.items()} for p in old.partitions[:first]]
    for table in staged.keys() & KEY_OF.keys():
        within = f"WHERE {KEY_OF[table]} IN (FROM scope)" if first else ""
        kind = "TABLE" if first and table == "events" else "VIEW"
        database.run(f"CREATE {kind} scoped_{table} AS FROM staged_{table} {within}")

    with progress("Joining", 4) as advance:
        listed = with_everyone(database, data, listed_sql(data, has_nodes="nodes" in staged, infer=infer))
        first_node = sum(parts["nodes"].info["rows"] for parts in by_partition)
        create_fresh_roster(database, data, listed, since=starts[first], first_node=first_node)
        if data.is_bulk and data.is_hyper:
            add_authors(database, data, staged)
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
        starts = starts[:first] + _cut(database, data, starts[first:], partition_events, timed=timed)
        queries = {"roster": "FROM fresh"} | _details(database, data, staged, topics)
        nodes = {name: Shuffle(database, name, sql, starts) for name, sql in queries.items()}
        advance(1)
        judged = participants_sql(database, data) if data.is_hyper else judged_sql(database, data, "scoped_events")
        events = Shuffle(database, "events", judged, starts)
        advance(2)
    side_tables = write_side_tables(database, folder, data, staged, notes)
    database.run("DROP TABLE fresh")

    def write_partition(number: int) -> dict[str, Part]:
        with database.sibling() as own:
            if data.is_hyper:
                parts = write_hyperevents(own, folder, events.rows(number), data)
            else:
                parts = write_events(own, folder, events.rows(number), rules, timed=timed)
            rows = {name: own_rows.rows(number) for name, own_rows in nodes.items()}
            return parts | write_nodes(own, folder, rows, topics)

    threads = Threads(_affordable_workers(data, events, resources, partition_events))
    by_partition += threads.run(write_partition, range(first, len(starts)), "Writing partitions")

    # A citing node enters with its citations, so inferring that loses no event.
    entry_inferred = infer and not (rules.lists_references or data.citing)
    side_parts = {name: part.name for name, part in side_tables.items()}
    types = _list_types(database, folder, data, by_partition) if data.typed else []
    facts = [data.kind, data.cite_same_time, asdict(clock), data.two_mode, entry_inferred]
    facts += [data.directed, types, data.sequence, data.everyone]
    seed = digest(facts, side_parts, sorted(of_nodes.faults), sorted(of_pairs.faults | of_globals.faults))
    if data.clock == "filing":  # an event's sender may enter in any later partition
        seed = digest(seed, [parts["nodes"].name for parts in by_partition])
    set_aside = _count_reasons([parts["aside"] for parts in by_partition])
    nodes_set_aside = _count_reasons([parts["roster"] for parts in by_partition])
    if "withheld" in staged:
        nodes_set_aside |= dict(database.run("SELECT reason, count(*) FROM staged_withheld GROUP BY 1 ORDER BY 1"))
    manifest = StoreManifest(
        network=data.kind,
        clock=clock,
        two_mode=data.two_mode or data.teams_cite,
        teams_cite=data.teams_cite,
        participants=events.n_rows.total() - sum(set_aside.values()) if data.is_hyper else 0,
        cite_same_time=data.cite_same_time,
        entry_inferred=entry_inferred,
        cites_apart=cites_apart,
        cites_before_entry=data.clock == "filing",
        directed=data.directed,
        types=types,
        has_sequences=data.sequence is not None,
        has_everyone=data.everyone is not None,
        event_columns=[name for name in EXTRAS if name in event_columns and not (data.is_bulk and data.is_hyper)],
        sources=records,
        rules=recipe,
        partitions=_chain(seed, starts, by_partition),
        side_tables=side_parts,
        attributes=[*own_attributes, *(name for topic in topics.values() for name in topic.attributes)],
        spelt=sorted(of_nodes.spelt),
        faults={"nodes": of_nodes.faults, "pairs": of_pairs.faults, "globals": of_globals.faults},
        set_aside=set_aside,
        nodes_set_aside=nodes_set_aside,
        notes=notes,
    )
    return manifest, [*(part for parts in by_partition for part in parts.values()), *side_tables.values()]


def _list_types(database: Database, folder: Folder, data: Data, by_partition: list[dict[str, Part]]) -> list[str]:
    events = database.parquet([folder.path(parts["events"].name) for parts in by_partition])
    types = [name for (name,) in database.run(f"SELECT DISTINCT category FROM {events} ORDER BY 1")]
    if types and not 2 <= len(types) <= MAX_TYPES:
        raise InputError(f"{data.source}: typed = true takes 2 to {MAX_TYPES} types, and there are {len(types):,}.")
    return types


def _affordable_workers(data: Data, events: Shuffle, resources: Resources, partition_events: int) -> int:
    """Count the partitions that can be sorted at once, and refuse one that cannot be sorted at all."""
    largest = max(events.n_rows.values(), default=0)
    if largest > 2 * partition_events:
        tied = f"{data.source}: up to {largest:,} rows share one time, and sorting them together"
        Budget(resources).require(largest * _EVENT_BYTES, tied, "give finer times")
    # DuckDB's joins are over by now. A task also sorts its nodes and spells its ids, for which room is left.
    return Budget(resources).take_workers(max(1000 * partition_events, 2 * largest * _EVENT_BYTES))


def _cut(database: Database, data: Data, kept: list[float], target: int, *, timed: bool) -> list[float]:
    """Choose partition starts from a sample of the events. No result depends on where they fall."""
    step = max(1, target // 2**14)
    time = time_sql(database, data, timed=timed)
    identity = "sender_key, receiver_key, time" if timed else "sender_key, receiver_key"
    sample = f"(FROM scoped_events WHERE hash({identity}) % {step} = 0)"
    counts = database.table(
        f"""SELECT {time} + 0e0 AS time, count(*) * {step} AS n
            FROM {sample} AS e JOIN fresh AS s ON s.key = e.sender_key AND s.reason IS NULL
            WHERE isfinite({time}) AND {time} >= $since GROUP BY 1 ORDER BY 1""",
        since=kept[0],
    )
    return choose_starts(kept, counts["time"].to_numpy(), counts["n"].to_numpy().astype(np.int64), target)


def _details(database: Database, data: Data, staged: dict[str, list[str]], topics: dict[str, Topic]) -> dict[str, str]:
    """Select the classes, texts and attributes of the fresh nodes."""
    nodes = "JOIN (FROM fresh WHERE reason IS NULL) USING"
    queries = {
        "classes": f"SELECT node, time, class FROM scoped_classes {nodes} (key, release) WHERE class IS NOT NULL",
        "texts": f"SELECT node, time, text_key FROM scoped_texts {nodes} (key, release)",
    }
    if "attributes" in staged:
        rows = f"(SELECT node, time, id, a.* FROM scoped_attributes AS a {nodes} (key))"
        queries["attributes"] = one_row_each(database, rows, "node, time", label="id", source=data.node_table)
    return {name: sql for name, sql in queries.items() if name in staged} | {
        name: f"SELECT node, time, t.* EXCLUDE (key, release) FROM {topic.rows} AS t {nodes} (key, release)"
        for name, topic in topics.items()
    }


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
