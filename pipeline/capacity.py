"""Before long work, say what it will take, and refuse what cannot fit.

The constants are rough figures from the patent benchmark.
"""

import logging
import shutil
import zipfile
from pathlib import Path

from remscale.data_specs.errors import InputError
from remscale.data_specs.study import Settings
from remscale.pipeline.folder import Folder
from remscale.pipeline.resources import Resources
from remscale.pipeline.sources import PACKED_SUFFIXES, list_sources, stamp

log = logging.getLogger(__name__)

_LONG_BYTES = 10**8
_DISK_PER_SOURCE_BYTE = 0.6  # staged rows, the shuffle and the store
_DISK_PER_CELL = 1.6  # one statistic of one member, in a shard
_NODE_BYTES, _BASE_BYTES = 100, 4 * 10**8
_WIDTH = 384  # of the default model
_DISK_PER_ELEMENT = 5  # half floats in the cache and in the study, and the int8 form
_ABSTRACT_BYTES = 650
_TEXTS_PER_SECOND = {"core": 20, "GPU": 10_000}


def _unpacked_size(path: Path) -> int:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return sum(member.file_size for member in archive.infolist())
    return path.stat().st_size * (4 if path.suffix.lower() in PACKED_SUFFIXES else 1)


def _require_disk(work: str, n_bytes: float, folder: Folder) -> None:
    free = shutil.disk_usage(next(path for path in (folder.root, *folder.root.parents) if path.exists())).free
    if n_bytes > free:
        raise InputError(
            f"{work} needs about {n_bytes / 1e9:.1f} GB of disk at {folder.root}, and {free / 1e9:.1f} GB are free. "
            "Free some, or move the study file to a larger disk."
        )


def _require_memory(n_nodes: int, width: int, resources: Resources) -> None:
    needed = _BASE_BYTES + n_nodes * (_NODE_BYTES + width)
    if needed > resources.memory_bytes:
        raise InputError(
            f"{n_nodes:,} nodes{' with their vectors' if width else ''} need about {needed / 1e9:.1f} GB of memory, "
            f'and the setting is {resources.memory_bytes / 1e9:.1f} GB. Raise memory = "..." in [run].'
        )


def _embedding_time(n_texts: float, resources: Resources) -> str:
    hours = {device: n_texts / rate / 3600 for device, rate in _TEXTS_PER_SECOND.items()}
    on_cpu = f"{hours['core'] / resources.workers:.1f} h on these {resources.workers} cores"
    return f"{on_cpu}, or roughly {60 * hours['GPU']:.0f} min on a data-centre GPU"


def check_ingest(settings: Settings, folder: Folder, resources: Resources) -> None:
    """Estimate the whole run from the sizes of the files that have changed."""
    old = folder.open()
    known = {source["path"]: source["stamp"] for source in old.content["sources"]} if old else {}
    files = [file for file in list_sources(settings.data) if known.get(str(file.path)) != stamp(file.path)]
    # Only the front pages of a week's XML are kept.
    sizes = {file: _unpacked_size(file.path) // (20 if file.reader == "weekly-xml" else 1) for file in files}
    if sum(sizes.values()) < _LONG_BYTES:
        return
    unzipped = max((size for file, size in sizes.items() if file.path.suffix.lower() == ".zip"), default=0)
    disk = _DISK_PER_SOURCE_BYTE * sum(sizes.values())
    texts = sum(size for file, size in sizes.items() if file.reader.endswith("abstracts")) / _ABSTRACT_BYTES
    log.info(
        "Estimate: %.1f GB of disk up to the shards, and %.1f GB of memory at most.",
        (1.5 * disk + unzipped) / 1e9,
        resources.memory_bytes / 1e9,
    )
    if texts and not old:
        log.info(
            "Embedding all abstracts would add %.1f GB and about %s.",
            texts * _WIDTH * _DISK_PER_ELEMENT / 1e9,
            _embedding_time(texts, resources),
        )
    _require_disk("Ingest", max(disk, unzipped + disk / 3), folder)


def check_embedding(n_texts: int, n_nodes: int, folder: Folder, resources: Resources) -> None:
    _require_memory(n_nodes, _WIDTH, resources)
    _require_disk("Embedding", n_texts * _WIDTH * _DISK_PER_ELEMENT, folder)
    if n_texts > 10_000:
        log.info(
            "embed: %d texts will take about %s. An interrupted run resumes.",
            n_texts,
            _embedding_time(n_texts, resources),
        )


def check_features(n_nodes: int, width: int, n_cells: float, folder: Folder, resources: Resources) -> None:
    _require_memory(n_nodes, width, resources)
    written = sum(path.stat().st_size for path in folder.root.glob("parts/*.parquet"))
    _require_disk("Writing the shards", n_cells * _DISK_PER_CELL - written, folder)
