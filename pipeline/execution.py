"""Run independent tasks on Dask: on local threads, or on the workers of a cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from remscale.data_specs.errors import InputError
from remscale.pipeline.progress import progress
from remscale.pipeline.resources import Resources

Item = TypeVar("Item")
Result = TypeVar("Result")


def run_tasks(task: Callable[[Item], Result], items: Sequence[Item], resources: Resources, label: str) -> list[Result]:
    """Return ``[task(item) for item in items]``.

    A task must be safe to repeat, since a cluster runs it again when its worker dies. For a cluster, ``task``
    and the items are serialised, so they carry paths and settings and no large array.
    """
    with progress(label, len(items)) as advance:
        if resources.scheduler and items:
            from distributed import as_completed

            with _client(resources.scheduler) as client:
                futures = client.map(task, items, pure=False)
                for future in as_completed(futures, loop=client.loop):
                    future.result()
                    advance(1)
                return client.gather(futures)

        def step(position: int) -> Result:
            result = task(items[position])
            advance(1)
            return result

        if min(resources.workers, len(items)) <= 1:
            return [step(position) for position in range(len(items))]

        from concurrent.futures import ThreadPoolExecutor

        from dask.threaded import get

        graph = {("task", position): (step, position) for position in range(len(items))}
        # Leaving the pool waits for running tasks, so that none is still writing after a failure.
        with ThreadPoolExecutor(resources.workers) as pool:
            return list(get(graph, list(graph), pool=pool))


def count_workers(resources: Resources) -> int:
    """Count the tasks that can run side by side."""
    if not resources.scheduler:
        return resources.workers
    with _client(resources.scheduler) as client:
        return max(1, sum(client.nthreads().values()))


@contextmanager
def _client(address: str) -> Iterator[Any]:
    from distributed import Client

    try:
        client = Client(address, timeout="10s", set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: check the address. ({error})") from None
    with client:
        yield client
