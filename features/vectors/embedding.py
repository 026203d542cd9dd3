"""Embed the nodes' texts, through a cache of (model, text) that studies share and that is never cleaned."""

import logging
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from remscale.data_specs.errors import InputError
from remscale.data_specs.manifests import VectorChunk, VectorManifest
from remscale.data_specs.settings.study import Embedding
from remscale.features.vectors.language_model import LanguageModel, cache_of, pin, saved_width
from remscale.features.vectors.mapped import PENDING, Vectors
from remscale.features.vectors.store import (
    CHUNK_NUMBERS,
    SLOT,
    chunk_parts,
    commit_vectors,
    find_slots,
    index_sql,
    write_chunk,
)
from remscale.pipeline.capacity import check_embedding
from remscale.pipeline.resources import Resources
from remscale.pipeline.runtime.database import Database, connect
from remscale.pipeline.runtime.executor import Cluster, Executor, Threads
from remscale.pipeline.storage.event_store import EventStore
from remscale.pipeline.storage.folder import Folder, Part, digest

log = logging.getLogger(__name__)

_encoders: dict[LanguageModel, Any] = {}  # a cluster's worker keeps its model between tasks
_lock = threading.Lock()


def encode(model: LanguageModel, texts: Sequence[str]) -> NDArray[np.float16]:
    """Embed texts on the least busy device."""
    from remscale.features.vectors.encoder import TextEncoders

    with _lock:
        encoders = _encoders.setdefault(model, TextEncoders(model))
    with encoders.least_busy() as encoder:
        return encoder.encode(texts)


def embed_like(vectors: Vectors, settings: Embedding, text: str) -> NDArray[np.float16]:
    """Embed one more text, with the model that made ``vectors``."""
    return encode(pin(settings, vectors.manifest.language_model), [text])[0, : vectors.width]


def are_cached(settings: Embedding, text_keys: pa.ChunkedArray) -> NDArray[np.bool_]:
    """Tell which texts some study has embedded with this model."""
    cache = cache_of(pin(settings, {}), settings.cache)
    keys = [pq.read_table(cache.path(part.name), columns=["key"])["key"].to_numpy() for part in _parts_of(cache)]
    return pc.is_in(text_keys, pa.array(np.concatenate([np.empty(0, np.int64), *keys]))).to_numpy()


