"""Leases, which keep a reader's parts from being cleaned up.

A lease is a shared lock on the copy of a manifest, and the operating system releases it if the reader dies. It comes
from the standard library: filelock has no shared lock on a read-only file, and a host that only trains may lack it.
"""

import fcntl
import weakref
from contextlib import suppress
from pathlib import Path


def lease(copy: Path, holder: object) -> None:
    """Mark a manifest's ``copy`` as in use for as long as ``holder`` lives."""
    with suppress(FileNotFoundError):
        file = copy.open("rb")
        weakref.finalize(holder, file.close)
        fcntl.flock(file, fcntl.LOCK_SH)


def is_leased(copy: Path) -> bool:
    with copy.open("r+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
