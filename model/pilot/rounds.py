"""Draw pools for some of the events, fit, and draw again from that fit, until the gap is small.

Everything here depends only on the events up to the horizon, and not on how they are partitioned or on the threads.
"""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, pairwise
from math import ceil
from typing import NamedTuple

import numpy as np

from remscale.data_specs.errors import Unidentified
from remscale.data_specs.formula import statistics_of
from remscale.data_specs.model import Model
from remscale.features.arrays import Flags, Floats, just_after, run_starts
from remscale.features.draws import PILOT, THINNED, uniform
from remscale.features.risk_sets.cases import Cases, select_cases
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.sampling.design import SamplingDesign
from remscale.features.sampling.mixture import KNOWN_PAIRS, Freeze, block_starts
from remscale.features.sampling.proposals import pool_proposal
from remscale.features.sampling.rejection import SetBatch
from remscale.features.shards.build import take_workers
from remscale.features.shards.writing import join_batches
from remscale.features.terms import columns_of
from remscale.features.terms.columns import TermColumns
from remscale.features.terms.hints import Listed, Repeats
from remscale.model.data.encoding import EncodedSets
from remscale.model.estimators.estimate import Estimate
from remscale.model.gap import pool_gap
from remscale.model.likelihood.problem import SampledProblem
from remscale.model.likelihood.sets import probabilities
from remscale.model.pilot.fitting import GROUP_MEMBERS, PilotFit
from remscale.model.pilot.shares import best_shares
from remscale.model.pilot.sizes import FEWEST_CANDIDATES, first_sampling, most_candidates
from remscale.model.pilot.tables import affinities
from remscale.pipeline.resources import Resources
from remscale.pipeline.runtime.executor import Threads
from remscale.pipeline.storage.shards import GROUP_EVENTS, Shards, ShardsInMemory

log = logging.getLogger(__name__)

SMALL_GAP = 0.015  # in log rate: a rate is then off by about 1.5%
_MOST_CHECKS = 3
_FEWEST_EVENTS, _MOST_EVENTS = 4000, 100_000
_ROUND_CELLS = 2**25  # members times columns, at most
_MOST_BLOCKS = 16  # each needs a freeze in every round
_WEIGHED_MEMBERS = 2**16  # from which the shares are found


class _Round(NamedTuple):
    """Pools as sampled sets, and each component's chances of drawing the members of some of the events."""

    shards: Shards
    weighed: Flags
    chances: Floats  # (components, weighed events, members)


