"""The one cache of row groups, behind the dataset's batches and behind every pass over all events."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.model.archive import Arrays
from remscale.model.data.clusters import Split
from remscale.model.data.devices import Host
from remscale.model.data.encoding import Encoding
from remscale.model.passes import read_inputs, take_readers
from remscale.pipeline.runtime.executor import Threads
from remscale.pipeline.runtime.memory import Budget
from remscale.pipeline.storage.shards import RowGroup, Shards

_NODE_FIELDS = ("sender", "receiver")


class ShardCache:
    """Reads and encodes row groups. It keeps them on the device while they fit there, then within ``budget``.

    The rest are read again at each use, with the same result. Threads may share the cache.
    With ``nodes``, groups also have ``sender`` and ``receiver``, of shape (members, events).
    """

    def __init__(
        self,
        shards: Shards,
        encoding: Encoding,
        budget: Budget,
        *,
        device: Host | None = None,
        nodes: bool = False,
        split: Split | None = None,
    ) -> None:
        self.shards, self.encoding, self.device = shards, encoding, device or Host()
        self._nodes, self._split = nodes, split
        self.readers = take_readers(shards, len(encoding.inputs) + encoding.member_bytes // 8, budget)
        self.group_bytes = shards.largest_group * shards.members * encoding.member_bytes
        self.sizes = (
            list(self.readers.stream(self._count, shards.groups)) if split else [g.n_events for g in shards.groups]
        )
        self._host_room, self._device_room = budget.take(budget.free_bytes), self.device.room_bytes
        self._on_host: dict[int, Arrays] = {}
        self._on_device: dict[int, Arrays] = {}
        self._lock = threading.Lock()

    def read(self, number: int) -> Arrays:
        """Give one row group, on the device. Its arrays must not be changed."""
        if number in self._on_device:
            return self._on_device[number]
        arrays = self._on_host.get(number) or self._encode(self.shards.groups[number])
        placed = {name: self.device.put(array) for name, array in arrays.items()}
        size = sum(array.nbytes for array in arrays.values())
        with self._lock:
            if number not in self._on_host and size <= self._device_room:
                self._on_device[number] = placed
                self._device_room -= size
            elif number not in self._on_host and size <= self._host_room:
                self._on_host[number] = arrays
                self._host_room -= size
        return placed

    def join(self, numbers: Sequence[int], readers: Threads) -> Arrays:
        """Give several row groups as one, on the device."""
        held = all(number in self._on_device or number in self._on_host for number in numbers)
        groups = [dict(group) for group in (Threads(0) if held else readers).stream(self.read, numbers)]
        if any(len(group["offset"]) for group in groups):
            for group in groups:
                if not len(group["offset"]):
                    group["offset"] = self.device.put(np.zeros((self.shards.members, group["offset"].shape[-1])))
        return {name: self.device.join([group[name] for group in groups]) for name in groups[0]}

    def _count(self, group: RowGroup) -> int:
        assert self._split
        return int(self._split.holds(self.shards.read(group, ["cluster"])["cluster"]).sum())

    def _encode(self, group: RowGroup) -> Arrays:
        nodes = _NODE_FIELDS if self._nodes else ()
        fields = [*self.encoding.fields, "n_members", "offset", *nodes, *(["cluster"] if self._split else [])]
        arrays = read_inputs(self.shards, group, self.encoding.inputs, fields)
        if self._split:
            kept = self._split.holds(arrays["cluster"])
            arrays = {name: array[..., kept] if len(array) else array for name, array in arrays.items()}
        encoded = self.encoding.encode(arrays, self.shards.members)
        for end in nodes:
            encoded[end] = np.broadcast_to(arrays[end], arrays["receiver"].shape).astype(np.int64, order="C")
        return encoded

    def __getstate__(self) -> dict[str, Any]:
        # A loader's worker that is spawned opens the folder itself, and starts with nothing held.
        snapshot = self.shards.snapshot
        return self.__dict__ | {
            "shards": (snapshot.folder.root, snapshot.key),
            "_on_host": {},
            "_on_device": {},
            "_lock": None,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        root, key = state["shards"]
        self.__dict__ = state | {"shards": Shards.open(root), "_lock": threading.Lock()}
        if self.shards.snapshot.key != key:
            raise InputError(f"{root} was refreshed after this dataset was made. Make the dataset again.")
