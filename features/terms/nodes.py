"""Terms of one node: its age, its degrees and the time since its last event."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Literal

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.data_specs.schemas import CITING_TIME, RECEIVES
from remscale.features.arrays import Floats, Ints, Nodes, Values, just_after, offsets_of
from remscale.features.calendar import years_of
from remscale.features.history.history import History
from remscale.features.terms.base import (
    Changes,
    Counting,
    CountingTerm,
    Term,
    TooManyChanges,
    term,
    truth,
)
from remscale.features.terms.hints import Hint, Lately, Side


class _FromEntry(Term):
    scope = "receiver"

    def __init__(self, history: History) -> None:
        super().__init__(history)
        if history.entry[-1] == -np.inf:
            raise InputError("no node has an entry time. Give the nodes a `time`, or set infer_entry = true.")
        self.may_be_missing = bool(history.entry[0] == -np.inf)

    def changes(self, times: Floats) -> Changes:
        return Changes.join()


@term("receiver_year")
class ReceiverYear(_FromEntry):
    role = "year"
    unit = "year"

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        history = self.history
        return history.keep("year", lambda: years_of(history.facts.clock, history.entry))[receiver]


@term("receiver_age")
class ReceiverAge(_FromEntry):
    role = "age"
    drifts = True

    def __init__(self, history: History) -> None:
        super().__init__(history)
        self.unit = history.time_unit

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        age = time - self.history.entry[receiver]
        return _finite(age) if self.may_be_missing else age


@term("receiver_references")
class ReceiverReferences(Term):
    scope = "receiver"
    may_be_missing = False
    unit = "references"

    def __init__(self, history: History) -> None:
        super().__init__(history)
        if history.facts.network != "citation":
            raise InputError('this needs network = "citation". Use receiver_outdegree.')
        # Nearly always a node lists all its references at one time, which may come after its entry.
        self._listed_at = None
        if history.facts.cites_apart or history.facts.cite_same_time:
            self._listed_at = history.node_array(CITING_TIME if history.facts.cites_apart else "time")
        self._running = None if history.facts.cites_apart else history.keep("timed references", self._timed)
        self._counts = history.nodes.references()

    def _timed(self) -> tuple[Ints, Floats, Ints] | None:
        """Give each node's run, and the times and running total of all references, if they have times of their own."""
        if (table := self.history.nodes.timed_references()) is None:
            return None
        node, count, time = (np.array(column) for column in table.columns)
        return offsets_of(np.bincount(node, minlength=self.history.n_nodes)), time, offsets_of(count)

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        if not self._running:
            counts = self._counts[receiver]
            return counts if self._listed_at is None else np.where(self._listed_at[receiver] < time, counts, 0)
        from remscale.features.grouping import count_below

        offsets, times, totals = self._running
        first = offsets[receiver]
        return totals[first + count_below(offsets, times, receiver, time)] - totals[first]

    def changes(self, times: Floats) -> Changes:
        if not self._running:
            return Changes.join() if self._listed_at is None else Changes(*Counting().steps(self._listed_at, times))
        offsets, listed_at, _ = self._running
        step, row = Counting().steps(listed_at, times)
        return Changes(step, np.repeat(np.arange(offsets.size - 1), np.diff(offsets))[row])


def running_total(
    history: History, side: Side | Literal["all"], counting: Counting
) -> Callable[[Nodes, Floats], Floats]:
    """Make a function of nodes and ascending times that counts their events, for one thread."""
    from remscale.features.history.tally import Tally

    total = Tally(history, side, weighted=counting.weighted, half_life=counting.half_life)
    if counting.window == np.inf:
        return total.at
    # Both tallies add the same numbers in the same order, so an empty window is exactly zero.
    expired = Tally(history, side, weighted=counting.weighted, lag=counting.window)
    return lambda node, time: total.at(node, time) - expired.at(node, time)


