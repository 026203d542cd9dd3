"""How much of the machine, or of a cluster, a run may use."""

import os
import re
from dataclasses import dataclass, field

from remscale.data_specs.errors import InputError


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

    @classmethod
    def of(cls, memory: str | None, workers: int | None, scheduler: str | None = None) -> "Resources":
        """Take the settings as users spell them, with the default for each None.

        >>> Resources.of("1.5 GiB", 4).memory_bytes
        1610612736
        """
        memory_bytes = _memory_bytes() if memory is None else _parse_size(memory)
        if memory_bytes < 5e8:
            raise InputError(f'memory = {memory!r}: give a size of at least 500MB with its unit, such as "6GB".')
        return cls(memory_bytes=memory_bytes, workers=workers or _cores(), scheduler=scheduler)


def _parse_size(text: str) -> int:
    """Give the bytes of a size, or 0. A training host takes ``--memory`` too, and has no library that parses one."""
    size = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([MGT])(I?)B?\s*", text.upper())
    if not size:
        return 0
    number, prefix, binary = size.groups()
    return int(float(number) * (1024 if binary else 1000) ** {"M": 2, "G": 3, "T": 4}[prefix])
