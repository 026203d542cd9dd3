"""The shard format: sampled risk sets in Parquet, in natural units and in time order."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from remscale.data_specs.clock import Clock
from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.formula import parse_call
from remscale.data_specs.manifests import Column, ShardManifest
from remscale.data_specs.schemas import OWN_TIME, SHARD
from remscale.pipeline.storage.folder import Folder, Part, Snapshot

# For each event, the nodes on one side of all its members, which are of one size, one member after another.
LISTS = ("senders", "receivers")
GROUP_EVENTS = 65_536  # in a row group; part of the format, since readers count on it


@dataclass(frozen=True, slots=True)
class SampledSets:
    """Sampled risk sets. Per-member arrays have shape (members, events), and member 0 is the case.

    Members from ``n_members`` on are padding, and repeat the case. A missing value is NaN.
    """

    event: NDArray[np.int64]
    time: NDArray[np.float64]
    cluster: NDArray[np.int64]
    risk_set_size: NDArray[np.int64]
    n_members: NDArray[np.int16]
    sender: NDArray[np.int32]  # node numbers; one row only where all members share the sender
    receiver: NDArray[np.int32]
    offset: NDArray[Any] | None  # None: zero
    values: dict[str, NDArray[Any]]  # by column name, of any numeric dtype
    lists: dict[str, pa.Array] = field(default_factory=dict)  # of hyperevents, by one of LISTS


def _narrow(values: NDArray[Any]) -> NDArray[Any]:
    """Cast to four bytes if that loses nothing."""
    if values.dtype.itemsize <= 4:
        return values
    with np.errstate(invalid="ignore", over="ignore"):
        for dtype in (np.int32, np.float32):
            narrow = values.astype(dtype)
            if np.array_equal(narrow, values) or np.array_equal(narrow, values, equal_nan=True):
                return narrow
    return values


def check_names(columns: Iterable[Column]) -> None:
    """Refuse a term that has the name of a column that shards or exports have anyway."""
    for column in columns:
        if column.name in (*SHARD.names, "sender", "receiver", "offset", "case"):
            raise InputError(
                f"A term cannot be named {column.name!r}, as every sampled row has a column so named. Rename it."
            )


def write_shard(path: Path, block: SampledSets) -> dict[str, Any]:
    """Write one shard, and return the ``info`` of its part."""
    columns = {name: pa.array(getattr(block, name), SHARD.field(name).type) for name in SHARD.names}
    members = {"sender": block.sender, "receiver": block.receiver, **block.values}
    if block.offset is not None:
        members["offset"] = block.offset
    for name, values in members.items():
        columns |= {f"{name}#{j}": pa.array(row) for j, row in enumerate(_narrow(values))}
    table = pa.table(columns | block.lists)
    table = table.cast(pa.schema(own.with_nullable(False) for own in table.schema))
    pq.write_table(
        table,
        path,
        row_group_size=GROUP_EVENTS,
        compression="zstd",
        compression_level=1,
        use_dictionary=False,
        use_byte_stream_split=True,
        write_statistics=False,
    )
    return {"events": table.num_rows}


def commit_shards(
    folder: Folder,
    key: str,
    shards: Sequence[Part],
    columns: Sequence[Column],
    *,
    members: int,
    clock: Clock = Clock(),  # noqa: B008 (it is frozen)
    history_only: int,
    other_parts: Iterable[Part] = (),
    **more: Any,
) -> "Shards":
    """Commit ``shards``, given in time order. ``other_parts`` are the builder's own.

    ``more`` is further fields of the manifest.
    """
    names = [part.name for part in shards]
    content = ShardManifest(
        shards=names, columns=list(columns), members=members, clock=clock, history_only=history_only, **more
    )
    return Shards(folder.commit(key, content, [*shards, *other_parts]))


@dataclass(frozen=True, slots=True)
class RowGroup:
    """A row group: the unit of reading."""

    shard: str
    number: int
    n_events: int


class Shards:
    """One committed state of a shard folder, which stays readable while later ones are committed."""

    def __init__(self, snapshot: Snapshot, manifest: ShardManifest | None = None) -> None:
        self.snapshot = snapshot
        manifest = manifest or ShardManifest.from_json(snapshot.content)
        self._describe(manifest, {name: snapshot.parts[name].info["events"] for name in manifest.shards})

    def _describe(self, manifest: ShardManifest, sizes: dict[str, int]) -> None:
        self.manifest, self.members, self.columns, self.clock = (
            manifest,
            manifest.members,
            manifest.columns,
            manifest.clock,
        )
        self.n_events: int = sum(sizes.values())
        self.groups = tuple(
            RowGroup(name, number, min(GROUP_EVENTS, size - first))
            for name, size in sizes.items()
            for number, first in enumerate(range(0, size, GROUP_EVENTS))
        )
        self.largest_group = max((group.n_events for group in self.groups), default=1)  # in events
        self._footers: dict[str, pq.FileMetaData] = {}

    @classmethod
    def open(cls, root: Path | str) -> "Shards":
        return cls(Folder(Path(root), "shards").require())

    @property
    def key(self) -> str:
        """What these shards were made from."""
        return self.snapshot.key

    @property
    def reference(self) -> "Shards | None":
        """Some of the events with uniform controls, where those of the shards are not: a picture of the risk sets."""
        manifest = self.manifest
        if not manifest.reference or not manifest.sampling:
            return None
        members = 1 + manifest.sampling.reference_controls
        return Shards(self.snapshot, replace(manifest, shards=manifest.reference, members=members, reference=[]))

    def node_groups(self, attributes: Iterable[str]) -> dict[str, NDArray[np.int32]]:
        """Number each node's value, for those of the attributes that the shards hold."""
        parts = self.manifest.node_groups
        return {name: np.load(self.snapshot.path(parts[name])) for name in attributes if name in parts}

    def level_names(self, statistic: str) -> pa.Array:
        """Name the levels of a node term, by number."""
        return pq.read_table(self.snapshot.path(self.manifest.level_names[statistic]))["name"].combine_chunks()

    def columns_of(self, statistic: str) -> list[Column]:
        """Find the columns of a statistic, however it is spaced, or one column by its own name."""
        wanted = parse_call(statistic).canonical
        found = [column for column in self.columns if statistic in (column.statistic, column.name)]
        found = found or [column for column in self.columns if parse_call(column.statistic).canonical == wanted]
        if not found:
            known = dict.fromkeys(column.statistic for column in self.columns)
            raise InputError(f"The shards hold no term {statistic!r}. {suggest(statistic, known)}")
        return found

    def read_cases(self, group: RowGroup, name: str) -> NDArray[Any]:
        """Read a field or a column of the cases alone."""
        return self.read(group, [name], members=1)[name][0]

    def read_lists(self, group: RowGroup) -> pa.Table:
        """Read ``LISTS``."""
        with pq.ParquetFile(self.snapshot.path(group.shard)) as file:
            return file.read_row_group(group.number, LISTS, use_threads=False)

    def read(self, group: RowGroup, names: Sequence[str], members: int | None = None) -> dict[str, NDArray[Any]]:
        """Read fields of a ``SampledSets``, or columns, on the calling thread: of all members, or of the first few.

        Per-event fields have shape (events,) and the others (members, events), in the dtype that is stored.
        ``sender`` may have one row, and ``offset`` has none where it is zero, nor has ``OWN_TIME`` where all
        members have the case's time.
        """
        path = self.snapshot.path(group.shard)
        try:
            with pq.ParquetFile(path, metadata=self._footers.get(group.shard)) as file:
                self._footers[group.shard] = file.metadata
                stored = set(file.schema_arrow.names)
                spelling = {
                    name: [name]
                    if name in SHARD.names
                    else [f"{name}#{j}" for j in range(members or self.members) if f"{name}#{j}" in stored]
                    for name in names
                }
                wanted = [column for columns in spelling.values() for column in columns]
                table = file.read_row_group(group.number, wanted, use_threads=False)
        except (OSError, pa.ArrowInvalid) as error:
            raise InputError(f"{path} is damaged ({error}). Use `remscale verify`, then `run`.") from None
        arrays = {name: np.array([table[c].to_numpy() for c in spelling[name]]) for name in names}
        return {name: array[0] if name in SHARD.names else array for name, array in arrays.items()}