class Share:
    """Divides counts by totals. For a total of zero it gives ``empty``, or one over the possible partners."""

    def __init__(self, history: History, empty: float | None) -> None:
        if empty is not None and (isinstance(empty, bool | str) or not 0 <= empty <= 1):
            raise InputError("empty must be a number from 0 to 1.")
        self._history, self._empty = history, empty

    @classmethod
    def of(cls, history: History, share: object, empty: float | None) -> "Share | None":
        if not truth("share", share) and empty is not None:
            raise InputError("empty is the share of no events, and needs share=true.")
        return cls(history, empty) if share else None

    def __call__(self, count: Values, total: Values, node: Nodes, time: Floats) -> Floats:
        none = total == 0
        shares = count / np.where(none, 1, total)
        shares[none] = 1 / self._n_partners(node[none], time[none]).clip(1) if self._empty is None else self._empty
        return shares

    def _n_partners(self, node: Nodes, time: Floats) -> Ints:
        from remscale.features.grouping import count_below, group_by

        history, sequence = self._history, self._history.sequence_numbers

        def arrange() -> tuple[Ints, Floats]:
            rows = history.node_array("mode") & RECEIVES > 0 if history.facts.two_mode else slice(None)
            offsets, order = group_by(sequence[rows], int(sequence.max()) + 1)
            return offsets, history.entry[rows][order]

        entered = count_below(*history.keep("receivers' entry", arrange), sequence[node], just_after(time))
        return entered - (not history.facts.two_mode)


@term("degree", "sender", ("sender", "receiver"))
@term("sender_outdegree", "sender", ("sender",))
@term("sender_indegree", "sender", ("receiver",))
@term("sender_degree", "sender", ("sender", "receiver"))
@term("receiver_outdegree", "receiver", ("sender",))
@term("receiver_indegree", "receiver", ("receiver",))
@term("receiver_degree", "receiver", ("sender", "receiver"))
class Degree(CountingTerm):
    """The events in which the candidate's ``scope`` took part as one of their ``sides``."""

    def __init__(
        self,
        history: History,
        scope: Side,
        sides: tuple[Side, ...],
        counting: Counting,
        *,
        partners: bool = False,
        share: bool = False,
        empty: float | None = None,
    ) -> None:
        super().__init__(history, counting)
        self.scope, self._sides, self._share = scope, sides, Share.of(history, share, empty)
        if not history.facts.directed:  # either side then counts an event at both ends
            self._sides, sides = ("sender", "receiver"), ("sender",)
        self._counts: list[Callable[[Nodes, Floats], Values]] = [running_total(history, s, counting) for s in sides]
        if self._count_partners(partners):
            from remscale.features.history.partners import PartnerCounts

            if share:
                raise InputError("give partners or share, not both.")
            self._counts = [PartnerCounts(history, int(side == "receiver"), counting.window).at for side in sides]
            self.unit = "partners"
        if share:
            self._all, self.unit = running_total(history, "all", counting), "share"

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        node = sender if self.scope == "sender" else receiver
        count = reduce(np.add, [own(node, time) for own in self._counts])
        return self._share(count, len(self._sides) * self._all(node, time), node, time) if self._share else count

    def hints(self) -> Sequence[Hint]:
        return [Lately("sender" if self.scope == "sender" else "receiver", side) for side in self._sides]

    def changes(self, times: Floats) -> Changes:
        if self._share:  # every event changes every node's
            return Changes.of_all_nodes(self.history, times)
        reach = 2 * self.counting.window if self.counting.window < np.inf else 0.0
        chunks = list(self.history.events.between(times[0] - reach, times[-1]))
        if sum(chunk.stop - chunk.first for chunk in chunks) > self.history.most_changes:
            raise TooManyChanges
        parts = []
        for events in map(self.history.events.read, chunks):
            step, row = self.counting.steps(events.time, times)
            parts += [Changes(step[step > 0], getattr(events, side)[row[step > 0]]) for side in self._sides]
        return Changes.join(*parts)


@term("time_since_sent", "sender")
@term("time_since_received", "receiver")
class TimeSinceNode(Term):
    drifts = reads_events = True

    def __init__(self, history: History, side: Side) -> None:
        from remscale.features.history.tally import Tally

        super().__init__(history)
        self.scope, self.unit = side, history.time_unit
        self.may_be_missing = side == "sender" or bool(history.entry[0] == -np.inf)
        self._latest, self._hint = Tally(history, side, latest=True), Lately(side, side)

    def hints(self) -> Sequence[Hint]:
        return [self._hint]

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        if self.scope == "sender":
            return _finite(time - self._latest.at(sender, time))
        since = time - np.maximum(self._latest.at(receiver, time), self.history.entry[receiver])
        return _finite(since) if self.may_be_missing else since

    def changes(self, times: Floats) -> Changes:
        return Changes.join()


def _finite(values: Floats) -> Floats:
    return np.where(np.isinf(values), np.nan, values)
