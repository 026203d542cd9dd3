"""The lock that lets only one process write to a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from remscale.data_specs.errors import Busy


@contextmanager
def sole_writer(folder: Path, activity: str) -> Iterator[None]:
    """Hold the lock of ``folder``, or raise ``Busy`` at once. ``activity`` is what its holder does, as "writing"."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock", blocking=False)
    try:
        held = lock.acquire()
    except Timeout:
        raise Busy(f"Another remscale process is {activity} to {folder}. Run again when it has finished.") from None
    with held:
        yield
