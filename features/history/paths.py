"""Kernels that sum over the paths of the pair index. ``docs/terms.md`` has the formulas.

Query i sees the edges numbered below ``n_edges[i]``, which are those that fired before ``time[i]``.
"""

import numpy as np

from remscale.features.arrays import Floats, Ints, Nodes
from remscale.features.grouping import first_not_below
from remscale.features.history.pair_index import IN, OUT, Graph, Series, find_edge, total_before
from remscale.pipeline.runtime.compiled import inline_kernel, kernel


@kernel
def _common(
    graph: Graph, series: Series, time: float, n_edges: int,
    a: int, from_a: int, b: int, from_b: int, product: bool, cap: float, skip: int,
) -> float:  # fmt: skip
    """Sum, over the common neighbours of a and b other than ``skip``, the product or the capped minimum."""
    low, high = graph.offsets[from_a, a], graph.offsets[from_a, a + 1]
    other_low, other_high = graph.offsets[from_b, b], graph.offsets[from_b, b + 1]
    # Walk the shorter list and look the other leg up, so that a hub costs no more than its partner.
    if other_high - other_low < high - low:
        low, high, from_a, from_b, b = other_low, other_high, from_b, from_a, a
    # Later events decide which list is the shorter. Adding in fixed point, as whole and fractional
    # parts, makes the sum the same in either order. Rounding up keeps a tiny sum from being zero.
    whole = fraction = 0.0
    for place in range(low, high):
        edge, between = graph.edges[from_a, place], graph.neighbours[from_a, place]
        if edge >= n_edges:
            break
        other = find_edge(graph, from_b, b, between)
        if other >= 0 and other < n_edges and between != skip:
            first, second = total_before(series, edge, time), total_before(series, other, time)
            value = first * second if product else min(first, second, cap)
            high_part = np.floor(value * 2.0**16)
            whole += high_part
            fraction += np.ceil((value * 2.0**16 - high_part) * 2.0**36)
    return (whole + fraction * 2.0**-36) * 2.0**-16


@kernel
def fill_triads(
    graph: Graph, series: Series, sender: Nodes, from_sender: int, receiver: Nodes, from_receiver: int,
    cap: float, time: Floats, n_edges: Ints, out: Floats,
) -> None:  # fmt: skip
    for i in range(out.size):
        out[i] = _common(
            graph, series, time[i], n_edges[i], np.int64(sender[i]), from_sender,
            np.int64(receiver[i]), from_receiver, np.bool_(False), cap, np.int64(-1),
        )  # fmt: skip


@kernel
def fill_closing_times(
    graph: Graph, sender: Nodes, from_sender: int, receiver: Nodes, from_receiver: int, n_edges: Ints, out: Floats
) -> None:
    """Find when each pair last gained a common neighbour; NaN if it has none."""
    for i in range(out.size):
        a, from_a, b, from_b = np.int64(sender[i]), from_sender, np.int64(receiver[i]), from_receiver
        own, other, latest = _degree(graph, from_a, a, n_edges[i]), _degree(graph, from_b, b, n_edges[i]), -1
        if other < own:
            a, from_a, b, from_b, own = b, from_b, a, from_a, other
        for place in range(graph.offsets[from_a, a], graph.offsets[from_a, a] + own):
            edge = find_edge(graph, from_b, b, graph.neighbours[from_a, place])
            if 0 <= edge < n_edges[i]:
                latest = max(latest, edge, graph.edges[from_a, place])
        out[i] = graph.first_time[latest] if latest >= 0 else np.nan


@kernel
def fill_four_cycles(
    graph: Graph, series: Series, sender: Nodes, receiver: Nodes, time: Floats, n_edges: Ints, out: Floats
) -> None:
    for i in range(out.size):
        s, r = np.int64(sender[i]), np.int64(receiver[i])
        for place in range(graph.offsets[OUT, s], graph.offsets[OUT, s + 1]):
            edge, b = graph.edges[OUT, place], np.int64(graph.neighbours[OUT, place])
            if edge >= n_edges[i]:
                break
            cap = total_before(series, edge, time[i])
            if b != r and cap > 0:
                out[i] += _common(
                    graph, series, time[i], n_edges[i], b, np.int64(IN), r, np.int64(IN),
                    np.bool_(False), cap, s,
                )  # fmt: skip


@kernel
def fill_triangles(
    graph: Graph, series: Series, node: Nodes, to_partner: int, to_third: int,
    time: Floats, n_edges: Ints, out: Floats,
) -> None:  # fmt: skip
    """Sum the products round the triangles in which a third node sends to the node's partner."""
    for i in range(out.size):
        r = np.int64(node[i])
        for place in range(graph.offsets[to_partner, r], graph.offsets[to_partner, r + 1]):
            edge, partner = graph.edges[to_partner, place], np.int64(graph.neighbours[to_partner, place])
            if edge >= n_edges[i]:
                break
            out[i] += total_before(series, edge, time[i]) * _common(
                graph, series, time[i], n_edges[i], r, to_third, partner, np.int64(IN),
                np.bool_(True), np.inf, np.int64(-1),
            )  # fmt: skip


@kernel
def fill_second_order(
    graph: Graph, series: Series, degrees: Series, node: Nodes, direction: int,
    time: Floats, n_edges: Ints, out: Floats,
) -> None:  # fmt: skip
    for i in range(out.size):
        for place in range(graph.offsets[direction, node[i]], graph.offsets[direction, node[i] + 1]):
            edge, partner = graph.edges[direction, place], graph.neighbours[direction, place]
            if edge >= n_edges[i]:
                break
            out[i] += total_before(series, edge, time[i]) * total_before(degrees, partner, time[i])


@inline_kernel
def _degree(graph: Graph, direction: int, node: int, n_edges: int) -> int:
    first = graph.offsets[direction, node]
    return first_not_below(graph.edges[direction], first, graph.offsets[direction, node + 1], n_edges) - first


@kernel
def fill_steps(graph: Graph, direction: int, node: Nodes, n_edges: Ints, uniform: Floats, out: Nodes) -> None:
    """Turn each number in [0, 1) into a neighbour of ``node[i]``; -1 if it has none, or is itself -1."""
    for i in range(out.size):
        degree = _degree(graph, direction, node[i], n_edges[i]) if node[i] >= 0 else 0
        place = graph.offsets[direction, node[i]] + np.int64(uniform[i] * degree)
        out[i] = graph.neighbours[direction, place] if degree else -1


@kernel
def fill_walk_chances(
    graph: Graph, sender: Nodes, from_sender: int, receiver: Nodes, from_receiver: int,
    n_edges: Ints, fixed: bool, out: Floats,
) -> None:  # fmt: skip
    """Add the chance that a walk of two steps joins each pair. It starts on any edge, or on a ``fixed`` sender's."""
    for i in range(out.size):
        a, from_a, b, from_b = np.int64(sender[i]), from_sender, np.int64(receiver[i]), from_receiver
        own, other = _degree(graph, from_a, a, n_edges[i]), _degree(graph, from_b, b, n_edges[i])
        starts = own if fixed else n_edges[i]
        if other < own:
            a, from_a, b, from_b, own = b, from_b, a, from_a, other
        for place in range(graph.offsets[from_a, a], graph.offsets[from_a, a] + own):
            between = graph.neighbours[from_a, place]
            if 0 <= find_edge(graph, from_b, b, between) < n_edges[i]:
                out[i] += 1 / (starts * _degree(graph, 1 - from_receiver, between, n_edges[i]))
