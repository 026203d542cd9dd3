"""Past hyperevents, merged where they repeat, and arranged to be met from the nodes of one side.

A *bundle* is a set of near nodes and a set of far ones, with the times at which it occurred. It is a whole event or,
where nodes meet again and again, one pair of a small event. A node then has about as many bundles as partners, however
long the history. Either way, a sum over the pairs of past events is the same sum over the pairs of the bundles.
"""

from typing import NamedTuple

import numpy as np

from remscale.features.arrays import Floats, Ints, Nodes, Values, distinct, pair_code, ranges
from remscale.features.grouping import group_by
from remscale.features.history.hypergraph import Hypergraph
from remscale.features.hyperedges import NodeSets
from remscale.pipeline.hashing import scramble

_SAMPLED_PAIRS = 2**20  # from which it is judged whether pairs repeat
_PAIRS_PER_PARTICIPANT, _PAIR_BYTES = 6, 160  # the most pairs that are split off, and the peak for each


class Bundles(NamedTuple):
    """They are numbered by their first occurrence, so those that exist at a time are a prefix of each node's list."""

    offsets: Ints  # of each near node's list
    listed: Nodes
    far_first: Ints  # by bundle: its run in `far_nodes`
    far_stop: Ints
    far_nodes: Nodes
    first_time: Floats


class Occurrences(NamedTuple):
    """Which of ``n_keys`` things occurred in which events, in time order."""

    key: Nodes
    n_keys: int
    event: Values | slice


def hash_sets(*sides: NodeSets) -> Ints:
    """Give each row one number, which is the same only where all its sets are."""
    hashes = (sets.total(scramble(scramble(sets.nodes + 1) + np.uint64(k))) for k, sets in enumerate(sides))
    return sum(hashes, np.zeros(1, np.uint64)).view(np.int64)


def arrange(
    graph: Hypergraph, near_side: str, far_side: str | None, p: int, q: int, spare_bytes: float
) -> tuple[Bundles, Occurrences]:
    """Bundle the events for sums over ``p`` near nodes and ``q`` far ones. Pairs may take the ``spare_bytes``."""
    near = graph.side(near_side)
    far = graph.side(far_side) if far_side else NodeSets.empty(graph.time.size)
    rows = event = np.flatnonzero((near.sizes >= p) & (far.sizes >= q))
    if p + q == 2 and _pairs_repeat(near, far if q else near):
        most = min(_PAIRS_PER_PARTICIPANT * (near.nodes.size + far.nodes.size), spare_bytes / _PAIR_BYTES)
        near, far, event = _split(near.take(rows), far.take(rows), most, in_two=q == 1)
        event, rows = rows[event], np.arange(event.size)
    _, first, key = np.unique(hash_sets(near, far)[rows], return_index=True, return_inverse=True)
    by_time = np.argsort(first)
    number = np.empty(first.size, np.int32)
    number[by_time], first = np.arange(first.size), first[by_time]
    own = near.take(rows[first])
    offsets, order = group_by(own.nodes, graph.n_nodes)
    far_runs = far.offsets[rows[first]], far.offsets[rows[first] + 1]
    bundles = Bundles(offsets, own.owners()[order], *far_runs, far.nodes, graph.time[event[first]])
    return bundles, Occurrences(number[key], first.size, event)


def _pairs_repeat(near: NodeSets, partners: NodeSets) -> bool:
    """Tell, from some of the nodes, whether they have fewer partners than events."""
    stride = 1 + int(near.count_pairs(partners).sum()) // _SAMPLED_PAIRS
    chosen = np.flatnonzero((scramble(near.nodes + 1) >> np.uint64(32)) % np.uint64(stride) == 0)
    event = near.owners()[chosen]
    row, place = ranges(partners.offsets[event], partners.sizes[event])
    return distinct(pair_code(near.nodes[chosen][row], partners.nodes[place])).size < chosen.size


def _split(near: NodeSets, far: NodeSets, most: float, *, in_two: bool) -> tuple[NodeSets, NodeSets, Ints]:
    """Replace the smallest events by their pairs, with a node on each side or both near. Give each one's event."""
    n_pairs = near.count_pairs(far if in_two else None)
    by_size = np.argsort(n_pairs, kind="stable")
    is_small = np.cumsum(n_pairs[by_size]) <= most
    small, large = by_size[is_small], by_size[~is_small]
    row, one, other = near.take(small).pairs(far.take(small) if in_two else None)
    pieces = NodeSets.of_columns(one, other), NodeSets.empty(row.size)
    if in_two:
        pieces = NodeSets.of_columns(one), NodeSets.of_columns(other)
    event = np.r_[small[row], large]
    order = np.argsort(event, kind="stable")
    near, far = (
        NodeSets.join([own, whole.take(large)]).take(order) for own, whole in zip(pieces, (near, far), strict=True)
    )
    return near, far, event[order]
