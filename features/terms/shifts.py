"""Gibson's participation shifts: how the candidate follows the previous event, from A to B.

X is a sender and Y a receiver other than those two, and 0 is the whole group.
"""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.schemas import RECEIVES
from remscale.features.arrays import Flags, Floats, Ints, Nodes, Values, pair_code, ranges, split_code
from remscale.features.history.history import History
from remscale.features.terms.base import Changes, PartScope, Summand, Term, TooManyChanges, term
from remscale.features.terms.hints import Hint, Lately, Previous, Repeats

if TYPE_CHECKING:
    from remscale.features.history.previous import Turns

# The previous events that a candidate follows in each way, as weights of the counts of ``previous.fill_counts``.
_SHIFTS = {
    "AB-AB": (0, 0, 0, 0, 0, 1, 0),
    "AB-BA": (0, 0, 0, 0, 0, 0, 1),
    "AB-AY": (0, 1, 0, 0, 0, -1, 0),
    "AB-BY": (0, 0, 1, 0, 0, 0, -1),
    "AB-XA": (0, 0, 0, 1, 0, 0, -1),
    "AB-XB": (0, 0, 0, 0, 1, -1, 0),
    "AB-XY": (1, -1, -1, -1, -1, 1, 1),
}
_WITH_EVERYONE = {
    "AB-A0": (0, 1, 0, 0, 0, 0, 0),
    "AB-B0": (0, 0, 1, 0, 0, 0, 0),
    "AB-X0": (1, -1, -1, 0, 0, 0, 0),
    "A0-A0": (0, 1, 0, 0, 0, 0, 0),
    "A0-X0": (1, -1, 0, 0, 0, 0, 0),
    "A0-AY": (0, 1, 0, 0, 0, 0, 0),
    "A0-XA": (0, 0, 0, 1, 0, 0, 0),
    "A0-XY": (1, -1, 0, -1, 0, 0, 0),
}
_UNDIRECTED = {"AB-AB": (0, 0, 0, 0, 0, 1, 1), "AB-AY": (0, 1, 1, 1, 1, -2, -2), "AB-XY": _SHIFTS["AB-XY"]}
_BYTES_PER_EVENT = 72  # while all turns are arranged
# The counts that are left where the other end, or both, took no part in the previous events.
_ALONE: dict[PartScope, tuple[int, ...]] = {
    "time": (1, 0, 0, 0, 0, 0, 0),
    "sender": (1, 1, 1, 0, 0, 0, 0),
    "receiver": (1, 0, 0, 1, 1, 0, 0),
}
_NODE_HINTS = [Lately(scope, side) for scope in ("sender", "receiver") for side in ("sender", "receiver")]


