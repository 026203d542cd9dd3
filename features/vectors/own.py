"""Import a user's own vectors: an id with a column for each element, or with one column of lists."""

import logging
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from remscale.data_specs.errors import InputError
from remscale.data_specs.manifests import Fingerprint, VectorChunk, VectorManifest, VectorSource
from remscale.data_specs.settings.data import Data, Source
from remscale.data_specs.versions import READER_VERSIONS
from remscale.features.vectors.mapped import Vectors
from remscale.features.vectors.store import (
    CHUNK_NUMBERS,
    chunk_parts,
    commit_vectors,
    find_slots,
    write_chunk,
)
from remscale.pipeline.readers.errors import reading
from remscale.pipeline.readers.findings import Findings
from remscale.pipeline.readers.ids import define_ids
from remscale.pipeline.readers.parsing.cells import Cells
from remscale.pipeline.readers.parsing.columns import read_id, read_ids, spellings
from remscale.pipeline.readers.parsing.headers import Wanted
from remscale.pipeline.readers.parsing.loading import PARQUET_SUFFIXES, open_cells
from remscale.pipeline.readers.parsing.values import read_number
from remscale.pipeline.readers.staged import Request
from remscale.pipeline.resources import Resources
from remscale.pipeline.runtime.database import Database, connect
from remscale.pipeline.runtime.executor import Threads
from remscale.pipeline.runtime.memory import Budget
from remscale.pipeline.sources.fingerprints import fingerprint, refuse_shrinkage
from remscale.pipeline.sources.frames import save_frames
from remscale.pipeline.sources.listing import expand
from remscale.pipeline.storage.event_store import EventStore
from remscale.pipeline.storage.folder import Folder, Part, digest

log = logging.getLogger(__name__)

_IMPORT_BYTES = 56 * CHUNK_NUMBERS  # a chunk in double precision, as read, stacked, transposed and quantised


def own_vectors(
    source: Source,
    store: EventStore,
    root: Path,
    resources: Resources,
    *,
    data: Data | None = None,
    accept_losses: bool = False,
    may_shrink: bool = False,
    key: str = "",
) -> Vectors:
    """Commit the vectors in ``source``, reading only files that have changed. ``data`` says how they are spelt."""
    folder = Folder(root, "vectors")
    old = folder.open()
    known = {record.path: record for record in Vectors(old).manifest.sources} if old else {}
    request = Request((data or Data(source=None)).without_sources(), "vectors")
    recipe = READER_VERSIONS["vectors"], request.data.is_patents, request.data.ignore_case, request.spelling
    paths = expand(Path(save_frames(replace(request.data, vectors=source), folder.scratch).vectors), "vectors")
    with connect(folder.scratch, resources, share=0.4) as database:
        define_ids(database, request.data)

        def import_file(path: Path) -> tuple[Fingerprint, Part]:
            found = fingerprint(path, known.get(str(path)))
            name = f"source-{digest(found.hash, recipe)}.txt"
            if (index := folder.find(name)) and chunk_parts(folder, _chunks_of(index)) is None:
                folder.discard(index)

            def write(target: Path) -> dict[str, Any]:
                with reading(path), database.sibling() as own:
                    target.write_text(path.name)
                    return _import(own, folder, path, request)

            return found, folder.write(name, write)

        threads = Threads(Budget(resources).take_workers(_IMPORT_BYTES))
        imported = threads.run(import_file, paths, "Reading vectors")
        records = [VectorSource(**asdict(found), rows=index.info["rows"]) for found, index in imported]
        indexes = [index for _, index in imported]
        names = indexes[0].info["names"]
        for path, index in zip(paths, indexes, strict=True):
            if index.info["names"] != names:
                raise InputError(f"{path} and {paths[0]} have different vector columns. Make them alike.")
        if not (accept_losses or may_shrink):
            for record in records:
                refuse_shrinkage(record.path, known.get(record.path, record).rows, record.rows)
        chunks = [chunk for index in indexes for chunk in _chunks_of(index)]
        node_key = "id_key(id)" if store.manifest.two_mode else "key"
        slots, contents, conflict = find_slots(database, folder, store, chunks, node_key)
    place = paths[0] if len(paths) == 1 else source
    if conflict is not None:
        raise InputError(f"{place}: id {store.nodes('id')[conflict].as_py()!r} has two different vectors. Keep one.")
    matched, listed = int((slots >= 0).sum()), sum(record.rows for record in records)
    if not matched or (2 * matched < min(listed, store.n_nodes) and not accept_losses):
        found = f"only {matched:,} of its {listed:,} ids are those of nodes" if matched else "no id is that of a node"
        raise InputError(f"{place}: {found}. Check that the two tables spell their ids alike.")
    reused = sum(bool(old and index.name in old.parts) for index in indexes)
    log.info("embed: read %d vector files and reused %d", len(paths) - reused, reused)
    manifest = VectorManifest(names=names, chunks=chunks, sources=records)
    return commit_vectors(folder, key, store, manifest, slots, contents, indexes)


