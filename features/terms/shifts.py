"""Gibson's participation shifts: how the candidate follows the previous event, from A to B."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from remscale.data_specs.errors import InputError, suggest
from remscale.features.arrays import Floats, Ints, Nodes, Values, pair_code, ranges, split_code
from remscale.features.history.history import History
from remscale.features.terms.base import Changes, PartScope, Summand, Term, TooManyChanges, term
from remscale.features.terms.hints import Hint, Lately, Repeats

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

    may_be_missing = False

    def __init__(self, history: History, kind: str) -> None:
        super().__init__(history)
        if (spelt := kind.strip("'\"").upper()) not in _SHIFTS:
            raise InputError(f"there is no shift {kind!r}. {suggest(spelt, _SHIFTS)}")
        self._weights = np.array(_SHIFTS[spelt])
        self.scope = "dense" if self._weights[:5].any() else "sparse"
        self._read: tuple[float, float, Turns] | None = None

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        return self._holds(self._weights, sender, receiver, time)

    def hints(self) -> Sequence[Hint]:
        if self.scope == "sparse":
            self.history.require_index()
            return [Repeats(reverse=bool(self._weights[6]))]
        return [hint for hint, weight in zip(_NODE_HINTS, self._weights[1:5], strict=True) if weight]

    def changes(self, times: Floats) -> Changes | None:
        return self._changes("sparse", times) if self.scope == "sparse" else None

    def parts(self) -> Sequence[Summand]:
        if self.scope == "sparse":
            return super().parts()
        scopes = [scope for scope, counts in _ALONE.items() if (self._weights * counts).any()]
        whole = [Summand(self.history, s, partial(self._alone, s), partial(self._changes, s)) for s in scopes]

        def rest(*candidates: Values) -> Values:
            return self.values(*candidates) - sum(part.values(*candidates) for part in whole)

        return [*whole, Summand(self.history, "sparse", rest, partial(self._changes, "sparse"))]

    def _turns(self, start: float, end: float) -> "Turns":
        from remscale.features.history.previous import Turns

        if self._read is None or start < self._read[0] or end > self._read[1]:
            self._read = start, end, Turns.before(self.history.events, start, end)
        return self._read[2]

    def _holds(self, weights: Ints, sender: Nodes, receiver: Nodes, time: Floats) -> Floats:
        from remscale.features.history.previous import fill_counts

        counts = np.empty(time.size, np.int64)
        if time.size:
            fill_counts(self._turns(time[0], time[-1]), weights, sender, receiver, time, counts)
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
