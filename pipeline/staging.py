"""Read each source file once, into immutable parts that are named by the file's content."""

import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from remscale.data_specs.errors import InputError
from remscale.data_specs.versions import READER_VERSIONS
from remscale.pipeline.database import Database
from remscale.pipeline.folder import Folder, digest
from remscale.pipeline.readers import case_control, events, patents, table, weekly_xml
from remscale.pipeline.readers.staged import Request, Staged
from remscale.pipeline.sources import SourceFile, content_hash, stamp

_READERS: dict[str, Callable[..., Any]] = {
    "events": events.read_events,
    "nodes": table.read_nodes,
    "attributes": table.read_attributes,
    "pairs": table.read_pairs,
    "changes": table.read_changes,
    "prepared": case_control.read_prepared,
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
_UNPARSED = (duckdb.InvalidInputException, duckdb.ConversionException, duckdb.NotImplementedException)


class _Miscounted(Exception):
    """A quick attempt did not find a row on each line."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Put the file's name on whatever goes wrong with its content."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, pa.ArrowInvalid) as error:
        raise InputError(f"{path} is damaged or cut off ({error}). Download or copy it again.") from None
    except _UNPARSED as error:
        cause = " ".join(line[:200] for line in str(error).split("Possible")[0].splitlines()[:4])
        raise InputError(f"{path} cannot be read. {cause} Correct it, or download it again.") from None
    except UnicodeError as error:
        raise InputError(f'{path}: {error}. Set encoding = "..." in [data].') from None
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
    if "-" not in file.reader:
        return data.without_sources(), data.nodes is None, file.reader == "nodes" and request.texts
    classes = data.class_scheme, data.class_level
    if file.reader == "weekly-xml":
        return classes, request.texts, request.categories
    own = {key: value for key, value in request.spelling.stated().items() if key not in ("columns", "categorical")}
    if file.reader.endswith("-citations"):
        return own, request.categories
    return own, request.texts, classes if file.reader.endswith(("-ipc", "-cpc", "fastpat-patents")) else None


def stage(
    database: Database, folder: Folder, file: SourceFile, request: Request, known: dict[str, Any]
) -> dict[str, Any]:
    """Stage a file unless its content has been, and return its record for the manifest.

    ``known`` is the last record of this path. A record lists the file's ``parts`` and their ``rows`` by table.
    """
    before = stamp(file.path)
    content = content_hash(file.path, known)
    recipe = digest(content, file.reader, READER_VERSIONS[file.reader], file.release, _recipe(file, request))

    def write_table(own: Database, staged: Staged, name: str, path: Path) -> dict[str, Any]:
        options = ("PARQUET_VERSION v2", "COMPRESSION lz4_raw", "DICTIONARY_SIZE_LIMIT 0")
        rows = own.write(f"SELECT {file.release}::BIGINT AS release, * FROM ({staged.queries[name]})", path, *options)
        if stamp(file.path) != before:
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
            closing(_READERS[file.reader](own, file.path, request)) as attempts,
        ):
            while (staged := next(attempts)).n_rows:
                try:
                    return write_tables(own, staged)
                except (_Miscounted, *_UNPARSED):
                    continue
            return write_tables(own, staged)

    name = f"source-{recipe}.txt"
    if (index := folder.find(name)) and not all(map(folder.find, index.info["parts"].values())):
        folder.discard(index)
    info = folder.write(name, write_index).info
    return {
        "path": str(file.path),
        "reader": file.reader,
        "table": file.table,
        "stamp": before,
        "hash": content,
        "index": name,
    } | info
