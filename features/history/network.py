"""What a plugin may ask about pairs, partners and ids."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from remscale.data_specs.errors import InputError
from remscale.features.arrays import Floats, Ints, Nodes, Values
from remscale.features.history.nodes import NodeTable

if TYPE_CHECKING:
    from remscale.features.history.pair_index import PairIndex


class Network:
    """Arguments are arrays of one length. Each answer is from the events strictly before its own time, in any order."""

    def __init__(self, nodes: NodeTable, index: Callable[[], "PairIndex"]) -> None:
        self._nodes, self._index = nodes, index

    def count(self, sender: Nodes, receiver: Nodes, time: Floats) -> Floats:
        """Count each pair's events."""
        from remscale.features.history.pair_index import totals_before

        index = self._index()
        return totals_before(
            index.series(), index.edge(*self._checked(time, sender, receiver)), np.asarray(time, float)
        )

    def last_time(self, sender: Nodes, receiver: Nodes, time: Floats) -> Floats:
        """Give the time of each pair's last event, or NaN."""
        sender, receiver = self._checked(time, sender, receiver)
        return self._index().last_time(sender, receiver, np.asarray(time, float))

    def partners(self, node: Nodes, time: Floats, direction: Literal["out", "in"] = "out") -> tuple[Ints, Nodes]:
        """List the nodes that each ``node[i]`` has sent to, or received from, in order of first contact.

        The first array holds each partner's ``i``, and the second the partner.
        """
        if direction not in ("out", "in"):
            raise InputError(f'the direction of partners is "out" or "in", and not {direction!r}.')
        return self._index().partners(int(direction == "in"), self._checked(time, node)[0], np.asarray(time, float))

    def ids(self, node: Nodes) -> Values:
        """Give the nodes' ids, as text."""
        return self._nodes.ids().take(node).to_numpy()

    def numbers(self, ids: Sequence[str]) -> Nodes:
        """Give the number of the first node with each id, or -1."""
        found = pc.index_in(pa.array(list(map(str, ids)), pa.string()), self._nodes.ids().combine_chunks())
        return np.array(found.fill_null(-1), np.int32)

    def _checked(self, time: Floats, *nodes: Nodes) -> list[Nodes]:
        """The kernels check no bounds."""
        arrays = [np.array(own, np.int32) for own in nodes]
        for own in arrays:
            if own.shape != (np.size(time),) or not ((own >= 0) & (own < self._nodes.count)).all():
                raise InputError("give one node for each time, by its number. A number is never negative.")
        return arrays
