"""The mixture from which candidates are drawn: near the pilot's model, and with a known chance for every pair.

Time is cut into blocks. At the start of each, the pilot's weights of the nodes, and of the pairs with a history, are
frozen. Other components follow what happens within the block, and what the terms' hints point to.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from remscale.data_specs.manifests import Sampling
from remscale.features.arrays import (
    Flags,
    Floats,
    Ints,
    Nodes,
    Values,
    as_index,
    just_after,
    pair_code,
    run_starts,
    split_code,
)
from remscale.features.candidates import Candidates
from remscale.features.draws import CELLS, POOLS, TYPES, uniform
from remscale.features.grouping import group_by
from remscale.features.history.history import History
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.risk_sets.matching import Strata
from remscale.features.sampling.design import UNIFORM, SamplingDesign
from remscale.features.sampling.node_draws import (
    AnyNode,
    ByAffinity,
    ByWeight,
    InStratum,
    Newcomers,
    NodeCells,
    NodeDraw,
    RecentNodes,
)
from remscale.features.sampling.pair_draws import EndByEnd, PairDraw, RecentPairs, Walks, WeightedPairs
from remscale.features.sampling.rejection import BATCH_MEMBERS
from remscale.features.sampling.scores import STEPS, score_of
from remscale.features.terms.base import Scope
from remscale.features.terms.columns import TermColumns
from remscale.features.terms.hints import Alike, Hint, Lately, Listed, Near, Previous, Repeats, TwoSteps

KNOWN_PAIRS = "known pairs"
_SHORTEST_BLOCK = 64  # events
_AT_ONCE = 2**17  # nodes or pairs, as in a batch of members
# Events that count as recent. Each length is 16 to 32 times the last, so any rate of forgetting is near one of them.
_NODE_MEMORY, _PAIR_MEMORY, _OWN_MEMORY = (16, 512), (16, 256, 4096), (1, 16)
_NODES_PER_CELL = 40  # in the sample to which cells are fitted


def block_starts(first: int, stop: int, length: int) -> Ints:
    """Number the first event of each block. Early ones are shorter, so that none adds over a quarter to the history.

    >>> block_starts(0, 700, 100).tolist()
    [0, 64, 128, 192, 256, 320, 400, 500, 600]
    """
    starts = []
    while first < stop:
        starts.append(first)
        first += max(_SHORTEST_BLOCK, min(length, first // 4))
    return np.array(starts, np.int64)


def known_pairs(history: History, hints: Iterable[Hint]) -> tuple[Ints, Floats]:
    """List, ascending, the codes of the pairs that are listed or ever have a history, and from when each is known."""
    codes, since = [np.empty(0, np.int64)], [np.empty(0)]
    for hint in hints:
        if isinstance(hint, Repeats):
            codes.append(pair_code(*history.index.ends[:: -1 if hint.reverse else 1]))
            since.append(history.index.graph.first_time)
        elif isinstance(hint, Listed):
            codes.append(hint.codes)
            since.append(np.full(hint.codes.size, -np.inf))
    all_codes, times = np.concatenate(codes), np.concatenate(since)
    order = np.argsort(all_codes)
    first = np.flatnonzero(run_starts(all_codes[order]))
    return all_codes[order][first], np.minimum.reduceat(times[order], first)


def cells_of(risk: RiskSet, hint: Alike | Near, sampling: Sampling) -> NodeCells:
    """Divide the nodes as a hint says. Only nodes that entered by the horizon shape the cells."""

    def divide() -> NodeCells:
        if isinstance(hint, Alike):
            cells = hint.cells()
            return NodeCells(cells, int(cells.max()) + 1)
        k = sampling.branches
        return NodeCells(hint.cells(shuffled_nodes(risk, sampling.horizon, _NODES_PER_CELL * k * k), k), k * k + 1)

    return risk.history.keep((risk, hint, sampling.horizon), divide)


def standing_nodes(risk: RiskSet, horizon: float) -> Nodes:
    """List the nodes that entered by the ``horizon``, and can be in a control."""
    return np.flatnonzero(risk.standing[: np.searchsorted(risk.history.entry, horizon, "right")]).astype(np.int32)


def shuffled_nodes(risk: RiskSet, horizon: float, most: int) -> Nodes:
    """Draw up to ``most`` of ``standing_nodes``, in an order that their ids decide."""
    nodes = standing_nodes(risk, horizon)
    lots = uniform(0, CELLS, risk.history.node_array("key")[nodes])
    chosen = np.flatnonzero(lots < 2 * most / lots.size)
    return nodes[chosen[np.argsort(lots[chosen])[:most]]]


class Freeze:
    """The pilot's weights at one time, and the components that can be made from them. Each is made on first use."""

    def __init__(self, risk: RiskSet, columns: TermColumns, design: SamplingDesign, time: float) -> None:
        self._risk, self._columns, self._design, self.time = risk, columns, design, time

    @property
    def risk(self) -> RiskSet:
        return self._risk

    def components(self) -> dict[str, Callable[[], PairDraw]]:
        """List, by name, the components that suit the terms."""
        risk, time, (of_senders, of_receivers) = self._risk, self.time, self._risk.strata
        makers: dict[str, Callable[[], PairDraw]] = {
            UNIFORM: lambda: EndByEnd(
                None if risk.fixed_sender else AnyNode(risk.senders, of_senders), AnyNode(risk.receivers, of_receivers)
            ),
            "nodes": lambda: EndByEnd(self._senders, self._receivers),
        }
        if of_receivers.codes is None and risk.has_receivers:
            makers["new receivers"] = lambda: EndByEnd(self._senders, Newcomers(risk.receivers, time))
        if of_senders.codes is None and not risk.fixed_sender:
            makers["new senders"] = lambda: EndByEnd(Newcomers(risk.senders, time), self._receivers)
        for hint in self._columns.hints():
            makers |= self._components_of(hint)
        return makers

    def _components_of(self, hint: Hint) -> dict[str, Callable[[], PairDraw]]:
        risk = self._risk
        match hint:
            case Lately(scope, side) if scope == "receiver" or not risk.fixed_sender:
                return {f"{scope} was {side}, last {n}": partial(self._lately, hint, n) for n in _NODE_MEMORY}
            case Repeats(reverse) if risk.has_partners and (reverse or risk.pairs_repeat):
                name, lengths = "reverse" if reverse else "repeat", _OWN_MEMORY if risk.fixed_sender else _PAIR_MEMORY
                recent = {f"{name}, last {n}": partial(RecentPairs, risk, reverse, n) for n in lengths}
                recent[name] = partial(RecentPairs, risk, reverse, risk.history.events.count)
                return {**recent, KNOWN_PAIRS: self._known_pairs}
            case Previous(Lately(scope, side) as inner) if scope == "receiver" or not risk.fixed_sender:
                return {f"{scope} was {side}, last 1": partial(self._lately, inner, 1)}
            case Previous(Repeats(reverse)) if risk.has_partners and (reverse or risk.pairs_repeat):
                return {f"{'reverse' if reverse else 'repeat'}, last 1": partial(RecentPairs, risk, reverse, 1)}
            case Listed():
                return {KNOWN_PAIRS: self._known_pairs}
            case TwoSteps(from_sender, from_receiver):
                return {f"two steps, {from_sender} {from_receiver}": partial(Walks, risk, hint)}
            case Alike(name):
                return {f"same {name}": partial(self._by_cells, hint)}
            case Near(name):
                return {f"near {name}": partial(self._by_cells, hint)}
        return {}

    def _lately(self, hint: Lately, length: int) -> PairDraw:
        recent = RecentNodes(self._risk.history, hint.side, length)
        return EndByEnd(recent, self._receivers) if hint.scope == "sender" else EndByEnd(self._senders, recent)

    def _by_cells(self, hint: Alike | Near) -> PairDraw:
        cells = cells_of(self._risk, hint, self._design.sampling)
        if isinstance(hint, Alike) or hint.name not in self._design.affinities:
            return EndByEnd(self._senders, ByWeight(*self._receiver_weights, cells))
        affinity = np.exp(self._design.affinities[hint.name] / STEPS)
        return EndByEnd(self._senders, ByAffinity(*self._receiver_weights, cells, affinity))

    def _known_pairs(self) -> PairDraw:
        risk = self._risk
        codes, since = risk.history.keep_with_events(
            KNOWN_PAIRS, lambda: known_pairs(risk.history, self._columns.hints())
        )
        codes = codes[since < self.time]
        pairs = Candidates(*split_code(codes), np.full(codes.size, self.time))
        codes = codes[risk.holds(pairs) & risk.nodes.is_present(pairs.sender, self.time)]
        # A listed node that cites nothing may have no vector yet.
        weights = self._weigh(*split_code(codes), "receiver" if risk.sends_on_entry else None)
        return WeightedPairs(risk, codes, weights.astype(np.float64))

    @cached_property
    def _senders(self) -> ByWeight | None:
        risk = self._risk
        return (
            None if risk.fixed_sender else _by_weight(*self._node_weights(risk.nodes.sends, "sender"), risk.strata[0])
        )

    @cached_property
    def _receivers(self) -> NodeDraw:
        if not self._risk.has_receivers:
            return AnyNode(self._risk.receivers, Strata())
        return _by_weight(*self._receiver_weights, self._risk.strata[1])

    @cached_property
    def _receiver_weights(self) -> tuple[Nodes, Values]:
        return self._node_weights(self._risk.nodes.receives, "receiver")

    def _node_weights(self, eligible: Flags, scope: Scope) -> tuple[Nodes, Values]:
        nodes, weights = self._risk.nodes.nodes_at(eligible, self.time), np.zeros(eligible.size, np.float32)
        weights[as_index(nodes)] = self._weigh(nodes, nodes, scope)
        return nodes, weights

    def _weigh(self, sender: Nodes, receiver: Nodes, scope: Scope | None) -> Values:
        """Give the rates, relative to the highest, by the effects of one scope or by all."""
        score = np.empty(sender.size, np.float32)
        for first in range(0, sender.size, _AT_ONCE):
            rows = slice(first, first + _AT_ONCE)
            time = np.full(sender[rows].size, self.time)
            columns = self._columns.at(Candidates(sender[rows], receiver[rows], time), scope)
            score[rows] = score_of(self._design.tables, columns, time)
        score -= score.max(initial=-np.inf)
        return np.exp(score, dtype=np.float64).astype(np.float32)


