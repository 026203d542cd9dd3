"""Kernels that draw one side of a hyperevent, and that give the chance of any set to be drawn.

A set is drawn node by node, and is void if a node comes twice or is not at risk. So k independent draws give a set with
k! times the product of its nodes' chances, and no sum over sets is ever needed. ``set_mixture.py`` lists the ways.
Arrays by node that are lent to a kernel are all zero, and are left so.
"""

from math import lgamma
from typing import Any, NamedTuple

import numpy as np

from remscale.features.arrays import Flags, Floats, Ints, Nodes
from remscale.features.draws import mix
from remscale.features.grouping import first_not_below
from remscale.features.hyperedges import NodeSets
from remscale.features.risk_sets.sets import Standing
from remscale.pipeline.runtime.compiled import allocating_kernel, inline_kernel, kernel

UNIFORM, INDEPENDENT, PARTNERS, LOOSE_PARTNERS, REPEAT = range(5)  # the ways to draw
NO_HUB, GIVEN_HUB, OWN_HUB = range(3)  # whose past events are drawn from: everyone's, a sender's, or a first node's
_STRANGERS = 0.1, 0.6  # the share of nodes that are not drawn from those events, among partners and loose partners
_MOST_GIVEN, _MOST_OWN = 16, 64  # hubs. Further senders are none, and a larger set is drawn without one
_OWN_EVENTS = 96  # that all the nodes of a set remember together, as its own hubs
_FILTER = 2**12  # flags by a node's last bits, which stay in the first-level cache
_NEWEST, _RECENT, _FEWEST_RECENT = 8, 16, 32  # one in so many nodes is new, and one in so many events is recent


class Activity(NamedTuple):
    """One side of all events: its nodes by event, and its events by node."""

    sets: NodeSets
    offsets: Ints
    events: Nodes


class Memory(NamedTuple):
    """The last ``length`` events that a hub was in, and the side of them from which nodes are drawn."""

    hub: int
    length: int
    offsets: Ints
    events: Nodes
    sets: NodeSets


@inline_kernel
def _lot(stream: Any) -> float:
    stream[0] = mix(stream[0], 0)
    return (stream[0] >> np.uint64(11)) * 2.0**-53


@inline_kernel
def _below(stream: Any, count: int) -> int:
    return int(np.int64(_lot(stream) * count))


@inline_kernel
def _stands(standing: Standing, node: int, time: float) -> bool:
    return standing.eligible[node] and standing.arrival[node] <= time <= standing.exit[node]


