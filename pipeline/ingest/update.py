"""Bring a store up to date with its sources."""

import errno
import logging
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import duckdb
import pyarrow as pa

from remscale.data_specs.clock import Clock
from remscale.data_specs.errors import InputError
from remscale.data_specs.manifests import SourceRecord, StoreManifest
from remscale.data_specs.settings.data import Data
from remscale.data_specs.settings.needs import NO_NEEDS, Needs
from remscale.pipeline.capacity import check_ingest
from remscale.pipeline.ingest.prepared import resolve_prepared
from remscale.pipeline.ingest.resolve import resolve
from remscale.pipeline.ingest.rules import rules_for
from remscale.pipeline.ingest.source_checks import check_agreement, check_shrinkage
from remscale.pipeline.ingest.staging import stage_file
from remscale.pipeline.ingest.store_checks import check_set_aside, note_oddities, note_publications
from remscale.pipeline.ingest.unused_spelling import refuse_unused_spelling
from remscale.pipeline.readers.ids import define_ids
from remscale.pipeline.readers.register import READERS
from remscale.pipeline.readers.staged import Request
from remscale.pipeline.resources import Resources
from remscale.pipeline.runtime.database import connect
from remscale.pipeline.runtime.executor import Threads
from remscale.pipeline.sources.fingerprints import places_of, stamp
from remscale.pipeline.sources.frames import save_frames
from remscale.pipeline.sources.listing import PACKED_SUFFIXES, SourceFile, list_sources, uses_publications
from remscale.pipeline.storage.event_store import EventStore
from remscale.pipeline.storage.folder import Folder, digest

log = logging.getLogger(__name__)

_MOST_FILE_NOTES = 10
_MOST_PARSERS = 4  # they share the interpreter's lock for part of their work
_LONG_RUN_BYTES = 10**8  # of sources; fewer are read in a second or two


def ingest(
    data: Data,
    root: Path,
    resources: Resources,
    *,
    partition_events: int = 1_000_000,
    needs: Needs = NO_NEEDS,
    accept_losses: bool = False,
    may_shrink: bool = False,
    key: str = "",
) -> EventStore:
    """Commit a store for ``data``, doing only the work that changes since the last one require.

    ``may_shrink`` says that the sources cannot have been cut off, as data frames cannot.
    """
    folder = Folder(root, "store")
    old = EventStore(snapshot) if (snapshot := folder.open()) else None
    shutil.rmtree(folder.scratch, ignore_errors=True)
    data = save_frames(data, folder.scratch)
    known = {record.path: record for record in old.manifest.sources} if old else {}
    files = list_sources(data, needs)
    publications = uses_publications(data, files)
    _check_capacity(files, known, folder, resources)
    try:
        with connect(folder.scratch, resources) as database:
            define_ids(database, data)

            def stage(file: SourceFile) -> SourceRecord:
                request = Request(data, file.table, needs, publications)
                return stage_file(database, folder, file, request, known.get(str(file.path)))

            in_python = sum(READERS[file.reader].parses_in_python for file in files)
            threads = Threads(min(resources.workers, _MOST_PARSERS) if in_python > len(files) / 2 else 1)
            records = threads.run(stage, files, "Reading files")
            refuse_unused_spelling(data, records)
            check_agreement(database, folder, records, repeats_count=rules_for(data).repeat_reason is None)
            if old and old.manifest.source == str(data.source) and not (accept_losses or may_shrink):
                check_shrinkage(old.manifest.sources, records)
            clock = _clock(data, records)
            if data.format == "case-control":
                manifest, parts = resolve_prepared(database, folder, clock, records)
                oddities = []
            else:
                previous = old if old and old.partitions else None
                manifest, parts = resolve(
                    database, folder, data, clock, records, previous, resources, partition_events, needs
                )
                if not accept_losses:
                    check_set_aside(data, manifest, folder)
                oddities = note_oddities(database, data, manifest, folder)
                oddities += [] if publications else note_publications(data, manifest)
    except duckdb.OutOfMemoryException as error:
        raise InputError(
            f'Ingest needs more memory or scratch disk. Raise memory = "..." in [run]. ({str(error).splitlines()[0]})'
        ) from None
    except duckdb.IOException as error:
        raise OSError(errno.EIO, str(error)) from None
    finally:
        shutil.rmtree(folder.scratch, ignore_errors=True)
        pa.default_memory_pool().release_unused()
    guesses = [f"{Path(record.path).name}: {note}" for record in records for note in record.notes]
    names = {name for record in records for name in (record.index, *record.parts.values())}
    parts += filter(None, map(folder.find, sorted(names)))
    notes = [*manifest.notes, *oddities, *guesses[:_MOST_FILE_NOTES]]
    manifest = replace(manifest, source=str(data.source), format=data.format, places=places_of(data, root), notes=notes)
    _log_work(old, manifest)
    return EventStore(folder.commit(key or digest(manifest.to_json()), manifest, parts))


def _check_capacity(
    files: list[SourceFile], known: dict[str, SourceRecord], folder: Folder, resources: Resources
) -> None:
    """Estimate a long run from the sizes of the files that have changed."""
    changed = [file for file in files if str(file.path) not in known or known[str(file.path)].stamp != stamp(file.path)]
    sizes = {file: int(_unpacked_size(file.path) * READERS[file.reader].kept_share) for file in changed}
    if sum(sizes.values()) >= _LONG_RUN_BYTES:
        unzipped = max((size for file, size in sizes.items() if file.path.suffix.lower() == ".zip"), default=0)
        abstracts = 0 if known else sum(size for file, size in sizes.items() if READERS[file.reader].abstracts)
        check_ingest(sum(sizes.values()), unzipped, abstracts, folder.root, resources)


def _unpacked_size(path: Path) -> int:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return sum(member.file_size for member in archive.infolist())
    return path.stat().st_size * (4 if path.suffix.lower() in PACKED_SUFFIXES else 1)


def _clock(data: Data, records: list[SourceRecord]) -> Clock:
    dated = any(record.dated for record in records)
    in_days = dated or any(record.in_days for record in records)
    return Clock(dated, "days" if in_days else data.time_unit, data.time_zone, data.time_origin)


def _log_work(old: EventStore | None, manifest: StoreManifest) -> None:
    had = old.snapshot.parts if old else {}
    read = [Path(record.path).name for record in manifest.sources if record.index not in had]
    new = [p for p in manifest.partitions if any(p.parts[table] not in had for table in ("nodes", "events"))]
    log.info(
        "ingest: read %s; reused %d files and %d of %d partitions",
        ", ".join(read) if 0 < len(read) <= 5 else f"{len(read)} files",
        len(manifest.sources) - len(read),
        len(manifest.partitions) - len(new),
        len(manifest.partitions),
    )
    for note in manifest.notes:
        log.info("ingest: %s", note)
