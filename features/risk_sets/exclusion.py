"""``[sample] exclude``: the pairs that are never at risk, and how many of them a risk set would otherwise hold."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from remscale.data_specs.errors import InputError
from remscale.features.arrays import Flags, Floats, Ints, Nodes, distinct, pair_code, ranges, run_starts, split_code
from remscale.features.candidates import Candidates
from remscale.features.grouping import group_by
from remscale.features.history.history import History
from remscale.features.overlaps import jaccard
from remscale.features.risk_sets.matching import Strata
from remscale.features.risk_sets.presence import Presence
from remscale.features.risk_sets.spans import SparseSpans
from remscale.features.terms import build_term
from remscale.pipeline.runtime.compiled import kernel
from remscale.pipeline.storage.event_store import Sets

_PAIR_BYTES = 100  # while listed pairs are sorted and followed


class Exclusion:
    """Pairs that are ``listed``, and pairs whose two ``sets`` share a member.

    The second kind may be billions, as within large firms. Where the sender is fixed they are counted without being
    listed. Otherwise they are listed too, and ``sets`` is None.
    """

    def __init__(
        self, history: History, statistics: Sequence[str], nodes: Presence, strata: Strata, *, fixed_sender: bool
    ) -> None:
        found = [_positive_pairs(statistic, history) for statistic in statistics]
        sets = [own for own in found if isinstance(own, Sets)]
        listed = [np.empty(0, np.int64), *(own for own in found if not isinstance(own, Sets))]
        self.sets, self._strata, self._exit = _unite(sets) if sets else None, strata, nodes.exit
        if self.sets and not fixed_sender:
            listed.append(_list_sharing(self.sets, history))
            self.sets = None
        codes = distinct(np.concatenate(listed))
        sender, receiver = split_code(codes)
        self.listed = codes[(sender != receiver) & ~self.share(sender, receiver)]
        self._searched = np.append(self.listed, np.iinfo(np.int64).max)
        if self.sets:
            owner = self.sets.owners()
            owner, member = owner[nodes.receives[owner]], self.sets.codes[nodes.receives[owner]]
            key = pair_code(member, strata.number(owner))
            self._holders = SparseSpans(owner, nodes.arrival[owner], nodes.exit[owner], key)

    def share(self, sender: Nodes, receiver: Nodes) -> Flags:
        return jaccard(self.sets, sender, self.sets, receiver) > 0 if self.sets else np.zeros(sender.size, bool)

    def holds(self, sender: Nodes, receiver: Nodes) -> Flags:
        code = pair_code(sender, receiver)
        return (self._searched[np.searchsorted(self._searched, code)] == code) | self.share(sender, receiver)

    def count_sharing(self, cases: Candidates) -> Ints | int:
        """Count, for each case, the present receivers in its stratum that share a member with its sender."""
        if not (sets := self.sets):
            return 0
        holders, stratum = self._holders, self._strata.number(cases.receiver)
        first = np.flatnonzero(run_starts(cases.time, cases.sender, stratum))
        sender = cases.sender[first]
        query, place = ranges(sets.offsets[sender], sets.offsets[sender + 1] - sets.offsets[sender])
        member, time = sets.codes[place], cases.time[first][query]
        key = pair_code(member, stratum[first][query])
        counts = holders.count(time, key)
        # A sender's largest group is counted whole. The others are visited, to take off those counted already.
        order = np.lexsort((-counts, query))
        counts = counts[order]
        _take_off_repeats(
            query, member[order], holders.group_of(key[order]), time,
            holders.offsets, holders.items, holders.start, self._exit, sets.offsets, sets.codes, counts,
        )  # fmt: skip
        totals = np.bincount(query, counts, first.size).astype(np.int64)
        return np.repeat(totals, np.diff(first, append=cases.time.size))


@kernel
def _take_off_repeats(
    query: Ints, member: Nodes, group: Nodes, time: Floats,
    bounds: Ints, holder: Nodes, arrival: Floats, exit: Floats, offsets: Ints, codes: Nodes, counts: Ints,
) -> None:  # fmt: skip
    first = 0
    for i in range(query.size):
        if query[i] != query[first]:
            first = i
        if i == first or not counts[i]:
            continue
        for place in range(bounds[group[i]], bounds[group[i] + 1]):
            if arrival[place] > time[i]:
                break
            node, seen = holder[place], False
            for theirs in range(offsets[node], offsets[node + 1]):
                for ours in range(first, i):
                    seen |= codes[theirs] == member[ours]
            counts[i] -= seen and time[i] <= exit[node]


def _positive_pairs(statistic: str, history: History) -> Sets | Ints:
    try:
        pairs = build_term(statistic, history).positive_pairs()
    except InputError as error:
        raise InputError(f"[sample] exclude: {error}") from None
    if pairs is None:
        raise InputError(
            f"[sample] exclude has {statistic!r}. It takes terms that mark a pair once and for all: same(x), "
            "overlap(x), pair.x, same_assignee, shared_inventor, same_country and same_state."
        )
    return pairs


def _unite(all_sets: Sequence[Sets]) -> Sets:
    """Give each node the members of all its sets, kept apart."""
    shifts = np.cumsum([0, *(len(sets.levels) for sets in all_sets)]).tolist()
    codes = np.concatenate([sets.codes + shift for sets, shift in zip(all_sets, shifts, strict=False)])
    offsets, order = group_by(np.concatenate([sets.owners() for sets in all_sets]), all_sets[0].offsets.size - 1)
    return Sets(offsets, codes[order], pa.nulls(shifts[-1]))


def _list_sharing(sets: Sets, history: History) -> Ints:
    offsets, order = group_by(sets.codes, len(sets.levels))
    owner, sizes = sets.owners(), np.diff(offsets)[sets.codes]
    what = f"[sample] exclude: {int(sizes.sum()):,} pairs"
    history.budget.require(int(sizes.sum()) * _PAIR_BYTES, what, "set receiver_choice = true")
    row, place = ranges(offsets[sets.codes], sizes)
    return pair_code(owner[row], owner[order[place]])
