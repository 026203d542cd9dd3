"""The PyTorch dataset over a folder of shards. DREAM's own training iterates it too."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset, get_worker_info

from remscale.data_specs.errors import InputError
from remscale.data_specs.formula import TIME
from remscale.features.arrays import Ints
from remscale.model.archive import Arrays
from remscale.model.data.cache import ShardCache
from remscale.model.data.clusters import Clusters, Split
from remscale.model.data.devices import TorchDevice, reverse_axes
from remscale.model.data.encoding import Encoding, KnotPositions, NaturalValues
from remscale.model.design.table import Design
from remscale.model.passes import spread_groups
from remscale.pipeline.resources import Resources
from remscale.pipeline.runtime.executor import Threads
from remscale.pipeline.runtime.memory import Budget
from remscale.pipeline.storage.shards import Shards

Batch = dict[str, Tensor]

_ROWS = 1  # the purpose of the draws that deal a buffer's events to its batches
_BUFFER_BYTES = 2**28


class ShardDataset(IterableDataset[Batch]):
    """Shuffled batches of sampled risk sets, for ``DataLoader(dataset, batch_size=None)`` or a plain loop.

    A batch holds ``values`` (events, members, columns), in natural units with NaN for missing; ``offset``
    (events, members), which is -inf for padding; and ``event``, ``time`` and ``cluster``. The case is first.

    Row groups are read into a buffer a few at a time, one from each stretch of the period, so every batch mixes
    early and late events. Each event comes exactly once an epoch, over all workers and ranks, and every rank gets
    the same number of batches.

    Parameters
    ----------
    shards
        A folder of shards. A ``ShardCache`` in its place settles the six options from ``columns`` to ``device``.
    columns
        Statistics or columns; all by default.
    design
        A network's ``design``. Batches then hold positions on its knots, for ``network.loss(batch)``.
    nodes
        Add ``sender`` and ``receiver`` (events, members): node numbers, or -1 where prepared rows have none.
    split, validation_share
        Keep only ``"train"`` or ``"validation"``. Whole clusters are held out, whatever the seed.
    memory
        Keep row groups between epochs within so much, as in ``"4GB"``. By default each epoch reads the files.
    device
        Make the batches on this GPU, and keep row groups there while they fit. Use no loader workers then.
    buffer_groups
        Row groups shuffled together. By default, as many as fit in 256 MB, from 4 to 32.
    rank, world_size
        By default, those of ``torch.distributed`` if it is initialised.
    threads
        Threads that read ahead.
    """

    def __init__(
        self,
        shards: Shards | ShardCache | Path | str,
        *,
        columns: Sequence[str] = (),
        design: Design | None = None,
        nodes: bool = False,
        split: Literal["train", "validation"] | None = None,
        validation_share: float = 0.1,
        memory: str | None = None,
        device: str = "cpu",
        batch_size: int = 8192,
        seed: int = 0,
        buffer_groups: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        threads: int = 1,
    ) -> None:
        self._position = torch.zeros(2, dtype=torch.int64)  # the epoch, and the batches of it to leave out
        if isinstance(shards, ShardCache):
            self.cache = shards
        else:
            shards = shards if isinstance(shards, Shards) else Shards.open(shards)
            self.cache = ShardCache(
                shards,
                _choose_encoding(shards, columns, design),
                Budget(Resources.of(memory, None) if memory else Resources(memory_bytes=0)),
                device=None if device == "cpu" else TorchDevice(device),
                nodes=nodes,
                split=_choose_split(split, validation_share),
            )
            self._position.share_memory_()  # so that a loader's persistent workers see it change
        self.columns = list(self.cache.encoding.inputs)
        distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        if rank is None:
            rank = torch.distributed.get_rank() if distributed else 0
        self.rank, self.world_size = rank, world_size or (torch.distributed.get_world_size() if distributed else 1)
        if batch_size < 1 or not 0 <= self.rank < self.world_size:
            raise InputError("batch_size must be at least 1, and rank from 0 to world_size - 1.")
        if (n_events := sum(self.cache.sizes)) < self.world_size:
            raise InputError(f"The dataset has {n_events} events for {self.world_size} ranks. Check its split.")
        self.buffer_groups = buffer_groups or min(32, max(4, _BUFFER_BYTES // self.cache.group_bytes))
        self.batch_size, self.seed, self.threads = batch_size, seed, threads

    @property
    def shards(self) -> Shards:
        return self.cache.shards

    def set_epoch(self, epoch: int, skip: int = 0) -> None:
        """Choose the order of the next iteration. To resume, leave out this rank's first ``skip`` batches."""
        self._position.copy_(torch.tensor([epoch, skip]))

    def by_name(self, batch: Batch) -> Batch:
        """Give a batch's columns and its time by name, as a fitted network takes them."""
        return dict(zip(self.columns, batch["values"].unbind(-1), strict=True)) | {TIME: batch["time"][:, None]}

    def __len__(self) -> int:
        """Count this rank's batches in the present epoch."""
        return len(self._deal()[2])

    def __iter__(self) -> Iterator[Batch]:
        buffers, counts, mine = self._deal()
        if worker := get_worker_info():
            mine = _share_of(mine, worker.id, worker.num_workers)
        firsts, epoch, device = np.cumsum([0, *counts]).tolist(), int(self._position[0]), self.cache.device
        needed = [b for b in range(len(buffers)) if max(firsts[b], mine.start) < min(firsts[b + 1], mine.stop)]

        def load(buffer: int) -> tuple[int, Arrays, list[Ints]]:
            arrays = self.cache.join(buffers[buffer], Threads(self.threads))
            rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(_ROWS, epoch, buffer)))
            # Shuffling small labels is cheaper than shuffling rows, and leaves each batch in memory order.
            size, count = arrays["offset"].shape[-1], counts[buffer]
            labels = np.tile(np.arange(count, dtype=np.min_scalar_type(count)), size // count + 1)[:size]
            rng.shuffle(labels)
            events, ends = device.put(labels.argsort(kind="stable")), np.cumsum([0, *np.bincount(labels)]).tolist()
            return buffer, arrays, [events[first:stop] for first, stop in pairwise(ends)]

        for buffer, arrays, batches in Threads(1).stream(load, needed):
            for number, events in enumerate(batches, firsts[buffer]):
                if number in mine:
                    batch = {name: reverse_axes(torch.as_tensor(device.take(x, events))) for name, x in arrays.items()}
                    # The likelihood turns positions back, so they stay views.
                    yield batch if "positions" in batch else {name: x.contiguous() for name, x in batch.items()}

    def _deal(self) -> tuple[list[list[int]], list[int], range]:
        """List each buffer's row groups, count its batches, and number the batches that this rank has still to do."""
        epoch, skip = self._position.tolist()
        buffers = spread_groups(len(self.cache.sizes), self.buffer_groups, self.seed, epoch)
        sizes = np.array([sum(self.cache.sizes[number] for number in groups) for groups in buffers])
        counts = _count_batches(sizes, self.batch_size, self.world_size)
        # Each rank takes a run of batches, so that it reads few buffers besides its own.
        return buffers, counts, _share_of(range(sum(counts)), self.rank, self.world_size)[skip:]


def _share_of(batches: range, number: int, count: int) -> range:
    return batches[len(batches) * number // count : len(batches) * (number + 1) // count]


def _count_batches(sizes: Ints, batch_size: int, world_size: int) -> list[int]:
    """Cut each buffer into equal batches, so that none is a noisy remainder, and their total divides among the ranks.

    >>> _count_batches(np.array([100, 95]), batch_size=30, world_size=3)
    [5, 4]
    """
    counts = -(-sizes // batch_size)
    lacking = int(-counts.sum() % world_size)
    if counts.sum() + lacking <= sizes.sum():
        for _ in range(lacking):
            counts[np.argmax(sizes / np.maximum(counts, 1))] += 1
        return counts.tolist()
    # With about one event to a batch, there are too few events for more batches.
    for _ in range(world_size - lacking):
        if counts.max() == 1:
            raise InputError(f"{sizes.sum()} events cannot be dealt evenly to {world_size} ranks. Use fewer ranks.")
        counts[counts.argmax()] -= 1
    return counts.tolist()


def _choose_encoding(shards: Shards, columns: Sequence[str], design: Design | None) -> Encoding:
    if design is None:
        chosen = [column for name in columns for column in shards.columns_of(name)]
        return NaturalValues([column.name for column in chosen or shards.columns])
    if columns:
        raise InputError("Give the dataset `columns` or a `design`, which has its own, and not both.")
    for axis in (axis for effect in design.effects for axis in effect.axes if axis.name != TIME):
        codes = {level: float(code) for code, level in enumerate(shards.columns_of(axis.name)[0].levels or ())}
        if (axis.levels is None) == bool(codes) or any(
            codes.get(x) != k for x, k in zip(axis.levels or (), axis.knots, strict=False)
        ):
            raise InputError(
                f"These shards number the levels of {axis.name!r} differently from the network's. Fit again."
            )
    return KnotPositions(design, Clusters())


def _choose_split(split: str | None, share: float) -> Split | None:
    if split not in (None, "train", "validation") or not 0 < share < 1:
        raise InputError('split must be "train" or "validation", and validation_share between 0 and 1.')
    return None if split is None else Split(split == "validation", share)
