"""Write a vector folder: chunks in any order, and for each node the slot that holds its vector."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from remscale.data_specs.manifests import VectorChunk, VectorManifest
from remscale.features.vectors.mapped import Vectors, quantise
from remscale.pipeline.runtime.database import Database
from remscale.pipeline.storage.event_store import EventStore
from remscale.pipeline.storage.folder import Folder, Part, digest
from remscale.pipeline.storage.tables import write_table

CHUNK_NUMBERS = 2**24  # in a chunk: 64 MB as float32
SLOT = "file_index::BIGINT << 32 | file_row_number"


def _write_array(folder: Folder, label: str, array: NDArray[Any]) -> Part:
    content = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data

    def write(path: Path) -> None:
        path.write_bytes(content)

    return folder.write(f"{label}-{xxhash.xxh3_128_hexdigest(content)}.bin", write)


def write_chunk(folder: Folder, keys: NDArray[np.int64], vectors: NDArray[Any]) -> VectorChunk:
    """Store vectors under their keys, each with a hash that tells a refresh whether it has changed."""
    from remscale.features.vectors.kernels import fill_hashes

    vectors = np.ascontiguousarray(vectors)
    row_bytes = vectors.view(np.uint8)
    padded = np.pad(row_bytes, ((0, 0), (0, -row_bytes.shape[1] % 8))) if row_bytes.shape[1] % 8 else row_bytes
    hashes = np.empty(len(keys), np.uint64)
    fill_hashes(padded.view(np.uint64), hashes)
    index = write_table(folder, "index", pa.table({"key": keys, "content": hashes.view(np.int64)}))
    codes = _write_array(folder, "codes", quantise(vectors))
    raw = codes if vectors.dtype == np.int8 else _write_array(folder, "raw", vectors)
    return VectorChunk(index.name, codes.name, raw.name, vectors.dtype.name)


def chunk_parts(folder: Folder, chunks: Sequence[VectorChunk]) -> list[Part] | None:
    """Find the chunks' parts, or None if one is lost."""
    parts = [folder.find(name) for chunk in chunks for name in (chunk.index, chunk.codes, chunk.raw)]
    return list(filter(None, parts)) if all(parts) else None


def index_sql(database: Database, folder: Folder, chunks: Sequence[VectorChunk]) -> str:
    """Select the ``key``, ``content`` and ``slot`` of each stored vector."""
    rows = database.parquet([folder.path(chunk.index) for chunk in chunks])
    return f"(SELECT key, content, {SLOT} AS slot FROM {rows})"


def find_slots(
    database: Database, folder: Folder, store: EventStore, chunks: Sequence[VectorChunk], node_key: str
) -> tuple[NDArray[np.int64], NDArray[np.int64], int | None]:
    """Give each node's slot and the hash of its vector, and a node that has two different vectors, if any has.

    ``node_key`` is an expression on ``NODES`` that gives the key of a node's vector.
    """
    firsts = np.cumsum([0, *(partition.n_nodes for partition in store.partitions)])
    nodes = f"SELECT file_index, file_row_number, {node_key} AS key FROM {database.parquet(store.paths('nodes'))}"
    sql = f"SELECT * EXCLUDE (key) FROM ({nodes}) JOIN {index_sql(database, folder, chunks)} USING (key)"
    slots, contents, conflict = np.full(store.n_nodes, -1), np.zeros(store.n_nodes, np.int64), None
    for batch in database.batches(sql, 2**18):
        partition, row, content, slot = (column.to_numpy() for column in batch.columns)
        node = firsts[partition] + row
        differs = (slots[node] >= 0) & (contents[node] != content)
        slots[node], contents[node] = slot, content
        differs |= contents[node] != content
        conflict = int(node[differs][0]) if differs.any() else conflict
    return slots, contents, conflict


def commit_vectors(
    folder: Folder,
    key: str,
    store: EventStore,
    manifest: VectorManifest,
    slots: NDArray[np.int64],
    contents: NDArray[np.int64],
    other_parts: Sequence[Part] = (),
) -> Vectors:
    """Complete ``manifest`` with the slots and hashes that ``find_slots`` gave, and commit it."""
    state, digests = xxhash.xxh3_128(digest(manifest.names).encode()), []
    for own in np.split(contents, np.cumsum([partition.n_nodes for partition in store.partitions])[:-1]):
        state.update(own.data)
        digests.append(state.hexdigest())
    part = _write_array(folder, "slots", slots)
    parts = [part, *(chunk_parts(folder, manifest.chunks) or ()), *other_parts]
    return Vectors(folder.commit(key or digest(digests), replace(manifest, slots=part.name, digests=digests), parts))
