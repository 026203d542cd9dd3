"""The times at which the timing likelihood takes the total rate, and how much of the period each stands for."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.features.arrays import Floats, Nodes, distinct, just_after
from remscale.features.candidates import Candidates
from remscale.features.grouping import group_by
from remscale.features.risk_sets.cases import Cases
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.risk_sets.period import observed_period, other_jumps
from remscale.features.terms import Term
from remscale.features.whole_sets.sweep import TiedCases

AT_END = 0  # as a number of points: one, at the end of each interval


class Exposure(NamedTuple):
    """The integral of a rate over the period is its sum over ``times``, weighted by ``lengths``.

    Each sequence has times of its own, at which ``anchor`` is one of its nodes.
    """

    start: float
    end: float
    times: Floats
    lengths: Floats
    anchor: Nodes

    @classmethod
    def of(cls, risk: RiskSet, terms: Iterable[Term], cases: Cases, points: int) -> "Exposure":
        """Cut the period wherever a rate may jump, and put so many ``points`` in each interval."""
        history, (start, end) = risk.history, observed_period(risk, cases.time[0], cases.time[-1])
        shared = distinct(other_jumps(risk, terms, start, end))
        events = history.events.numbered(*map(history.events.count_before, (start, just_after(end))))
        sequence, everyone = history.sequence_numbers, np.arange(history.n_nodes)

        def by_sequence(node: np.ndarray, values: np.ndarray) -> list[np.ndarray]:
            offsets, order = group_by(sequence[node], int(sequence.max()) + 1)
            return np.split(values[order], offsets[1:-1])

        found = []
        lists = (everyone, everyone), (cases.sender, cases.time), (events.sender, events.time)
        for nodes, modelled, times in zip(*(by_sequence(*own) for own in lists), strict=True):
            first = start if risk.start > -np.inf else modelled.min(initial=np.inf)
            last = end if risk.end < np.inf else modelled.max(initial=-np.inf)
            if first < last and (senders := nodes[risk.nodes.sends[nodes]]).size:
                cuts = np.r_[first, last, shared, times, history.entry[nodes], risk.nodes.exit[nodes]]
                at, lengths = _place(distinct(cuts[(first <= cuts) & (cuts <= last)]), points)
                found.append((at, lengths, np.full(at.size, senders[0], np.int32)))
        if not found:
            raise InputError("No sequence has a period of any length. Set start and end under [sample].")
        times, lengths, anchor = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(times, kind="stable")
        return cls(start, end, times[order], lengths[order], anchor[order])

    def groups(self, risk: RiskSet, case_times: Floats) -> TiedCases:
        """Give a risk set for each of ``times``, with the events from then until the next."""
        (times, step), anchor = np.unique(self.times, return_inverse=True), self.anchor
        offsets = np.r_[0, np.searchsorted(case_times, self.times[1:]), case_times.size]
        size, strata = risk.sizes(Candidates(anchor, anchor, self.times)), [own.number(anchor) for own in risk.strata]
        return TiedCases(times, step, np.full_like(anchor, -1), offsets, size, np.stack(strata, axis=1))


def _place(cuts: Floats, points: int) -> tuple[Floats, Floats]:
    """Give the distinct times between some cuts, and their weights."""
    first, last, (places, weights) = cuts[:-1, None], cuts[1:, None], _rule(points)
    # A row of a table holds from its own time on, so an interval's last moment is the one before its end.
    times = np.clip(first + (last - first) * places, just_after(first), np.nextafter(last, -np.inf))
    times, which = np.unique(times.ravel(), return_inverse=True)
    return times, np.bincount(which, ((last - first) * weights).ravel())


def _rule(points: int) -> tuple[Floats, Floats]:
    """Give places from 0 to 1, and their weights. They crowd towards 0, since rates move fastest just after an event.

    >>> places, weights = _rule(8)
    >>> round(float(weights @ places**-0.5), 2)
    2.0
    """
    if points <= 1:
        return np.array([1.0 if points == AT_END else 0.5]), np.ones(1)
    nodes, weights = np.polynomial.legendre.leggauss(points)  # in the cube root of the place
    root = (nodes + 1) / 2
    return root**3, 1.5 * weights * root**2
