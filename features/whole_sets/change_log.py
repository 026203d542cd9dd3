"""The whole risk set through time, as the list of what changes from each time to the next.

A pair's statistics are its sender's, its receiver's and its own. Only a pair whose own statistics ever leave
their background, or which is ever out of the risk set while its nodes are in it, gets a *slot*. Pairs are ordered
here, and have no types.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from remscale.features.arrays import (
    Floats,
    Ints,
    Nodes,
    Values,
    distinct,
    pair_code,
    ranges,
    run_starts,
    split_code,
)
from remscale.features.grouping import group_by
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.risk_sets.spans import Spans
from remscale.features.terms import Term
from remscale.features.terms.base import Changes, Summand, TooManyChanges


class Track(NamedTuple):
    """From ``step[i]`` on, ``member[i]`` has ``values[:, i]``. Steps ascend, and no member repeats in one."""

    step: Nodes
    member: Values
    values: Floats

    def during(self, after: int, until: int) -> slice:
        """Locate the changes with ``after < step <= until``."""
        return slice(*np.searchsorted(self.step, np.array([after, until], np.int32), "right"))


def by_element(values: Values) -> Floats:
    """Give a term's values the shape (elements, candidates)."""
    return np.atleast_2d(np.asarray(values, float).T)


def follow(term: Term | Summand, times: Floats) -> Track:
    """Record each change of a term's value over the ascending ``times``, or raise ``TooManyChanges``."""
    changes = None if term.scope == "dense" else term.changes(times)
    if changes is None:
        raise TooManyChanges
    local: Values
    if term.scope == "sparse":
        step, (members, local) = changes.step, np.unique(changes.member, return_inverse=True)
    else:
        entered = np.searchsorted(times, term.history.entry)
        members = np.flatnonzero(entered < times.size)
        step, local = Changes.join(changes, Changes(entered[members], members))
        step, local = step[step >= entered[local]], local[step >= entered[local]]
    local, step32 = split_code(distinct(pair_code(local, step)))
    if term.drifts:
        first = run_starts(local)
        if (times.size - step32[first]).sum(dtype=np.int64) > term.history.most_changes:
            raise TooManyChanges
        row, step = ranges(step32[first], times.size - step32[first])
        local, step32 = local[first][row], step.astype(np.int32)

    order = group_by(step32, times.size)[1]
    member = members[local[order]]
    ends = split_code(member) if term.scope == "sparse" else (member.astype(np.int32),) * 2
    values = by_element(term.values(*ends, times[step32[order]]))
    by_member = np.empty_like(values)
    by_member[:, order] = values
    before = np.roll(by_member, 1, axis=1)
    before[:, run_starts(local)] = term.background if term.scope == "sparse" else np.inf
    same = ((by_member == before) | (np.isnan(by_member) & np.isnan(before))).all(axis=0)[order]
    return Track(step32[order][~same], member[~same], values[:, ~same])


def _flags(step: Ints, member: Values, value: Floats, n_steps: int) -> Track:
    order = np.argsort(step, kind="stable")[: np.count_nonzero(step < n_steps)]
    return Track(step[order].astype(np.int32), member[order], value[None, order])


class ChangeLog:
    """Tracks for each statistic, and for being at risk. Slots are numbered by their first change.

    In ``at_risk``, which is keyed by scope, nodes begin at 0 and slots at 1.
    """

    def __init__(self, risk: RiskSet, terms: Mapping[str, Term | Summand], times: Floats) -> None:
        if any(term.scope == "dense" for term in terms.values()) or not risk.lists_all_gaps:
            raise TooManyChanges
        self.times, self.n_nodes = times, risk.history.n_nodes
        self.scopes: dict[str, str] = {statistic: term.scope for statistic, term in terms.items()}
        self.tracks: dict[str, Track] = {}
        for statistic, term in terms.items():
            track = follow(term, times)
            if term.scope == "sparse":
                track = _eligible(track, risk)
            self.tracks[statistic] = track
            if sum(track.values.size for track in self.tracks.values()) > risk.history.most_changes:
                raise TooManyChanges
        self.at_risk = {
            "sender": _presence(risk.nodes.spans(risk.nodes.sends), times),
            "receiver": _presence(risk.receivers, times),
            "sparse": _exclusions(risk, times),
        }

        sparse = [self.at_risk["sparse"], *(self.tracks[name] for name in self.of("sparse"))]
        codes, place = np.unique(np.concatenate([track.member for track in sparse]), return_inverse=True)
        places = np.split(place, np.cumsum([track.member.size for track in sparse[:-1]], dtype=np.int64))
        first = np.full(codes.size, times.size, np.int32)
        for track, place in zip(sparse, places, strict=True):
            np.minimum.at(first, place, track.step)
        bounds, order = group_by(first, times.size)
        slot = np.empty_like(order)
        slot[order] = np.arange(order.size)
        self.n_slots: Ints = bounds[1:]  # in use, by step
        self.slot_ends = np.stack(split_code(codes[order]))
        renumbered = [track._replace(member=slot[place]) for track, place in zip(sparse, places, strict=True)]
        self.at_risk["sparse"] = renumbered[0]
        self.tracks |= dict(zip(self.of("sparse"), renumbered[1:], strict=True))

    def of(self, scope: str) -> list[str]:
        return [statistic for statistic, own in self.scopes.items() if own == scope]


def _eligible(track: Track, risk: RiskSet) -> Track:
    sender, receiver = split_code(track.member)
    keep = (sender != receiver) & risk.nodes.sends[sender] & risk.nodes.receives[receiver]
    return Track(track.step[keep], track.member[keep], track.values[:, keep])


def _presence(spans: Spans, times: Floats) -> Track:
    nodes, arrives, leaves = spans.items, np.searchsorted(times, spans.start), np.full(spans.items.size, times.size)
    leaves[spans.leaving] = np.searchsorted(times, spans.leaving_time, "right")
    nodes, steps = nodes[arrives < leaves], np.r_[arrives[arrives < leaves], leaves[arrives < leaves]]
    return _flags(steps, np.tile(nodes, 2), np.repeat([1.0, 0.0], nodes.size), times.size)


def _exclusions(risk: RiskSet, times: Floats) -> Track:
    nodes = risk.looped_nodes()
    sender, receiver, closing = risk.closures()
    step = np.r_[np.zeros(nodes.size, np.int64), np.searchsorted(times, closing, "right")]
    member = np.r_[pair_code(nodes, nodes), pair_code(sender, receiver)]
    return _flags(step, member, np.zeros(step.size), times.size)
