"""The nodes and their attributes, by node number, from a store or from memory."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.formula import canonical
from remscale.data_specs.schemas import ATTRIBUTE
from remscale.features.arrays import Nodes, Values, writable
from remscale.features.history.memo import Memo
from remscale.pipeline.storage.event_store import EventStore, Sets


class NodeTable(ABC):
    """Nodes are numbered in order of entry. Threads may share the table; arrays and sets are read once."""

    def __init__(self, count: int, attributes: Sequence[str], spelt: Sequence[str] = ()) -> None:
        self.count, self.attributes = count, attributes
        self.spelt = spelt  # numeric attributes that also have a column SPELT + name
        self._memo = Memo()

    @abstractmethod
    def column(self, name: str) -> pa.ChunkedArray:
        """Read a column of ``NODES``, or an attribute."""

    def array(self, name: str) -> Values:
        """Give ``time``, ``exit``, ``key``, ``mode`` or a numeric attribute."""
        self.require_sound("nodes", canonical(name))
        return self._memo.keep(("array", name), lambda: writable(self.column(name)))

    def ids(self) -> pa.ChunkedArray:
        return self._memo.keep("ids", lambda: self.column("id"))

    def sets(self, name: str) -> Sets:
        """Give ``classes``, or an attribute split on ``;``."""
        self.require_sound("nodes", canonical(name))
        return self._memo.keep(("sets", name), lambda: _checked_sets(name, self._read_sets(name)))

    def side_table(self, name: str) -> pa.Table | None:
        """Give a table as ``EventStore.side_table`` does, if there is one."""
        return None

    def references(self) -> Nodes:
        """Count the distinct references that each citing node lists, those outside the data included."""
        return np.zeros(self.count, np.int32)

    def timed_references(self) -> pa.Table | None:
        """Give ``REFERENCES`` by sender and then by time, if citations have times of their own."""
        return None

    def require_sound(self, table: str, attribute: str) -> None:  # noqa: B027 (only a file can be misread)
        """Refuse an attribute of a table that could not be read as it was meant."""

    def _read_sets(self, name: str) -> Sets:
        return Sets.of_text(self.column(name))


class StoredNodes(NodeTable):
    """The nodes of a committed store."""

    def __init__(self, store: EventStore) -> None:
        super().__init__(store.n_nodes, store.manifest.attributes, store.manifest.spelt)
        self._store = store

    def column(self, name: str) -> pa.ChunkedArray:
        return self._store.nodes(name)

    def side_table(self, name: str) -> pa.Table | None:
        return self._memo.keep(("side table", name), lambda: self._store.side_table(name))

    def references(self) -> Nodes:
        return self._memo.keep("references", self._store.references)

    def timed_references(self) -> pa.Table | None:
        return self._store.timed_references()

    def require_sound(self, table: str, attribute: str) -> None:
        self._store.require_sound(table, attribute)

    def _read_sets(self, name: str) -> Sets:
        return self._store.node_sets(name)


class NodesInMemory(NodeTable):
    """A table of ``id``, ``time`` and then attributes."""

    def __init__(self, table: pa.Table) -> None:
        self._columns = dict(zip(map(canonical, table.column_names), table.columns, strict=True))
        super().__init__(table.num_rows, list(self._columns)[2:])

    def column(self, name: str) -> pa.ChunkedArray:
        name = canonical(name.removeprefix(ATTRIBUTE))
        if name not in self._columns:
            raise InputError(f"simulated nodes have no {name}. {suggest(name, self.attributes)}")
        return self._columns[name]


def _checked_sets(name: str, sets: Sets) -> Sets:
    """Refuse sets that were written with another separator: most members that have it are made of other members."""
    for sign in ",| .":  # 1,2 has been read as the number 1.2
        joined = sets.levels.filter(pc.match_substring(sets.levels, sign))
        if not len(joined):
            continue
        parts = pc.split_pattern(joined, sign)
        known = pc.is_in(pc.utf8_trim_whitespace(pc.list_flatten(parts)), sets.levels).to_numpy(zero_copy_only=False)
        lists = joined.filter(np.bincount(pc.list_parent_indices(parts), ~known) == 0)
        if 2 * len(lists) > len(joined):
            raise InputError(
                f"{name!r} has values such as {lists[0].as_py()!r}, which seem to be sets. "
                "Separate their members by ';'."
            )
    pa.default_memory_pool().release_unused()  # splitting 8M lists of inventors leaves 1 GB in Arrow's pool
    # Only classes are ever asked for by name, and the names of inventors would take 100 MB.
    return sets if name == "classes" else replace(sets, levels=pa.nulls(len(sets.levels)))
