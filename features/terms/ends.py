"""Sums, differences and extremes of one value that both ends of a pair have."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.data_specs.formula import canonical
from remscale.features.arrays import Floats, Nodes, Values
from remscale.features.history.history import History
from remscale.features.terms.attributes import OwnAttribute
from remscale.features.terms.base import Summand, Term, term
from remscale.features.terms.binding import build_term, names_term


def of_node(history: History, value: str) -> Term:
    """Build an attribute, or else a statistic of one node."""
    if canonical(value) in history.nodes.attributes or not names_term(value):
        built: Term = OwnAttribute(history, "sender", value)
    else:
        built = build_term(value, history)
    if built.scope not in ("sender", "receiver") or built.levels is not None or built.role == "level":
        raise InputError(f"{value!r} is not a number that one node has. Give such an attribute, or a degree.")
    return built


@term("sum", np.add)
@term("diff", np.subtract)
@term("min", np.minimum)
@term("max", np.maximum)
class BothEnds(Term):
    """``combine`` takes the sender's value and then the receiver's."""

    nests = True

    def __init__(self, history: History, combine: Callable[[Any, Any], Values], value: str) -> None:
        super().__init__(history)
        self._combine, self._ours, self._theirs = combine, of_node(history, value), of_node(history, value)
        self.drifts, self.may_be_missing, self.unit = self._ours.drifts, self._ours.may_be_missing, self._ours.unit
        self.symmetric = combine is not np.subtract

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        ours, theirs = self._ours.values(sender, sender, time), self._theirs.values(receiver, receiver, time)
        return self._combine(ours.astype(float), theirs.astype(float))

    def digests(self) -> Sequence[str]:
        return self._ours.digests()

    def parts(self) -> Sequence[Summand]:
        if self._combine not in (np.add, np.subtract) or self.may_be_missing:
            return super().parts()
        ours, theirs, sign = self._ours, self._theirs, self._combine(0.0, 1.0)
        return [
            Summand(self.history, "sender", ours.values, ours.changes, drifts=self.drifts),
            Summand(
                self.history, "receiver", lambda *at: sign * theirs.values(*at), theirs.changes, drifts=self.drifts
            ),
        ]