class ShardsInMemory(Shards):
    """Sampled sets that are never written, as those of a pilot. They have no ``snapshot``."""

    def __init__(
        self,
        sets: SampledSets,
        columns: Sequence[Column],
        clock: Clock,
        group_events: int,
        *,
        level_names: Mapping[str, pa.Array] | None = None,
        node_groups: Mapping[str, NDArray[np.int32]] | None = None,
        **more: Any,
    ) -> None:
        """``more`` is further fields of the manifest."""
        self._level_names, self._node_groups = level_names or {}, node_groups or {}
        none = np.empty((0, sets.time.size))
        self._arrays = (
            {name: getattr(sets, name) for name in (*SHARD.names, "sender", "receiver")}
            | {OWN_TIME: none, "offset": none if sets.offset is None else sets.offset}
            | sets.values
        )
        firsts = range(0, sets.time.size, group_events)
        self._rows = {str(first): slice(first, first + group_events) for first in firsts}
        manifest = ShardManifest(
            shards=[], columns=list(columns), members=len(sets.receiver), clock=clock, history_only=0, **more
        )
        self._describe(manifest, {name: sets.time[rows].size for name, rows in self._rows.items()})

    @property
    def key(self) -> str:
        return ""

    def level_names(self, statistic: str) -> pa.Array:
        return self._level_names[statistic]

    def node_groups(self, attributes: Iterable[str]) -> dict[str, NDArray[np.int32]]:
        return {name: self._node_groups[name] for name in attributes if name in self._node_groups}

    def read(self, group: RowGroup, names: Sequence[str], members: int | None = None) -> dict[str, NDArray[Any]]:
        arrays = {name: self._arrays[name][..., self._rows[group.shard]] for name in names}
        return {name: np.ascontiguousarray(x[:members] if x.ndim > 1 else x) for name, x in arrays.items()}
