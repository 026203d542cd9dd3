"""``random(...)`` and ``fixed(...)``. Their values only number the levels, each of which the fit gives an effect."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from remscale.data_specs.errors import InputError
from remscale.data_specs.formula import NO_GROUP, NodeTerm
from remscale.data_specs.schemas import RECEIVES, SENDS
from remscale.features.arrays import Floats, Nodes, Values
from remscale.features.history.history import History
from remscale.features.terms.attributes import NodeAttribute
from remscale.features.terms.base import Changes, Term, term


@term("random")
@term("fixed")
class NodeLevel(Term):
    """The number of one end's node, or of its value of an attribute. Later data adds numbers, and moves none.

    With ``node`` as the end, both ends have a column, and share the levels.
    """

    role, may_be_missing = "level", False

    def __init__(self, history: History, end: str, *, variance: float | None = None) -> None:
        super().__init__(history)
        if history.facts.participants:
            raise InputError("node effects are for events between two nodes. Use subset() for a node's activity.")
        self._side, name = NodeTerm.split(end)
        self._attribute = NodeAttribute.of(history, name, as_codes=True) if name else None
        if self._side == "node":
            self.elements, self.symmetric = ("sender", "receiver"), True
        elif not history.facts.directed:
            raise InputError(f"undirected events have no {self._side}. Write node in its place.")
        else:
            self.scope = "sender" if self._side == "sender" else "receiver"
        if self._attribute and self._attribute.levels is None:
            self._distinct, self._numbers = history.keep(("levels", name), self._attribute.in_order_of_appearance)

    def level_names(self) -> pa.Array:
        """Name the levels by number. A node that cannot be at this end has none."""
        if self._attribute is None:
            bits = {"sender": SENDS, "receiver": RECEIVES, "node": SENDS | RECEIVES}[self._side]
            ids = self.history.nodes.ids().combine_chunks()
            return pc.if_else(self.history.node_array("mode") & bits > 0, ids, None)
        if self._attribute.levels is not None:
            return pa.array([NO_GROUP, *self._attribute.levels], pa.string())
        return pa.array([NO_GROUP, *(f"{x:.15g}" for x in self._distinct[np.argsort(self._numbers)].tolist())])

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        if self._side == "node":
            return np.stack([self._number(sender, time), self._number(receiver, time)], axis=1)
        return self._number(sender if self._side == "sender" else receiver, time)

    def _number(self, node: Nodes, time: Floats) -> Nodes:
        if self._attribute is None:
            return node
        values = self._attribute.at(node, time)
        if self._attribute.levels is None:
            values = np.append(self._numbers, np.nan)[np.searchsorted(self._distinct, values)]
        return np.nan_to_num(values + 1).astype(np.int32)

    def changes(self, times: Floats) -> Changes:
        return self._attribute.changes(times) if self._attribute else Changes.join()
