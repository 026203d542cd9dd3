"""Summaries of one attribute over the nodes of a hyperevent."""

from collections.abc import Sequence

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.features.arrays import Floats, Nodes, Values
from remscale.features.history.history import History
from remscale.features.hyperedges import Hyperedges
from remscale.features.terms.attributes import AbsoluteDifference, Same
from remscale.features.terms.averaged import Averaged, choose_side
from remscale.features.terms.base import Term, term
from remscale.features.terms.ends import of_node


class _Differ(Same):
    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        return 1 - super().values(sender, receiver, time)


@term("mean")
class Mean(Averaged):
    """Of an attribute, or of a statistic of one node."""

    nests = True

    def __init__(self, history: History, value: str, *, of: str | None = None, sum: bool = False) -> None:
        side = choose_side(history, of)
        super().__init__(of_node(history.of_pairs(), value), of=side if history.facts.directed else None, sum=sum)


@term("sd")
class Deviation(Term):
    """The divisor is the number of nodes that have a value."""

    takes_sets = symmetric = nests = True

    def __init__(self, history: History, value: str, *, of: str | None = None) -> None:
        super().__init__(history)
        self._side, self._inner = choose_side(history, of), of_node(history.of_pairs(), value)
        self.may_be_missing, self.unit = self._inner.may_be_missing, self._inner.unit

    def of_sets(self, sets: Hyperedges) -> Values:
        own = sets.side(self._side)
        values = np.asarray(self._inner.values(own.nodes, own.nodes, sets.time.repeat(own.sizes)), float)
        count = own.total(1.0 - np.isnan(values))
        count[count == 0] = np.nan
        mean = own.total(np.nan_to_num(values)) / count
        return np.sqrt(own.total(np.nan_to_num(values - mean.repeat(own.sizes)) ** 2) / count)

    def digests(self) -> Sequence[str]:
        return self._inner.digests()


@term("absdiff_within", AbsoluteDifference)
@term("differ_within", _Differ)
class Within(Averaged):
    def __init__(
        self, history: History, kind: type[Same], name: str, *, of: str | None = None, sum: bool = False
    ) -> None:
        side = choose_side(history, of)
        super().__init__(kind(history.of_pairs(), name), of=side if history.facts.directed else None, sum=sum)


@term("absdiff_across", AbsoluteDifference)
@term("differ_across", _Differ)
class Across(Averaged):
    def __init__(self, history: History, kind: type[Same], name: str, *, sum: bool = False) -> None:
        if not history.facts.directed:
            raise InputError("it needs senders and receivers. Use absdiff_within or differ_within.")
        super().__init__(kind(history.of_pairs(), name), sum=sum)
