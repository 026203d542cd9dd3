"""Terms that follow the ties between nodes: pairs, triads, four-cycles and second-order degrees."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from remscale.data_specs.errors import InputError, suggest
from remscale.features.arrays import Floats, Ints, Nodes, Values, distinct, pair_code, split_code
from remscale.features.history.history import History
from remscale.features.terms.base import (
    Changes,
    Counting,
    CountingTerm,
    Scope,
    TooManyChanges,
    term,
)
from remscale.features.terms.hints import Hint, Repeats, TwoSteps
from remscale.features.terms.nodes import Share, running_total

if TYPE_CHECKING:
    from remscale.features.history.pair_index import Series

OUT, IN = 0, 1  # as in pair_index, which is not imported until a term is used because it loads Numba
# The direction in which the sender, and then the receiver, is tied to the third node.
_TRIADS = {
    "transitivity": (OUT, IN),
    "cycle": (IN, OUT),
    "shared_receivers": (OUT, OUT),
    "shared_senders": (IN, IN),
    "shared_partners": (OUT, OUT),
}


class _OnEdges(CountingTerm):
    scope: Scope = "sparse"

    def __init__(self, history: History, counting: Counting) -> None:
        super().__init__(history, counting)
        history.require_index()

    def _series(self, direction: int | None = None) -> "Series":
        counting = self.counting
        return self.history.index.series(
            direction, weighted=counting.weighted, window=counting.window, half_life=counting.half_life
        )

    def _changed_edges(self, times: Floats) -> tuple[Ints, Nodes]:
        """List the steps at which an edge's count changes, and its ends as (2, changes)."""
        index = self.history.index
        step, row = self.counting.steps(index.events.time, times)
        step32, edge = split_code(distinct(pair_code(step, index.edge_of_event[row])))
        if self.scope != "sparse":
            step32, edge = step32[step32 > 0], edge[step32 > 0]
        return step32.astype(np.int64), index.ends.take(edge, axis=1)

    def _walk(self, direction: int, node: Nodes, time: Floats) -> tuple[Ints, Nodes]:
        """Give ``PairIndex.partners``, if there is room for them."""
        if self.history.index.n_neighbours(direction, node, time).sum() > self.history.most_changes // 2:
            raise TooManyChanges
        return self.history.index.partners(direction, node, time)


class _OnPaths(_OnEdges):
    costly = True
    unit = "paths"

    def __init__(self, history: History, counting: Counting) -> None:
        super().__init__(history, counting)
        if counting.weighted and (history.index.events.weight < 0).any():
            raise InputError("paths cannot be counted with negative event weights. Leave out weighted=true.")


class _OnPair(_OnEdges):
    def __init__(self, history: History, reverse: bool, counting: Counting) -> None:
        super().__init__(history, counting)
        self._order, self._hint = slice(None, None, -1 if reverse else 1), Repeats(reverse)

    def hints(self) -> Sequence[Hint]:
        return [self._hint]

    def _last_time(self, sender: Nodes, receiver: Nodes, time: Floats) -> Floats:
        one, other = (sender, receiver)[self._order]
        return self.history.index.last_time(one, other, time)

    def changes(self, times: Floats) -> Changes:
        step, ends = self._changed_edges(times)
        return Changes(step, pair_code(*ends[self._order]))


@term("inertia", False)
@term("reciprocity", True)
class PairCount(_OnPair):
    """With ``share``, it is divided by all that the sender has sent or, for the reverse, received."""

    def __init__(
        self, history: History, reverse: bool, counting: Counting, *, share: bool = False, empty: float | None = None
    ) -> None:
        super().__init__(history, reverse, counting)
        self._share, self.symmetric = Share.of(history, share, empty), not (reverse or share)
        if share:
            self._degree = running_total(history, "receiver" if reverse else "sender", counting)
            self.scope, self.unit = "dense", "share"

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        from remscale.features.history.pair_index import totals_before

        index = self.history.index
        count = totals_before(self._series(), index.edge(*(sender, receiver)[self._order]), time)
        return self._share(count, self._degree(sender, time), sender, time) if self._share else count


