"""The mixture from which hyperevents are drawn: near the past ones, and with a known chance for every set.

The senders have one mixture, and the receivers, given the senders, another. A component draws a side in one of these
ways.

uniform      Any set of that size.
independent  Each node by itself: any node, a new one, or one in proportion to its recent or to all its events.
partners     Each node from one of a hub's last events, or else independently.
repeat       All or part of one such event, and the rest independently.

The hub is one of the senders, or the set's own first node. With no hub, the events are the last of all.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from remscale.data_specs.manifests import NetworkFacts
from remscale.features.arrays import Flags, Floats, Ints, search_runs
from remscale.features.draws import POOLS, streams, uniform
from remscale.features.hyperedges import Hyperedges, NodeSets
from remscale.features.risk_sets.sets import SetSpace
from remscale.features.sampling import set_kernels as kernels
from remscale.features.sampling.design import OF_SIDE, UNIFORM
from remscale.features.sampling.set_kernels import GIVEN_HUB, NO_HUB, OWN_HUB, Activity, Memory

_WAYS = {"partners": kernels.PARTNERS, "loose partners": kernels.LOOSE_PARTNERS, "repeat": kernels.REPEAT}
_USUAL = 0.3, 0.1, 0.3, 0.3
_BLENDS = {"nodes": _USUAL, "new nodes": (0.2, 0.5, 0.2, 0.1), "recent nodes": (0.05, 0.0, 0.8, 0.15)}


class Source(NamedTuple):
    """The last ``length`` events that had the hub on one side, and the side of them that gives nodes."""

    hub: int
    hub_side: str
    side: str
    length: int


class Component(NamedTuple):
    way: int
    blend: tuple[float, ...] = _USUAL
    source: Source | None = None


def components_of(side: str, facts: NetworkFacts) -> dict[str, Component]:
    """List, by name, the ways to draw one side."""
    sources = {f"together, last {n}": Source(OWN_HUB, side, side, n) for n in (2, 32)}
    sources |= {f"latest, last {n}": Source(NO_HUB, side, side, n) for n in (4, 64)}
    if side == "receivers":
        sources |= {f"sent to, last {n}": Source(GIVEN_HUB, "senders", side, n) for n in (4, 128)}
    if side == "receivers" and facts.teams_cite:
        sources["wrote"] = Source(GIVEN_HUB, "senders", "itself", 16)
    if facts.directed and not facts.two_mode:
        hub = GIVEN_HUB if side == "receivers" else NO_HUB
        sources |= {f"met, last {n}": Source(hub, "all", "all", n) for n in (2, 32)}
    return (
        {UNIFORM: Component(kernels.UNIFORM)}
        | {name: Component(kernels.INDEPENDENT, blend) for name, blend in _BLENDS.items()}
        | {f"{way}, {name}": Component(_WAYS[way], source=own) for name, own in sources.items() for way in _WAYS}
    )


class SetMixture:
    """The components of each side, with their shares. One thread uses it."""

    def __init__(self, space: SetSpace, facts: NetworkFacts, shares: Mapping[str, float]) -> None:
        self._space, self._graph = space, space.graph
        self._components: dict[str, list[Component]] = {}
        self._shares: dict[str, Floats] = {}
        for side in space.sides:
            own = {name: shares[key] for name in components_of(side, facts) if (key := side + OF_SIDE + name) in shares}
            self._components[side] = [components_of(side, facts)[name] for name in own]
            self._shares[side] = np.array(list(own.values())) / sum(own.values())
        self._is_taken, self._place_of = (
            np.zeros(space.graph.n_nodes + 1, bool),
            np.zeros(space.graph.n_nodes, np.int32),
        )

    def draw(self, seed: int, pool: Ints, number: Ints, cases: Hyperedges) -> tuple[Hyperedges, Flags]:
        """Draw the candidate with this ``number`` in each ``pool``, of these cases' sizes. Tell which are at risk."""
        space, drawn, at_risk = self._space, cases, np.ones(pool.size, bool)
        n_before, states = search_runs(self._graph.time, cases.time, "left"), streams(seed, POOLS, pool, 3 * number)
        for k, side in enumerate(space.sides, 1):
            out = NodeSets(cases.side(side).offsets, cases.side(side).nodes.copy())
            chosen = np.searchsorted(np.cumsum(self._shares[side])[:-1], uniform(seed, POOLS, pool, 3 * number + k))
            standing, given = space.standing(side, cases.time), self._given(drawn, side)
            for place, (way, blend, source) in enumerate(self._components[side]):
                kernels.draw_sides(
                    way, np.array(blend), self._memory(source, side), np.flatnonzero((chosen == place) & at_risk),
                    states, standing, self._graph.side(side), n_before, cases.time, given, space.is_one_mode,
                    self._is_taken, out, at_risk,
                )  # fmt: skip
            drawn = drawn.with_side(side, out.in_order())
        return drawn, at_risk

    def chances(self, sets: Hyperedges) -> tuple[Floats, Floats]:
        """Give each component's chance of each set's side over the side's whole chance, and the log chance of the set.

        The first has shape (components, sets).
        """
        relative, log_chance = [], np.zeros(sets.time.size)
        for side in self._space.sides:
            logs = self._log_chances(sets, side)
            top = logs.max(axis=0)
            scaled = np.exp(logs - top)
            total = np.einsum("k,ki->i", self._shares[side], scaled)
            relative.append(scaled / total)
            log_chance += top + np.log(total)
        return np.concatenate(relative), log_chance

    def _log_chances(self, sets: Hyperedges, side: str) -> Floats:
        graph, own = self._graph, sets.side(side)
        n_before, parts = search_runs(graph.time, sets.time, "left"), np.empty((4, own.nodes.size))
        past = Activity(graph.side(side), *graph.events_of(side))
        kernels.fill_node_chances(own, self._space.standing(side, sets.time), past, n_before, parts)
        orders, usual = gammaln(own.sizes + 1), np.einsum("k,ki->i", _USUAL, parts)
        independent, ratios, rows = orders + own.total(np.log(usual)), {}, []
        for way, blend, source in self._components[side]:
            if source:
                if source not in ratios:
                    ratios[source] = out = np.empty((len(_WAYS), sets.time.size))
                    given = self._given(sets, side)
                    kernels.fill_ratios(self._memory(source, side), own, given, usual, n_before, self._place_of, out)
                rows.append(independent + ratios[source][way - kernels.PARTNERS])
            elif way == kernels.UNIFORM:
                rows.append(-self._space.log_count(sets, side))
            else:
                rows.append(orders + own.total(np.log(np.einsum("k,ki->i", blend, parts))))
        return np.array(rows)

    def _given(self, sets: Hyperedges, side: str) -> NodeSets:
        return sets.senders if side == "receivers" else NodeSets.empty(sets.time.size)

    def _memory(self, source: Source | None, side: str) -> Memory:
        hub, hub_side, of, length = source or Source(NO_HUB, side, side, 0)
        return Memory(hub, length, *self._graph.events_of(hub_side), self._graph.side(of))
