"""Put prepared case-control rows into a store, in an order that their order in the files does not affect."""

from pathlib import Path
from typing import Any

from remscale.data_specs.tables import ATTRIBUTE
from remscale.pipeline.database import Database, quote
from remscale.pipeline.folder import Folder, Part, digest


def resolve_prepared(
    database: Database, folder: Folder, records: list[dict[str, Any]]
) -> tuple[dict[str, Any], list[Part]]:
    """Write the parts ``rows``, ``nodes`` (the ids, sorted) and ``aside``, and return the store's content."""
    names = [record["parts"]["prepared"] for record in records]
    rows = database.parquet([folder.path(name) for name in names], by_name=True)
    columns = [name for name in database.columns(rows) if name not in ("release", "reason")]
    ends = [name for name in columns if name.startswith(("sender#", "receiver#"))]
    values = [quote(name) for name in columns if name.startswith(ATTRIBUTE)]
    listed = ", ".join([f"coalesce({quote(name)}, '')" for name in ends] or ["''"])
    database.run(f"""CREATE TABLE ids AS SELECT id, (row_number() OVER (ORDER BY id) - 1)::INTEGER AS node
                     FROM (SELECT DISTINCT unnest([{listed}]) AS id FROM {rows})""")

    time = "time" if "time" in columns else "NULL"
    cells = ", ".join(f"{cell}::VARCHAR" for cell in [time, *map(quote, ends), *values])
    label = next((quote(name) for name in ("cluster#0", "sender#0") if name in columns), "NULL::VARCHAR")
    joins = " ".join(f"JOIN ids AS n{i} ON n{i}.id = coalesce({quote(name)}, '')" for i, name in enumerate(ends))
    queries = {
        "nodes": "SELECT id FROM ids ORDER BY node",
        "aside": f"SELECT * EXCLUDE (release) FROM {rows} WHERE reason IS NOT NULL ORDER BY ALL",
        "rows": f"""
            SELECT event, coalesce({time}::DOUBLE, 0) AS time,
                   CASE WHEN {label} <> '' THEN plain_key({label}) ELSE event END AS cluster,
                   {", ".join([*(f"n{i}.node AS {quote(name)}" for i, name in enumerate(ends)), *values])}
            FROM (SELECT *, -1 - text_key(cells || row_number() OVER (PARTITION BY cells)) AS event
                  FROM (SELECT *, [{cells}]::VARCHAR AS cells FROM {rows} WHERE reason IS NULL)) {joins}
            ORDER BY time, cluster, event""",
    }

    def write(table: str) -> Part:
        def fill(path: Path) -> dict[str, Any]:
            return {"rows": database.write(queries[table], path, "PRESERVE_ORDER true")}

        return folder.write(f"{table}-{digest(table, names)}.parquet", fill)

    parts = {table: write(table) for table in queries}
    n_aside = parts["aside"].info["rows"]
    facts = {
        "network": "prepared",
        "two_mode": False,
        "entry_inferred": False,
        "event_columns": [],
        "side_tables": {},
    }
    return facts | {
        "dated": any(record["dated"] for record in records),
        "timed": "time" in columns,
        "attributes": [
            name.removeprefix(ATTRIBUTE)[:-2] for name in columns if name.startswith(ATTRIBUTE) and name.endswith("#0")
        ],
        "set_aside": {"filtered": n_aside} if n_aside else {},
        "nodes_set_aside": {},
        "partitions": [],
        "prepared": {table: part.name for table, part in parts.items()},
    }, list(parts.values())
