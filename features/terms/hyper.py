"""Terms that compare a hyperevent with the past ones. ``docs/hyperevents.md`` has the formulas."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import comb

from remscale.data_specs.errors import InputError
from remscale.data_specs.limits import MAX_SUBSET
from remscale.features.arrays import Floats, Ints, Values
from remscale.features.history.history import History
from remscale.features.hyperedges import Hyperedges, NodeSets
from remscale.features.terms.averaged import choose_side
from remscale.features.terms.base import Counting, CountingTerm, term, truth

if TYPE_CHECKING:
    from remscale.features.history.bundle_kernels import Legs
    from remscale.features.history.bundles import Occurrences
    from remscale.features.history.pair_index import Series

S, R, ALL, ITSELF, CITED = "senders", "receivers", "all", "itself", "cited authors"  # the sides of a `Hypergraph`
_SPLIT_SHARE = 0.2  # of the memory setting, while events are split into pairs


class Meeting(NamedTuple):
    """So many nodes of the candidate's side ``own`` were on the side ``past`` of an event."""

    own: str
    past: str
    order: int = 1


class _OnHyperevents(CountingTerm):
    takes_sets = symmetric = True

    def __init__(self, history: History, counting: Counting, sum: object = False) -> None:
        super().__init__(history, counting)
        self._is_sum = truth("sum", sum)

    def _require(self, *, directed: bool = True, one_mode: bool = False, citing: bool = False) -> None:
        facts = self.history.facts
        if directed and not facts.directed:
            raise InputError("it needs senders and receivers. With directed = false, use subset(p), exact or closure.")
        if one_mode and facts.two_mode:
            raise InputError("it needs nodes that both send and receive, which two modes do not have.")
        if citing and not facts.teams_cite:
            raise InputError("it needs documents that cite each other. Set citing = true under [data].")

    def _series(self, key: Hashable, occurrences: Callable[[], "Occurrences"]) -> "Series":
        """Give the running totals of what is kept under ``key``, as this term counts them."""
        from remscale.features.history.pair_index import series_of

        graph, counting = self.history.hypergraph, self.counting

        def make() -> "Series":
            found, n_keys, event = occurrences()
            weight = graph.weight[event] if counting.weighted else None
            return series_of(found, n_keys, graph.time[event], weight, counting.half_life)

        series = self.history.keep_with_events((key, counting.weighted, counting.half_life), make)
        return series._replace(window=float(counting.window))

    def _legs(self, near: str, far: str | None, p: int = 1, q: int = 1) -> "Legs":
        from remscale.features.history.bundle_kernels import Legs
        from remscale.features.history.bundles import arrange

        key, history = (near, far, p, q), self.history
        spare = history.resources.memory_bytes * _SPLIT_SHARE
        bundles, occurrences = history.keep_with_events(key, lambda: arrange(history.hypergraph, *key, spare))
        return Legs(bundles, self._series(key, lambda: occurrences), near == far)

    def _mean(self, total: Floats, count: Values) -> Floats:
        return total if self._is_sum else total / np.where(count > 0, count, np.inf)


