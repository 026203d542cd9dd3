"""How much of the machine, or of a cluster, a run may use."""

import os
from dataclasses import dataclass, field


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _memory_bytes() -> int:
    return min(6 * 10**9, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 3 // 4)


@dataclass(frozen=True, kw_only=True)
class Resources:
    """Nothing here changes a result."""

    memory_bytes: int = field(default_factory=_memory_bytes)  # the whole process, mapped files included
    workers: int = field(default_factory=_cores)  # local threads
    scheduler: str | None = None  # address of a dask.distributed scheduler whose workers share our folders
