"""Sum, for each node and for some pairs, the rate times the distance from the mean, over all event times.

A rate is a[sender] * b[receiver] * c[pair], as in ``kernels.py``. While a node or a pair does not change, its sum grows
by a multiple of what a running total over time does. So each is settled only when it changes: a node as if all its
pairs had c = 1, and then each watched pair for the difference.
"""

from typing import NamedTuple

import numpy as np

from remscale.features.arrays import Flags, Floats, Ints, Nodes
from remscale.model.exact.kernels import PAIR, RECEIVER, SENDER, SHRUNK, Updates
from remscale.pipeline.runtime.compiled import allocating_kernel, inline_kernel, kernel

_LOST = 1e-8  # a running total starts again once it grows by less than this share, so differences keep eight digits


class Watched(NamedTuple):
    """The slots, in their order, and then any other pairs whose sums are wanted. The first axis of two is the side."""

    ends: Nodes  # (2, pairs)
    offsets: Ints  # (2, nodes + 1)
    pairs: Nodes  # (2, pairs): each node's
    row: Ints  # in `Sums.of_pairs`, or -1


class Sums(NamedTuple):
    """What a pass changes. Columns are those of the kernels, and the first is the constant."""

    node: Floats  # (nodes, columns)
    live: Flags  # (2, nodes)
    weight: Floats  # (2, nodes)
    cell: Floats  # (pairs, 1 + pair columns): c, then the columns
    closed: Flags
    sides: Floats  # (2, columns): each side's total of weight, and of weight times its own columns
    running: Floats  # (3, groups + 1, columns): for senders, receivers and pairs
    settled: Nodes  # (2, nodes): the group up to which each is
    pair_settled: Nodes
    of_nodes: Floats  # (2, nodes, columns)
    of_pairs: Floats


@inline_kernel
def _add_pair(bounds: Ints, watched: Watched, sums: Sums, pair: int, first: int, stop: int) -> None:
    """Add what a pair gained from group ``first`` to ``stop``."""
    sender, receiver, row = watched.ends[SENDER, pair], watched.ends[RECEIVER, pair], watched.row[pair]
    weight, cell = sums.weight[SENDER, sender] * sums.weight[RECEIVER, receiver], sums.cell[pair]
    if weight == 0 or first == stop or (row < 0 and not sums.closed[pair] and not cell[1:].any()):
        return
    before, after = sums.running[PAIR, first], sums.running[PAIR, stop]
    hazard = after[0] - before[0]
    for j in range(after.size):
        plain, own = after[j] - before[j], 0.0
        if 0 < j < bounds[PAIR]:
            plain += hazard * sums.node[sender if j < bounds[RECEIVER] else receiver, j]
        elif j:
            own = hazard * cell[1 + j - bounds[PAIR]]
        whole = weight * cell[0] * (plain + own)
        sums.of_nodes[SENDER, sender, j] += whole - weight * plain
        sums.of_nodes[RECEIVER, receiver, j] += whole - weight * plain
        if row >= 0:
            sums.of_pairs[row, j] += whole


@inline_kernel
def _settle_pair(bounds: Ints, watched: Watched, sums: Sums, pair: int, now: int) -> None:
    _add_pair(bounds, watched, sums, pair, sums.pair_settled[pair], now)
    sums.pair_settled[pair] = now


@kernel
def _settle_node(bounds: Ints, watched: Watched, sums: Sums, side: int, node: int, now: int, fixed: bool) -> None:
    before, after, weight = (
        sums.running[side, sums.settled[side, node]],
        sums.running[side, now],
        sums.weight[side, node],
    )
    for j in range(after.size):
        own = sums.node[node, j] if bounds[side] <= j < bounds[side + 1] else 0.0
        sums.of_nodes[side, node, j] += weight * (after[j] - before[j] + own * (after[0] - before[0]))
    sums.settled[side, node] = now
    for place in range(watched.offsets[side, node], 0 if fixed else watched.offsets[side, node + 1]):
        _settle_pair(bounds, watched, sums, np.int64(watched.pairs[side, place]), now)


@kernel
def _settle_all(bounds: Ints, watched: Watched, sums: Sums, now: int, fixed: bool) -> None:
    for side in range(2):
        for node in range(sums.weight.shape[1]):
            _settle_node(bounds, watched, sums, side, node, now, fixed)


@inline_kernel
def _add_to_side(bounds: Ints, sums: Sums, side: int, node: int, sign: float, out: Floats) -> None:
    out[0] += sign * sums.weight[side, node]
    for j in range(bounds[side], bounds[side + 1]):
        out[j] += sign * sums.weight[side, node] * sums.node[node, j]


