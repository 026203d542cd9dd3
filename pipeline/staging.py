"""Read each source file once, into immutable parts that are named by the file's content."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from remscale.data_specs.errors import InputError
from remscale.pipeline.database import Database
from remscale.pipeline.folder import Folder, digest
from remscale.pipeline.readers import events, patents, table, weekly_xml
from remscale.pipeline.readers.staged import Request
from remscale.pipeline.sources import SourceFile, content_hash, stamp

_READERS = {
    "events": events.read_events,
    "nodes": table.read_nodes,
    "attributes": table.read_attributes,
    "pairs": table.read_pairs,
    "changes": table.read_changes,
    "prepared": table.read_prepared,
    "patentsview-patents": patents.read_patentsview_patents,
    "patentsview-citations": patents.read_citations,
    "patentsview-abstracts": patents.read_patentsview_abstracts,
    "patentsview-ipc": patents.read_patentsview_ipc,
    "patentsview-cpc": patents.read_patentsview_cpc,
    "fastpat-patents": patents.read_fastpat_patents,
    "fastpat-citations": patents.read_fastpat_citations,
    "fastpat-ipc": patents.read_fastpat_ipc,
    "nber-patents": patents.read_nber_patents,
    "nber-citations": patents.read_citations,
    "weekly-xml": weekly_xml.read_weekly_xml,
}


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Put the file's name on whatever goes wrong with its content."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, pa.ArrowInvalid) as error:
        raise InputError(f"{path} is damaged or cut off ({error}). Download or copy it again.") from None
    except (
        duckdb.InvalidInputException,
        duckdb.ConversionException,
        duckdb.NotImplementedException,
    ) as error:
        cause = " ".join(line[:200] for line in str(error).split("Possible")[0].splitlines()[:4])
        raise InputError(f"{path} cannot be read. {cause} Correct it, or download it again.") from None
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise InputError(f"{path}: {error}. Correct `encoding` in [data].") from None
    except OSError as error:
        # Arrow reports a damaged compressed stream as an OSError with no number.
        if error.errno:
            raise
        raise InputError(f"{path} is damaged or cut off ({error}). Download or copy it again.") from None


def _recipe(file: SourceFile, request: Request) -> Any:
    """List the settings that decide what a reader makes of a file."""
    data = request.data
    if file.reader.endswith("-citations"):
        return request.categories
    if file.reader.endswith(("-ipc", "-cpc", "-xml", "fastpat-patents")):
        return (
            data.class_scheme,
            data.class_level,
            request.texts,
            file.reader == "weekly-xml" and request.categories,
            file.reader == "fastpat-patents" and data.date_format,
        )
    if file.reader == "patentsview-patents":
        return request.texts, data.date_format
    if "-" in file.reader:
        return request.texts
    paths: dict[str, Any] = dict.fromkeys(("source", "updates", "vectors", "pairs", "changes"))
    return replace(data, nodes=data.nodes is None, **paths), file.reader == "nodes" and request.texts


def stage(
    database: Database, folder: Folder, file: SourceFile, request: Request, known: dict[str, Any]
) -> dict[str, Any]:
    """Stage a file unless its content has been, and return its record for the manifest.

    ``known`` is the last record of this path. A record lists the file's ``parts`` and their ``rows`` by table.
    """
    before = stamp(file.path)
    content = content_hash(file.path, known)
    recipe = digest(content, file.reader, file.release, _recipe(file, request))

    def write_table(own: Database, sql: str, path: Path) -> dict[str, Any]:
        options = ("PARQUET_VERSION v2", "COMPRESSION lz4_raw", "DICTIONARY_SIZE_LIMIT 0")
        rows = own.write(f"SELECT {file.release}::BIGINT AS release, * FROM ({sql})", path, *options)
        if stamp(file.path) != before:
            raise InputError("it changed while it was being read. Run again once it is complete.")
        return {"rows": rows}

    def write_index(path: Path) -> dict[str, Any]:
        with (
            reading(file.path),
            database.sibling() as own,
            _READERS[file.reader](own, file.path, request) as staged,
        ):
            parts = {
                name: folder.write(f"{name}-{recipe}.parquet", partial(write_table, own, sql))
                for name, sql in staged.queries.items()
            }
        path.write_text(file.path.name)
        return {
            "parts": {name: part.name for name, part in parts.items()},
            "rows": {name: part.info["rows"] for name, part in parts.items()},
            "dated": staged.dated,
        }

    name = f"source-{recipe}.txt"
    if (index := folder.find(name)) and not all(map(folder.find, index.info["parts"].values())):
        folder.discard(index)
    info = folder.write(name, write_index).info
    return {
        "path": str(file.path),
        "reader": file.reader,
        "stamp": before,
        "hash": content,
        "index": name,
    } | info
