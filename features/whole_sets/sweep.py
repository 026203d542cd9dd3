"""Every member of a risk set with its statistics, in blocks of bounded size."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from remscale.features.arrays import Flags, Floats, Ints, Nodes, Values, run_starts
from remscale.features.candidates import Candidates
from remscale.features.grouping import group_by
from remscale.features.risk_sets.cases import Cases
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.terms import Term
from remscale.features.terms.base import TooManyChanges
from remscale.features.whole_sets.change_log import Track, by_element, follow

Statistics = dict[str, Floats]  # by statistic, each of shape (elements, candidates)
_BLOCK_CELLS = 2**18  # 2 MB of statistics, which stay in the processor's cache


class TiedCases(NamedTuple):
    """Events that share a risk set: consecutive ones of one time and stratum, and of one sender if that is fixed."""

    times: Floats  # distinct
    step: Ints  # each group's position in `times`
    sender: Nodes  # -1 if it is not fixed
    offsets: Ints  # group g holds the events offsets[g] <= i < offsets[g + 1]
    size: Ints  # of the risk set
    strata: Nodes  # (groups, 2): of the sender and of the receiver

    @classmethod
    def of(cls, cases: Cases, risk: RiskSet) -> "TiedCases":
        sender = cases.sender if risk.fixed_sender else np.full_like(cases.sender, -1)
        strata = risk.strata[0].number(cases.sender), risk.strata[1].number(cases.receiver)
        first = np.flatnonzero(run_starts(cases.time, sender, *strata))
        time, size = cases.time[first], risk.sizes(cases.candidates.take(first))
        new, offsets = run_starts(time), np.append(first, sender.size)
        return cls(time[new], np.cumsum(new) - 1, sender[first], offsets, size, np.stack(strata, axis=1)[first])

    def sets(self, groups: slice = slice(None)) -> Iterator[tuple[int, int, Nodes]]:
        """List the arguments of ``WholeSets.blocks`` for some of the groups."""
        return zip(self.step[groups], self.sender[groups], self.strata[groups], strict=True)


class SweptPairs(NamedTuple):
    """Part of a risk set, with some pairs that are not ``allowed`` mixed in."""

    sender: Nodes  # ascending, each with the same ascending receivers
    receiver: Nodes
    allowed: Flags
    statistics: Statistics
    type: int


def statistics_at(terms: Mapping[str, Term], candidates: Candidates, types: Values | None = None) -> Statistics:
    """Evaluate all terms."""
    return {statistic: by_element(term.typed_values(candidates, types)) for statistic, term in terms.items()}


def count_columns(terms: Mapping[str, Term]) -> int:
    return sum(len(term.elements or term.levels or ()) or 2 * term.harmonics or 1 for term in terms.values())


class WholeSets:
    """Sweeps the risk sets at some of the ascending ``times``. One thread uses it."""

    def __init__(self, risk: RiskSet, terms: Mapping[str, Term], times: Floats) -> None:
        self._risk, self._terms, self._times = risk, terms, times
        self._block = max(_BLOCK_CELLS // (count_columns(terms) + 2), 256)
        self._tracks: dict[str, Track] = {}
        for statistic, term in terms.items():
            if term.costly and term.scope in ("sender", "receiver") and not term.drifts:
                with suppress(TooManyChanges):
                    self._tracks[statistic] = follow(term, times)
        self._held = {
            statistic: np.zeros((len(track.values), risk.history.n_nodes)) for statistic, track in self._tracks.items()
        }
        self._step = -1

    def blocks(self, step: int, sender: int, strata: Sequence[int] | Nodes = (0, 0)) -> Iterator[SweptPairs]:
        """Go through one risk set. ``sender`` is -1 if it is not fixed, and ``strata`` are those of its two ends."""
        if step != self._step:
            self._move(step)
        time, inside = self._times[step], slice(*self._bounds[strata[1] : strata[1] + 2])
        receivers, of_receivers = (
            self._receivers[inside],
            {name: x[:, inside] for name, x in self._of_receivers.items()},
        )
        senders = self._risk.senders_at(time, sender)
        senders = senders[self._risk.strata[0].number(senders) == strata[0]]
        of_senders = self._of_nodes("sender", senders)
        height = max(1, self._block // receivers.size) if receivers.size else 1
        for top in range(0, senders.size, height):
            for left in range(0, receivers.size, self._block):
                rows, columns = slice(top, top + height), slice(left, left + self._block)
                n_rows, n_columns = senders[rows].size, receivers[columns].size
                pairs = Candidates(
                    np.repeat(senders[rows], n_columns),
                    np.tile(receivers[columns], n_rows),
                    np.full(n_rows * n_columns, time),
                )
                statistics = {name: x[:, rows].repeat(n_columns, axis=1) for name, x in of_senders.items()}
                for name, x in of_receivers.items():
                    statistics[name] = x[:, columns] if n_rows == 1 else np.tile(x[:, columns], n_rows)
                others = {name: term for name, term in self._terms.items() if name not in statistics}
                allowed = self._risk.contains(pairs)
                for number in self._risk.types.tolist():
                    statistics |= statistics_at({name: term.of_type(number) for name, term in others.items()}, pairs)
                    yield SweptPairs(pairs.sender, pairs.receiver, allowed, dict(statistics), number)
                    others = {name: term for name, term in others.items() if term.of_type(number) is not term}

    def _move(self, step: int) -> None:
        for statistic, track in self._tracks.items():
            changes = track.during(self._step if step > self._step else -1, step)
            # NumPy leaves open which of several assignments to one place is kept.
            member, from_end = np.unique(track.member[changes][::-1], return_index=True)
            self._held[statistic][:, member] = track.values[:, changes.stop - 1 - from_end]
        self._step = step
        self._receivers, strata = self._risk.receivers_at(self._times[step]), self._risk.strata[1]
        self._bounds = np.array([0, self._receivers.size])
        if strata.codes is not None:
            self._bounds, order = group_by(strata.codes[self._receivers], strata.n_strata)
            self._receivers = self._receivers[order]
        self._of_receivers = self._of_nodes("receiver", self._receivers)

    def _of_nodes(self, scope: str, nodes: Nodes) -> Statistics:
        time = np.full(nodes.size, self._times[self._step])
        return {
            statistic: self._held[statistic][:, nodes]
            if statistic in self._held
            else by_element(term.values(nodes, nodes, time))
            for statistic, term in self._terms.items()
            if term.scope == scope
        }
