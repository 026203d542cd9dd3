"""Controls from the model: a pool of candidates from the mixture, and then some of them by the pilot's score.

Candidates are independent draws from a mixture q, the case's own pair allowed. Given the pool with its case, member j
is the case with a chance in proportion to its rate over q_j, so the pool is a sampled set with the offsets -log q.

Where fewer controls are kept, they are drawn from the pool and the case with replacement, in proportion to
w = exp(score) / q. Member j is then the case in proportion to its rate over q_j w_j, so its offset is minus its score.

Either way, offsets are shifted so that the sum of exp(score + offset) over a set estimates that over its risk set.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from remscale.features.arrays import Flags, Floats, Ints, Values, just_after, ranges, run_starts
from remscale.features.candidates import Candidates
from remscale.features.draws import RESAMPLED, event_ids, uniform
from remscale.features.grouping import count_below
from remscale.features.risk_sets.cases import Cases
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.sampling.design import SamplingDesign
from remscale.features.sampling.mixture import Freeze, Mixture, block_starts
from remscale.features.sampling.rejection import BATCH_MEMBERS, Members, SetBatch
from remscale.features.sampling.scores import STEPS, score_of
from remscale.features.terms.columns import TermColumns

_LARGEST_EXPONENT = 600.0  # so that sums of a thousand weights stay finite


class Pools(NamedTuple):
    """Cases and their candidates, in arrays that ascend in time. One that is not at risk repeats a case."""

    candidates: Candidates
    of_case: Ints  # the pool of each case
    case_rows: Ints
    rows: Ints  # (pools, candidates)
    at_risk: Flags  # likewise
    chances: Floats  # (components, rows)
    columns: dict[str, Values]


class ModelProposal:
    """One thread uses it."""

    def __init__(self, risk: RiskSet, columns: TermColumns, design: SamplingDesign) -> None:
        self._risk, self._columns, self._design, self._sampling = risk, columns, design, design.sampling
        log = risk.history.events
        self._starts = block_starts(log.count_before(risk.start), log.count, design.sampling.block_events)
        self._mixture: Mixture | None = None

    def draw(self, cases: Cases) -> Iterator[SetBatch]:
        for pools, piece in self.pools(cases):
            yield self.keep(pools, piece)[0]

    def pools(self, cases: Cases) -> Iterator[tuple[Pools, Cases]]:
        """Draw and evaluate the pools of consecutive pieces of the cases."""
        log, size = self._risk.history.events, self._sampling.candidates
        # An event is in the last block that starts at or before its time.
        low, high = np.searchsorted(self._starts, [log.count_before(just_after(t)) for t in cases.time[[0, -1]]])
        times = [log.time_of(start) for start in self._starts[low - 1 : high].tolist()]
        bounds = np.searchsorted(cases.time, [*times, np.inf])
        for time, (first, stop) in zip(times, pairwise(bounds), strict=True):
            if first < stop:
                block = cases.take(slice(first, stop))
                cost = np.cumsum(self._opens_pool(block) * size + 1 + self._sampling.controls)
                for start, end in pairwise([*np.flatnonzero(run_starts(cost // BATCH_MEMBERS)), cost.size]):
                    piece = block.take(slice(start, end))
                    yield self._fill(self._mixture_at(time), piece), piece

    def keep(self, pools: Pools, cases: Cases) -> tuple[SetBatch, Ints]:
        """Make the sampled sets, and give their rows in the pools, with shape (events, members)."""
        assert self._mixture
        log_chance, sampling = np.log(np.einsum("k,ki->i", self._mixture.shares, pools.chances)), self._sampling
        if sampling.candidates == sampling.controls:
            order = np.argsort(~pools.at_risk, axis=1, kind="stable")
            controls = np.take_along_axis(np.where(pools.at_risk, pools.rows, -1), order, axis=1)[pools.of_case]
            n_members = 1 + (controls >= 0).sum(axis=1)
            rows = np.c_[pools.case_rows, np.where(controls >= 0, controls, pools.case_rows[:, None])]
            offset = -log_chance[rows] - np.log(1 + sampling.candidates)
        else:
            n_members = np.full(cases.time.size, 1 + sampling.controls)
            rows, offset = self._resample(pools, cases, log_chance)
        sender, receiver, _ = pools.candidates
        size = self._risk.sizes(cases.candidates)
        members = Members(sender[rows], receiver[rows], n_members, size, offset.astype(np.float32))
        return SetBatch(members, {name: values[rows] for name, values in pools.columns.items()}), rows

    def _mixture_at(self, time: float) -> Mixture:
        if self._mixture is None or self._mixture.time != time:
            self._mixture = None  # two would not fit where one just does
            self._mixture = Mixture(Freeze(self._risk, self._columns, self._design, time), self._sampling.shares)
        return self._mixture

    def _opens_pool(self, cases: Cases) -> Flags:
        return run_starts(cases.time, cases.sender) if self._sampling.shared else np.ones(cases.time.size, bool)

    def _fill(self, mixture: Mixture, cases: Cases) -> Pools:
        risk, size, opens = self._risk, self._sampling.candidates, self._opens_pool(cases)
        of_case, first = np.cumsum(opens) - 1, np.flatnonzero(opens)
        identity = cases.event[first]
        if self._sampling.shared:
            identity = event_ids(
                risk.history.node_array("key"), cases.sender[first], cases.sender[first], cases.time[first], 0
            )
        # Each pool's candidates come just before its cases, and start as copies of the first.
        copies = 1 + opens * size
        sender, receiver, time = Candidates._make(column.repeat(copies) for column in cases.candidates)
        case_rows = np.cumsum(copies) - 1
        rows = (case_rows[first, None] + np.arange(-size, 0)).ravel()
        number = np.tile(np.arange(size), first.size)
        drawn_for = Candidates(sender, receiver, time).take(rows)
        drawn = mixture.draw(risk.sample.seed, np.repeat(identity, size), number, drawn_for)
        at_risk = risk.holds(drawn) & risk.matches(drawn, drawn_for)
        sender[rows[at_risk]], receiver[rows[at_risk]] = drawn.sender[at_risk], drawn.receiver[at_risk]
        candidates = Candidates(sender, receiver, time)
        chances, columns = mixture.chances(candidates), self._columns.at(candidates)
        return Pools(
            candidates, of_case, case_rows, rows.reshape(-1, size), at_risk.reshape(-1, size), chances, columns
        )

    def _resample(self, pools: Pools, cases: Cases, log_chance: Floats) -> tuple[Ints, Floats]:
        """Give the rows and the offsets of the case and of ``controls`` draws from its pool."""
        sampling, n_cases = self._sampling, cases.time.size
        score = score_of(self._design.tables, pools.columns, pools.candidates.time)
        log_weight = score - log_chance
        of_pools = np.where(pools.at_risk, log_weight[pools.rows], -np.inf)
        top = of_pools.max(axis=1)
        running = np.cumsum(np.exp(of_pools - np.where(top > -np.inf, top, 0)[:, None]), axis=1)
        top = np.where(top[pools.of_case] > -np.inf, top[pools.of_case], log_weight[pools.case_rows])
        total = running[pools.of_case, -1] + np.exp(np.minimum(log_weight[pools.case_rows] - top, _LARGEST_EXPONENT))

        case, number = ranges(np.zeros(n_cases, np.int64), np.full(n_cases, sampling.controls))
        point = uniform(self._risk.sample.seed, RESAMPLED, cases.event[case], number) * total[case]
        pool, offsets = pools.of_case[case].astype(np.int32), np.arange(len(running) + 1) * sampling.candidates
        place = count_below(offsets, running.ravel(), pool, just_after(point))
        in_pool = pools.rows[pool, np.minimum(place, sampling.candidates - 1)]
        controls = np.where(place < sampling.candidates, in_pool, pools.case_rows[case])
        rows = np.c_[pools.case_rows, controls.reshape(n_cases, -1)]
        shift = top + np.log(total / (1 + sampling.candidates) / (1 + sampling.controls))
        # With the shift rounded too, single precision holds the offsets exactly.
        return rows, np.round(shift * STEPS)[:, None] / STEPS - score[rows]
