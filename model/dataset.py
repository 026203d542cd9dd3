"""The PyTorch dataset over a folder of shards."""

from collections.abc import Callable, Iterator, Sequence
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import IterableDataset, get_worker_info

from remscale.data_specs.errors import InputError
from remscale.model.passes import member_offsets, spread_groups
from remscale.pipeline.execution import in_threads
from remscale.pipeline.shards import Shards

Arrays = dict[str, NDArray[Any]]

_ROWS = 1
_BUFFER_BYTES = 2**28


def _share_of(batches: range, number: int, count: int) -> range:
    return batches[len(batches) * number // count : len(batches) * (number + 1) // count]


class ShardDataset(IterableDataset[dict[str, torch.Tensor]]):
    """Shuffled batches of sampled risk sets, for ``DataLoader(dataset, batch_size=None)``.

    A batch holds ``values`` (events, members, columns), in natural units with NaN for missing; ``offset``
    (events, members), which is -inf for padding; and ``event``, ``time`` and ``cluster``. The case is first.

    Row groups are read into a buffer a few at a time, one from each stretch of the period, so every batch
    mixes early and late events. Each event comes exactly once an epoch, over all workers and ranks. Nothing
    is repeated to even out the ranks: with ``DistributedDataParallel``, use its ``join``.

    Parameters
    ----------
    columns
        Statistics or columns; all by default.
    buffer_groups
        Row groups shuffled together. By default, as many as fit in 256 MB, from 4 to 32.
    rank, world_size
        By default, those of ``torch.distributed`` if it is initialised.
    threads
        Threads that read ahead.
    read
        Replaces the reader: from a group's number to arrays with events along their last axis.
    """

    def __init__(
        self,
        shards: Shards | Path | str,
        *,
        columns: Sequence[str] = (),
        batch_size: int = 8192,
        seed: int = 0,
        buffer_groups: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        threads: int = 1,
        read: Callable[[int], Arrays] | None = None,
    ) -> None:
        self.shards = shards if isinstance(shards, Shards) else Shards.open(shards)
        chosen = [column for name in columns for column in self.shards.columns_of(name)]
        self.columns = [column.name for column in chosen or self.shards.columns]
        distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        self.rank = rank if rank is not None else torch.distributed.get_rank() if distributed else 0
        self.world_size = world_size or (torch.distributed.get_world_size() if distributed else 1)
        if batch_size < 1 or not 0 <= self.rank < self.world_size:
            raise InputError("batch_size must be at least 1, and rank from 0 to world_size - 1.")
        largest = max((group.n_events for group in self.shards.groups), default=1)
        group_bytes = largest * self.shards.members * (len(self.columns) + 1) * 4
        self.buffer_groups = buffer_groups or min(32, max(4, _BUFFER_BYTES // group_bytes))
        self.batch_size, self.seed, self.threads, self._read = batch_size, seed, threads, read
        self._epoch = torch.zeros((), dtype=torch.int64)
        if read is None:
            self._epoch.share_memory_()  # so that a loader's persistent workers see it change

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next iteration."""
        self._epoch.fill_(epoch)

    def __len__(self) -> int:
        """Count this rank's batches in the present epoch."""
        total = sum(map(self.count_batches, self.buffers(int(self._epoch))))
        return len(_share_of(range(total), self.rank, self.world_size))

    def __getstate__(self) -> dict[str, Any]:
        # A worker that is spawned opens the folder itself.
        snapshot = self.shards.snapshot
        return self.__dict__ | {"shards": (snapshot.folder.root, snapshot.key)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        root, key = state["shards"]
        self.__dict__ = state | {"shards": Shards.open(root)}
        if self.shards.snapshot.key != key:
            raise InputError(f"{root} was refreshed after this dataset was made. Make the dataset again.")

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        worker = get_worker_info()
        number, count = (worker.id, worker.num_workers) if worker else (0, 1)
        for batch in self.batches(int(self._epoch), ranks=(self.rank, self.world_size), workers=(number, count)):
            yield {name: torch.from_numpy(array.T.copy()) for name, array in batch.items()}

    def buffers(self, epoch: int) -> list[list[int]]:
        """List the row groups of each buffer."""
        return spread_groups(len(self.shards.groups), self.buffer_groups, self.seed, epoch)

    def count_batches(self, groups: Sequence[int]) -> int:
        """Count the batches of a buffer. They are equal in size, so that none is a noisy remainder."""
        return ceil(sum(self.shards.groups[number].n_events for number in groups) / self.batch_size)

    def load(self, groups: Sequence[int]) -> Arrays:
        """Read one buffer, unshuffled."""
        parts = list(in_threads(self._read or self._read_values, groups, self.threads))
        if len({len(part["offset"]) for part in parts}) > 1:
            for part in parts:
                if not len(part["offset"]):
                    part["offset"] = np.zeros((self.shards.members, part["offset"].shape[-1]))
        return {name: np.concatenate([part[name] for part in parts], axis=-1) for name in parts[0]}

    def batches(
        self, epoch: int, *, skip: int = 0, ranks: tuple[int, int] = (0, 1), workers: tuple[int, int] = (0, 1)
    ) -> Iterator[Arrays]:
        """Yield NumPy batches with events along the last axis, leaving out the first ``skip``."""
        buffers = self.buffers(epoch)
        counts = [self.count_batches(groups) for groups in buffers]
        # Each rank, then each worker, takes a run of batches, so that it reads few buffers besides its own.
        mine = range(skip, sum(counts))
        for number, count in (ranks, workers):
            mine = _share_of(mine, number, count)
        firsts = np.cumsum([0, *counts]).tolist()
        needed = [b for b in range(len(buffers)) if max(firsts[b], mine.start) < min(firsts[b + 1], mine.stop)]

        def prepare(buffer: int) -> tuple[int, Arrays, list[NDArray[np.int64]]]:
            arrays = self.load(buffers[buffer])
            rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(_ROWS, epoch, buffer)))
            # Shuffling small labels is cheaper than shuffling rows, and leaves each batch in memory order.
            size, count = arrays["offset"].shape[-1], counts[buffer]
            labels = np.tile(np.arange(count, dtype=np.min_scalar_type(count)), size // count + 1)[:size]
            rng.shuffle(labels)
            return buffer, arrays, np.array_split(labels.argsort(kind="stable"), count)

        for buffer, arrays, rows in in_threads(prepare, needed, 1):
            for number, chosen in enumerate(rows, firsts[buffer]):
                if number in mine:
                    yield {name: array.take(chosen, axis=-1, mode="clip") for name, array in arrays.items()}

    def _read_values(self, number: int) -> Arrays:
        fields = ["event", "time", "cluster"]
        group = self.shards.groups[number]
        arrays = self.shards.read(group, [*fields, "n_members", "offset", *self.columns])
        offset = member_offsets(arrays, self.shards.members)
        return {
            **{name: arrays[name] for name in fields},
            "values": np.array([arrays[name] for name in self.columns], np.float32),
            "offset": np.zeros((self.shards.members, group.n_events), np.float32)
            if offset is None
            else offset.astype(np.float32),
        }
