"""The mean and the standard deviation of a statistic over each whole risk set, for ``std``.

They are carried through the period if the statistic only jumps, and says where. Otherwise each risk set is swept, and
the answer is kept.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.features.arrays import Floats, Ints, Values, distinct, run_starts, split_code
from remscale.features.candidates import Candidates
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.risk_sets.period import other_jumps
from remscale.features.terms import Term, build_term
from remscale.features.terms.base import TooManyChanges
from remscale.features.whole_sets.change_log import follow
from remscale.features.whole_sets.sweep import WholeSets

_MOST_SWEPT = 10**10  # members, over all events
_CONSTANT = 1e-11  # a variance below this share of the mean square is rounding


class RiskSetSpreads:
    """Threads may share it."""

    def __init__(self, risk: RiskSet) -> None:
        self._risk = risk
        self.are_alike = not (risk.fixed_sender or risk.is_matched or risk.unordered)

    def of(self, statistic: str) -> Callable[[Candidates], tuple[Floats, Floats]]:
        return partial(self._at, statistic, build_term(statistic, self._risk.history))

    def _at(self, statistic: str, term: Term, candidates: Candidates) -> tuple[Floats, Floats]:
        risk, (sender, receiver, time) = self._risk, candidates
        strata = risk.strata[0].number(sender), risk.strata[1].number(receiver)
        sets = time, sender if risk.fixed_sender else np.full_like(sender, -1), *strata
        new = run_starts(*sets)
        sums, left = np.zeros((3, int(new.sum()))), np.ones(int(new.sum()), bool)
        if time.size and (carried := risk.history.keep_with_events((risk, statistic), lambda: _carry(risk, term))):
            cuts, at = carried[0], time[new]
            step = np.searchsorted(cuts, at) + np.searchsorted(cuts, at, "right") - 1
            sums, left = carried[1].take(step, axis=1, mode="clip"), (at < cuts[0]) | (at > cuts[-1])
        elif risk.history.events.count * risk.most_members > _MOST_SWEPT:
            raise InputError(
                f"std({statistic}) would visit over {_MOST_SWEPT:.0e} members of risk sets. Leave out std: only for "
                "counts that do not decay, in a fit among all pairs, is it cheap."
            )
        if left.any():
            keys = list(zip(*(column[new][left].tolist() for column in sets), strict=True))
            sums[:, left] = self._sweep(statistic, term, keys)
        count, total, squares = sums
        mean = total / np.maximum(count, 1)
        scatter = squares - total * mean
        deviation = np.sqrt(np.where(scatter > _CONSTANT * squares, scatter, 0).clip(0) / np.maximum(count - 1, 1))
        return mean[run := np.cumsum(new) - 1], deviation[run]

    def _sweep(self, statistic: str, term: Term, keys: list[tuple[float, int, int, int]]) -> Floats:
        """Give the three sums over the risk set of each time, sender and two strata."""
        known: dict[tuple[float, int, int, int], Floats] = self._risk.history.keep_with_events(
            (self._risk, statistic, "swept"), dict
        )
        if wanted := sorted(key for key in set(keys) if key not in known):
            times = distinct(np.array([key[0] for key in wanted]))
            sets = WholeSets(self._risk, {statistic: term}, times)
            for key in wanted:
                blocks = sets.blocks(int(np.searchsorted(times, key[0])), key[1], key[2:])
                known[key] = sum((_powers(b.statistics[statistic][0, b.allowed]).sum(1) for b in blocks), np.zeros(3))
        return np.array([known[key] for key in keys]).T


def _powers(values: Floats) -> Floats:
    """Give 1, x and x squared, all zero where x is missing."""
    return np.nan_to_num(np.stack([values * 0 + 1, values, values**2]))


def _carry(risk: RiskSet, term: Term) -> tuple[Floats, Floats] | None:
    """Give the times at which they may jump, and the sums of ``_powers`` over the risk set at and between those."""
    history, log = risk.history, risk.history.events
    if risk.fixed_sender or not risk.is_complete or term.drifts or history.is_growing:
        return None
    start = risk.start if risk.start > -np.inf else min(log.time_of(0), risk.end)
    end = risk.end if risk.end < np.inf else max(log.time_of(log.count - 1), start)
    cuts = np.r_[start, end, log.times_between(start, end), history.entry, risk.nodes.exit]
    cuts = np.r_[cuts, other_jumps(risk, [term], start, end)]
    cuts = distinct(cuts[(start <= cuts) & (cuts <= end)])
    with suppress(TooManyChanges):
        return cuts, _carried_sums(risk, term, np.r_[np.c_[cuts[:-1], cuts[:-1] + np.diff(cuts) / 2].ravel(), end])
    return None


def _carried_sums(risk: RiskSet, term: Term, times: Floats) -> Floats:
    nodes, track = risk.nodes, follow(term, times)
    order = np.argsort(track.member, kind="stable")
    member, first, powers = track.member[order], track.step[order], _powers(track.values[0, order])
    stop = np.where(np.append(run_starts(member)[1:], True)[: member.size], times.size, np.roll(first, -1))
    ends: tuple[Values, ...] = split_code(member) if term.scope == "sparse" else (member,)
    for end in ends:
        first = np.maximum(first, np.searchsorted(times, nodes.arrival)[end])
        stop = np.minimum(stop, np.searchsorted(times, nodes.exit, "right")[end])

    def running(rows: np.ndarray, values: Floats) -> Floats:
        rows = rows & (first < stop)
        rises = [np.subtract(*(np.bincount(at[rows], x[rows], times.size + 1) for at in (first, stop))) for x in values]
        return np.cumsum(rises, axis=1)[:, :-1]

    anyone = np.zeros(times.size, np.int32)
    sizes: Ints = risk.sizes(Candidates(anyone, anyone, times))
    members_per_pair = risk.types.size / (2 if risk.unordered else 1)
    if term.scope == "sparse":
        background = _powers(np.array([term.background]))
        at_risk = nodes.sends[ends[0]] & nodes.receives[ends[1]] & (ends[0] != ends[1])
        return sizes * background + members_per_pair * running(at_risk, powers - background)
    eligible, partners = (nodes.sends, risk.receivers) if term.scope == "sender" else (nodes.receives, risk.senders)
    loops = running(np.isin(member, risk.looped_nodes()), powers)
    return members_per_pair * (partners.count(times) * running(eligible[member], powers) - loops)
