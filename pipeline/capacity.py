"""Before long work, say what it will take, and refuse what cannot fit.

The constants are rounded from the patent benchmark at 100M citations, and from the embedding benchmark.
"""

import logging
from pathlib import Path

from rich.filesize import decimal

from remscale.pipeline.resources import Resources
from remscale.pipeline.runtime.disk import require_disk
from remscale.pipeline.runtime.memory import Budget

log = logging.getLogger(__name__)

_DISK_PER_SOURCE_BYTE = 0.6  # staged rows, the shuffle and the store
_DISK_PER_CELL = 1.6  # one statistic of one member, in a shard
_DISK_PER_ELEMENT = 5  # half floats in the cache and in the study, and the int8 form
_NODE_BYTES = 100  # entry, exit, key, classes and two tallies
_WIDTH = 384  # of the default model's vectors
_ABSTRACT_BYTES = 650
_TEXTS_PER_CORE_SECOND, _TEXTS_PER_GPU_SECOND = 20, 10_000  # rounded down from `benchmarks.embedding`


def require_nodes(budget: Budget, n_nodes: int, width: int) -> None:
    """Claim the memory of the node arrays, and of mapped vectors of ``width`` elements."""
    budget.require(n_nodes * (_NODE_BYTES + width), f"{n_nodes:,} nodes{' with their vectors' if width else ''}")


def check_ingest(
    source_bytes: int, unzipped_bytes: int, abstract_bytes: int, folder: Path, resources: Resources
) -> None:
    """Estimate a whole run from the size of the files to be read, of the largest zip's content and of the texts."""
    disk = _DISK_PER_SOURCE_BYTE * source_bytes
    log.info(
        "Estimate: %s of disk up to the shards, and %s of memory at most.",
        decimal(int(1.5 * disk + unzipped_bytes)),
        decimal(resources.memory_bytes),
    )
    if n_texts := abstract_bytes // _ABSTRACT_BYTES:
        log.info(
            "Embedding all abstracts would add %s and about %s.",
            decimal(n_texts * _WIDTH * _DISK_PER_ELEMENT),
            _embedding_time(n_texts, resources),
        )
    require_disk("Ingest", max(disk, unzipped_bytes + disk / 3), folder)


def check_embedding(n_texts: int, n_nodes: int, folder: Path, resources: Resources) -> None:
    """Refuse to embed what the disk cannot hold, or what the next stage could not map."""
    require_nodes(Budget(resources), n_nodes, _WIDTH)
    require_disk("Embedding", n_texts * _WIDTH * _DISK_PER_ELEMENT, folder)
    if n_texts > 10_000:
        log.info(
            "embed: %d texts will take about %s. An interrupted run resumes.",
            n_texts,
            _embedding_time(n_texts, resources),
        )


def check_shards(n_cells: float, folder: Path) -> None:
    """Refuse to write ``n_cells`` statistics where the disk cannot hold those that are not written yet."""
    written = sum(path.stat().st_size for path in folder.glob("parts/*.parquet"))
    require_disk("Writing the shards", n_cells * _DISK_PER_CELL - written, folder)


def _embedding_time(n_texts: float, resources: Resources) -> str:
    hours, minutes = n_texts / _TEXTS_PER_CORE_SECOND / resources.workers / 3600, n_texts / _TEXTS_PER_GPU_SECOND / 60
    return f"{hours:.1f} h on these {resources.workers} cores, or roughly {minutes:.0f} min on a data-centre GPU"
