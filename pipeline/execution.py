"""Run independent tasks: on Dask, locally or on a cluster, or as a stream on this process's threads."""

import logging
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from remscale.data_specs.errors import InputError
from remscale.pipeline.progress import progress
from remscale.pipeline.resources import Resources

log = logging.getLogger(__name__)

WORKER_WAIT_SECONDS = 60  # a batch system may start workers some time after their scheduler
_POLL_SECONDS = 0.5

Item = TypeVar("Item")
Result = TypeVar("Result")


def _after_fork() -> None:
    """Keep PyTorch to one thread. A fork copies none of OpenMP's threads, and it would wait for them for ever."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def run_tasks(task: Callable[[Item], Result], items: Sequence[Item], resources: Resources, label: str) -> list[Result]:
    """Return ``[task(item) for item in items]``.

    A task must be safe to repeat, since a cluster runs it again when its worker dies. For a cluster, ``task``
    and the items are serialised, so they carry paths and settings and no large array.
    """
    with progress(label, len(items)) as advance:
        if resources.scheduler and items:
            with _client(resources.scheduler) as client:
                futures = client.map(task, items, pure=False)
                waiting, pause = futures, 0.01
                while waiting:
                    time.sleep(pause := min(2 * pause, _POLL_SECONDS))
                    done = {future for future in waiting if future.done()}
                    client.gather(list(done))  # raises a task's error
                    waiting = [future for future in waiting if future not in done]
                    advance(len(done))
                    if waiting:
                        _await_workers(client, resources.scheduler)
                return client.gather(futures)

        def step(position: int) -> Result:
            result = task(items[position])
            advance(1)
            return result

        if min(resources.workers, len(items)) <= 1:
            return [step(position) for position in range(len(items))]

        from dask.threaded import get

        graph = {("task", position): (step, position) for position in range(len(items))}
        # Leaving the pool waits for running tasks, so that none is still writing after a failure.
        with ThreadPoolExecutor(resources.workers) as pool:
            return list(get(graph, list(graph), pool=pool))


def in_threads(task: Callable[[Item], Result], items: Iterable[Item], workers: int) -> Iterator[Result]:
    """Yield ``task(item)`` in order, working a few items ahead. With no workers, work on this thread."""
    if workers == 0 or (isinstance(items, Sequence) and len(items) == 1):
        yield from map(task, items)
        return
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[Result]] = deque()
        try:
            for item in items:
                pending.append(pool.submit(task, item))
                if len(pending) >= 2 * workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


def count_workers(resources: Resources) -> int:
    """Count the tasks that can run side by side."""
    if not resources.scheduler:
        return resources.workers
    with _client(resources.scheduler) as client:
        return _await_workers(client, resources.scheduler)


def _await_workers(client: Any, address: str) -> int:
    """Count the cluster's threads, once it has any."""
    deadline = time.monotonic() + WORKER_WAIT_SECONDS
    if not client.nthreads():
        log.warning("The Dask scheduler at %s has no worker. Waiting up to %d s for one.", address, WORKER_WAIT_SECONDS)
    while not (threads := sum(client.nthreads().values())):
        if time.monotonic() > deadline:
            raise InputError(f"The Dask scheduler at {address} has no worker. Start one with `dask worker {address}`.")
        time.sleep(_POLL_SECONDS)
    return threads


@contextmanager
def _client(address: str) -> Iterator[Any]:
    from distributed import Client

    try:
        client = Client(address, timeout="10s", set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: check the address. ({error})") from None
    with client:
        yield client
