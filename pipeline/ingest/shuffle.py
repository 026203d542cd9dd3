"""Cut time into partitions, and deal a query's rows out to them through a scratch file."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from remscale.pipeline.runtime.database import Database

_BATCH_ROWS = 2**18


def choose_starts(
    kept: Sequence[float], times: NDArray[np.float64], counts: NDArray[np.int64], target: int
) -> list[float]:
    """Give the start of each partition, from about how many events fall at each of the ascending ``times``.

    The ``kept`` starts stand up to the first partition that has grown too large, since shards follow them.
    """
    partition = np.searchsorted(kept, times, side="right") - 1
    # One time is never split, so the busiest says nothing about whether a cut would help.
    overfull = np.flatnonzero(np.bincount(partition, counts, len(kept)) > 3 * target + counts.max(initial=0))
    starts = list(kept[: overfull[0] + 1] if overfull.size else kept)
    later = times >= starts[-1]
    before = (np.cumsum(counts[later]) - counts[later]) // target
    starts += times[later][1:][np.diff(before) > 0].tolist()
    # A refresh always redoes the last partition, so among many it is kept to the last time alone.
    return starts + times[-1:][times[-1:] > starts[-1]].tolist() if len(starts) > 1 else starts


class Shuffle:
    """A query's rows, by the partition of their ``time``. A row without one goes to the last."""

    def __init__(self, database: Database, name: str, sql: str, starts: Sequence[float]) -> None:
        self._path = str(database.scratch / f"{name}.arrows")
        self._pieces: dict[int, list[tuple[int, int]]] = defaultdict(list)  # offset and size
        self.n_rows: Counter[int] = Counter()  # by partition
        reader = database.batches(sql, _BATCH_ROWS)
        self._schema = reader.schema
        with pa.OSFile(self._path, "wb") as file:
            for batch in filter(len, reader):
                partition = np.searchsorted(starts, batch["time"].to_numpy(zero_copy_only=False), side="right") - 1
                if np.count_nonzero(np.diff(partition)) > 4 * len(starts):
                    order = np.argsort(partition.astype(np.min_scalar_type(len(starts))), kind="stable")
                    batch, partition = batch.take(order), partition[order]
                firsts = [0, *(np.flatnonzero(np.diff(partition)) + 1).tolist()]
                for first, stop in zip(firsts, [*firsts[1:], len(batch)], strict=True):
                    self._pieces[partition[first]].append((file.tell(), file.write(batch[first:stop].serialize())))
                    self.n_rows[partition[first]] += stop - first

    def rows(self, number: int) -> pa.Table:
        with pa.OSFile(self._path) as file:
            pieces = []
            for offset, size in self._pieces.get(number, ()):
                file.seek(offset)
                pieces.append(pa.ipc.read_record_batch(file.read_buffer(size), self._schema))
        return pa.Table.from_batches(pieces, self._schema)