@kernel
def _change_node(
    bounds: Ints, coefficients: Floats, sums: Sums, log: Updates, entry: int, side: int, node: int
) -> None:
    _add_to_side(bounds, sums, side, node, -1.0, sums.sides[side])
    if log.column[entry]:
        sums.node[node, log.column[entry]] = log.value[entry]
    else:
        sums.live[side, node] = log.value[entry] > 0
    score = 0.0
    for j in range(bounds[side], bounds[side + 1]):
        score += coefficients[j] * sums.node[node, j]
    sums.weight[side, node] = np.exp(score) if sums.live[side, node] else 0.0
    _add_to_side(bounds, sums, side, node, 1.0, sums.sides[side])


@kernel
def _change_pair(bounds: Ints, coefficients: Floats, sums: Sums, log: Updates, entry: int, pair: int) -> None:
    cell, low, score = sums.cell[pair], bounds[PAIR] - 1, 0.0
    if log.column[entry]:
        cell[log.column[entry] - low] = log.value[entry]
    else:
        sums.closed[pair] = True
    for j in range(1, cell.size):
        score += coefficients[low + j] * cell[j]
    cell[0] = 0.0 if sums.closed[pair] else np.exp(score)


@kernel
def _add_group(sums: Sums, part: int, group: int, hazard: float, mean: Floats, others: Floats) -> None:
    """Advance a running total, given the total of the ``others`` with which each of its members makes a pair."""
    before, after = sums.running[part, group], sums.running[part, group + 1]
    after[0] = before[0] + hazard * others[0]
    for j in range(1, after.size):
        after[j] = before[j] + hazard * (others[j] - others[0] * mean[j])


@allocating_kernel
def fill_sums(
    bounds: Ints, coefficients: Floats, log: Updates, watched: Watched, sums: Sums,
    step: Ints, sender: Nodes, hazard: Floats, means: Floats,
) -> None:  # fmt: skip
    """Go through all groups. With a fixed sender, the senders' sums are not made: they are zero."""
    n_nodes, fixed, peak, entry = sums.weight.shape[1], sender[0] >= 0, np.zeros(2), 0
    one, own = np.zeros(coefficients.size), np.zeros(coefficients.size)
    one[0] = 1
    if fixed:  # a case's sender is at risk, though it may not have arrived as a receiver
        sums.live[SENDER], sums.weight[SENDER], sums.sides[SENDER, 0] = True, 1.0, n_nodes
    for group in range(step.size):
        while entry < log.offsets[step[group] + 1]:
            target = np.int64(log.target[entry])
            if target >= 2 * n_nodes:
                if not fixed:
                    _settle_pair(bounds, watched, sums, target - 2 * n_nodes, group)
                _change_pair(bounds, coefficients, sums, log, entry, target - 2 * n_nodes)
            else:
                side, node = divmod(target, n_nodes)
                if sums.settled[side, node] < group:
                    _settle_node(bounds, watched, sums, side, node, group, fixed)
                if log.column[entry] or side == RECEIVER or not fixed:
                    _change_node(bounds, coefficients, sums, log, entry, side, node)
                peak[side] = max(peak[side], sums.sides[side, 0])
            entry += 1
        for side in range(2):
            if not sums.sides[side, 0] >= SHRUNK * peak[side]:
                sums.sides[side] = 0
                for node in range(n_nodes):
                    _add_to_side(bounds, sums, side, node, 1.0, sums.sides[side])
                peak[side] = sums.sides[side, 0]
        if fixed:
            own[:] = 0
            _add_to_side(bounds, sums, np.int64(SENDER), np.int64(sender[group]), 1.0, own)
        others = (sums.sides[RECEIVER], own if fixed else sums.sides[SENDER], one)
        parts = range(RECEIVER, PAIR) if fixed else range(SENDER, PAIR + 1)
        for part in parts:
            if hazard[group] * others[part][0] < _LOST * sums.running[part, group, 0]:
                _settle_all(bounds, watched, sums, group, fixed)
                sums.running[:, group] = 0
        if fixed:  # a pair is at risk only in its sender's groups, and is settled in each
            sums.running[PAIR, group] = 0
        for part in range(RECEIVER if fixed else SENDER, PAIR + 1):
            _add_group(sums, part, group, hazard[group], means[group], others[part])
        if fixed:
            for place in range(watched.offsets[SENDER, sender[group]], watched.offsets[SENDER, sender[group] + 1]):
                _add_pair(bounds, watched, sums, np.int64(watched.pairs[SENDER, place]), group, group + 1)
    _settle_all(bounds, watched, sums, step.size, fixed)
