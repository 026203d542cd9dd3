"""Bring a store up to date with its sources."""

import errno
import logging
import shutil
from collections import Counter
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from remscale.data_specs.errors import InputError
from remscale.data_specs.study import Data
from remscale.pipeline.database import connect
from remscale.pipeline.execution import run_tasks
from remscale.pipeline.folder import Folder, Snapshot, digest
from remscale.pipeline.ids import define_ids
from remscale.pipeline.network import Network
from remscale.pipeline.prepared import resolve_prepared
from remscale.pipeline.readers.staged import Request
from remscale.pipeline.resolve import resolve
from remscale.pipeline.resources import Resources
from remscale.pipeline.sources import list_sources, refuse_shrinkage, save_frames
from remscale.pipeline.staging import stage

log = logging.getLogger(__name__)

# Set aside because the study asks for it, or because the row is there twice.
_INTENDED = ("duplicate", "filtered", "published_application", "repeated_contact", "superseded")
_ADVICE = {
    "unknown_sender": "Check that the events and the nodes spell their ids alike.",
    "unknown_receiver": "Check that the events and the nodes spell their ids alike. If these are not "
    'citations, set network = "repeated".',
    "receiver_not_older": "Check that sender and receiver are not swapped. If these are not citations, set "
    'network = "repeated".',
    "missing_time": "Check the column of times.",
}


def ingest(
    data: Data,
    root: Path,
    resources: Resources,
    *,
    partition_events: int = 1_000_000,
    categories: bool = False,
    accept_losses: bool = False,
    key: str = "",
) -> Network:
    """Commit a store for ``data``, doing only the work that changes since the last one require."""
    folder = Folder(root, "store")
    old = folder.open()
    shutil.rmtree(folder.scratch, ignore_errors=True)
    data = save_frames(data, folder.scratch)
    known = {record["path"]: record for record in old.content["sources"]} if old else {}
    files = list_sources(data)
    try:
        with connect(folder.scratch, resources) as database:
            define_ids(database, data)
            request = Request(data, categories)
            # DuckDB already reads one table on every core; XML is parsed by one.
            weeks = sum(file.reader == "weekly-xml" for file in files)
            records = run_tasks(
                lambda file: stage(database, folder, file, request, known.get(str(file.path), {})),
                files,
                Resources(workers=min(resources.workers, 4) if weeks > len(files) / 2 else 1),
                "Reading files",
            )
            _check_times(records)
            if old and old.content["source"] == str(data.source) and not accept_losses:
                _check_shrinkage(old.content["sources"], records)
            if data.format == "case-control":
                content, parts = resolve_prepared(database, folder, records)
            else:
                previous = Network(old) if old and old.content["partitions"] else None
                content, parts = resolve(database, folder, data, records, previous, resources, partition_events)
    except duckdb.OutOfMemoryException as error:
        raise InputError(
            f'Ingest needs more memory or scratch disk. Raise memory = "..." in [run]. ({str(error).splitlines()[0]})'
        ) from None
    except duckdb.IOException as error:
        raise OSError(errno.EIO, str(error)) from None
    finally:
        shutil.rmtree(folder.scratch, ignore_errors=True)
        pa.default_memory_pool().release_unused()
    if not accept_losses and data.format != "case-control":
        _check_set_aside(data, content, folder)
    names = {name for record in records for name in (record["index"], *record["parts"].values())}
    parts += filter(None, map(folder.find, sorted(names)))
    content |= {"source": str(data.source), "sources": records}
    _report(old, content)
    return Network(folder.commit(key or digest(content), content, parts))


def _check_times(records: list[dict[str, Any]]) -> None:
    by_kind = {record["dated"]: record["path"] for record in records}
    if True in by_kind and False in by_kind:
        raise InputError(f"{by_kind[True]} has dates as times, and {by_kind[False]} has numbers. Use one kind.")


def _check_shrinkage(before: list[dict[str, Any]], after: list[dict[str, Any]]) -> None:
    """Refuse a file, or a whole table, that has lost most of its rows."""

    def count(records: list[dict[str, Any]]) -> Counter[str]:
        rows: Counter[str] = Counter()
        for record in records:
            main = max(record["rows"], key=lambda table: (table == "events", table == "nodes"))
            rows[record["path"]] = record["rows"][main]
            rows[f"The table of {main}"] += record["rows"][main]
        return rows

    was, now = count(before), count(after)
    for source, rows in now.items():
        refuse_shrinkage(source, was[source], rows)


def _check_set_aside(data: Data, content: dict[str, Any], folder: Folder) -> None:
    """Refuse a study that sets so much aside that it is probably misconfigured."""
    kept = sum(partition["n_events"] for partition in content["partitions"])
    faults = {reason: n for reason, n in content["set_aside"].items() if reason not in _INTENDED}
    rows = kept + sum(faults.values())
    if not rows:
        raise InputError(f"{data.source} gives no event. Rows set aside: {content['set_aside'] or 'none'}.")
    # Most citations of an early or a narrow set of patents rightly point outside it.
    too_many = sum(faults.values()) > (0.99 if data.is_patents else 0.8) * rows
    guessed = data.network is None and not data.is_patents
    if too_many or (guessed and faults.get("receiver_not_older", 0) > 0.25 * rows):
        worst = max(faults, key=faults.__getitem__) if too_many else "receiver_not_older"
        remedy = "run with --accept-losses" if too_many else 'set network = "citation"'
        raise InputError(
            f"{data.source}: {sum(faults.values()):,} of {rows:,} rows would be set aside, {faults[worst]:,} of "
            f"them as {worst}{_example(folder, content, worst)}. {_ADVICE.get(worst, 'Check the [data] table.')}"
            + f" To go on all the same, {remedy}."
            * bool(kept)
        )


def _example(folder: Folder, content: dict[str, Any], reason: str) -> str:
    """Show a row that was set aside and, if an id is unknown, one that is known."""

    def first(table: str, **options: Any) -> dict[str, Any]:
        tables = (pq.read_table(folder.path(p["parts"][table]), **options) for p in content["partitions"])
        return next((rows.slice(0, 1).to_pylist()[0] for rows in tables if rows.num_rows), {})

    row, node = first("aside", filters=[("reason", "=", reason)]), first("nodes", columns=["id"])
    known = f"; the nodes have ids such as {node['id']!r}" if node and reason.startswith("unknown") else ""
    return f" (such as {row['sender']!r} to {row['receiver']!r}{known})"


def _report(old: Snapshot | None, content: dict[str, Any]) -> None:
    had = old.parts if old else {}
    read = [Path(record["path"]).name for record in content["sources"] if record["index"] not in had]
    new = [p for p in content["partitions"] if any(p["parts"][t] not in had for t in ("nodes", "events"))]
    log.info(
        "ingest: read %s; reused %d files and %d of %d partitions",
        ", ".join(read) if 0 < len(read) <= 5 else f"{len(read)} files",
        len(content["sources"]) - len(read),
        len(content["partitions"]) - len(new),
        len(content["partitions"]),
    )
