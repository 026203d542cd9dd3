"""Terms read from the attributes of nodes and of pairs."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.formula import canonical
from remscale.data_specs.schemas import ATTRIBUTE, HOLDS_FROM, SPELT
from remscale.features.arrays import Floats, Ints, Nodes, Values, just_after, offsets_of, pair_code, run_starts
from remscale.features.history.history import History
from remscale.features.terms.base import Changes, Term, term
from remscale.features.terms.hints import Alike, Hint, Listed, Near
from remscale.pipeline.storage.event_store import Sets


def encode(column: pa.ChunkedArray, time: Floats) -> tuple[Values, tuple[str, ...] | None]:
    """Turn text into positions among its levels, which are in order of first appearance in time."""
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        values = column.cast(pa.float64()).to_numpy()
        return np.where(np.isinf(values), np.nan, values), None
    in_order = column if (time[1:] >= time[:-1]).all() else column.take(np.argsort(time, kind="stable"))
    levels = in_order.unique().drop_null()
    exact = pa.float32() if len(levels) <= 2**24 else pa.float64()
    return pc.index_in(column, levels).cast(exact).to_numpy(), tuple(levels.to_pylist())


def number_values(values: Values) -> Nodes:
    """Number the distinct values from 0, and give -1 for NaN.

    >>> number_values(np.array([7, np.nan, 2, 7])).tolist()
    [1, -1, 0, 1]
    """
    return np.where(np.isnan(values), -1, np.unique(values, return_inverse=True)[1]).astype(np.int32)


def joint_codes(codes: Sequence[Nodes]) -> Nodes:
    """Number the combinations of several numberings, with -1 where any has it."""
    joint = codes[0]
    for own in codes[1:]:
        joint = number_values(np.where((joint < 0) | (own < 0), np.nan, joint * (own.max() + 1.0) + own))
    return joint


def single_sets(codes: Nodes) -> Sets:
    """Give each node the set of its code, which is empty for -1."""
    return Sets(offsets_of(codes >= 0), codes[codes >= 0], pa.nulls(codes.max() + 1))


class NodeAttribute:
    """A node attribute through time. A change holds from its own time on.

    With ``as_codes``, numbers that differ only as they are written, as 1.1 and 1.10 do, stay distinct.
    """

    def __init__(self, history: History, name: str, as_codes: bool) -> None:
        nodes, n_nodes = history.nodes, history.n_nodes
        changes, name = nodes.side_table("changes"), canonical(name)
        nodes.require_sound("nodes", name)
        spelt = as_codes and name in nodes.spelt
        stored = (SPELT if spelt else ATTRIBUTE) + name
        self.node, self.time = np.empty(0, np.int32), np.empty(0)
        if changes is None or name not in changes.column_names[2:]:
            if name not in (known := [*nodes.attributes, "time"]):
                raise InputError(f"the nodes have no attribute {name!r}. {suggest(name, known)}")
            column = nodes.column(name if name == "time" else stored)
        else:
            changes = changes.filter(changes[name].is_valid()).sort_by([("node", "ascending"), ("time", "ascending")])
            self.node, self.time = np.array(changes["node"], np.int32), np.array(changes["time"], float)
            later = changes[stored if spelt else name]
            column = (
                nodes.column(stored) if name in nodes.attributes else pa.chunked_array([pa.nulls(n_nodes, later.type)])
            )
            column = pa.chunked_array([*column.chunks, *later.cast(column.type).chunks])
        self._values, self.levels = encode(column, np.r_[history.entry, self.time])
        self._offsets = offsets_of(np.bincount(self.node, minlength=n_nodes if self.node.size else 0))
        self._n_nodes, self._entry = n_nodes, history.entry
        self.has_gaps = bool(np.isnan(self._values).any())
        if listed := next((level for level in self.levels or () if ";" in level), None):
            raise InputError(
                f"{name!r} holds sets, such as {listed!r}, and this term takes one value for each node. Use "
                f"overlap({name}), keep one value or, for numbers, give a rule in [data]: "
                f'combine = {{ {name} = "mean" }}.'
            )

    @classmethod
    def of(cls, history: History, name: str, *, as_codes: bool) -> "NodeAttribute":
        return history.keep(("attribute", name, as_codes), lambda: cls(history, name, as_codes))

    @property
    def initial(self) -> Floats:
        """Each node's value before any change."""
        return self._values[: self._n_nodes]

    def distinct_values(self) -> Floats:
        """List, ascending, the values that any node ever has."""
        return np.unique(self._values[~np.isnan(self._values)])

    def in_order_of_appearance(self) -> tuple[Floats, Ints]:
        """Give ``distinct_values``, and the place of each in the order in which they first hold."""
        values = self._values[np.argsort(np.r_[self._entry, self.time], kind="stable")]
        distinct, first = np.unique(values[~np.isnan(values)], return_index=True)
        return distinct, np.argsort(np.argsort(first))

    def changes(self, times: Floats) -> Changes:
        step = np.searchsorted(times, self.time)
        return Changes(step[step < times.size], self.node[step < times.size].astype(np.int64))

    def at(self, node: Nodes, time: Floats) -> Floats:
        if not self.node.size:
            return self._values[node]
        from remscale.features.grouping import count_below

        made = count_below(self._offsets, self.time, node, np.nextafter(time, np.inf))
        return self._values[np.where(made > 0, self._n_nodes + self._offsets[node] + made - 1, node)]


