"""A study's statistics, evaluated together as the columns that shards hold."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from remscale.features.arrays import Floats, Nodes, Values, run_starts
from remscale.features.candidates import Candidates
from remscale.features.history.history import History
from remscale.features.hyperedges import Hyperedges
from remscale.features.terms import build_terms, columns_of
from remscale.features.terms.base import Scope
from remscale.features.terms.hints import Hint

_CACHED_NODES = 2**19  # 4 MB an array: with fewer nodes, random reads hit the cache


class TermColumns:
    """One instance of each statistic, for one thread. It is quickest if times never go back from call to call."""

    def __init__(self, statistics: Sequence[str], history: History) -> None:
        self.terms, self._n_nodes = build_terms(statistics, history), history.n_nodes
        self._is_typed = bool(history.facts.types)
        self._names = {name: [column.name for column in columns_of(name, built)] for name, built in self.terms.items()}

    def at(self, candidates: Candidates, scope: Scope | None = None, types: Values | None = None) -> dict[str, Values]:
        """Give the values by column name: of all statistics, or of those with one ``scope``."""
        sender, receiver, time = candidates
        order, back = (slice(None),) * 2 if scope else _local_order(receiver, time, self._n_nodes)
        ordered = Candidates(sender[order], receiver[order], time)
        types = types[order] if types is not None and self._is_typed else None
        columns: dict[str, Values] = {}
        for statistic, built in self.terms.items():
            if scope in (None, built.scope):
                values = built.typed_values(ordered, types)[back].reshape(time.size, -1)
                columns |= dict(zip(self._names[statistic], values.T, strict=True))
        return columns

    def of_sets(self, sets: Hyperedges) -> dict[str, Values]:
        """Give the values of all statistics for hyperevents."""
        return {
            name: values
            for statistic, built in self.terms.items()
            for name, values in zip(
                self._names[statistic], built.of_sets(sets).reshape(sets.time.size, -1).T, strict=True
            )
        }

    def hints(self) -> list[Hint]:
        return [hint for built in self.terms.values() for hint in built.hints()]


def _local_order(receiver: Nodes, time: Floats, n_nodes: int) -> tuple[Any, Any]:
    """Order the members of each time roughly by receiver, and give the way back.

    Node arrays too large for the processor's cache are then read in one sweep, which is several times as fast.
    """
    run = np.cumsum(run_starts(time), dtype=np.int32) - 1
    if n_nodes < _CACHED_NODES or run[-1] >= 64:
        return slice(None), slice(None)
    # The key has 16 bits, for which NumPy sorts by radix: the time, and then the top of the receiver's number.
    bits = 16 - int(run[-1]).bit_length()
    key = run << bits | receiver >> max(0, n_nodes.bit_length() - bits)
    order = np.argsort(key.astype(np.uint16), kind="stable")
    back = np.empty_like(order)
    back[order] = np.arange(order.size)
    return order, back