def _chunks_of(index: Part) -> list[VectorChunk]:
    return [VectorChunk(**chunk) for chunk in index.info["chunks"]]


def _import(database: Database, folder: Folder, path: Path, request: Request) -> dict[str, Any]:
    chunks, names, row = [], None, 0
    for batch in _batches(database, path, request):
        found, vectors = _matrix(batch)
        if found != (names := names or found):
            raise InputError(f"the vectors after row {row} differ in length from those before. Make them alike.")
        keep = np.ones(len(vectors), bool)
        if vectors.dtype.kind == "f":
            keep = np.isfinite(vectors).all(axis=1)
            partial = np.flatnonzero(~keep)[~np.isnan(vectors[~keep]).all(axis=1)]
            if partial.size:
                raise InputError(
                    f"the vector of id {batch[0][partial[0]].as_py()!r} has empty or infinite elements. "
                    "Fill them in, or leave them all empty."
                )
        keys = _keys(database, request, batch[0], row)
        if keep.any():
            chunks.append(write_chunk(folder, keys[keep], vectors if keep.all() else vectors[keep]))
        row += len(batch)
    if not chunks:
        raise InputError("it holds no vector.")
    return {"chunks": list(map(asdict, chunks)), "names": names, "rows": row}


def _keys(database: Database, request: Request, ids: pa.Array, first_row: int) -> NDArray[np.int64]:
    """Give the key of each id, by the rule of every other table."""
    plain = ids.dictionary_decode() if pa.types.is_dictionary(ids.type) else ids
    database.register("ids", pa.table({"line": pa.arange(first_row + 1, first_row + len(ids) + 1), "c0": plain}))
    cells = Cells(database, request, "SELECT *, true AS kept FROM ids", ["id"], Findings())
    keys = database.table(f"SELECT id_key({read_id(cells, 'c0')}) AS key FROM cells ORDER BY line")["key"].to_numpy()
    cells.close()
    return keys


def _batches(database: Database, path: Path, request: Request) -> Iterator[pa.RecordBatch]:
    """Give batches with the id first and then numbers."""
    wanted = Wanted([spellings(request, "id")], request.place)
    if path.suffix.lower() in PARQUET_SUFFIXES:
        # A matrix of gigabytes does not need to pass through SQL.
        with pq.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
            names = [name for name in file.schema_arrow.names if not name.startswith("__index")]
            own = next((name for name in names if wanted.is_header([name])), None)
            if own is None:
                raise wanted.explain([names])
            if len(set(names)) < len(names):
                raise InputError("two columns have one name. Rename one.")
            order = [own, *(name for name in names if name != own)]
            rows = CHUNK_NUMBERS // max(len(names), 384)
            yield from (batch.select(order) for batch in file.iter_batches(rows, columns=order, use_threads=False))
        return
    with database.sibling() as other, open_cells(other, path, request, wanted.columns) as cells:
        own = cells.require(*wanted.columns[0])
        names = [name for column, name in cells.names.items() if column != own]
        numbers = [read_number(cells, column) for column in cells.names if column != own]
        sql = f"SELECT {', '.join([*read_ids(cells, 'id'), *numbers])} FROM cells ORDER BY line"
        for batch in other.batches(sql, CHUNK_NUMBERS // len(cells.names) // 2):
            yield batch.rename_columns(["", *names])


def _matrix(batch: pa.RecordBatch) -> tuple[list[str], NDArray[Any]]:
    """Give the elements' names, and the vectors in the dtype that they came in."""
    from remscale.features.vectors.kernels import fill_transposed

    names, columns = batch.schema.names[1:], batch.columns[1:]
    listed = len(columns) == 1 and hasattr(columns[0].type, "value_type")
    kinds = [columns[0].type.value_type] if listed else [column.type for column in columns]
    wrong = [
        n for n, kind in zip(names, kinds, strict=True) if not (pa.types.is_integer(kind) or pa.types.is_floating(kind))
    ]
    if wrong or not names:
        raise InputError(f"beside the id it must hold numbers and nothing else. Remove the columns {wrong[:5]}.")
    if listed:
        lengths = pc.unique(pc.list_value_length(columns[0]).drop_null()).to_pylist()
        if len(lengths) != 1 or not lengths[0]:
            raise InputError(f"its vectors have the lengths {sorted(lengths)[:5]}. Make them alike.")
        vectors = columns[0].flatten().to_numpy(zero_copy_only=False).reshape(-1, lengths[0])
        if columns[0].null_count:
            given, vectors = (
                vectors,
                np.full((len(batch), lengths[0]), np.nan, np.result_type(vectors, np.float16)),
            )
            vectors[columns[0].is_valid().to_numpy(zero_copy_only=False)] = given
        return [str(k + 1) for k in range(lengths[0])], vectors
    stacked = np.array([column.to_numpy(zero_copy_only=False) for column in columns])
    vectors = np.empty(stacked.shape[::-1], stacked.dtype)
    bits = f"u{stacked.itemsize}"
    fill_transposed(stacked.view(bits), vectors.view(bits))
    return names, vectors