class _OnAttribute(Term):
    _as_codes = False

    def __init__(self, history: History, name: str) -> None:
        super().__init__(history)
        self._attribute = NodeAttribute.of(history, name, as_codes=self._as_codes)
        self._name, self.may_be_missing = name, self._attribute.has_gaps


@term("sender.", "sender")
@term("receiver.", "receiver")
class OwnAttribute(_OnAttribute):
    def __init__(self, history: History, side: Literal["sender", "receiver"], name: str) -> None:
        super().__init__(history, name)
        self.scope, self.levels = side, self._attribute.levels

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        return self._attribute.at(sender if self.scope == "sender" else receiver, time)

    def changes(self, times: Floats) -> Changes:
        return self._attribute.changes(times)


@term("same")
class Same(_OnAttribute):
    _as_codes = symmetric = True

    def hints(self) -> Sequence[Hint]:
        return [Alike(self._name, lambda: np.unique(self._attribute.initial, return_inverse=True)[1].astype(np.int32))]

    def positive_pairs(self) -> Sets | None:
        return None if self._attribute.node.size else single_sets(number_values(self._attribute.initial))

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        return 1 - np.sign(np.abs(self._attribute.at(sender, time) - self._attribute.at(receiver, time)))


@term("absdiff")
class AbsoluteDifference(_OnAttribute):
    symmetric = True

    def __init__(self, history: History, name: str) -> None:
        super().__init__(history, name)
        if self._attribute.levels is not None:
            raise InputError(f"{name!r} is text, which has no differences. Use same({name}).")

    def hints(self) -> Sequence[Hint]:
        return [Near(self._name, self._quantile_cells)]

    def _quantile_cells(self, sample: Nodes, k: int) -> Nodes:
        values = self._attribute.initial
        ordered = np.sort(values[sample])
        edges = ordered[np.arange(1, k * k) * ordered.size // (k * k)]
        return np.where(np.isnan(values), k * k, np.searchsorted(edges, values)).astype(np.int32)

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        return np.abs(self._attribute.at(sender, time) - self._attribute.at(receiver, time))


@term("pair.")
class PairAttribute(Term):
    """Where rows have times, a value holds from its own on, and an empty cell of such a row changes nothing."""

    scope = "sparse"

    def __init__(self, history: History, name: str) -> None:
        super().__init__(history)
        pairs = history.nodes.side_table("pairs")
        name = canonical(name)
        if pairs is None:
            raise InputError("the study has no table of pairs. Set `pairs` under [data].")
        if name not in (known := [column for column in pairs.column_names[2:] if column != HOLDS_FROM]):
            raise InputError(f"the pairs have no attribute {name!r}. {suggest(name, known)}")
        history.nodes.require_sound("pairs", name)
        self._since = np.full(pairs.num_rows, -np.inf)
        if HOLDS_FROM in pairs.column_names:
            pairs = pairs.filter(pc.or_(pairs[name].is_valid(), pc.is_inf(pairs[HOLDS_FROM])))
            self._since = np.array(pairs[HOLDS_FROM])
        self._codes = pair_code(pairs["sender"].to_numpy(), pairs["receiver"].to_numpy())
        # A pair appears when the later of its nodes does, and node numbers are in order of entry.
        appears = np.maximum(pairs["sender"].to_numpy(), pairs["receiver"].to_numpy())
        values, levels = encode(pairs[name], appears)
        if levels is not None:
            values, self.levels = values + 1, ("(not listed)", *levels)
        self._values, self._is_timed = np.append(values, 0.0), bool((self._since > -np.inf).any())
        first = np.flatnonzero(run_starts(self._codes))
        self._listed = np.append(self._codes[first], np.iinfo(np.int64).max)
        self._offsets = np.append(first, self._codes.size)
        self.may_be_missing, self.symmetric = bool(np.isnan(values).any()), not history.facts.directed

    def hints(self) -> Sequence[Hint]:
        return [Listed(self._listed[:-1])]

    def positive_pairs(self) -> Ints | None:
        return None if self._is_timed else self._codes[self._values[:-1] > 0]

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        code = pair_code(sender, receiver)
        place = np.searchsorted(self._listed, code)
        place[self._listed[place] != code] = -1
        if self._is_timed:
            from remscale.features.grouping import count_below

            made = count_below(self._offsets, self._since, place.astype(np.int32), just_after(time))
            place = np.where(made > 0, self._offsets[place] + made - 1, -1)
        return self._values[place]

    def changes(self, times: Floats) -> Changes:
        step = np.searchsorted(times, self._since)
        return Changes(step[step < times.size], self._codes[step < times.size])


def node_groups(history: History, name: str) -> Nodes:
    """Number the nodes by their first value of an attribute. Each node without a value is a group of its own."""
    try:
        values = NodeAttribute(history, name, as_codes=True).initial
    except InputError as error:
        raise InputError(f"[model] cluster: {error}") from None
    return np.unique(values, return_inverse=True, equal_nan=False)[1].astype(np.int32)
