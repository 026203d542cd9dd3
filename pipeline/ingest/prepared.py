"""Put prepared case-control rows into a store, in an order that their order in the files does not affect."""

from pathlib import Path
from typing import Any

from remscale.data_specs.clock import Clock
from remscale.data_specs.manifests import SourceRecord, StoreManifest
from remscale.data_specs.schemas import ATTRIBUTE
from remscale.data_specs.versions import STAGE_VERSIONS
from remscale.pipeline.ingest.attributes import names_in, type_attributes
from remscale.pipeline.runtime.database import Database, quote
from remscale.pipeline.storage.folder import Folder, Part, digest


def resolve_prepared(
    database: Database, folder: Folder, clock: Clock, records: list[SourceRecord]
) -> tuple[StoreManifest, list[Part]]:
    """Write the parts ``rows``, ``nodes`` (the ids, sorted) and ``aside``, and return the store's manifest.

    ``rows`` has a row for each member, in the order of time, cluster and event, and with each case first.
    """
    names = [record.parts["prepared"] for record in records]
    files = database.parquet([folder.path(name) for name in names], by_name=True)
    database.run(f"CREATE VIEW staged AS SELECT file_index AS file, * EXCLUDE (release) FROM {files}")
    typed = type_attributes(database, ["staged"], records)
    database.run(f"CREATE VIEW members AS {typed.select(database, 'staged')}")
    columns, attributes = database.columns("members"), names_in(database, "members")
    values = [quote(name) for name in columns if name.startswith(ATTRIBUTE) or name == "offset"]
    timed = "time" in columns
    time = "time" if timed else "0e0"

    cells = ", ' ', ".join(["member", time, "sender", "receiver", *values])
    database.run(f"""
        CREATE TABLE ids AS SELECT id, (row_number() OVER (ORDER BY id) - 1)::INTEGER AS node
        FROM (SELECT DISTINCT unnest([sender, receiver]) AS id FROM members) WHERE id IS NOT NULL;
        CREATE TABLE strata AS
        WITH gathered AS (
            SELECT file, stratum, sum(text_key(concat({cells}))) FILTER (reason IS NULL) AS content,
                   count(*) FILTER (reason IS NULL) AS size, min({time}) FILTER (member = 0) AS case_time,
                   min(coalesce(cluster, sender)) FILTER (member = 0) AS label,
                   min(reason) FILTER (member = 0) AS case_reason
            FROM members GROUP BY file, stratum
        )
        SELECT * EXCLUDE (content, case_reason),
               coalesce(case_reason, CASE WHEN case_time IS NULL THEN 'missing_time' END) AS stratum_reason,
               -1 - text_key(content || ' ' || row_number() OVER (PARTITION BY content ORDER BY label)) AS event
        FROM gathered""")
    judged = """(SELECT * REPLACE (coalesce(stratum_reason, reason) AS reason)
                 FROM members JOIN strata USING (file, stratum))"""
    # The controls of a wide row are no rows of the file, and have an order of their own.
    wide = all("control_suffix" in record.acted for record in records)
    in_file = "member = 0" if wide else "true"
    order = ["2", "3", "1", "member", *([] if wide else ["4", "5", *values])]
    shown = ", ".join(['member = 0 AS "case"', "sender", "receiver", *(["time"] if timed else []), *values, "reason"])
    queries = {
        "nodes": "SELECT id FROM ids ORDER BY node",
        "aside": f"SELECT {shown} FROM {judged} WHERE reason IS NOT NULL AND {in_file} ORDER BY ALL",
        "rows": f"""
            SELECT event, case_time AS time, coalesce(plain_key(label), event) AS cluster,
                   coalesce(s.node, -1) AS sender, coalesce(r.node, -1) AS receiver, {", ".join(values)}
            FROM {judged} AS m LEFT JOIN ids AS s ON s.id = m.sender LEFT JOIN ids AS r ON r.id = m.receiver
            WHERE reason IS NULL ORDER BY {", ".join(order)}""",
    }

    def write(table: str) -> Part:
        def fill(path: Path) -> dict[str, Any]:
            return {
                "rows": database.write(
                    queries[table], path, "PRESERVE_ORDER true", "COMPRESSION lz4_raw", "DICTIONARY_SIZE_LIMIT 0"
                )
            }

        return folder.write(f"{table}-{digest(table, names, STAGE_VERSIONS['ingest'])}.parquet", fill)

    parts = {table: write(table) for table in queries}
    aside = database.parquet([folder.path(parts["aside"].name)])
    n_strata, members = database.run("SELECT count(*), max(size) FROM strata WHERE stratum_reason IS NULL")[0]
    manifest = StoreManifest(
        network="prepared",
        clock=clock,
        sources=records,
        attributes=attributes,
        faults={"prepared": typed.faults},
        set_aside=dict(database.run(f"SELECT reason, count(*) FROM {aside} GROUP BY 1 ORDER BY 1")),
        prepared={table: part.name for table, part in parts.items()},
        timed=timed,
        strata=n_strata,
        members=members,
    )
    return manifest, list(parts.values())
