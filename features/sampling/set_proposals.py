"""Controls for hyperevents, which have the sizes of their cases."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from remscale.features.arrays import Ints, Values, offsets_of, ranges, run_starts
from remscale.features.draws import CONTROLS, streams
from remscale.features.hyperedges import Hyperedges
from remscale.features.risk_sets.cases import Cases
from remscale.features.risk_sets.kinds import HyperRiskSet
from remscale.features.sampling.design import SamplingDesign
from remscale.features.sampling.from_model import PoolProposal, Pools
from remscale.features.sampling.rejection import BATCH_MEMBERS, Members, SetBatch
from remscale.features.sampling.set_kernels import draw_distinct
from remscale.features.sampling.set_mixture import SetMixture
from remscale.features.terms.columns import TermColumns


def _batches(risk: HyperRiskSet, cases: Cases, width: int) -> Iterator[tuple[Cases, Hyperedges]]:
    """Cut the cases into pieces whose sampled sets, of ``width`` members, have a bounded number of nodes."""
    sets = risk.space.of(cases.event)
    n_nodes = np.cumsum(sets.senders.sizes + sets.receivers.sizes) * width
    for first, stop in pairwise([*np.flatnonzero(run_starts(n_nodes // BATCH_MEMBERS)), n_nodes.size]):
        yield cases.take(slice(first, stop)), sets.take(np.arange(first, stop))


def _member_rows(first: Ints, n_members: Ints, width: int) -> Ints:
    """Give the rows of each event's members, which follow its case's, with the case as padding."""
    place = np.arange(width)
    return first[:, None] + np.where(place < n_members[:, None], place, 0)


class UniformSets:
    """Gives each case ``controls`` distinct other sets, or all if there are no more. The offset keeps their number."""

    def __init__(self, risk: HyperRiskSet, columns: TermColumns, controls: int) -> None:
        self._risk, self._columns, self._width = risk, columns, 1 + controls
        self._is_taken = np.zeros(risk.history.n_nodes, bool)

    def draw(self, cases: Cases) -> Iterator[SetBatch]:
        risk, space, width = self._risk, self._risk.space, self._width
        for piece, own in _batches(risk, cases, width):
            size = space.sizes(own)
            n_members = np.where(size > 0, np.minimum(size, width), width)
            sets, bounds = own.take(np.arange(size.size).repeat(n_members)), offsets_of(n_members)
            draw_distinct(
                streams(risk.sample.seed, CONTROLS, piece.event), space.standing(space.sides[0], piece.time),
                space.standing(space.sides[-1], piece.time), risk.fixed_sender, piece.time, bounds, self._is_taken,
                *sets[:2],
            )  # fmt: skip
            sets = Hyperedges(sets.senders.in_order(), sets.receivers.in_order(), sets.time)
            rows, (sender, receiver, _) = _member_rows(bounds[:-1], n_members, width), space.first_members(sets)
            offset: Values = (space.log_sizes(own) - np.log(n_members)).astype(np.float32).repeat(width)
            yield SetBatch(
                Members(sender[rows], receiver[rows], n_members, size, offset.reshape(rows.shape)),
                {name: values[rows] for name, values in self._columns.of_sets(sets).items()},
                sets.take(rows.ravel()),
            )


class SetsFromModel(PoolProposal):
    """Pools of hyperevents from ``SetMixture``. One thread uses it."""

    def __init__(self, risk: HyperRiskSet, columns: TermColumns, design: SamplingDesign) -> None:
        super().__init__(risk, columns, design)
        self._hyper, self._mixture = risk, SetMixture(risk.space, risk.history.facts, design.sampling.shares)

    def pools(self, cases: Cases) -> Iterator[tuple[Pools, Cases]]:
        space, size = self._hyper.space, self._sampling.candidates
        for piece, own in _batches(self._hyper, cases, 1 + size):
            count = piece.time.size
            case, number = ranges(np.zeros(count, np.int64), np.full(count, size))
            drawn, at_risk = self._mixture.draw(self._risk.sample.seed, piece.event[case], number, own.take(case))
            # A void candidate is not evaluated: its row is that of its case.
            kept = np.flatnonzero(np.c_[np.ones(count, bool), at_risk.reshape(count, size)])
            source = np.c_[np.arange(count), count + np.arange(case.size).reshape(count, size)].ravel()[kept]
            sets, row = Hyperedges.join([own, drawn]).take(source), np.empty(count + case.size, np.int64)
            row[source] = np.arange(source.size)
            rows = np.where(at_risk, row[count:], row[case]).reshape(count, size)
            yield Pools(
                space.first_members(sets), np.arange(count), row[:count], rows, at_risk.reshape(count, size),
                *self._mixture.chances(sets), self._columns.of_sets(sets), space.sizes(own), sets,
            ), piece  # fmt: skip
