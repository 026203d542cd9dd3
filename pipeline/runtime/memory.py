"""The memory budget of one piece of work. All that is large is claimed from it, so the claims add up to the setting."""

from rich.filesize import decimal

from remscale.data_specs.errors import InputError
from remscale.pipeline.resources import Resources

# Python with DuckDB, Arrow, pandas and Numba loaded: the peak of a study of 1,000 events is 0.3 to 0.6 GB.
_LIBRARY_BYTES = 5 * 10**8


class Budget:
    """What is left of the memory setting. Claim first what the work cannot do without, and caches last.

    The libraries are claimed at the start. Under a very low setting they count for half of it, and the process
    passes the setting by the rest of their size.

    >>> budget = Budget(Resources(memory_bytes=6 * 10**9, workers=8))
    >>> budget.require(4 * 10**9, "The nodes")
    >>> budget.take_workers(task_bytes=4 * 10**8), budget.take(10**9), budget.free_bytes
    (3, 300000000, 0)
    """

    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self.free_bytes = resources.memory_bytes - min(_LIBRARY_BYTES, resources.memory_bytes // 2)

    def require(self, n_bytes: float, what: str, alternative: str = "") -> None:
        """Claim ``n_bytes``, or refuse the work. The message says that ``what`` would need them."""
        if n_bytes > self.free_bytes:
            setting = self.resources.memory_bytes
            raise InputError(
                f"{what} would need about {decimal(int(n_bytes))} of memory, and {decimal(self.free_bytes)} is left "
                f'of the setting of {decimal(setting)}. Raise memory = "..." in [run]'
                + (f", or {alternative}." if alternative else ".")
            )
        self.take(n_bytes)

    def take(self, n_bytes: float) -> int:
        """Claim ``n_bytes``, or as many as are left, and say how many that was."""
        taken = min(int(n_bytes), self.free_bytes)
        self.free_bytes -= taken
        return taken

    def take_workers(self, task_bytes: int, *, share: float = 1.0) -> int:
        """Claim room for as many tasks as there are workers and as fit in a ``share`` of what is left; at least one."""
        workers = max(1, min(self.resources.workers, int(share * self.free_bytes) // task_bytes))
        self.take(workers * task_bytes)
        return workers
