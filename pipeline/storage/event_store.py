"""Reading a committed store: nodes and events, cut by time into partitions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.formula import canonical
from remscale.data_specs.manifests import Partition, StoreManifest
from remscale.data_specs.schemas import ATTRIBUTE, CITING_TIME, EVENTS, NODES, SPELT
from remscale.pipeline.storage.folder import Snapshot


@dataclass(frozen=True, slots=True)
class Sets:
    """Node i holds ``codes[offsets[i]:offsets[i + 1]]``: distinct positions in ``levels``, in no set order."""

    offsets: NDArray[np.int64]
    codes: NDArray[np.int32]
    levels: pa.Array  # of text; there may be millions

    @classmethod
    def of_text(cls, column: pa.ChunkedArray) -> "Sets":
        """Split each node's text on ``;``."""
        owners, members = [], []
        for chunk in column.cast(pa.string()).chunks:
            lists = pc.split_pattern(chunk, ";")
            text = pc.utf8_trim_whitespace(pc.list_flatten(lists))
            filled = pc.not_equal(text, "")
            members.append(text.filter(filled).dictionary_encode())
            owners.append((pc.list_parent_indices(lists).filter(filled).to_numpy(), len(chunk)))
        members = pa.chunked_array(members).unify_dictionaries().chunks
        sizes, codes = [np.zeros(1, np.int64)], []
        for (owner, n_nodes), own in zip(owners, members, strict=True):
            pairs = np.sort(owner << 32 | own.indices.to_numpy())
            pairs = pairs[np.diff(pairs, prepend=-1) > 0]
            sizes.append(np.bincount(pairs >> 32, minlength=n_nodes))
            codes.append(pairs.astype(np.int32))
        return cls(np.cumsum(np.concatenate(sizes)), np.concatenate(codes), members[0].dictionary)

    def owners(self) -> NDArray[np.int32]:
        """Give the node of each of ``codes``."""
        return np.repeat(np.arange(self.offsets.size - 1, dtype=np.int32), np.diff(self.offsets))

    def firsts(self) -> NDArray[np.int32]:
        """Give each node's first code, or -1 if it has none."""
        return np.where(np.diff(self.offsets) > 0, np.append(self.codes, -1)[self.offsets[:-1]], -1).astype(np.int32)


class EventStore:
    """One committed state of a store. It is cheap to serialise, and caches nothing."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.manifest = StoreManifest.from_json(snapshot.content)
        self.clock, self.partitions = self.manifest.clock, self.manifest.partitions
        self.n_nodes = sum(partition.n_nodes for partition in self.partitions)
        self.n_events = sum(partition.n_events for partition in self.partitions)

    def require_sound(self, table: str, attribute: str) -> None:
        """Refuse an attribute of ``nodes``, ``pairs`` or ``prepared`` rows that could not be read as it was meant."""
        if fault := self.manifest.faults.get(table, {}).get(attribute):
            raise InputError(fault)

    def paths(self, table: str) -> list[str]:
        """List the files of ``nodes``, ``events``, ``references`` or ``aside``, in time order."""
        if prepared := self.manifest.prepared:
            return [str(self.snapshot.path(prepared[table]))]
        return [str(self.snapshot.path(partition.parts[table])) for partition in self.partitions]

    def events(self, partition: Partition, columns: Sequence[str] = EVENTS.names[:3]) -> pa.Table:
        """Read columns of ``EVENTS``."""
        with pq.ParquetFile(self.snapshot.path(partition.parts["events"])) as file:
            return file.read(list(columns), use_threads=False)

    def event_rows(self, partition: Partition, columns: Sequence[str], first: int, stop: int) -> pa.Table:
        """Read the rows ``first <= row < stop`` of a partition, touching only their row groups."""
        with pq.ParquetFile(self.snapshot.path(partition.parts["events"])) as file:
            sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
            low, high = np.searchsorted(np.cumsum(sizes), [first, stop - 1], "right")
            table = file.read_row_groups(range(low, high + 1), list(columns), use_threads=False)
        return table.slice(first - sum(sizes[:low]), stop - first)

    def nodes(self, column: str) -> pa.ChunkedArray:
        """Read a column of ``NODES``, or an attribute, for all nodes."""
        return self._read("nodes", [self._stored_name(column)]).column(0)

    def node_sets(self, column: str) -> Sets:
        """Read ``classes``, or a text attribute split on ``;``, as sets of codes."""
        if column != "classes":
            spelt = canonical(column) in self.manifest.spelt
            return Sets.of_text(self.nodes(SPELT + canonical(column) if spelt else column))
        lists = self._read("nodes", [column], read_dictionary=["classes.list.element"])[column]
        members = pc.list_flatten(lists).unify_dictionaries().combine_chunks()
        sizes = pc.list_value_length(lists).fill_null(0).to_numpy()
        offsets = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
        return Sets(offsets, members.indices.to_numpy(), members.dictionary)

    def references(self) -> NDArray[np.int32]:
        """Count the distinct references that each node lists, those outside the data included."""
        counts = np.zeros(self.n_nodes, np.int32)
        for path in self.paths("references"):
            table = pq.ParquetFile(path).read(use_threads=False)
            np.add.at(counts, table["sender"].to_numpy(), table["count"].to_numpy())
        return counts

    def timed_references(self) -> pa.Table | None:
        """Read ``REFERENCES`` by sender and then by time, if citations have times of their own."""
        if "time" not in pq.read_schema(self.paths("references")[0]).names:
            return None
        return self._read("references", ["sender", "count", "time"]).sort_by("sender")

    def side_table(self, name: str) -> pa.Table | None:
        """Read ``pairs``, ``changes`` or ``globals``, if the study has it.

        ``pairs`` has ``sender, receiver`` and perhaps ``HOLDS_FROM``, ``changes`` has ``time, node``, and ``globals``
        has ``time``. Those are sorted and distinct. Attributes follow under their own names, typed as those of nodes.
        """
        part = self.manifest.side_tables.get(name)
        return pq.ParquetFile(self.snapshot.path(part)).read() if part else None

    def _stored_name(self, column: str) -> str:
        # The store's own columns come first; ATTRIBUTE + name reaches an attribute that has such a name.
        name = canonical(column.removeprefix(ATTRIBUTE))
        if column in NODES.names or column.startswith(SPELT) or (column == CITING_TIME and self.manifest.cites_apart):
            return column
        if name in self.manifest.attributes:
            return ATTRIBUTE + name
        raise InputError(
            f"The nodes have no attribute {column!r}. {suggest(column, [*self.manifest.attributes, 'time'])}"
        )

    def _read(self, table: str, columns: list[str], **options: Any) -> pa.Table:
        return pa.concat_tables(pq.ParquetFile(path, **options).read(columns) for path in self.paths(table))