class Pilot:
    """The search for one study's design."""

    _cost = 1.0  # of a candidate, in those that are pairs

    def __init__(self, risk: RiskSet, settings: Model, horizon: float, n_events: int) -> None:
        self._risk, self._statistics = risk, statistics_of(settings.terms)
        self._settings = settings
        self._columns = TermColumns(self._statistics, risk.history)
        self._described = [c for name, built in self._columns.terms.items() for c in columns_of(name, built)]
        self._design = self._first_design(horizon, n_events)

    def _first_design(self, horizon: float, n_events: int) -> SamplingDesign:
        sampling, with_pairs = first_sampling(self._risk, horizon, n_events, self._count_known_pairs(horizon))
        names = Freeze(self._risk, self._columns, SamplingDesign(sampling=sampling), horizon).components()
        shares = {name: 1.0 for name in names if with_pairs or name != KNOWN_PAIRS}
        return SamplingDesign(sampling=replace(sampling, shares=shares))

    def run(self) -> SamplingDesign:
        """Give the design. This raises ``Unidentified`` if the pilot can fit no term."""
        sampling, given, blocks, n_events, n_pools = self._design.sampling, self._risk.sample.candidates, [], 0, 0
        for cases, chosen, _ in self._blocks():
            n_events, n_pools = n_events + cases.time.size, n_pools + int(run_starts(cases.time, cases.sender).sum())
            blocks.append(cases.take(chosen))
        events_per_pool = n_events / n_pools if sampling.shared and n_pools else 1.0
        most = given or most_candidates(sampling, events_per_pool, self._cost)
        size = min(sampling.candidates, most)
        self._find_shares(blocks)
        for check in range(1, _MOST_CHECKS + 1):
            problem, point = self._refit(self._draw(blocks, 2 * size).shards)
            assert point.maximum
            gap = pool_gap(problem, point.maximum)
            log.info("Pilot: %d candidates leave a gap of %.3f.", size, widest := max(gap.values()))
            if widest <= SMALL_GAP or size == most or check == _MOST_CHECKS:
                break
            size = min(most, size * 2 ** min(ceil(math.log2(widest / SMALL_GAP)), 3))
        return replace(self._design, sampling=replace(self._design.sampling, candidates=size, gap=gap))

    def _find_shares(self, blocks: list[Cases]) -> None:
        for prune in (False, True):
            drawn = self._draw(blocks, FEWEST_CANDIDATES)
            self._share_out(drawn, *self._refit(drawn.shards), prune=prune)

    def _count_known_pairs(self, horizon: float) -> int:
        """Give about how many pairs are listed, or have a history by the horizon."""
        count = 0
        for hint in dict.fromkeys(self._columns.hints()):
            if isinstance(hint, Repeats):
                count += int(self._risk.history.index.n_edges(np.array([horizon]))[0])
            elif isinstance(hint, Listed):
                count += hint.codes.size
        return count

    def _blocks(self) -> Iterator[tuple[Cases, Flags, int]]:
        """Go through blocks from all over the period: their cases, which are chosen, and their first event's number."""
        risk, sampling, events = self._risk, self._design.sampling, self._risk.history.events
        # With few controls the pilot's own noise reaches the fit, so it gets more events.
        wanted = min(max(_FEWEST_EVENTS, 2 * sampling.pilot_events // max(sampling.controls, 2)), _MOST_EVENTS)
        stop = events.count_before(just_after(sampling.horizon))
        bounds = np.append(block_starts(events.count_before(risk.start), stop, sampling.block_events), stop)
        n_taken = max(_MOST_BLOCKS, ceil((bounds.size - 1) * wanted / sampling.pilot_events))
        # Points are even in the events, and a block counts as often as it is hit, so that short ones count for less.
        points = bounds[0] + (np.arange(n_taken) + 0.5) * (stop - bounds[0]) / n_taken
        hits = np.bincount(np.searchsorted(bounds, points, "right") - 1, minlength=bounds.size - 1)
        each = wanted / sampling.pilot_events * (stop - bounds[0]) / n_taken
        for (first, last), count in zip(pairwise(bounds.tolist()), hits, strict=True):
            share = 1.0 if wanted >= sampling.pilot_events else count * each / (last - first)
            if share:
                cases = Cases.join(select_cases(risk, *found) for found in events.locate(first, last))
                yield cases, uniform(risk.sample.seed, PILOT, cases.event) < share, first

    def _lots(self, cases: Cases) -> Floats:
        return uniform(self._risk.sample.seed, THINNED, cases.event)

    def _draw(self, blocks: list[Cases], size: int) -> _Round:
        """Give each case a pool of its own, as its controls."""
        risk, cases = self._risk, Cases.join(blocks)
        if not cases.time.size:
            raise Unidentified("Its blocks hold no modelled event.")
        n_members = cases.time.size * (1 + size)
        share = min(1.0, _ROUND_CELLS / (n_members * max(len(self._described) + 2, self._cost / 2)))
        cases, weighed_share = cases.take(self._lots(cases) < share), min(share, _WEIGHED_MEMBERS / n_members)
        design = replace(
            self._design, sampling=replace(self._design.sampling, candidates=size, controls=size, shared=False)
        )

        def draw(piece: Cases) -> list[tuple[SetBatch, Floats]]:
            proposal, found = pool_proposal(risk, TermColumns(self._statistics, risk.history), design), []
            for pools, own in proposal.pools(piece):
                batch, rows = proposal.keep(pools, own)
                found.append((batch, pools.chances[:, rows[self._lots(own) < weighed_share]]))
            return found

        workers = min(self._workers, cases.time.size)
        pieces = [cases.take(rows) for rows in np.array_split(np.arange(cases.time.size), workers)]
        batches, chances = zip(*chain.from_iterable(Threads(workers).stream(draw, pieces)), strict=True)
        sets = join_batches(cases, batches, risk)
        shards = ShardsInMemory(
            sets, self._described, risk.history.facts.clock, min(GROUP_EVENTS, GROUP_MEMBERS // size)
        )
        return _Round(shards, self._lots(cases) < weighed_share, np.concatenate(chances, axis=1))

    @cached_property
    def _workers(self) -> int:
        return take_workers(self._risk.history, self._design.sampling)

    def _refit(self, shards: Shards) -> PilotFit:
        """Fit to the pools, and take that fit's tables."""
        fit = PilotFit.of(shards, self._settings, self._free_resources())
        self._adopt(fit.improve(self._design))
        return fit

    def _adopt(self, design: SamplingDesign) -> None:
        self._design = replace(design, affinities=affinities(self._risk, self._columns, design))

    def _free_resources(self) -> Resources:
        history = self._risk.history
        if history.vectors:
            history.vectors.unmap()
        return replace(history.resources, memory_bytes=max(history.budget.free_bytes, 10**9))

    def _share_out(self, drawn: _Round, problem: SampledProblem, point: Estimate, *, prune: bool) -> None:
        """Take the shares that suit a fit to these pools."""

        def in_pool(sets: EncodedSets, _: int) -> Floats:
            return probabilities(problem.design, sets, point.table)[1]

        sampling, found = self._design.sampling, np.hstack(list(problem.likelihood.each("Weighing", in_pool)))
        shares = self._best_shares(drawn.chances, found[:, drawn.weighed].T, prune=prune)
        self._design = replace(self._design, sampling=replace(sampling, shares=shares))

    def _best_shares(self, chances: Floats, in_pool: Floats, *, prune: bool) -> dict[str, float]:
        sampling = self._design.sampling
        return best_shares(sampling.shares, chances, in_pool, sampling.candidates, prune=prune)
