"""Type the tables that hold attributes, match them to the nodes, and store those of pairs, changes and globals."""

from pathlib import Path

from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.formula import canonical
from remscale.data_specs.manifests import SourceRecord
from remscale.data_specs.schemas import ATTRIBUTE, HOLDS_FROM, RECEIVES, SENDS
from remscale.data_specs.settings.data import Data
from remscale.pipeline.ingest.attributes import Attributes, joined_sets, names_in, type_attributes
from remscale.pipeline.ingest.nodes import one_row_each
from remscale.pipeline.runtime.database import Database, quote
from remscale.pipeline.storage.folder import Folder, Part
from remscale.pipeline.storage.tables import write_table


def create_typed_views(
    database: Database, data: Data, staged: dict[str, list[str]], records: list[SourceRecord]
) -> list[Attributes]:
    """Create the typed views of the tables with attributes, and describe those of nodes, pairs and globals."""
    found = []
    for tables in (("attributes", "changes"), ("pairs",), ("globals",)):
        keys = ["nodes" if table == "attributes" else table for table in tables]
        rows = {table: f"untyped_{table}" for table in tables if table in staged}
        typed = type_attributes(database, list(rows.values()), [r for r in records if r.table in keys])
        if "attributes" in tables and (data.combine or any(record.reader == "attributes" for record in records)):
            rules = {canonical(name): rule for name, rule in data.combine.items()}
            known = names_in(database, rows["attributes"]) if "attributes" in rows else []
            for name in rules.keys() - known:
                raise InputError(f"[data] combine has {name!r}, which no table of nodes has. {suggest(name, known)}")
            rows["attributes"] = joined_sets(database, rows["attributes"], typed, rules)
        for table, own in rows.items():
            database.run(f"CREATE VIEW staged_{table} AS {typed.select(database, own)}")
        found.append(typed)
    return found


def match_nodes(database: Database, folder: Folder, records: list[SourceRecord]) -> list[str]:
    """Refuse a table of attributes that has few ids in common with the nodes, and note any that they lack."""
    notes = []
    for record in (record for record in records if record.reader == "attributes"):
        rows = database.parquet([folder.path(record.parts["attributes"])])
        sizes = [database.value(f"SELECT count(DISTINCT key) FROM {table}") for table in (rows, "staged_nodes")]
        shared = database.value(f"SELECT count(DISTINCT key) FROM {rows} SEMI JOIN staged_nodes USING (key)")
        counts = f"{shared:,} of its {sizes[0]:,} ids are among the {sizes[1]:,} nodes"
        if 2 * shared < min(sizes):
            raise InputError(f"{record.path}: only {counts}. Check how it spells them.")
        if shared < sizes[0]:
            notes.append(f"{Path(record.path).name}: {counts}.")
    return notes


def write_side_tables(
    database: Database, folder: Folder, data: Data, staged: dict[str, list[str]], notes: list[str]
) -> dict[str, Part]:
    """Write the pairs, the changes and the globals, and add to ``notes`` how many of their rows are left out."""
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
        "globals": ("time", "(SELECT *, 'the time ' || time AS label FROM staged_globals)"),
    }
    parts = {}
    for name in sorted(joins.keys() & staged.keys()):
        (keys, rows), source = joins[name], getattr(data, name)
        matched, listed = (database.value(f"SELECT count(*) FROM {table}") for table in (rows, f"staged_{name}"))
        if listed and not matched:
            raise InputError(f"{source}: no row names a node of the network. Check its ids.")
        if matched < listed:
            notes.append(f"{listed - matched:,} of the {listed:,} rows of `{name}` name no node, and are left out.")
        if name == "pairs" and not data.directed:
            rows = f"(FROM {rows} UNION ALL SELECT * REPLACE (receiver AS sender, sender AS receiver) FROM {rows})"
        keys += f", {quote(HOLDS_FROM)}" if HOLDS_FROM in database.columns(rows) else ""
        sql = one_row_each(database, rows, keys, label="label", source=source)
        table = database.table(f"{sql} ORDER BY {keys}")
        table = table.rename_columns([column.removeprefix(ATTRIBUTE) for column in table.schema.names])
        parts[name] = write_table(folder, name, table)
    return parts
