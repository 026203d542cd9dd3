"""The components of a mixture: ways to draw a pair, each with the exact chance of any pair.

Where the sender is fixed, they draw only the receiver. A draw may give -1, or a pair that is not at risk. A chance is
asked only for a pair that is.
"""

from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import Protocol

import numpy as np

from remscale.features.arrays import Floats, Ints, Nodes, pair_code, split_code
from remscale.features.candidates import Candidates
from remscale.features.grouping import count_below, group_by
from remscale.features.history.paths import fill_steps, fill_walk_chances
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.sampling.node_draws import NodeDraw
from remscale.features.sampling.urns import Urns, ratio
from remscale.features.terms.hints import TwoSteps

Uniforms = Callable[[int], Floats]  # gives the first or the second random number of each draw


class PairDraw(Protocol):
    """Times ascend, and there is at least one."""

    def draw(self, uniforms: Uniforms, cases: Candidates) -> tuple[Nodes, Nodes]: ...

    def chance(self, candidates: Candidates) -> Floats | float: ...


@dataclass(frozen=True, slots=True)
class EndByEnd:
    """A sender, unless it is fixed, and then a receiver."""

    senders: NodeDraw | None
    receivers: NodeDraw

    def draw(self, uniforms: Uniforms, cases: Candidates) -> tuple[Nodes, Nodes]:
        sender = (
            self.senders.draw(uniforms(1), cases.sender, cases.sender, cases.time) if self.senders else cases.sender
        )
        return sender, self.receivers.draw(uniforms(0), cases.receiver, sender, cases.time)

    def chance(self, candidates: Candidates) -> Floats | float:
        sender, receiver, time = candidates
        of_receiver = self.receivers.chance(receiver, sender, time)
        return of_receiver * self.senders.chance(sender, sender, time) if self.senders else of_receiver


class WeightedPairs:
    """Some pairs, whose ``codes`` ascend, in proportion to their weights."""

    def __init__(self, risk: RiskSet, codes: Ints, weights: Floats) -> None:
        self._fixed = risk.fixed_sender
        self._urns = Urns(codes, weights, *((split_code(codes)[0], risk.history.n_nodes) if self._fixed else ()))
        self._codes, self._weights = np.append(codes, np.iinfo(np.int64).max), np.append(weights, 0.0)

    def draw(self, uniforms: Uniforms, cases: Candidates) -> tuple[Nodes, Nodes]:
        return split_code(self._urns.draw(uniforms(0), cases.sender if self._fixed else None))

    def chance(self, candidates: Candidates) -> Floats:
        code = pair_code(candidates.sender, candidates.receiver)
        place = np.searchsorted(self._codes, code)
        weight = np.where(self._codes[place] == code, self._weights[place], 0.0)
        return ratio(weight, self._urns.totals[candidates.sender] if self._fixed else self._urns.totals)


class RecentPairs:
    """The pair, or its ``reverse``, of one of the last ``length`` events and any that are tied with them.

    Where the sender is fixed, those are the events that it sent or, for the reverse, received.
    """

    def __init__(self, risk: RiskSet, reverse: bool, length: int) -> None:
        self._history, self._fixed, self._length = risk.history, risk.fixed_sender, length
        self._index, self._reverse, self._order = risk.history.index, reverse, slice(None, None, -1 if reverse else 1)

    def draw(self, uniforms: Uniforms, cases: Candidates) -> tuple[Nodes, Nodes]:
        (_, _, sender, receiver), (first, size) = self._lists(), self._windows(cases.sender, cases.time)
        row = first + (uniforms(0) * size).astype(np.int64)
        return sender[row], np.where(size > 0, receiver[row], np.int32(-1))

    def chance(self, candidates: Candidates) -> Floats:
        edge, out = self._index.edge(*candidates[:2][self._order]), np.zeros(candidates.time.size)
        rows = np.flatnonzero(edge >= 0)
        edge, time, series = edge[rows], candidates.time[rows], self._index.series()
        first, size = self._windows(candidates.sender[rows], time)
        before, earlier = (count_below(series.offsets, series.time, edge, t) for t in (time, self._lists()[1][first]))
        out[rows] = ratio(before - earlier, size)
        return out

    def _lists(self) -> tuple[Ints, Floats, Nodes, Nodes]:
        """Give the runs of events that are drawn from, with each one's time and the pair that it gives."""
        events = self._index.events
        ends = (events.sender, events.receiver)[self._order]

        def by_sender() -> tuple[Ints, Floats, Nodes, Nodes]:
            offsets, rows = group_by(ends[0], self._history.n_nodes)
            return offsets, events.time[rows], ends[0][rows], ends[1][rows]

        if self._fixed:
            return self._history.keep_with_events(("events by sender", self._reverse), by_sender)
        return np.array([0, events.time.size]), events.time, ends[0], ends[1]

    def _windows(self, sender: Nodes, time: Floats) -> tuple[Ints, Ints]:
        """Give the first row of each window, and its size."""
        key, (offsets, times, _, _) = sender if self._fixed else np.zeros_like(sender), self._lists()
        start, before = offsets[key], count_below(offsets, times, key, time)
        earliest = times.take(start + np.maximum(before - self._length, 0), mode="clip")
        skipped = np.minimum(count_below(offsets, times, key, earliest), before)
        return np.minimum(start + skipped, times.size - 1), before - skipped


class Walks:
    """Any edge so far, or any of a fixed sender's, and then any edge of the node at its other end."""

    def __init__(self, risk: RiskSet, steps: TwoSteps) -> None:
        self._index, self._fixed, self._legs = risk.history.index, risk.fixed_sender, astuple(steps)

    def draw(self, uniforms: Uniforms, cases: Candidates) -> tuple[Nodes, Nodes]:
        index, (from_sender, from_receiver) = self._index, self._legs
        sender, n_edges = cases.sender, index.n_edges(cases.time)
        if self._fixed:
            between = self._step(from_sender, sender, n_edges, uniforms(1))
        else:
            edge = (uniforms(1) * n_edges).astype(np.int64)
            sender = index.ends[from_sender][edge]
            between = np.where(n_edges > 0, index.ends[1 - from_sender][edge], np.int32(-1))
        return sender, self._step(1 - from_receiver, between, n_edges, uniforms(0))

    def chance(self, candidates: Candidates) -> Floats:
        (sender, receiver, time), index = candidates, self._index
        n_edges, out = index.n_edges(time), np.zeros(time.size)
        fill_walk_chances(index.graph, sender, self._legs[0], receiver, self._legs[1], n_edges, self._fixed, out)
        return out

    def _step(self, direction: int, node: Nodes, n_edges: Ints, uniform: Floats) -> Nodes:
        out = np.empty_like(node)
        fill_steps(self._index.graph, direction, node, n_edges, uniform, out)
        return out
