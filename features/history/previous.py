"""The previous event before any time, or all of them if they are tied."""

from typing import NamedTuple

import numpy as np

from remscale.features.arrays import Floats, Ints, Nodes, pair_code, run_starts
from remscale.features.grouping import first_not_below
from remscale.features.history.events import EventLog
from remscale.pipeline.runtime.compiled import inline_kernel, kernel


class Turns(NamedTuple):
    """Some consecutive events. A *turn* is all events of one time. In each, the last three arrays ascend."""

    times: Floats  # of the turns
    offsets: Ints
    codes: Ints
    senders: Nodes
    receivers: Nodes

    @classmethod
    def before(cls, log: EventLog, start: float, end: float) -> "Turns":
        """Read each turn that is the previous one at some time from ``start`` to ``end``."""
        count = log.count_before(start)
        events = log.numbered(log.count_before(log.time_of(count - 1)) if count else 0, log.count_before(end))
        new = run_starts(events.time)
        receivers = np.sort(pair_code(np.cumsum(new), events.receiver)).astype(np.int32)
        offsets = np.append(np.flatnonzero(new), new.size)
        return cls(events.time[new], offsets, pair_code(events.sender, events.receiver), events.sender, receivers)

    def covering_pairs(self) -> tuple[Ints, Nodes, Nodes]:
        """List, by turn, at least the pairs that between them take part in all its events though neither does alone.

        One of the two is in the turn's first event, and the other in the first event that the one is not in.
        """
        sender, receiver, first = self.senders, self.codes.astype(np.int32), self.offsets[:-1]
        turn = np.repeat(np.arange(first.size), np.diff(self.offsets))
        found = []
        for one in (sender[first], receiver[first]):
            rows = np.flatnonzero((sender != one[turn]) & (receiver != one[turn]))
            rows = rows[run_starts(turn[rows])]
            found += [(turn[rows], one[turn[rows]], other[rows]) for other in (sender, receiver)]
        turns, ones, others = map(np.concatenate, zip(*found, strict=True))
        return turns, ones, others


@inline_kernel
def _count(ordered: Ints, first: int, stop: int, value: int) -> int:
    return first_not_below(ordered, first, stop, value + 1) - first_not_below(ordered, first, stop, value)


@kernel
def fill_counts(turns: Turns, weights: Ints, sender: Nodes, receiver: Nodes, time: Floats, out: Ints) -> None:
    """Sum seven counts of the previous turn's events, times their ``weights``. Times ascend.

    The counts are of all events; those sent, and received, by the sender; the same for the receiver; those from the
    sender to the receiver; and the reverse.
    """
    passed = first_not_below(turns.times, 0, turns.times.size, time[0])
    for i in range(out.size):
        while passed < turns.times.size and turns.times[passed] < time[i]:
            passed += 1
        first, stop = turns.offsets[max(passed - 1, 0)], turns.offsets[passed]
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