@inline_kernel
def _first_recent(n_before: int) -> int:
    return max(0, n_before - max(_FEWEST_RECENT, n_before // _RECENT))


@kernel
def _draw_node(stream: Any, standing: Standing, i: int, past: NodeSets, n_before: int, blend: Floats) -> int:
    """Draw by the shares in ``blend``: any node, a new one, one of a recent event, or one of any event."""
    lot, count = _lot(stream), standing.n_arrived[i]
    if lot >= blend[0] + blend[1]:
        first = past.offsets[_first_recent(n_before)] if lot < 1 - blend[3] else 0
        if past.offsets[n_before] > first:
            return past.nodes[first + _below(stream, past.offsets[n_before] - first)]
    elif lot >= blend[0]:
        return standing.items[count - 1 - _below(stream, 1 + count // _NEWEST)]
    return standing.items[_below(stream, count)]


@kernel
def fill_node_chances(sets: NodeSets, standing: Standing, past: Activity, n_before: Ints, out: Floats) -> None:
    """Give each of the sets' nodes its chance under each of the four parts of ``_draw_node``."""
    for i in range(n_before.size):
        count, recent = standing.n_arrived[i], _first_recent(n_before[i])
        n_new, n_all = 1 + count // _NEWEST, past.sets.offsets[n_before[i]]
        n_recent = n_all - past.sets.offsets[recent]
        for place in range(sets.offsets[i], sets.offsets[i + 1]):
            node = sets.nodes[place]
            first = past.offsets[node]
            stop = first_not_below(past.events, first, past.offsets[node + 1], n_before[i])
            lately = stop - first_not_below(past.events, first, stop, recent)
            out[0, place], out[1, place] = 1 / count, (node >= standing.items[count - n_new]) / n_new
            out[2, place] = lately / n_recent if n_recent else 1 / count
            out[3, place] = (stop - first) / n_all if n_all else 1 / count


@inline_kernel
def _remembered(memory: Memory, hub: int, n_before: int, size: int) -> tuple[int, int]:
    """Bound the hub's last events in ``memory.events`` or, with no hub, the numbers of the last events."""
    if hub < 0:
        return max(0, n_before - memory.length), n_before
    stop = first_not_below(memory.events, memory.offsets[hub], memory.offsets[hub + 1], n_before)
    length = min(memory.length, 1 + _OWN_EVENTS // size) if memory.hub == OWN_HUB else memory.length
    return max(memory.offsets[hub], stop - length), stop


@inline_kernel
def _holds(nodes: Nodes, node: int) -> bool:
    place = first_not_below(nodes, 0, nodes.size, node)
    return place < nodes.size and nodes[place] == node


@kernel
def _draw_event(stream: Any, memory: Memory, hub: int, n_before: int, size: int) -> tuple[Nodes, int]:
    """Draw a remembered event's nodes, and count those that are not the hub."""
    first, stop = _remembered(memory, hub, n_before, size)
    if first == stop:
        return memory.sets.nodes[:0], 0
    place = first + _below(stream, stop - first)
    event = memory.events[place] if hub >= 0 else place
    nodes = memory.sets.nodes[memory.sets.offsets[event] : memory.sets.offsets[event + 1]]
    return nodes, nodes.size - _holds(nodes, hub)


@kernel
def _draw_uniform(stream: Any, standing: Standing, i: int, time: float, is_taken: Flags, out: Nodes) -> None:
    """Draw distinct nodes that are at risk and not taken, and mark them as taken."""
    for place in range(out.size):
        node = standing.items[_below(stream, standing.n_arrived[i])]
        while is_taken[node] or standing.exit[node] < time:
            node = standing.items[_below(stream, standing.n_arrived[i])]
        out[place], is_taken[node] = node, True


@inline_kernel
def _mark(nodes: Nodes, flags: Flags, value: bool) -> None:
    for node in nodes:
        flags[node] = value


@kernel
def draw_sides(
    way: int, blend: Floats, memory: Memory, rows: Ints, streams: Any, standing: Standing, past: NodeSets,
    n_before: Ints, time: Floats, given: NodeSets, avoids_given: bool, is_taken: Flags, out: NodeSets, at_risk: Flags,
) -> None:  # fmt: skip
    """Draw these ``rows`` of ``out``, in no order, and clear ``at_risk`` for those that are void."""
    for i in rows:
        stream, drawn = streams[i : i + 1], out.nodes[out.offsets[i] : out.offsets[i + 1]]
        senders = given.nodes[given.offsets[i] : given.offsets[i + 1]]
        _mark(senders, is_taken, avoids_given)
        if way == UNIFORM:
            _draw_uniform(stream, standing, i, time[i], is_taken, drawn)
        else:
            _draw_near(stream, way, blend, memory, standing, i, past, n_before[i], senders, drawn)
            for node in drawn:
                if node < 0 or is_taken[node] or not _stands(standing, node, time[i]):
                    at_risk[i] = False
                    break
                is_taken[node] = True
        _mark(senders, is_taken, False)
        _mark(drawn, is_taken, False)


@kernel
def _draw_near(
    stream: Any, way: int, blend: Floats, memory: Memory, standing: Standing, i: int, past: NodeSets, n_before: int,
    senders: Nodes, out: Nodes,
) -> None:  # fmt: skip
    """Draw nodes that may repeat, or not be at risk. A node of -1 makes the set void."""
    hub, filled = -1, 0
    if way != INDEPENDENT and memory.hub == OWN_HUB and out.size > _MOST_OWN:
        way = INDEPENDENT
    if way != INDEPENDENT and memory.hub == GIVEN_HUB:
        hub = senders[_below(stream, min(senders.size, _MOST_GIVEN))]
    elif way != INDEPENDENT and memory.hub == OWN_HUB:
        hub = out[0] = _draw_node(stream, standing, i, past, n_before, blend)
        filled = 1
    nodes = past.nodes[:0]
    if way == REPEAT:
        nodes, n_left = _draw_event(stream, memory, hub, n_before, out.size)
        wanted = min(n_left, out.size - filled)
        if wanted and _lot(stream) < 0.5:
            wanted = 1 + _below(stream, wanted)
        for node in nodes:  # each subset of that size is as likely as any other (Knuth's algorithm S)
            if node != hub:
                if _lot(stream) * n_left < wanted:
                    out[filled], filled, wanted = node, filled + 1, wanted - 1
                n_left -= 1
    for place in range(filled, out.size):
        node = hub
        if way in (PARTNERS, LOOSE_PARTNERS) and _lot(stream) >= _STRANGERS[way - PARTNERS]:
            partners, n_partners = _draw_event(stream, memory, hub, n_before, out.size)
            while n_partners and node == hub:
                node = partners[_below(stream, partners.size)]
        if node == hub:
            node = _draw_node(stream, standing, i, past, n_before, blend)
        out[place] = -1 if _holds(nodes, node) else node


@inline_kernel
def _log_add(one: float, other: float) -> float:
    return other if one == -np.inf else max(one, other) + np.log1p(np.exp(-abs(one - other)))


@allocating_kernel
def fill_ratios(
    memory: Memory, sets: NodeSets, given: NodeSets, chance: Floats, n_before: Ints, place_of: Nodes, out: Floats
) -> None:
    """Give the log of each set's chance as partners, as loose partners and as a repeat, over that as independent nodes.

    ``chance`` is that of each of the sets' nodes, under ``_draw_node``.
    """
    largest = np.diff(sets.offsets).max()
    partner, found, log_chance = np.empty(largest), np.empty(largest, np.int64), np.log(chance)
    log_factorial = np.array([lgamma(k + 1.0) for k in range(max(largest, 255) + 1)])
    may_hold = np.zeros(_FILTER, np.bool_)
    for i in range(n_before.size):
        base, own = sets.offsets[i], sets.nodes[sets.offsets[i] : sets.offsets[i + 1]]
        if memory.hub == OWN_HUB and not 1 < own.size <= _MOST_OWN:
            out[:, i] = 0.0
            continue
        hubs = own if memory.hub == OWN_HUB else given.nodes[given.offsets[i] : given.offsets[i + 1]][:_MOST_GIVEN]
        n_hubs, size = 1 if memory.hub == NO_HUB else hubs.size, own.size - (memory.hub == OWN_HUB)
        for place in range(own.size):
            place_of[own[place]], may_hold[own[place] & (_FILTER - 1)] = place + 1, True
        out[:, i] = -np.inf
        for number in range(n_hubs):
            hub = -1 if memory.hub == NO_HUB else hubs[number]
            first, stop = _remembered(memory, hub, n_before[i], own.size)
            partner[: own.size], n_empty, top, repeats = 0.0, 0, 0.0, 0.0
            for slot in range(first, stop):
                event, n_found = memory.events[slot] if hub >= 0 else slot, 0
                nodes = memory.sets.nodes[memory.sets.offsets[event] : memory.sets.offsets[event + 1]]
                n_others = nodes.size
                for node in nodes:
                    if node == hub:
                        n_others -= 1
                    elif may_hold[node & (_FILTER - 1)] and place_of[node]:
                        found[n_found], n_found = place_of[node] - 1, n_found + 1
                n_empty += n_others == 0
                if n_found:
                    most, ratio = min(n_others, size), log_factorial[size - n_found] - log_factorial[size]
                    for place in found[:n_found]:
                        partner[place] += 1 / n_others
                        ratio -= log_chance[base + place]
                    if n_others < log_factorial.size:
                        ratio -= log_factorial[n_others] - log_factorial[n_others - n_found]
                    else:
                        ratio -= lgamma(n_others + 1.0) - lgamma(n_others - n_found + 1.0)
                    ratio += log_factorial[n_found]
                    if ratio > top or not repeats:
                        repeats, top = repeats * np.exp(min(top - ratio, 0.0)), ratio
                    repeats += np.exp(ratio - top) * (0.5 / most + 0.5 * (n_found == most))
            n_events, n_empty = (stop - first, n_empty) if stop > first else (1, 1)
            for way in range(2):
                ratio = 0.0
                for place in range(own.size):
                    if own[place] != hub:
                        known = (partner[place] / chance[base + place] + n_empty) / n_events
                        ratio += np.log(_STRANGERS[way] + (1 - _STRANGERS[way]) * known)
                out[way, i] = _log_add(out[way, i], ratio - np.log(n_hubs))
            if repeats:
                out[2, i] = _log_add(out[2, i], top + np.log(repeats / (n_events * n_hubs)))
            if n_empty:
                out[2, i] = _log_add(out[2, i], np.log(n_empty / (n_events * n_hubs)))
        for node in own:
            place_of[node], may_hold[node & (_FILTER - 1)] = 0, False


@allocating_kernel
def draw_distinct(
    streams: Any, senders: Standing, receivers: Standing, fixed_senders: bool, time: Floats, bounds: Ints,
    is_taken: Flags, out_senders: NodeSets, out_receivers: NodeSets,
) -> None:  # fmt: skip
    """Redraw all but the first of each event's rows ``bounds[i] <= row < bounds[i + 1]``, so that all differ."""
    slots = np.zeros(4 * np.diff(bounds).max(), np.uint64)  # an open-addressed table of the sets' hashes
    for i in range(time.size):
        table, row = slots[: 4 * (bounds[i + 1] - bounds[i])], bounds[i]
        table[:] = 0
        while row < bounds[i + 1]:
            one = out_senders.nodes[out_senders.offsets[row] : out_senders.offsets[row + 1]]
            other = out_receivers.nodes[out_receivers.offsets[row] : out_receivers.offsets[row + 1]]
            if row > bounds[i]:
                if fixed_senders:
                    _mark(one, is_taken, True)
                else:
                    _draw_uniform(streams[i : i + 1], senders, i, time[i], is_taken, one)
                _draw_uniform(streams[i : i + 1], receivers, i, time[i], is_taken, other)
            hashed = np.uint64(0)
            for side, nodes in enumerate((one, other)):
                _mark(nodes, is_taken, False)
                for node in nodes:
                    hashed += mix(np.uint64(side), node)
            slot = np.int64(hashed % np.uint64(table.size))
            while table[slot] and table[slot] != hashed:
                slot = (slot + 1) % table.size
            row, table[slot] = row + (table[slot] == 0), hashed