def _by_weight(nodes: Nodes, weights: Values, strata: Strata) -> ByWeight:
    if strata.codes is None:
        return ByWeight(nodes, weights)
    return InStratum(nodes, weights, NodeCells(strata.codes, strata.n_strata))


class Mixture:
    """The components of one block, with their shares. A member's type is uniform."""

    def __init__(self, freeze: Freeze, shares: Mapping[str, float]) -> None:
        self.time, self._risk, makers = freeze.time, freeze.risk, freeze.components()
        self._components = [makers[name]() for name in shares]
        self.shares = np.array(list(shares.values())) / sum(shares.values())

    def draw(self, seed: int, pool: Ints, number: Ints, cases: Candidates) -> tuple[Candidates, Values, Flags]:
        """Draw the candidate with this ``number`` in each ``pool``, for these cases.

        Give the pairs, their types, and which are at risk. The others repeat their cases.
        """
        risk, (sender, _, time) = self._risk, cases

        def uniforms(rows: Any, which: int) -> Floats:
            return uniform(seed, POOLS, pool[rows], 3 * number[rows] + which)

        lots, chosen = uniforms(slice(None), 2), np.zeros(time.size, np.int32)
        for bound in np.cumsum(self.shares)[:-1]:
            chosen += lots >= bound
        offsets, order = group_by(chosen, len(self.shares))
        ends = np.empty((2, sender.size), np.int32)
        for component, (first, stop) in zip(self._components, pairwise(offsets), strict=True):
            if (rows := order[first:stop].astype(np.intp)).size:
                ends[0][rows], ends[1][rows] = component.draw(partial(uniforms, rows), cases.take(rows))
        if risk.unordered:
            ends = np.stack([ends.min(axis=0), ends.max(axis=0)])
        drawn, types = Candidates(ends[0], ends[1], time), np.full(time.size, risk.types[0], np.int8)
        if risk.types.size > 1:
            types[:] = risk.types[(uniform(seed, TYPES, pool, number) * risk.types.size).astype(np.intp)]
        at_risk = risk.holds(drawn) & risk.matches(drawn, cases)
        for end, own in zip(ends, cases[:2], strict=True):
            np.copyto(end, own, where=~at_risk)
        return drawn, types, at_risk

    def chances(self, candidates: Candidates) -> Floats:
        """Give each component's chance of drawing each candidate, with shape (components, candidates)."""
        (sender, receiver, time), risk = candidates, self._risk
        out = np.empty((len(self._components), time.size))
        for row, component in zip(out, self._components, strict=True):
            row[:] = component.chance(candidates)
            if risk.unordered:
                row += component.chance(Candidates(receiver, sender, time))
        return out / risk.types.size if risk.types.size > 1 else out

    def log_chance(self, chances: Floats) -> Floats:
        """Turn those into the log of the mixture's."""
        return np.log(np.einsum("k,ki->i", self.shares, chances))