class _Overlap(_OnHyperevents):
    """The weight of the past events that had a subset of the candidate, averaged over such subsets."""

    def __init__(self, history: History, counting: Counting, sum: object, *meetings: Meeting) -> None:
        super().__init__(history, counting, sum)
        if not (met := [own for own in meetings if own.order]):
            raise InputError("at least one order must be above 0.")
        self._near, self._far = met[0], met[1] if len(met) == 2 else None
        history.claim_for_participants(tuple(own[1:] for own in met))

    def of_sets(self, sets: Hyperedges) -> Values:
        near, far = sets.side(self._near.own), NodeSets.empty(sets.time.size)
        if self._far:
            far = sets.side(self._far.own)
        near_worth, far_worth = (
            comb(np.arange(own.sizes.max(initial=0) + 1), meeting.order if meeting else 0)
            for own, meeting in ((near, self._near), (far, self._far))
        )
        if self._near.order == 1 and not self._far:
            total = self._of_nodes(near, sets.time)
        else:
            total = self._sum_over_bundles(near, near_worth, far, far_worth, sets.time)
        return self._mean(total, near_worth[near.sizes] * far_worth[far.sizes])

    def _of_nodes(self, near: NodeSets, time: Floats) -> Floats:
        from remscale.features.history.bundles import Occurrences
        from remscale.features.history.pair_index import totals_before

        past = self.history.hypergraph.side(self._near.past)
        series = self._series(self._near.past, lambda: Occurrences(past.nodes, self.history.n_nodes, past.owners()))
        return near.total(totals_before(series, near.nodes, time.repeat(near.sizes)))

    @cached_property
    def _bundled(self) -> "Legs":
        near, far = self._near, self._far
        return self._legs(near.past, far and far.past, near.order, far.order if far else 0)

    @cached_property
    def _scratch(self) -> tuple[Values, Values, Values]:
        size = self._bundled.bundles.first_time.size + 1
        return np.zeros(size, np.int32), np.zeros(size, np.int32), np.zeros(self.history.n_nodes, bool)

    def _sum_over_bundles(
        self, near: NodeSets, near_worth: Floats, far: NodeSets, far_worth: Floats, time: Floats
    ) -> Floats:
        from remscale.features.history.bundle_kernels import fill_overlaps

        out = np.zeros(time.size)
        fill_overlaps(*self._bundled[:2], near, near_worth, far, far_worth, time, *self._scratch, out)
        return out


def _order(given: object) -> int:
    if not (str(given).isascii() and str(given).isdigit() and int(str(given)) <= MAX_SUBSET):
        raise InputError(f"an order is a whole number from 0 to {MAX_SUBSET}, and not {given!r}.")
    return int(str(given))


@term("subset")
class Subset(_Overlap):
    def __init__(
        self, history: History, p: str, q: str | None = None, *, counting: Counting, sum: bool = False
    ) -> None:
        if history.facts.directed == (q is None):
            form = "subset(p, q), for p senders and q receivers" if q is None else "subset(p), for p members"
            raise InputError(f"for these events, write it as {form}.")
        super().__init__(history, counting, sum, Meeting(S, S, _order(p)), Meeting(R, R, _order(q or 0)))


@term("reversed")
class Reversed(_Overlap):
    """The candidate's p senders received an event that q of its receivers sent."""

    def __init__(self, history: History, p: str, q: str, *, counting: Counting, sum: bool = False) -> None:
        super().__init__(history, counting, sum, Meeting(R, S, _order(q)), Meeting(S, R, _order(p)))
        self._require(one_mode=True)


@term("among_receivers")
class AmongReceivers(_Overlap):
    """The candidate's receivers sent an event, p of them together, to q of them."""

    def __init__(self, history: History, p: str, q: str, *, counting: Counting, sum: bool = False) -> None:
        super().__init__(history, counting, sum, Meeting(R, S, _order(p)), Meeting(R, R, _order(q)))
        self._require(one_mode=True)


@term("team", S)
@term("cocitation", R)
class OneSide(_Overlap):
    def __init__(self, history: History, side: str, p: str, *, counting: Counting, sum: bool = False) -> None:
        super().__init__(history, counting, sum, Meeting(side, side, _order(p)))
        self._require(directed=side == R)


@term("cited_before", Meeting(S, S), Meeting(R, R))
@term("self_citation", Meeting(S, S), Meeting(R, ITSELF))
@term("paper_and_its_references", Meeting(R, ITSELF), Meeting(R, R))
@term("team_cited_each_other", Meeting(S, S), Meeting(S, CITED))
class Citing(_Overlap):
    def __init__(self, history: History, near: Meeting, far: Meeting, counting: Counting, *, sum: bool = False) -> None:
        super().__init__(history, counting, sum, near, far)
        self._require(citing=bool({near.past, far.past} & {ITSELF, CITED}))