def embed_texts(
    settings: Embedding,
    store: EventStore,
    root: Path,
    resources: Resources,
    *,
    nodes: NDArray[np.bool_] | None = None,
    key: str = "",
) -> Vectors:
    """Commit a vector for each of ``nodes`` that has a text, embedding only what no study has embedded before.

    By default that is all nodes. The texts of the others are marked as pending.
    """
    text_keys = store.nodes("text_key")
    wanted = pa.table({"key": (text_keys if nodes is None else text_keys.filter(nodes)).drop_null()})
    folder = Folder(root, "vectors")
    before = Vectors(old).manifest if (old := folder.open()) else VectorManifest(names=[], chunks=[])
    model = pin(settings, before.language_model)
    cache, width = cache_of(model, settings.cache), saved_width(model)
    identity = cache.root.name if width is None else digest(cache.root.name, width)
    earlier = before.chunks if before.model == identity else []
    chunks: list[VectorChunk] = [chunk for chunk in earlier if chunk_parts(folder, [chunk])]
    shutil.rmtree(folder.scratch, ignore_errors=True)

    with connect(folder.scratch, resources, share=0.4) as database:
        _create_wanted(database, folder, wanted, chunks)
        chunks += _copy_from_cache(database, cache, folder, width)
        tasks = _write_tasks(database, store, folder.scratch)
        n_new = database.value("SELECT count(*) FROM wanted")
    if tasks:
        check_embedding(n_new, store.n_nodes, folder.root, resources)
        with _embedding_executor(resources) as executor:
            executor.run(partial(_embed_chunk, model, cache), tasks, f"Embedding {n_new:,} texts")
        _encoders.clear()
    with connect(folder.scratch, resources, share=0.4) as database:
        if tasks:
            _create_wanted(database, folder, wanted, chunks)
            chunks += _copy_from_cache(database, cache, folder, width)
            if database.value("SELECT count(*) FROM wanted"):
                raise InputError(
                    f"The workers' vectors are not in {settings.cache}. Set [embedding] cache to a shared folder."
                )
        if not chunks:
            raise InputError(
                "A term needs vectors, but no node has a text. Add a column `text` to the nodes (for PatentsView, "
                "the table g_patent_abstract), give [data] vectors, or remove the term."
            )
        slots, contents, _ = find_slots(database, folder, store, chunks, "text_key")
    shutil.rmtree(folder.scratch, ignore_errors=True)
    pending = text_keys.is_valid().to_numpy() & (slots < 0)
    slots[pending] = PENDING
    log.info("embed: embedded %d new texts; %d nodes have a vector", n_new, (slots >= 0).sum())
    codes, index = folder.find(chunks[0].codes), folder.find(chunks[0].index)
    assert codes and index
    names = [str(k + 1) for k in range(codes.size // index.info["rows"])]
    manifest = VectorManifest(
        names=names, chunks=chunks, pending=int(pending.sum()), model=identity, language_model=asdict(model)
    )
    return commit_vectors(folder, key, store, manifest, slots, contents)


@contextmanager
def _embedding_executor(resources: Resources) -> Iterator[Executor]:
    """Give each core its own batches, or each GPU three threads so that tokenising overlaps its work.

    Apple's GPU gets one, since PyTorch cannot drive it from several.
    """
    if resources.scheduler:
        yield Cluster(resources.scheduler)
        return
    import torch

    from remscale.features.vectors.encoder import list_devices

    devices, before = list_devices(), torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield Threads({"cpu": resources.workers, "mps": 1}.get(devices[0], 3 * len(devices)))
    finally:
        torch.set_num_threads(before)


def _create_wanted(database: Database, folder: Folder, keys: pa.Table, chunks: list[VectorChunk]) -> None:
    """Create ``wanted``, those of the texts' ``keys`` that are not in ``chunks``."""
    database.register("of_nodes", keys)
    stored = f"ANTI JOIN {index_sql(database, folder, chunks)} USING (key)" if chunks else ""
    database.run(f"CREATE TABLE wanted AS SELECT DISTINCT key FROM of_nodes {stored}")


def _copy_from_cache(database: Database, cache: Folder, folder: Folder, width: int | None) -> list[VectorChunk]:
    """Copy into ``folder`` what the cache has of ``wanted``, cut to ``width``, and take that out of ``wanted``."""
    parts = _parts_of(cache)
    if not parts or not database.value("SELECT count(*) FROM wanted"):
        return []
    files = database.parquet([cache.path(part.name) for part in parts])
    cached = f"(SELECT key, {SLOT} AS slot FROM {files})"
    found = database.table(
        f"SELECT min(slot) AS slot FROM {cached} SEMI JOIN wanted USING (key) GROUP BY key ORDER BY 1"
    )
    slots = found["slot"].to_numpy()
    chunks: list[VectorChunk] = []
    pending: list[pa.Table] = []
    groups = np.split(slots, np.flatnonzero(np.diff(slots >> 32)) + 1) if slots.size else []
    for position, group in enumerate(groups):
        part = parts[group[0] >> 32]
        if cache.is_intact(part):
            table = pq.ParquetFile(cache.path(part.name)).read().take(group & 0xFFFFFFFF)
            pending.append(table if width is None else table.set_column(1, "vector", _cut(table["vector"], width)))
        else:
            cache.discard(part)
        if pending and (position == len(groups) - 1 or sum(table.nbytes for table in pending) > 2 * CHUNK_NUMBERS):
            table, pending = pa.concat_tables(pending).combine_chunks(), []
            vectors = np.frombuffer(table["vector"].chunk(0).buffers()[1], np.float16).reshape(table.num_rows, -1)
            chunks.append(write_chunk(folder, table["key"].to_numpy(), vectors))
    if chunks:
        database.run(f"DELETE FROM wanted WHERE key IN (SELECT key FROM {index_sql(database, folder, chunks)})")
    return chunks


def _parts_of(cache: Folder) -> list[Part]:
    return list(filter(None, (cache.find(path.name) for path in sorted(cache.root.glob("parts/*.parquet")))))


def _cut(vectors: pa.ChunkedArray, width: int) -> pa.ChunkedArray:
    return pc.binary_slice(vectors, 0, width * np.float16().nbytes)


def _write_tasks(database: Database, store: EventStore, scratch: Path) -> list[Path]:
    """Write each wanted text once, in files of texts of like length."""
    wanted = database.table("SELECT key FROM wanted ORDER BY key")["key"].to_numpy()
    if not wanted.size:
        return []
    size = int(np.clip(wanted.size // 64, 128, 8192))
    sources = store.manifest.sources
    texts = database.parquet([store.snapshot.path(s.parts["texts"]) for s in sources if "texts" in s.parts])
    taken = np.zeros(wanted.size, bool)
    paths: list[Path] = []
    for batch in database.batches(f"SELECT text_key AS key, text FROM {texts} WHERE text_key IN (FROM wanted)", 2**16):
        positions, rows = np.unique(np.searchsorted(wanted, batch["key"].to_numpy()), return_index=True)
        new = batch.take(rows[~taken[positions]])
        taken[positions] = True
        new = new.take(pc.sort_indices(pc.binary_length(new["text"]), sort_keys=[("", "descending")]))
        for first in range(0, new.num_rows, size):
            paths.append(scratch / f"texts-{len(paths)}.parquet")
            pq.write_table(pa.table(new.slice(first, size)), paths[-1], compression="lz4", use_dictionary=False)
    return paths


def _embed_chunk(model: LanguageModel, cache: Folder, task: Path) -> None:
    table = pq.ParquetFile(task).read()

    def write(path: Path) -> None:
        vectors = np.ascontiguousarray(encode(model, table["text"].to_pylist()))
        column = pa.FixedSizeBinaryArray.from_buffers(
            pa.binary(vectors[0].nbytes), len(vectors), [None, pa.py_buffer(vectors)]
        )
        pq.write_table(
            pa.table({"key": table["key"], "vector": column}), path, compression="none", use_dictionary=False
        )

    cache.write(f"embedded-{digest(table['key'].to_pylist())}.parquet", write)