@term("shift")
class Shift(Term):
    """After tied events, it is 1 if it holds for any of them."""

    reads_events = True
    may_be_missing = False

    def __init__(self, history: History, kind: str) -> None:
        super().__init__(history)
        facts, self._kind = history.facts, kind.strip("'\"").upper()
        known = (_SHIFTS | (_WITH_EVERYONE if facts.has_everyone else {})) if facts.directed else _UNDIRECTED
        if self._kind in _WITH_EVERYONE.keys() - known:
            raise InputError("it needs events to the whole group. Name that with `everyone` under [data].")
        if self._kind not in known:
            raise InputError(f"there is no shift {kind!r} in this network. {suggest(self._kind, known)}")
        self._weights, self.symmetric = np.array(known[self._kind]), not facts.directed
        self._is_swept = facts.has_everyone or facts.has_sequences
        self.scope = "dense" if self._weights[:5].any() or self._is_swept else "sparse"
        self._read: tuple[float, float, Turns] | None = None
        self._reads_all = self._is_swept or history.category is not None
        if self._reads_all:
            history.claim_once(("turns", self._kind[1]), _BYTES_PER_EVENT, "Shifts")

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        holds = self._holds(self._weights, sender, receiver, time)
        return (
            holds * (self._is_everyone(receiver) == (self._kind[4] == "0"))
            if self.history.facts.has_everyone
            else holds
        )

    def hints(self) -> Sequence[Hint]:
        if not self._weights[:5].any():
            self.history.require_index()
            hints: list[Lately | Repeats] = [Repeats(reverse=bool(self._weights[6]))]
        else:
            hints = [hint for hint, weight in zip(_NODE_HINTS, self._weights[1:5], strict=True) if weight]
        return hints if self.history.facts.has_sequences else list(map(Previous, hints))

    def changes(self, times: Floats) -> Changes | None:
        return self._changes("sparse", times) if self.scope == "sparse" else None

    def parts(self) -> Sequence[Summand]:
        if self.scope == "sparse" or self._is_swept:
            return super().parts()
        scopes = [scope for scope, counts in _ALONE.items() if (self._weights * counts).any()]
        whole = [Summand(self.history, s, partial(self._alone, s), partial(self._changes, s)) for s in scopes]

        def rest(*candidates: Values) -> Values:
            return self.values(*candidates) - sum(part.values(*candidates) for part in whole)

        return [*whole, Summand(self.history, "sparse", rest, partial(self._changes, "sparse"))]

    def _turns(self, start: float, end: float) -> "Turns":
        from remscale.features.history.previous import Turns

        if self._reads_all:
            return self.history.keep_with_events(("turns", self._kind[1]), self._all_turns)
        if self._read is None or start < self._read[0] or end > self._read[1]:
            self._read = start, end, Turns.before(self.history.events, start, end)
        return self._read[2]

    def _all_turns(self) -> "Turns":
        """Give every turn, with only the events that this shift can follow."""
        from remscale.features.history.previous import Turns

        history = self.history
        log = (history.whole or history).events
        events = log.read_all()
        kept = np.ones(events.time.size, bool) if history.category is None else log.mark_all(history.category)
        if history.facts.has_everyone:
            kept &= self._is_everyone(events.receiver) == (self._kind[1] == "0")
        return Turns.of(events, kept, history.sequences)

    def _is_everyone(self, node: Nodes) -> Flags:
        return self.history.node_array("mode")[node] == RECEIVES

    def _holds(self, weights: Ints, sender: Nodes, receiver: Nodes, time: Floats) -> Floats:
        from remscale.features.history.previous import fill_counts

        counts = np.empty(time.size, np.int64)
        if time.size:
            turns, sequences = self._turns(time[0], time[-1]), self.history.sequences
            previous = turns.previous(time, None if sequences is None else sequences[sender])
            fill_counts(turns, weights, sender, receiver, previous, counts)
        return (counts > 0).astype(float)

    def _alone(self, scope: PartScope, *candidates: Values) -> Floats:
        value = self._holds(self._weights * _ALONE[scope], *candidates)
        return value if scope == "time" else value - self._alone("time", *candidates)

    def _changes(self, scope: PartScope, times: Floats) -> Changes:
        log = self.history.events
        if 8 * (log.count_before(times[-1]) - log.count_before(times[0])) > self.history.most_changes:
            raise TooManyChanges
        turns = self._turns(times[0], times[-1])
        turn, row = ranges(turns.offsets[:-1], np.diff(turns.offsets))
        one, other = split_code(turns.codes[row])
        if scope == "sparse" and self._weights[0]:
            turn, one, other = np.hstack([(turn, one, other), turns.covering_pairs()])
        elif scope == "sparse" and self.symmetric and self.scope == "dense":
            if 16 * (np.diff(turns.offsets) ** 2).sum() > self.history.most_changes:
                raise TooManyChanges
            turn, one, other = turns.all_pairs()
        if scope == "sparse":
            members = [pair_code(one, other), pair_code(other, one)]
        else:
            members = [one.astype(np.int64), other.astype(np.int64)]
        # A turn is the previous one from the first step after it until the first step after the next.
        bounds = np.append(np.searchsorted(times, turns.times, "right"), times.size)
        begins, ends = bounds[turn], bounds[turn + 1]
        seen = begins < ends
        step, member = np.repeat([begins, ends], 2, axis=0)[:, seen], np.array(members * 2)[:, seen]
        return Changes(step[step < times.size], member[step < times.size])
