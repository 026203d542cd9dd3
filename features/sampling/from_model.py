"""Controls from the model: a pool of candidates from the mixture, and then some of them by the pilot's score.

Candidates are independent draws from a mixture q, the case's own pair allowed. Given the pool with its case, member j
is the case with a chance in proportion to its rate over q_j, so the pool is a sampled set with the offsets -log q.

Where fewer controls are kept, they are drawn from the pool and the case with replacement, in proportion to
w = exp(score) / q. Member j is then the case in proportion to its rate over q_j w_j, so its offset is minus its score.

Either way, offsets are shifted so that the sum of exp(score + offset) over a set estimates that over its risk set.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from remscale.features.arrays import Flags, Floats, Ints, Values, just_after, ranges, run_starts
from remscale.features.candidates import Candidates
from remscale.features.draws import RESAMPLED, event_ids, uniform
from remscale.features.grouping import count_below
from remscale.features.hyperedges import Hyperedges
from remscale.features.risk_sets.cases import Cases
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.sampling.design import SamplingDesign
from remscale.features.sampling.mixture import BlockMixtures, Mixture
from remscale.features.sampling.rejection import Members, SetBatch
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
    log_chance: Floats  # of the whole mixture
    columns: dict[str, Values]
    risk_set_size: Ints  # of each case
    sets: Hyperedges | None = None  # where the candidates are only their first members


class PoolProposal(ABC):
    """One thread uses it."""

    def __init__(self, risk: RiskSet, columns: TermColumns, design: SamplingDesign) -> None:
        self._risk, self._columns, self._design, self._sampling = risk, columns, design, design.sampling

    def draw(self, cases: Cases) -> Iterator[SetBatch]:
        for pools, piece in self.pools(cases):
            yield self.keep(pools, piece)[0]

    @abstractmethod
    def pools(self, cases: Cases) -> Iterator[tuple[Pools, Cases]]:
        """Draw and evaluate the pools of consecutive pieces of the cases."""

    def keep(self, pools: Pools, cases: Cases) -> tuple[SetBatch, Ints]:
        """Make the sampled sets, and give their rows in the pools, with shape (events, members)."""
        log_chance, sampling = pools.log_chance, self._sampling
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
        members = Members(sender[rows], receiver[rows], n_members, pools.risk_set_size, offset.astype(np.float32))
        columns = {name: values[rows] for name, values in pools.columns.items()}
        return SetBatch(members, columns, pools.sets and pools.sets.take(rows.ravel())), rows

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


class ModelProposal(PoolProposal):
    """Pools of pairs."""

    def __init__(self, risk: RiskSet, columns: TermColumns, design: SamplingDesign) -> None:
        super().__init__(risk, columns, design)
        self._mixtures = BlockMixtures(risk, columns, design)

    def pools(self, cases: Cases) -> Iterator[tuple[Pools, Cases]]:
        sampling = self._sampling

        def cost(rows: slice) -> Ints:
            return self._opens_pool(cases.take(rows)) * sampling.candidates + 1 + sampling.controls

        for rows in self._mixtures.batches(cases.time, cost):
            yield self._fill(cases.take(rows)), cases.take(rows)

    @property
    def _mixture(self) -> Mixture:
        assert self._mixtures.latest
        return self._mixtures.latest

    def _opens_pool(self, cases: Cases) -> Flags:
        return run_starts(cases.time, cases.sender) if self._sampling.shared else np.ones(cases.time.size, bool)

    def _fill(self, cases: Cases) -> Pools:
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
        drawn, drawn_types, at_risk = self._mixture.draw(risk.sample.seed, np.repeat(identity, size), number, drawn_for)
        types = cases.type.repeat(copies)
        sender[rows], receiver[rows], types[rows] = drawn.sender, drawn.receiver, drawn_types
        candidates = Candidates(sender, receiver, time)
        chances, columns = self._mixture.chances(candidates), self._columns.at(candidates, types=types)
        return Pools(
            candidates, of_case, case_rows, rows.reshape(-1, size), at_risk.reshape(-1, size),
            chances, self._mixture.log_chance(chances), columns, risk.sizes(cases.candidates),
        )  # fmt: skip
