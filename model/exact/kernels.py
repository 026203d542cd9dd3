"""Carry the moments of a risk set from one event time to the next.

With f = (1, sender's columns, receiver's columns, pair's columns), the moments are the sum of w f f' over the
pairs at risk, where w = a[sender] * b[receiver] * c[pair] = exp(coefficients . f). Only slots have c != 1 or
pair columns that are not zero. A node's *line* is the sum over all its partners: the other side's total,
corrected at the node's slots. When a node changes, its line is taken out and put back.

Sums that have shrunk far below their largest value have lost digits, and are made again from their parts.
"""

from typing import NamedTuple

import numpy as np

from remscale.features.arrays import Flags, Floats, Ints, Nodes
from remscale.pipeline.runtime.compiled import inline_kernel, kernel, summing_kernel

SENDER, RECEIVER, PAIR = 0, 1, 2
SHRUNK = 1e-3  # so a running sum loses three digits at most
_EXTREME = 1e60  # a node's weight beyond this, or a side's total below its inverse, calls for a new shift


class SlotLayout(NamedTuple):
    """What stays the same from pass to pass. The first axis of two is the side."""

    bounds: Ints  # part k has the columns bounds[k] <= j < bounds[k + 1]; column 0 is the constant
    line_columns: Ints  # (2, width): the constant, the other side's columns, the pair's columns
    line_offsets: Ints  # (2, nodes + 1): each node's slots, in the order in which they come into use
    partner: Nodes  # (2, slots), in that arrangement
    place: Nodes  # (2, slots): where each slot is in that arrangement
    ends: Nodes  # (2, slots)


class Updates(NamedTuple):
    """Changes, by step and then by target. Column 0 says whether the target is at risk."""

    offsets: Ints  # by step
    target: Nodes  # side * nodes + node, or 2 * nodes + slot
    column: Nodes
    value: Floats


class PassState(NamedTuple):
    """What one pass changes."""

    coefficients: Floats
    taken: Ints  # (1,): the number of steps
    node: Floats  # (nodes, columns)
    live: Flags  # (2, nodes)
    weight: Floats  # (2, nodes): exp(score - shift), or 0 if not at risk
    shift: Floats  # (2,)
    cell: Floats  # (2, slots, 1 + pair columns): c, then the columns; arranged as `partner`
    closed: Flags  # (slots,)
    filled: Nodes  # (2, nodes): the slots in use
    moments: Floats  # (3, columns, columns): of the senders, of the receivers, and of the pairs
    peak: Floats  # (3,): the largest total weight of each since it was last made
    line: Floats  # (columns, columns), over `line_columns`; this and the rest are scratch
    gathered: Floats  # (columns + 2, longest line)
    vector: Floats


@inline_kernel
def _score(layout: SlotLayout, state: PassState, side: int, node: int) -> float:
    score = 0.0
    for j in range(layout.bounds[side], layout.bounds[side + 1]):
        score += state.coefficients[j] * state.node[node, j]
    return score


@inline_kernel
def _add_node(layout: SlotLayout, state: PassState, side: int, node: int, weight: float) -> None:
    total = state.moments[side]
    total[0, 0] += weight
    for i in range(layout.bounds[side], layout.bounds[side + 1]):
        scaled = weight * state.node[node, i]
        total[0, i] += scaled
        total[i, 0] += scaled
        for j in range(layout.bounds[side], layout.bounds[side + 1]):
            total[i, j] += scaled * state.node[node, j]


@kernel
def _clear(matrix: Floats) -> None:
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            matrix[i, j] = 0.0


@kernel
def _sum_side(layout: SlotLayout, state: PassState, side: int) -> None:
    _clear(state.moments[side])
    for node in range(state.weight.shape[1]):
        if state.weight[side, node] != 0:
            _add_node(layout, state, side, node, state.weight[side, node])
    state.peak[side] = state.moments[side, 0, 0]


@summing_kernel
def _product_sum(rows: Floats, a: int, b: int, c: int, size: int) -> float:
    first, second, third, total = rows[a], rows[b], rows[c], 0.0
    for k in range(size):
        total += first[k] * second[k] * third[k]
    return total


@summing_kernel
def _gather_weights(weight: Floats, partners: Nodes, cells: Floats, full: Floats, extra: Floats) -> float:
    total = 0.0
    for k in range(partners.size):
        b = weight[np.uint32(partners[k])]
        full[k], extra[k] = b * cells[k, 0], b * (cells[k, 0] - 1)
        total += extra[k]
    return total