class BlockMixtures:
    """The mixture of each block of a study, made as time passes. One thread uses it."""

    def __init__(self, risk: RiskSet, columns: TermColumns, design: SamplingDesign) -> None:
        self._risk, self._columns, self._design, log = risk, columns, design, risk.history.events
        self._starts = block_starts(log.count_before(risk.start), log.count, design.sampling.block_events)
        self.latest: Mixture | None = None

    def batches(self, time: Floats, cost: Callable[[slice], Ints]) -> Iterator[slice]:
        """Cut ascending times into batches, each within a block. During each, ``latest`` is its block's mixture.

        A time is in the last block that starts at or before it, or else in the first. ``cost`` gives the members that
        some rows of one block need.
        """
        log = self._risk.history.events
        low, high = np.searchsorted(self._starts, [log.count_before(just_after(t)) for t in time[[0, -1]]]).clip(1)
        starts = [log.time_of(start) for start in self._starts[low - 1 : high].tolist()]
        for start, (first, stop) in zip(
            starts, pairwise([0, *np.searchsorted(time, starts[1:]), time.size]), strict=True
        ):
            if first < stop:
                if self.latest is None or self.latest.time != start:
                    self.latest = None  # two would not fit where one just does
                    freeze = Freeze(self._risk, self._columns, self._design, start)
                    self.latest = Mixture(freeze, self._design.sampling.shares)
                    del freeze
                cuts = first + np.flatnonzero(run_starts(np.cumsum(cost(slice(first, stop))) // BATCH_MEMBERS))
                yield from starmap(slice, pairwise([*cuts, stop]))
