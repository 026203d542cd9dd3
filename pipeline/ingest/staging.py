"""Read each source file once, into immutable parts that are named by the file's content."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, cast

from remscale.data_specs.errors import InputError
from remscale.data_specs.manifests import SourceRecord
from remscale.pipeline.readers.errors import UNPARSED, reading
from remscale.pipeline.readers.register import READERS
from remscale.pipeline.readers.staged import Request, Staged
from remscale.pipeline.runtime.database import Database
from remscale.pipeline.sources.fingerprints import fingerprint, stamp
from remscale.pipeline.sources.listing import SourceFile
from remscale.pipeline.storage.folder import Folder, digest


class _Miscounted(Exception):
    """A quick attempt did not find a row on each line."""


def stage_file(
    database: Database, folder: Folder, file: SourceFile, request: Request, known: SourceRecord | None
) -> SourceRecord:
    """Stage a file unless its content has been, and return its record. ``known`` is the last record of this path."""
    reader, found = READERS[file.reader], fingerprint(file.path, known)
    recipe = digest(found.hash, reader.name, reader.version, file.release, reader.settings(request))

    def write_table(own: Database, staged: Staged, name: str, path: Path) -> dict[str, Any]:
        options = ("PARQUET_VERSION v2", "COMPRESSION lz4_raw", "DICTIONARY_SIZE_LIMIT 0")
        rows = own.write(f"SELECT {file.release}::BIGINT AS release, * FROM ({staged.queries[name]})", path, *options)
        if stamp(file.path) != found.stamp:
            raise InputError("it changed while it was being read. Run again once it is complete.")
        if staged.n_rows and rows != staged.n_rows.result():
            raise _Miscounted
        return {"rows": own.value(f"SELECT count(text_key) FROM {own.parquet([path])}") if name == "texts" else rows}

    def write_tables(own: Database, staged: Staged) -> dict[str, Any]:
        parts = {
            name: folder.write(
                f"{name}-{digest(recipe, staged.attempt)}.parquet", partial(write_table, own, staged, name)
            )
            for name in staged.queries
        }
        return staged.findings.record() | {
            "parts": {name: part.name for name, part in parts.items()},
            "rows": {name: part.info["rows"] for name, part in parts.items()},
        }

    def write_index(path: Path) -> dict[str, Any]:
        path.write_text(file.path.name)
        with (
            reading(file.path),
            database.sibling() as own,
            closing(cast(Generator[Staged, None, None], reader.read(own, file.path, request))) as attempts,
        ):
            while (staged := next(attempts)).n_rows:
                try:
                    return write_tables(own, staged)
                except (_Miscounted, *UNPARSED):
                    continue
            return write_tables(own, staged)

    name = f"source-{recipe}.txt"
    if (index := folder.find(name)) and not all(map(folder.find, index.info["parts"].values())):
        folder.discard(index)
    info = folder.write(name, write_index).info
    return SourceRecord(**asdict(found), reader=reader.name, table=file.table, index=name, **info)