@term("rank_sent", False)
@term("rank_received", True)
class RecencyRank(_OnPair):
    """One over the receiver's place among the sender's latest partners. Tied partners share the best place."""

    unit = "1 / rank"

    def __init__(self, history: History, reverse: bool) -> None:
        from remscale.features.history.partners import PartnerRanks

        super().__init__(history, reverse, Counting())
        self._ranks = PartnerRanks(history, IN if reverse else OUT)

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        last, out = self._last_time(sender, receiver, time), np.zeros(time.size)
        seen = np.flatnonzero(~np.isnan(last))
        out[seen] = 1 / self._ranks.at(sender[seen], last[seen], time[seen])
        return out

    def changes(self, times: Floats) -> Changes:
        if (overtaken := self._ranks.overtaken(self.history.most_changes // 2)) is None:
            raise TooManyChanges
        step, row = self.counting.steps(overtaken[0], times)
        ends = self.history.index.ends.take(overtaken[1][row], axis=1)
        return Changes.join(super().changes(times), Changes(step, pair_code(*ends[self._order])))


@term("time_since_pair", False)
@term("time_since_reverse", True)
class TimeSincePair(_OnPair):
    background = np.nan
    may_be_missing = True

    def __init__(self, history: History, reverse: bool) -> None:
        super().__init__(history, reverse, Counting())
        self.drifts, self.unit, self.symmetric = True, history.time_unit, not reverse

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        return time - self._last_time(sender, receiver, time)


@term("transitivity", "transitivity")
@term("cycle", "cycle")
@term("shared_receivers", "shared_receivers")
@term("shared_senders", "shared_senders")
@term("shared_partners", "shared_partners")
class Triad(_OnPaths):
    """The sum over third nodes of the lesser of the sender's and the receiver's counts with that node."""

    def __init__(self, history: History, triad: str, counting: Counting, *, partners: bool = False) -> None:
        if triad not in _TRIADS:
            raise InputError(f"{triad!r} is no triad. {suggest(triad, _TRIADS)}")
        super().__init__(history, counting)
        self._legs, self._cap, self.symmetric = _TRIADS[triad], np.inf, triad == "shared_partners"
        if self.symmetric and history.facts.directed:
            raise InputError("it needs directed = false. Use transitivity, cycle, shared_receivers or shared_senders.")
        if self._count_partners(partners):
            self._cap, self.unit = 1.0, "partners"

    def hints(self) -> Sequence[Hint]:
        return [TwoSteps(*self._legs)]

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        from remscale.features.history.paths import fill_triads

        index, out = self.history.index, np.empty(time.size)
        fill_triads(
            index.graph, self._series(), sender, self._legs[0], receiver, self._legs[1],
            self._cap, time, index.n_edges(time), out,
        )  # fmt: skip
        return out

    def changes(self, times: Floats) -> Changes:
        step, ends = self._changed_edges(times)
        from_sender, from_receiver = self._legs
        row, receiver = self._walk(1 - from_receiver, ends[1 - from_sender], times[step])
        as_first_leg = Changes(step[row], pair_code(ends[from_sender][row], receiver))
        row, sender = self._walk(1 - from_sender, ends[1 - from_receiver], times[step])
        return Changes.join(as_first_leg, Changes(step[row], pair_code(sender, ends[from_receiver][row])))


@term("time_since")
class TimeSinceTriad(Triad):
    """Since the two nodes last gained a third node of this ``triad``: the first event of the later leg."""

    background = np.nan
    may_be_missing = True

    def __init__(self, history: History, triad: str) -> None:
        super().__init__(history, triad, Counting())
        self.drifts, self.unit = True, history.time_unit

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        from remscale.features.history.paths import fill_closing_times

        index, out = self.history.index, np.empty(time.size)
        fill_closing_times(index.graph, sender, self._legs[0], receiver, self._legs[1], index.n_edges(time), out)
        return time - out


@term("four_cycle")
class FourCycle(_OnPaths):
    def hints(self) -> Sequence[Hint]:
        return [Repeats(reverse=False)]

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        from remscale.features.history.paths import fill_four_cycles

        index, out = self.history.index, np.zeros(time.size)
        fill_four_cycles(index.graph, self._series(), sender, receiver, time, index.n_edges(time), out)
        return out

    def changes(self, times: Floats) -> Changes:
        # On the path s -> b <- a -> r, the changed edge may be any of the three legs.
        step, (tail, head) = self._changed_edges(times)
        time = times[step]
        by_head, into_head = self._walk(IN, head, time)
        by_tail, out_of_tail = self._walk(OUT, tail, time)
        row, receiver = self._walk(OUT, into_head, time[by_head])
        first = Changes(step[by_head][row], pair_code(tail[by_head][row], receiver))
        row, receiver = self._walk(OUT, tail[by_head], time[by_head])
        middle = Changes(step[by_head][row], pair_code(into_head[row], receiver))
        row, sender = self._walk(IN, out_of_tail, time[by_tail])
        return Changes.join(first, middle, Changes(step[by_tail][row], pair_code(sender, head[by_tail][row])))


@term("second_order_indegree", IN)
@term("second_order_outdegree", OUT)
class SecondOrderDegree(_OnPaths):
    scope = "receiver"

    def __init__(self, history: History, direction: int, counting: Counting) -> None:
        super().__init__(history, counting)
        self._direction = direction

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        from remscale.features.history.paths import fill_second_order

        index, out = self.history.index, np.zeros(time.size)
        fill_second_order(
            index.graph, self._series(), self._series(self._direction), receiver, self._direction,
            time, index.n_edges(time), out,
        )  # fmt: skip
        return out

    def changes(self, times: Floats) -> Changes:
        step, ends = self._changed_edges(times)
        row, further = self._walk(1 - self._direction, ends[self._direction], times[step])
        return Changes(np.r_[step, step[row]], np.r_[ends[self._direction], further].astype(np.int64))


@term("seller", IN, IN)
@term("broker", OUT, IN)
@term("buyer", OUT, OUT)
class Triangles(_OnPaths):
    """The triangles x -> y -> z, x -> z in which the receiver is z (seller), y (broker) or x (buyer)."""

    scope = "receiver"
    unit = "triangles"

    def __init__(self, history: History, to_partner: int, to_third: int, counting: Counting) -> None:
        super().__init__(history, counting)
        self._legs = to_partner, to_third

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        from remscale.features.history.paths import fill_triangles

        index, out = self.history.index, np.zeros(time.size)
        fill_triangles(index.graph, self._series(), receiver, *self._legs, time, index.n_edges(time), out)
        return out

    def changes(self, times: Floats) -> Changes:
        # The receiver is an end of the changed edge, or faces it: then the edge runs third -> partner.
        step, ends = self._changed_edges(times)
        to_partner, to_third = self._legs
        row, facing = self._walk(1 - to_third, ends[0], times[step])
        leg = (facing, ends[1][row]) if to_partner == OUT else (ends[1][row], facing)
        closed = self.history.index.first_time(*leg) < times[step[row]]
        return Changes(
            np.r_[step, step, step[row[closed]]],
            np.r_[ends[to_partner], ends[to_third], facing[closed]].astype(np.int64),
        )
