"""Run independent tasks, on this process's threads or on a Dask cluster."""

import logging
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol

from remscale.data_specs.errors import InputError
from remscale.pipeline.runtime.progress import progress

log = logging.getLogger(__name__)

WORKER_WAIT_SECONDS = 60  # a batch system may start workers some time after their scheduler
_POLL_SECONDS = 0.5


class Executor(Protocol):
    """Where tasks run. A task must be safe to repeat, since a cluster runs it again when its worker dies."""

    def count_workers(self) -> int:
        """Count the tasks that can run side by side."""

    def run[Item, Output](self, task: Callable[[Item], Output], items: Sequence[Item], label: str) -> list[Output]:
        """Return ``[task(item) for item in items]``, under a progress bar. A task's error is raised here."""


@dataclass(frozen=True, slots=True)
class Threads:
    """Starts tasks in the order of their items. With no workers, they run on the calling thread."""

    workers: int

    def count_workers(self) -> int:
        return max(1, self.workers)

    def run[Item, Output](self, task: Callable[[Item], Output], items: Sequence[Item], label: str) -> list[Output]:
        # One worker would gain nothing, and Ctrl-C reaches only the main thread.
        threads = self if self.workers > 1 else Threads(0)
        outputs = []
        with progress(label, len(items)) as advance:
            for output in threads.stream(task, items, ahead=len(items)):
                outputs.append(output)
                advance(1)
        return outputs

    def stream[Item, Output](
        self, task: Callable[[Item], Output], items: Iterable[Item], *, ahead: int = 0
    ) -> Iterator[Output]:
        """Yield ``task(item)`` in order. At most ``ahead`` outputs, by default two for each worker, are held."""
        if self.workers == 0 or (isinstance(items, Sequence) and len(items) == 1):
            yield from map(task, items)
            return
        # Leaving the pool waits for running tasks, so that none is still writing after a failure.
        with ThreadPoolExecutor(self.workers) as pool:
            pending: deque[Future[Output]] = deque()
            try:
                for item in items:
                    pending.append(pool.submit(task, item))
                    if len(pending) >= (ahead or 2 * self.workers):
                        yield pending.popleft().result()
                while pending:
                    yield pending.popleft().result()
            finally:
                for future in pending:
                    future.cancel()


@dataclass(frozen=True, slots=True)
class Cluster:
    """A dask.distributed scheduler. Tasks and items are serialised, so they carry paths and no large array."""

    address: str

    def count_workers(self) -> int:
        with self._connect() as client:
            return self._await_workers(client)

    def run[Item, Output](self, task: Callable[[Item], Output], items: Sequence[Item], label: str) -> list[Output]:
        with progress(label, len(items)) as advance, self._connect() as client:
            futures = client.map(task, items, pure=False)
            waiting, pause = futures, 0.01
            while waiting:
                pause = min(2 * pause, _POLL_SECONDS)
                time.sleep(pause)
                done = {future for future in waiting if future.done()}
                client.gather(list(done))  # raises a task's error
                waiting = [future for future in waiting if future not in done]
                advance(len(done))
                if waiting:
                    self._await_workers(client)
            return client.gather(futures)

    def _await_workers(self, client: Any) -> int:
        """Count the cluster's threads, once it has any."""
        deadline, lack = time.monotonic() + WORKER_WAIT_SECONDS, f"The Dask scheduler at {self.address} has no worker."
        if not client.nthreads():
            log.warning("%s Waiting up to %d s for one.", lack, WORKER_WAIT_SECONDS)
        while not (threads := sum(client.nthreads().values())):
            if time.monotonic() > deadline:
                raise InputError(f"{lack} Start one with `dask worker {self.address}`.")
            time.sleep(_POLL_SECONDS)
        return threads

    def _connect(self) -> Any:
        from distributed import Client

        try:
            return Client(self.address, timeout="10s", set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at {self.address}: check the address. ({error})") from None


def _after_fork() -> None:
    """Keep PyTorch to one thread. A fork copies none of OpenMP's threads, and it would wait for them for ever."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
