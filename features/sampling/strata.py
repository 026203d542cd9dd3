"""For counter-matching: the part of each risk set in which a rare statistic is not zero."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.features.arrays import Flags, Floats, Ints, Nodes, distinct, pair_code, split_code
from remscale.features.overlaps import jaccard
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.risk_sets.spans import Picker, Spans
from remscale.pipeline.storage.event_store import Sets


class Stratum(Protocol):
    """A part of every risk set."""

    spans: Spans | None  # from which ``propose`` picks; None: draws come from the whole risk set, and are rejected

    def holds(self, sender: Nodes, receiver: Nodes, time: Floats) -> Flags:
        """Tell which candidates are in the stratum."""

    def sizes(self, sender: Nodes, time: Floats) -> Ints:
        """Count its members in the risk set of an event by ``sender[i]`` at ``time[i]``."""

    def propose(self, picker: Picker, uniform: Floats, sender: Nodes, time: Floats) -> tuple[Nodes, Nodes]:
        """Turn each number in [0, 1) into a pair, uniformly over a set that holds the stratum."""


class Partners:
    """The pairs with an earlier event in either direction."""

    def __init__(self, risk: RiskSet) -> None:
        if not risk.has_partners:
            raise InputError('Citing nodes have no past partners. Use counter_match = "class".')
        self._index = index = risk.history.index
        sender, receiver = split_code(distinct(np.r_[pair_code(*index.ends), pair_code(*index.ends[::-1])]))
        met = np.minimum(index.first_time(sender, receiver), index.first_time(receiver, sender))
        self.spans: Spans | None = risk.pair_spans(sender, receiver, met, risk.closing_times(sender, receiver))

    def holds(self, sender: Nodes, receiver: Nodes, time: Floats) -> Flags:
        return np.minimum(self._index.first_time(sender, receiver), self._index.first_time(receiver, sender)) < time

    def sizes(self, sender: Nodes, time: Floats) -> Ints:
        assert self.spans
        return self.spans.count(time, sender)

    def propose(self, picker: Picker, uniform: Floats, sender: Nodes, time: Floats) -> tuple[Nodes, Nodes]:
        return split_code(picker.pick(uniform, time, sender))


class SameClass:
    """The pairs whose receiver has the sender's first class in alphabetical order."""

    def __init__(self, risk: RiskSet) -> None:
        self._risk, self._sets = risk, risk.history.nodes.sets("classes")
        sets, n_classes = self._sets, len(self._sets.levels)
        if not n_classes:
            raise InputError('counter_match = "class" needs a `classes` column in the nodes.')
        sizes = np.diff(sets.offsets)
        self._first = sets.firsts()
        self._firsts = Sets(np.arange(sizes.size + 1), self._first, sets.levels)
        owner = sets.owners()
        owner, code = owner[risk.nodes.receives[owner]], sets.codes[risk.nodes.receives[owner]]
        self._members = Spans(owner, risk.nodes.arrival[owner], risk.nodes.exit[owner], code, n_classes)
        self.spans = self._members if risk.fixed_sender else None
        if not risk.fixed_sender:
            self._senders = risk.nodes.spans(risk.nodes.sends & (sizes > 0), self._first, n_classes)
            self._both = risk.nodes.spans(risk.nodes.sends & risk.nodes.receives & (sizes > 0))
        self._closed = risk.closed_spans(self.holds)

    def holds(self, sender: Nodes, receiver: Nodes, time: Floats | None = None) -> Flags:
        return jaccard(self._firsts, sender, self._sets, receiver) > 0

    def sizes(self, sender: Nodes, time: Floats) -> Ints:
        risk, first = self._risk, self._first[sender]
        if risk.fixed_sender:
            itself = (first >= 0) & risk.nodes.receives[sender] & risk.nodes.is_present(sender, time)
            size = self._members.count(time, first) - itself
        else:
            size = -self._both.count(time)
            for code in np.flatnonzero(np.diff(self._senders.offsets)):
                key = np.full(time.size, code, np.int32)
                size += self._senders.count(time, key) * self._members.count(time, key)
        return size - self._closed.count(time, sender) if self._closed else size

    def propose(self, picker: Picker, uniform: Floats, sender: Nodes, time: Floats) -> tuple[Nodes, Nodes]:
        return sender, picker.pick(uniform, time, self._first[sender])


STRATA: dict[str, Callable[[RiskSet], Stratum]] = {"partners": Partners, "class": SameClass}
