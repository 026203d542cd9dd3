"""The previous event before any time, or all of them if they are tied."""

from typing import NamedTuple

import numpy as np

from remscale.features.arrays import Flags, Floats, Ints, Nodes, offsets_of, pair_code, ranges, run_starts, search_runs
from remscale.features.grouping import count_below, first_not_below, group_by
from remscale.features.history.events import EventLog, Events
from remscale.pipeline.runtime.compiled import inline_kernel, kernel


class Turns(NamedTuple):
    """Consecutive events. A *turn* is all those of one time and sequence. In each, the last three arrays ascend."""

    bounds: Ints  # of each sequence's turns
    times: Floats  # of the turns
    offsets: Ints
    codes: Ints
    senders: Nodes
    receivers: Nodes

    @classmethod
    def before(cls, log: EventLog, start: float, end: float) -> "Turns":
        """Read each turn that is the previous one at some time from ``start`` to ``end``, in a single sequence."""
        count = log.count_before(start)
        return cls.of(log.numbered(log.count_before(log.time_of(count - 1)) if count else 0, log.count_before(end)))

    @classmethod
    def of(cls, events: Events, kept: Flags | None = None, sequences: Nodes | None = None) -> "Turns":
        """Arrange events. Those that are not ``kept`` take their turns, and are then left out of them."""
        (time, sender, receiver, _), bounds = events, np.array([0, events.time.size])
        if sequences is not None:
            bounds, order = group_by(sequences[sender], int(sequences.max()) + 1)
            time, sender, receiver = time[order], sender[order], receiver[order]
            kept = None if kept is None else kept[order]
        new = run_starts(time) if sequences is None else run_starts(time, sequences[sender])
        turn, first = np.cumsum(new) - 1, np.flatnonzero(new)
        if kept is not None:
            turn, sender, receiver = turn[kept], sender[kept], receiver[kept]
        offsets, receivers = offsets_of(np.bincount(turn, minlength=first.size)), np.sort(pair_code(turn, receiver))
        codes = pair_code(sender, receiver)
        return cls(np.searchsorted(first, bounds), time[first], offsets, codes, sender, receivers.astype(np.int32))

    def previous(self, time: Floats, sequence: Nodes | None = None) -> Ints:
        """Number the last turn before each time, or give -1."""
        if sequence is None:
            return search_runs(self.times, time, "left") - 1
        count = count_below(self.bounds, self.times, sequence, time)
        return np.where(count > 0, self.bounds[sequence] + count - 1, -1)

    def all_pairs(self) -> tuple[Ints, Nodes, Nodes]:
        """List, by turn, every pair of nodes that take part in it."""
        nodes, sizes = np.c_[self.senders, self.codes.astype(np.int32)].ravel(), 2 * np.diff(self.offsets)
        turn = np.repeat(np.arange(sizes.size), sizes)
        row, other = ranges(2 * self.offsets[turn], sizes[turn])
        return turn[row], nodes[row], nodes[other]

    def covering_pairs(self) -> tuple[Ints, Nodes, Nodes]:
        """List, by turn, at least the pairs that between them take part in all its events though neither does alone.

        One of the two is in the turn's first event, and the other in the first event that the one is not in.
        """
        sender, receiver, first = self.senders, self.codes.astype(np.int32), self.offsets[:-1]
        turn = np.repeat(np.arange(first.size), np.diff(self.offsets))
        found = []
        for one in (sender[first[turn]], receiver[first[turn]]):
            rows = np.flatnonzero((sender != one) & (receiver != one))
            rows = rows[run_starts(turn[rows])]
            found += [(turn[rows], one[rows], other[rows]) for other in (sender, receiver)]
        turns, ones, others = map(np.concatenate, zip(*found, strict=True))
        return turns, ones, others


@inline_kernel
def _count(ordered: Ints, first: int, stop: int, value: int) -> int:
    return first_not_below(ordered, first, stop, value + 1) - first_not_below(ordered, first, stop, value)


@kernel
def fill_counts(turns: Turns, weights: Ints, sender: Nodes, receiver: Nodes, turn: Ints, out: Ints) -> None:
    """Sum seven counts of the events of each ``turn``, times their ``weights``.

    The counts are of all events; those sent, and received, by the sender; the same for the receiver; those from the
    sender to the receiver; and the reverse.
    """
    for i in range(out.size):
        first, stop = turns.offsets[max(turn[i], 0)], turns.offsets[turn[i] + 1]
        s, r, total = np.int64(sender[i]), np.int64(receiver[i]), weights[0] * (stop - first)
        for k, node in ((1, s), (3, r)):
            if weights[k]:
                total += weights[k] * _count(turns.senders, first, stop, node)
            if weights[k + 1]:
                total += weights[k + 1] * _count(turns.receivers, first, stop, node)
        for k, code in ((5, s << 32 | r), (6, r << 32 | s)):
            if weights[k]:
                total += weights[k] * _count(turns.codes, first, stop, code)
        out[i] = total