@kernel
def _make_line(layout: SlotLayout, state: PassState, side: int, node: int) -> None:
    other, first, size = 1 - side, layout.line_offsets[side, node], np.int64(state.filled[side, node])
    low, n_shared = layout.bounds[other], 1 + layout.bounds[other + 1] - layout.bounds[other]
    n_pair, rows, whole = state.cell.shape[2] - 1, state.gathered, state.moments[other]
    full, extra = rows.shape[0] - 2, rows.shape[0] - 1  # the rows of b * c and of b * (c - 1)
    partners, cells = layout.partner[side, first : first + size], state.cell[side, first : first + size]
    total = whole[0, 0] + _gather_weights(state.weight[other], partners, cells, rows[full], rows[extra])
    for j in range(1, n_shared):
        for k in range(size):
            rows[j, k] = state.node[np.uint32(partners[k]), low + j - 1]
    for j in range(n_pair):
        for k in range(size):
            rows[n_shared + j, k] = cells[k, 1 + j]
    cancels = total < SHRUNK * whole[0, 0]
    if cancels:  # sum the partners without slots afresh, by hiding the others for a moment
        for k in range(size):
            partner = layout.partner[side, first + k]
            rows[extra, k], state.weight[other, partner] = state.weight[other, partner], 0.0
        _sum_side(layout, state, other)
    for i in range(n_shared + n_pair):
        for j in range(i + 1):
            value = _product_sum(rows, extra if i < n_shared and not cancels else full, i, j, size)
            if i < n_shared:
                value += whole[layout.line_columns[side, i], layout.line_columns[side, j]]
            state.line[i, j] = state.line[j, i] = value
    if cancels:
        for k in range(size):
            state.weight[other, layout.partner[side, first + k]] = rows[extra, k]
        _sum_side(layout, state, other)


@kernel
def _add_line(layout: SlotLayout, state: PassState, side: int, node: int, weight: float, out: Floats) -> None:
    low, high, columns = layout.bounds[side], layout.bounds[side + 1], layout.line_columns[side]
    width = out.shape[0] - (high - low)
    for i in range(width):
        for j in range(width):
            out[columns[i], columns[j]] += weight * state.line[i, j]
    for i in range(low, high):
        scaled = weight * state.node[node, i]
        for j in range(width):
            out[i, columns[j]] += scaled * state.line[0, j]
            out[columns[j], i] += scaled * state.line[0, j]
        for j in range(low, high):
            out[i, j] += scaled * state.node[node, j] * state.line[0, 0]


@inline_kernel
def _add_slot(layout: SlotLayout, state: PassState, slot: int, sign: float) -> None:
    sender, receiver = layout.ends[SENDER, slot], layout.ends[RECEIVER, slot]
    cell, f, out = state.cell[SENDER, layout.place[SENDER, slot]], state.vector, state.moments[PAIR]
    weight = sign * state.weight[SENDER, sender] * state.weight[RECEIVER, receiver] * cell[0]
    if weight != 0:
        for j in range(1, layout.bounds[PAIR]):
            f[j] = state.node[sender if j < layout.bounds[RECEIVER] else receiver, j]
        for j in range(1, cell.size):
            f[layout.bounds[PAIR] + j - 1] = cell[j]
        for i in range(f.size):
            scaled = weight * f[i]
            for j in range(f.size):
                out[i, j] += scaled * f[j]


@inline_kernel
def _set_slot(layout: SlotLayout, state: PassState, log: Updates, slot: int, first: int, stop: int) -> None:
    cell, low = state.cell[SENDER, layout.place[SENDER, slot]], layout.bounds[PAIR] - 1
    for entry in range(first, stop):
        if log.column[entry]:
            cell[log.column[entry] - low] = log.value[entry]
        else:
            state.closed[slot] = True
    score = 0.0
    for j in range(1, cell.size):
        score += state.coefficients[low + j] * cell[j]
    cell[0] = 0.0 if state.closed[slot] else np.exp(score)
    for j in range(cell.size):
        state.cell[RECEIVER, layout.place[RECEIVER, slot], j] = cell[j]
    for side in range(2):
        node = layout.ends[side, slot]
        used = layout.place[side, slot] - layout.line_offsets[side, node] + 1
        state.filled[side, node] = max(state.filled[side, node], used)


