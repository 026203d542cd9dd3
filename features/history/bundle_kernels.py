"""Kernels that sum over the bundles which a candidate's nodes are in. ``docs/hyperevents.md`` has the formulas.

No subset is ever listed. Arrays by node or by bundle that are lent to a kernel are all zero, and are left so.
"""

from typing import NamedTuple

import numpy as np

from remscale.features.arrays import Flags, Floats, Ints, Nodes
from remscale.features.grouping import first_not_below
from remscale.features.history.bundles import Bundles
from remscale.features.history.pair_index import Series, total_before
from remscale.features.hyperedges import NodeSets
from remscale.pipeline.runtime.compiled import allocating_kernel, inline_kernel, kernel

_FEW_PAIRS = 256  # of weights, up to which each two are compared rather than all sorted


class Legs(NamedTuple):
    """Weighted ties from each near node to far ones."""

    bundles: Bundles
    series: Series
    skips_itself: bool  # both are one side of the events, and a node has no tie to itself


@inline_kernel
def _count_before(bundles: Bundles, time: float) -> int:
    return first_not_below(bundles.first_time, 0, bundles.first_time.size, time)


@kernel
def fill_overlaps(
    bundles: Bundles, series: Series, near: NodeSets, near_worth: Floats, far: NodeSets, far_worth: Floats,
    time: Floats, shared: Nodes, met: Nodes, is_far: Flags, out: Floats,
) -> None:  # fmt: skip
    """Sum each bundle's weight, times the worth of the number of nodes that it shares on each side."""
    for i in range(out.size):
        n_met, total, n_before = 0, 0.0, _count_before(bundles, time[i])
        own, others = near.nodes[near.offsets[i] : near.offsets[i + 1]], far.nodes[far.offsets[i] : far.offsets[i + 1]]
        if near_worth[own.size] == 0 or far_worth[others.size] == 0:
            continue
        for node in own:
            for bundle in bundles.listed[bundles.offsets[node] : bundles.offsets[node + 1]]:
                if bundle >= n_before:
                    break
                met[n_met] = bundle
                n_met += shared[bundle] == 0
                shared[bundle] += 1
        for node in others:
            is_far[node] = True
        for bundle in met[:n_met]:
            worth, shared[bundle] = near_worth[shared[bundle]], 0
            if worth != 0 and others.size:
                count = 0
                for place in range(bundles.far_first[bundle], bundles.far_stop[bundle]):
                    count += is_far[bundles.far_nodes[place]]
                worth *= far_worth[count]
            if worth != 0:
                total += worth * total_before(series, bundle, time[i])
        for node in others:
            is_far[node] = False
        out[i] = total


@inline_kernel
def _gather_ties(
    legs: Legs, node: int, time: float, n_before: int, latest: Ints, only_known: bool, tie: Floats, reached: Nodes
) -> int:
    """Add up a node's ties by far node, and list those nodes. ``only_known`` keeps to those that have a ``latest``."""
    bundles, n_reached = legs.bundles, 0
    for bundle in bundles.listed[bundles.offsets[node] : bundles.offsets[node + 1]]:
        if bundle >= n_before:
            break
        weight = -1.0
        for other in bundles.far_nodes[bundles.far_first[bundle] : bundles.far_stop[bundle]]:
            if (only_known and not latest[other]) or (legs.skips_itself and other == node):
                continue
            if weight < 0:
                weight = total_before(legs.series, bundle, time)
            if weight <= 0:
                break
            reached[n_reached] = other
            n_reached += tie[other] == 0
            tie[other] += weight
    return n_reached


@allocating_kernel
def _sum_of_minima(one: Floats, other: Floats, within: bool) -> float:
    """Sum min(a, b) over a in ``one`` and b in ``other`` or, ``within``, over the ordered distinct pairs of ``one``."""
    total = 0.0
    if within:
        one.sort()
        for k in range(one.size):
            total += 2 * one[k] * (one.size - 1 - k)
    elif one.size * other.size <= _FEW_PAIRS:
        for a in one:
            for b in other:
                total += min(a, b)
    else:
        one.sort()
        other.sort()
        k, below = 0, 0.0
        for a in one:
            while k < other.size and other[k] < a:
                below, k = below + other[k], k + 1
            total += below + a * (other.size - k)
    return total


@allocating_kernel
def fill_closures(
    first: Legs, starts: NodeSets, second: Legs, ends: NodeSets, within: bool, time: Floats,
    latest: Ints, tie: Floats, out: Floats,
) -> None:  # fmt: skip
    """Sum, over the pairs of a start and an end and over all third nodes, the lesser of the two nodes' ties to it.

    ``within``: the pairs are the ordered distinct ones among the starts, and the ends are not read.
    """
    reached, thirds = np.empty(tie.size + 1, np.int32), np.empty(tie.size, np.int32)
    # Each third node's ties form a chain that begins at its `latest`. Those of ends are negative. Place 0 is no link.
    weights, earlier = np.empty(1024), np.empty(1024, np.int64)
    one, other = np.empty(np.diff(starts.offsets).max()), np.empty(np.diff(ends.offsets).max())
    for i in range(out.size):
        n_links, n_thirds = 1, 0
        for leg in range(1 if within else 2):
            legs, sets = (second, ends) if leg else (first, starts)
            if (within and sets.offsets[i + 1] - sets.offsets[i] < 2) or (leg and not n_thirds):
                continue
            n_before = _count_before(legs.bundles, time[i])
            for node in sets.nodes[sets.offsets[i] : sets.offsets[i + 1]]:
                n_reached = _gather_ties(legs, node, time[i], n_before, latest, leg == 1, tie, reached)
                while n_links + n_reached > weights.size:
                    weights, earlier = np.concatenate((weights, weights)), np.concatenate((earlier, earlier))
                for third in reached[:n_reached]:
                    if not latest[third]:
                        thirds[n_thirds], n_thirds = third, n_thirds + 1
                    weights[n_links], earlier[n_links] = -tie[third] if leg else tie[third], latest[third]
                    latest[third], tie[third], n_links = n_links, 0.0, n_links + 1
        for third in thirds[:n_thirds]:
            link, latest[third], n_one, n_other = latest[third], 0, 0, 0
            if not earlier[link]:
                continue
            while link:
                if weights[link] > 0:
                    one[n_one], n_one = weights[link], n_one + 1
                else:
                    other[n_other], n_other = -weights[link], n_other + 1
                link = earlier[link]
            if within and n_one == 2:
                out[i] += 2 * min(one[0], one[1])
            elif within or n_other:
                out[i] += _sum_of_minima(one[:n_one], other[:n_other], within)
