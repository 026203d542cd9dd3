"""Check the staged files against each other, and against those of the last run."""

from collections import Counter
from itertools import pairwise
from pathlib import Path

from remscale.data_specs.errors import InputError
from remscale.data_specs.manifests import SourceRecord
from remscale.pipeline.runtime.database import Database
from remscale.pipeline.sources.fingerprints import refuse_shrinkage
from remscale.pipeline.storage.folder import Folder

Records = list[SourceRecord]

_SAMPLED_ROWS = 10**6  # compared between files


def check_agreement(database: Database, folder: Folder, records: Records, *, repeats_count: bool) -> None:
    """Refuse files that cannot be parts of one table. ``repeats_count``: a row that is there twice is two events."""
    by_kind = {record.dated: record.path for record in records}
    if True in by_kind and False in by_kind:
        raise InputError(f"{by_kind[True]} has dates as times, and {by_kind[False]} has numbers. Use one kind.")
    for table in ("events", "prepared"):
        parts = {
            r.path: folder.path(r.parts[table])
            for r in records
            if r.rows.get(table) and r.table == "source" and len(r.rows) == 1
        }
        if len(parts) > 1:
            _check_columns(database, parts, table)
            sizes = Counter(record.rows[table] for record in records if record.path in parts)
            alike = [r.path for r in records if r.path in parts and sizes[r.rows[table]] > 1]
            _check_copies(database, {path: parts[path] for path in alike})
            if table == "events" and repeats_count:
                _check_overlaps(database, parts, sum(record.rows[table] for record in records if record.path in parts))


def _check_columns(database: Database, parts: dict[str, Path], table: str) -> None:
    # A citation without a time takes its sender's.
    columns = {path: set(database.columns(database.parquet([part]))) for path, part in parts.items()}
    (first, expected), *others = columns.items()
    for path, found in others:
        if differing := sorted((found ^ expected) - ({"time"} if table == "events" else set())):
            has, lacks = (path, first) if differing[0] in found else (first, path)
            name = differing[0].split(":", 1)[-1]
            raise InputError(f"{has} has a column {name!r}, and {lacks} has none. Give all files the same columns.")


def _check_copies(database: Database, parts: dict[str, Path]) -> None:
    seen: dict[int, str] = {}
    for path, part in parts.items():
        content = database.value(f"SELECT sum(hash(*COLUMNS(*))) FROM {database.parquet([part])}")
        if content in seen:
            raise InputError(f"{seen[content]} and {path} hold the same rows, which would count twice. Keep one.")
        seen[content] = path


def _check_overlaps(database: Database, parts: dict[str, Path], n_rows: int) -> None:
    """Refuse two files that hold the same events for some period, as overlapping exports do."""
    rows, paths = database.parquet(list(parts.values()), by_name=True), list(parts)
    periods = sorted(
        database.run(f"SELECT min(time), max(time) FROM {rows} WHERE time IS NOT NULL GROUP BY file_index")
    )
    if all(earlier[1] <= later[0] for earlier, later in pairwise(periods)):
        return
    # A row is in the sample from every file that has it, or from none.
    database.run(f"""
        CREATE OR REPLACE TEMP TABLE sampled AS
        SELECT DISTINCT file_index AS file, time, hash(sender_key, receiver_key, time) AS content FROM {rows}
        WHERE reason IS NULL AND content % {1 + n_rows // _SAMPLED_ROWS} = 0""")
    shared = database.run("""
        SELECT min(a.file), min(b.file), count(*), min(a.time), max(a.time)
        FROM sampled AS a JOIN sampled AS b ON a.content = b.content AND a.file < b.file
        GROUP BY a.file, b.file HAVING count(DISTINCT a.time) >= 3 ORDER BY 3 DESC, 1, 2 LIMIT 1""")
    for one, other, count, start, end in shared:
        sizes = "SELECT count(*) AS n FROM sampled WHERE file IN ($a, $b) AND time BETWEEN $low AND $high GROUP BY file"
        if count >= 0.9 * database.value(f"SELECT min(n) FROM ({sizes})", a=one, b=other, low=start, high=end):
            raise InputError(
                f"{paths[one]} and {paths[other]} overlap: they hold the same events for some period, which would "
                "count twice. Remove those from one or, if they are separate events, join the files."
            )


def check_shrinkage(before: Records, after: Records) -> None:
    """Refuse a file, or a whole table, that has lost most of its rows."""

    def count(records: Records) -> Counter[str]:
        rows: Counter[str] = Counter()
        for record in records:
            main = max(record.rows, key=lambda table: (table == "events", table == "nodes"))
            if "withheld" not in record.rows:  # OpenAlex moves works out of old files
                rows[record.path] = record.rows[main]
            rows[f"The table of {main}"] += record.rows[main]
        return rows

    was, now = count(before), count(after)
    for source, rows in now.items():
        refuse_shrinkage(source, was[source], rows)