@term("geometric")
class Geometric(_Overlap):
    """All orders in one term. The larger ``kappa``, the more a large overlap counts."""

    def __init__(
        self, history: History, counting: Counting, *, kappa: float = 1.0, of: str | None = None, sum: bool = False
    ) -> None:
        if isinstance(kappa, bool | str) or not 0 <= kappa <= 20:
            raise InputError("kappa must be a number from 0 to 20.")
        side = choose_side(history, of)
        super().__init__(history, counting, sum, Meeting(side, side))
        self._kappa = kappa

    def of_sets(self, sets: Hyperedges) -> Values:
        near = sets.side(self._near.own)
        shared = np.arange(near.sizes.max(initial=0) + 1)
        worth = np.exp(self._kappa) * shared * (1 - (-np.expm1(-self._kappa)) ** shared)
        total = self._sum_over_bundles(near, worth, NodeSets.empty(sets.time.size), np.ones(1), sets.time)
        return self._mean(total, near.sizes)


@term("exact", (S, R))
@term("unordered", (ALL,))
class Repetition(_OnHyperevents):
    """The weight of the past events with just the candidate's nodes on these ``sides``."""

    def __init__(self, history: History, sides: tuple[str, ...], counting: Counting) -> None:
        super().__init__(history, counting)
        self._require(directed=sides == (ALL,), one_mode=sides == (ALL,))
        self._sides = sides

    def of_sets(self, sets: Hyperedges) -> Values:
        from remscale.features.history.bundles import Occurrences, hash_sets
        from remscale.features.history.pair_index import totals_before

        graph = self.history.hypergraph

        def number() -> tuple[Ints, Occurrences]:
            known, key = np.unique(hash_sets(*map(graph.side, self._sides)), return_inverse=True)
            return np.append(known, np.iinfo(np.int64).max), Occurrences(key.astype(np.int32), known.size, slice(None))

        known, occurrences = self.history.keep_with_events(("repeats", self._sides), number)
        hashes = hash_sets(*map(sets.side, self._sides))
        place = np.searchsorted(known, hashes)
        key = np.where(known[place] == hashes, place, -1).astype(np.int32)
        return totals_before(self._series(("repeats", self._sides), lambda: occurrences), key, sets.time)


@term("closure", (S, S), None)
@term("team_closure", (S, S), None)
@term("team_shared_references", (S, R), None)
@term("coauthor_cited", (S, S), (R, S))
@term("coauthor_wrote", (S, S), (ITSELF, S))
@term("cited_author_before", (S, CITED), (ITSELF, S))
@term("cited_by_author", (CITED, S), (ITSELF, S))
class Closure(_OnHyperevents):
    """Two steps from a sender to a receiver or, with no ``of_receiver``, to another sender.

    Each step is given by the side on which that node was in a past event, and the side on which the third node was.
    """

    unit = "paths"

    def __init__(
        self,
        history: History,
        of_sender: tuple[str, str],
        of_receiver: tuple[str, str] | None,
        counting: Counting,
        *,
        sum: bool = False,
    ) -> None:
        super().__init__(history, counting, sum)
        self._steps, self._within = (of_sender, of_receiver or of_sender), of_receiver is None
        sides = {side for step in self._steps for side in step}
        self._require(directed=sides != {S}, citing=bool(sides & {ITSELF, CITED}))
        if counting.weighted and (history.hypergraph.weight < 0).any():
            raise InputError("paths cannot be counted with negative event weights. Leave out weighted=true.")
        for near, far in self._steps:
            history.claim_for_participants(((near, 1), (far, 1)))

    @cached_property
    def _scratch(self) -> tuple[Ints, Floats]:
        return np.zeros(self.history.n_nodes, np.int64), np.zeros(self.history.n_nodes)

    def of_sets(self, sets: Hyperedges) -> Values:
        from remscale.features.history.bundle_kernels import fill_closures

        (first, second), out = (self._legs(*step) for step in self._steps), np.zeros(sets.time.size)
        senders, receivers, time = sets
        fill_closures(first, senders, second, receivers, self._within, time, *self._scratch, out)
        return self._mean(out, 2 * senders.count_pairs() if self._within else senders.count_pairs(receivers))
