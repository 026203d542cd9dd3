"""Any term of a pair or of one node, as a term of hyperevents: its mean over their pairs or their nodes."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.features.arrays import Floats, Nodes, Values, run_starts
from remscale.features.history.history import History
from remscale.features.hyperedges import Hyperedges, NodeSets
from remscale.features.terms.base import Term, truth
from remscale.features.terms.wrappers import take_after

_AT_ONCE = 2**17  # pairs


def choose_side(history: History, of: object) -> str:
    """Check the option ``of``. By default it means the receivers, or the members of undirected events."""
    if of not in (None, *(("senders", "receivers") if history.facts.directed else ("members",))):
        raise InputError('of must be "senders" or "receivers". Leave it out for undirected events.')
    return str(of or "receivers") if history.facts.directed else "senders"


class Averaged(Term):
    """The mean over each sender with each receiver or, with ``of``, over the distinct pairs within one side.

    A term of one node is averaged over the nodes of its side. Missing values are left out. A single node has no pair
    within, and gets 0. A categorical term has the level that all agree on, and is missing otherwise.
    """

    takes_sets = True

    def __init__(self, inner: Term, *, of: object = None, sum: object = False) -> None:
        super().__init__(inner.history)
        take_after(self, inner)
        self._inner, self._is_sum = inner, truth("sum", sum)
        self._side = choose_side(self.history, of) if of or not self.history.facts.directed else None
        self._of_nodes = inner.scope in ("sender", "receiver") or not inner.reads_receiver
        if self._of_nodes and not self._side:
            self._side = "receivers" if inner.scope == "receiver" else "senders"
        if self.levels is not None and self._is_sum:
            raise InputError("sum=true needs numbers, and this attribute is text.")
        self.scope, self.symmetric, self.harmonics, self.role = "dense", True, inner.harmonics, inner.role
        self.may_be_missing = inner.may_be_missing or self.levels is not None

    def of_sets(self, sets: Hyperedges) -> Values:
        pieces = []
        for count, row, one, other, time in self._members(sets):
            values = np.asarray(self._inner.values(one, other, time), float).reshape(row.size, len(self.elements) or 1)
            counted = np.ones(row.size, bool) if self._of_nodes else one != other
            pieces.append(np.stack([self._combine(count, row, own, counted) for own in values.T], axis=1))
        found = np.concatenate(pieces)
        return found if self.elements else found[:, 0]

    def _members(self, sets: Hyperedges) -> Iterator[tuple[int, Nodes, Nodes, Nodes, Floats]]:
        """Go through some sets at a time: their number, and each pair's set among them, two nodes and time."""
        own = sets.side(self._side or "senders")
        other = None if self._side else sets.receivers
        work = own.sizes if self._of_nodes else own.sizes * (other or own).sizes
        for first, stop in pairwise([*np.flatnonzero(run_starts(np.cumsum(work) // _AT_ONCE)), work.size]):
            row, one, partner = self._pairs(own.between(first, stop), other and other.between(first, stop))
            yield stop - first, row, one, partner, sets.time[first:stop][row]

    def _pairs(self, own: NodeSets, other: NodeSets | None) -> tuple[Nodes, Nodes, Nodes]:
        if self._of_nodes:
            return own.owners(), own.nodes, own.nodes
        if other:
            return own.pairs(other)
        row, one, partner = own.pairs(own)
        kept = one <= partner if self._inner.symmetric else np.ones(row.size, bool)
        # A node with itself does not count. It tells a set with one known value from a set with none.
        kept &= (one != partner) | self._inner.may_be_missing
        return row[kept], one[kept], partner[kept]

    def _combine(self, count: int, row: Nodes, values: Floats, counted: Values) -> Floats:
        known = ~np.isnan(values)
        used = known & counted
        number, total = np.bincount(row, used, count), np.bincount(row, np.where(used, values, 0.0), count)
        found = total if self._is_sum else total / np.maximum(number, 1)
        if self.levels is not None:
            found[(np.bincount(row, used & (values != found[row]), count) > 0) | (number == 0)] = np.nan
        elif self._inner.may_be_missing:
            found[np.bincount(row, known, count) == 0] = np.nan
        return found

    def digests(self) -> Sequence[str]:
        return self._inner.digests()
