"""Write a vector folder: chunks in any order, and for each node the slot that holds its vector."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from remscale.features.vectors.mapped import Vectors, quantise
from remscale.pipeline.database import Database
from remscale.pipeline.folder import Folder, Part, digest
from remscale.pipeline.network import Network
from remscale.pipeline.partitions import write_table

CHUNK_NUMBERS = 2**24
SLOT = "file_index::BIGINT << 32 | file_row_number"
Chunk = dict[str, str]  # the names of its parts `index`, `codes` and `raw`, and the `dtype` of the last


def _write_array(folder: Folder, label: str, array: NDArray[Any]) -> Part:
    content = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data

    def write(path: Path) -> None:
        path.write_bytes(content)

    return folder.write(f"{label}-{xxhash.xxh3_128_hexdigest(content)}.bin", write)


def write_chunk(folder: Folder, keys: NDArray[np.int64], vectors: NDArray[Any]) -> Chunk:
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
    return {"index": index.name, "codes": codes.name, "raw": raw.name, "dtype": vectors.dtype.name}


def chunk_parts(folder: Folder, chunks: Sequence[Chunk]) -> list[Part] | None:
    """Find the chunks' parts, or None if one is lost."""
    parts = [folder.find(chunk[role]) for chunk in chunks for role in ("index", "codes", "raw")]
    return list(filter(None, parts)) if all(parts) else None


def index_sql(database: Database, folder: Folder, chunks: Sequence[Chunk]) -> str:
    """Select the ``key``, ``content`` and ``slot`` of each stored vector."""
    rows = database.parquet([folder.path(chunk["index"]) for chunk in chunks])
    return f"(SELECT key, content, {SLOT} AS slot FROM {rows})"


def find_slots(
    database: Database, folder: Folder, network: Network, chunks: Sequence[Chunk], node_key: str
) -> tuple[NDArray[np.int64], NDArray[np.int64], int | None]:
    """Give each node's slot and the hash of its vector, and a node that has two different vectors, if any has.

    ``node_key`` is an expression on ``NODES`` that gives the key of a node's vector.
    """
    firsts = np.cumsum([0, *(partition.n_nodes for partition in network.partitions)])
    nodes = f"SELECT file_index, file_row_number, {node_key} AS key FROM {database.parquet(network.paths('nodes'))}"
    sql = f"SELECT * EXCLUDE (key) FROM ({nodes}) JOIN {index_sql(database, folder, chunks)} USING (key)"
    slots, contents, conflict = np.full(network.n_nodes, -1), np.zeros(network.n_nodes, np.int64), None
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
    network: Network,
    chunks: Sequence[Chunk],
    found: tuple[NDArray[np.int64], NDArray[np.int64]],
    names: Sequence[str],
    notes: dict[str, Any],
    other_parts: Sequence[Part] = (),
) -> Vectors:
    """Commit the chunks with the slots and hashes that ``find_slots`` gave."""
    slots, contents = found
    state, digests = xxhash.xxh3_128(digest(names).encode()), []
    for own in np.split(contents, np.cumsum([partition.n_nodes for partition in network.partitions])[:-1]):
        state.update(own.data)
        digests.append(state.hexdigest())
    part = _write_array(folder, "slots", slots)
    content = {
        "names": list(names),
        "chunks": list(chunks),
        "slots": part.name,
        "digests": digests,
    }
    parts = [part, *(chunk_parts(folder, chunks) or ()), *other_parts]
    return Vectors(folder.commit(key or digest(digests), content | notes, parts))