@kernel
def _rebuild(layout: SlotLayout, state: PassState, pairs: bool) -> None:
    n_nodes = state.weight.shape[1]
    for side in range(2):
        shift = -np.inf
        for node in range(n_nodes):
            state.weight[side, node] = _score(layout, state, side, node) if state.live[side, node] else -np.inf
            shift = max(shift, state.weight[side, node])
        state.shift[side] = shift if shift > -np.inf else 0.0
        for node in range(n_nodes):
            state.weight[side, node] = np.exp(state.weight[side, node] - state.shift[side])
        _sum_side(layout, state, side)
    _clear(state.moments[PAIR])
    for node in range(n_nodes if pairs else 0):
        if state.weight[SENDER, node] != 0:
            _make_line(layout, state, np.int64(SENDER), node)
            _add_line(layout, state, np.int64(SENDER), node, state.weight[SENDER, node], state.moments[PAIR])
    state.peak[PAIR] = state.moments[PAIR, 0, 0]


@kernel
def _take_step(layout: SlotLayout, state: PassState, log: Updates, step: int, pairs: bool) -> None:
    n_nodes, first, end = state.weight.shape[1], log.offsets[state.taken[0]], log.offsets[step + 1]
    # Where steps are skipped, or most nodes change, starting again is quicker than correcting.
    afresh = step == 0 or step > state.taken[0]
    state.taken[0] = step + 1
    afresh = afresh or (end - first > n_nodes and log.target[first + n_nodes] < 2 * n_nodes)
    while first < end:
        target, stop = np.int64(log.target[first]), first + 1
        while stop < end and log.target[stop] == target:
            stop += 1
        if target >= 2 * n_nodes:
            if pairs and not afresh:
                _add_slot(layout, state, target - 2 * n_nodes, -1.0)
            _set_slot(layout, state, log, target - 2 * n_nodes, first, stop)
            if pairs and not afresh:
                _add_slot(layout, state, target - 2 * n_nodes, 1.0)
        else:
            side, node = target // n_nodes, target % n_nodes
            if not afresh:
                if pairs:
                    _make_line(layout, state, side, node)
                    _add_line(layout, state, side, node, -state.weight[side, node], state.moments[PAIR])
                _add_node(layout, state, side, node, -state.weight[side, node])
            for entry in range(first, stop):
                if log.column[entry]:
                    state.node[node, log.column[entry]] = log.value[entry]
                else:
                    state.live[side, node] = log.value[entry] > 0
            weight = np.exp(_score(layout, state, side, node) - state.shift[side]) if state.live[side, node] else 0.0
            state.weight[side, node] = weight
            afresh = afresh or weight > _EXTREME
            if not afresh:
                if pairs:
                    _add_line(layout, state, side, node, weight, state.moments[PAIR])
                _add_node(layout, state, side, node, weight)
                state.peak[side] = max(state.peak[side], state.moments[side, 0, 0])
                if state.moments[side, 0, 0] < SHRUNK * state.peak[side]:
                    _sum_side(layout, state, side)
        state.peak[PAIR] = max(state.peak[PAIR], state.moments[PAIR, 0, 0])
        first = stop
    faint = min(state.peak[SENDER] if pairs else 1.0, state.peak[RECEIVER]) < 1 / _EXTREME
    if afresh or faint or state.moments[PAIR, 0, 0] < SHRUNK * state.peak[PAIR]:
        _rebuild(layout, state, pairs)


@kernel
def fill_moments(
    layout: SlotLayout, state: PassState, log: Updates, step: Ints, sender: Nodes, out: Floats, log_scale: Floats
) -> None:
    """Add to ``out[g] * exp(log_scale[g])`` the moments of each group. Calls take whole steps, ascending."""
    for group in range(step.size):
        pairs, node = sender[group] < 0, np.int64(sender[group])
        if group == 0 or step[group] != step[group - 1]:
            _take_step(layout, state, log, step[group], pairs)
        if pairs:
            for i in range(out.shape[1]):
                for j in range(out.shape[2]):
                    out[group, i, j] = state.moments[PAIR, i, j]
            log_scale[group] = state.shift[SENDER] + state.shift[RECEIVER]
        else:
            _make_line(layout, state, np.int64(SENDER), node)
            _add_line(layout, state, np.int64(SENDER), node, 1.0, out[group])
            log_scale[group] = _score(layout, state, np.int64(SENDER), node) + state.shift[RECEIVER]
