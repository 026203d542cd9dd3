"""Refuse, before it starts, work that would fill the disk."""

import shutil
from pathlib import Path

from rich.filesize import decimal

from remscale.data_specs.errors import InputError


def require_disk(work: str, n_bytes: float, folder: Path) -> None:
    """Raise ``InputError`` unless the disk of ``folder``, which need not exist yet, has ``n_bytes`` free."""
    free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
    if n_bytes > free:
        raise InputError(
            f"{work} needs about {decimal(int(n_bytes))} of disk at {folder}, and {decimal(free)} are free. "
            "Free some, or move the study file to a larger disk."
        )
