"""Bring a store up to date with its sources."""

import errno
import logging
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from remscale.data_specs.errors import InputError
from remscale.data_specs.study import Data
from remscale.pipeline.clock import Clock
from remscale.pipeline.database import connect
from remscale.pipeline.execution import run_tasks
from remscale.pipeline.folder import Folder, Snapshot, digest
from remscale.pipeline.frames import save_frames
from remscale.pipeline.ids import define_ids
from remscale.pipeline.network import Network
from remscale.pipeline.prepared import resolve_prepared
from remscale.pipeline.readers.staged import Request
from remscale.pipeline.resolve import resolve
from remscale.pipeline.resources import Resources
from remscale.pipeline.source_checks import check_agreement, check_shrinkage
from remscale.pipeline.sources import list_sources, places_of
from remscale.pipeline.staging import stage
from remscale.pipeline.store_checks import check_set_aside, note_oddities
from remscale.pipeline.unused_spelling import refuse_unused_spelling

log = logging.getLogger(__name__)

_MOST_FILE_NOTES = 10


def ingest(
    data: Data,
    root: Path,
    resources: Resources,
    *,
    partition_events: int = 1_000_000,
    categories: bool = False,
    accept_losses: bool = False,
    may_shrink: bool = False,
    key: str = "",
) -> Network:
    """Commit a store for ``data``, doing only the work that changes since the last one require.

    ``may_shrink`` says that the sources cannot have been cut off, as data frames cannot.
    """
    folder = Folder(root, "store")
    old = folder.open()
    shutil.rmtree(folder.scratch, ignore_errors=True)
    data = save_frames(data, folder.scratch)
    known = {record["path"]: record for record in old.content["sources"]} if old else {}
    files = list_sources(data)
    try:
        with connect(folder.scratch, resources) as database:
            define_ids(database, data)
            # DuckDB already reads one table on every core; XML is parsed by one.
            weeks = sum(file.reader == "weekly-xml" for file in files)
            records = run_tasks(
                lambda file: stage(
                    database, folder, file, Request(data, file.table, categories), known.get(str(file.path), {})
                ),
                files,
                Resources(workers=min(resources.workers, 4) if weeks > len(files) / 2 else 1),
                "Reading files",
            )
            refuse_unused_spelling(data, records)
            check_agreement(database, folder, records)
            if old and old.content["source"] == str(data.source) and not (accept_losses or may_shrink):
                check_shrinkage(old.content["sources"], records)
            clock = _clock(data, records)
            content: dict[str, Any] = {"dated": clock.dated, "clock": asdict(clock)}
            if data.format == "case-control":
                resolved, parts = resolve_prepared(database, folder, records)
                content |= resolved
            else:
                previous = Network(old) if old and old.content["partitions"] else None
                resolved, parts = resolve(database, folder, data, clock, records, previous, resources, partition_events)
                content |= resolved
                if not accept_losses:
                    check_set_aside(data, content, folder)
                content["notes"] += note_oddities(database, data, content, folder)
    except duckdb.OutOfMemoryException as error:
        raise InputError(
            f'Ingest needs more memory or scratch disk. Raise memory = "..." in [run]. ({str(error).splitlines()[0]})'
        ) from None
    except duckdb.IOException as error:
        raise OSError(errno.EIO, str(error)) from None
    finally:
        shutil.rmtree(folder.scratch, ignore_errors=True)
        pa.default_memory_pool().release_unused()
    guesses = [f"{Path(record['path']).name}: {note}" for record in records for note in record["notes"]]
    content["notes"] += guesses[:_MOST_FILE_NOTES]
    names = {name for record in records for name in (record["index"], *record["parts"].values())}
    parts += filter(None, map(folder.find, sorted(names)))
    content |= {"source": str(data.source), "format": data.format, "places": places_of(data, root), "sources": records}
    _report(old, content)
    return Network(folder.commit(key or digest(content), content, parts))


def _clock(data: Data, records: list[dict[str, Any]]) -> Clock:
    dated = any(record["dated"] for record in records)
    in_days = dated or any(record["in_days"] for record in records)
    return Clock(dated, "days" if in_days else data.time_unit, data.time_zone, data.time_origin)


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
    for note in content["notes"]:
        log.info("ingest: %s", note)
