"""The weighted moments of every risk set, from which Cox and Aalen both follow.

Each is the sum of exp(coefficients . x) (1, x)(1, x)' over the members, with x measured from an origin.
"""

import threading
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from remscale.features.arrays import Floats, Ints, offsets_of, pair_code, run_starts, split_code
from remscale.features.grouping import group_by
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.terms import Term
from remscale.features.terms.base import TooManyChanges
from remscale.features.whole_sets.change_log import ChangeLog
from remscale.features.whole_sets.sweep import TiedCases, WholeSets
from remscale.model.exact import kernels
from remscale.model.exact.expected_kernels import Sums, Watched, fill_sums
from remscale.model.exact.summands import SCOPES, Summands
from remscale.model.linear_design import LinearDesign
from remscale.pipeline.runtime.executor import Threads

_BATCH_CELLS = 2**20  # 8 MB of moments
_THREADED_CELLS = 10**7  # about 50 ms of work
_BATCHES_PER_THREAD = 8  # late batches cost more than early ones, so each thread gets several


class Moments(NamedTuple):
    """The moments of some consecutive groups are ``matrix * exp(log_scale)``. No time is split."""

    groups: slice
    matrix: Floats
    log_scale: Floats


class Expected(NamedTuple):
    """Sums, over all risk sets, of the expected events, and then of those times each column less its mean."""

    of_senders: Floats
    of_receivers: Floats
    of_pairs: Floats  # those that were asked for


def _batches(groups: TiedCases, width: int, at_least: int = 1) -> Iterator[Moments]:
    first = np.flatnonzero(run_starts(groups.step))
    first = first[run_starts(first // max(1, min(_BATCH_CELLS // width**2, groups.step.size // at_least)))]
    for start, stop in pairwise([*first, groups.step.size]):
        yield Moments(slice(start, stop), np.zeros((stop - start, width, width)), np.full(stop - start, -np.inf))


class SweptMoments:
    """Visits every member of every risk set, so it takes any term."""

    method = "sweep"
    jump_cells = 0.0

    def __init__(
        self, risk: RiskSet, terms: Mapping[str, Term], design: LinearDesign, groups: TiedCases, origin: Floats
    ) -> None:
        self._sets = WholeSets(risk, terms, groups.times)
        self._design, self._origin, self._n_nodes = design, origin, risk.history.n_nodes

    def __call__(self, coefficients: Floats, groups: TiedCases) -> Iterator[Moments]:
        shifted = np.flatnonzero(self._origin)
        for batch in _batches(groups, coefficients.size + 1):
            for place, (step, sender, strata) in enumerate(groups.sets(batch.groups)):
                for block in self._sets.blocks(step, sender, strata):
                    rows = self._design.matrix(block.statistics, groups.times[step], lead=1)
                    rows[1 + shifted] -= self._origin[shifted, None]
                    rows[:, ~block.allowed] = 0
                    score = np.where(block.allowed, coefficients @ rows[1:], -np.inf)
                    scale = max(batch.log_scale[place], score.max(), -1e300)
                    rows *= np.exp((score - scale) / 2)
                    batch.matrix[place] *= np.exp(batch.log_scale[place] - scale)
                    batch.matrix[place] += rows @ rows.T
                    batch.log_scale[place] = scale
            yield batch

    def expected(
        self, coefficients: Floats, groups: TiedCases, log_hazard: Floats, means: Floats, pairs: Ints
    ) -> Expected:
        """Sum by node, and for the ``pairs`` with these ascending codes. The other arrays are by group."""
        n_rows = 1 + coefficients.size
        of_nodes, of_pairs = np.zeros((2, n_rows, self._n_nodes)), np.zeros((n_rows, pairs.size))
        for (step, sender, strata), scale, mean in zip(groups.sets(), log_hazard, means, strict=True):
            for block in self._sets.blocks(step, sender, strata):
                rows = self._design.matrix(block.statistics, groups.times[step], lead=1)
                rows[1:] -= (self._origin + mean)[:, None]
                rows[:, ~block.allowed] = 0
                rows *= np.exp(np.where(block.allowed, coefficients @ rows[1:] + (coefficients @ mean + scale), 0.0))
                width = int(np.searchsorted(block.sender, block.sender[0], "right"))
                grid = rows.reshape(len(rows), -1, width)
                of_nodes[0][:, block.sender[::width]] += grid.sum(axis=2)
                for total, row in zip(of_nodes[1], grid.sum(axis=1), strict=True):
                    total[block.receiver[:width]] += row
                codes = pair_code(block.sender, block.receiver)
                inside = np.arange(*np.searchsorted(pairs, [codes[0], codes[-1] + 1]))
                place = np.searchsorted(codes, pairs[inside])
                found = codes[place] == pairs[inside]
                of_pairs[:, inside[found]] += rows[:, place[found]]
        return Expected(of_nodes[0].T, of_nodes[1].T, of_pairs.T)


class CarriedMoments:
    """Corrects the sums only for the members that change. Raises ``TooManyChanges`` if it cannot."""

    method = "cached"

    def __init__(
        self, risk: RiskSet, terms: Mapping[str, Term], design: LinearDesign, groups: TiedCases, origin: Floats
    ) -> None:
        if any(len(effect.factors) > 1 for effect in design.products):
            raise TooManyChanges
        if risk.fixed_sender and any(term.drifts for term in terms.values()):
            raise TooManyChanges
        self._share = 0.5 if risk.unordered else 1.0  # the kernels visit an unordered pair in both directions
        self._summands = summands = Summands(risk, terms, design, groups.times, origin)
        log, n_nodes, self._width = summands.log, summands.log.n_nodes, 1 + summands.owner.size
        # The kernel has the constant, and then the summands.
        bounds = 1 + offsets_of(np.bincount(summands.scope, minlength=3))
        changes = [
            (track.step, k * n_nodes + track.member, 0, track.values[0])
            for k, track in enumerate(log.at_risk[scope] for scope in SCOPES)
        ]
        for column, scope in enumerate(summands.scope, 1):
            track = summands.tracks.pop(0)
            changes.append((track.step, (scope * n_nodes + track.member).astype(np.int32), column, track.values))
        steps, targets, columns, new_values = zip(*changes, strict=True)
        step, target = np.concatenate(steps), np.concatenate(targets).astype(np.int32)
        order = np.argsort(pair_code(step, target), kind="stable")
        self._log = kernels.Updates(
            offsets_of(np.bincount(step, minlength=groups.times.size)),
            target[order],
            np.repeat(np.array(columns, np.int32), [len(part) for part in steps])[order],
            np.concatenate(new_values)[order],
        )
        self._layout = _arrange(log, bounds)
        self._workers, self._n_groups = risk.history.resources.workers, groups.step.size
        self.cells = self._count_cells(groups, risk.fixed_sender)
        # The work of summing afresh, which is the price of skipping steps.
        n_slots = 0 if risk.fixed_sender else log.slot_ends.shape[1]
        self.jump_cells = float(2 * n_nodes + n_slots) * self._width

    def _count_cells(self, groups: TiedCases, fixed_sender: bool) -> float:
        """Estimate the work of a pass: each line is taken at half of its final length."""
        lengths = np.diff(self._layout.line_offsets).ravel()
        target = self._log.target[run_starts(self._log.target)]
        lines = groups.sender if fixed_sender else target[target < lengths.size]
        return float(lengths[lines].sum() / 2 + target.size) * self._width

    def __call__(self, coefficients: Floats, groups: TiedCases) -> Iterator[Moments]:
        """Threads take batches in turn, each skipping those of the others, if that is cheap beside a batch."""
        width, own = self._width, threading.local()
        n_batches = max(_BATCHES_PER_THREAD * self._workers, groups.step.size * width**2 // _BATCH_CELLS)
        cells = self.cells * groups.step.size / self._n_groups
        threaded = self._workers > 1 and cells > max(_THREADED_CELLS, 4 * n_batches * self.jump_cells)

        def fill(batch: Moments) -> Moments:
            if not hasattr(own, "state"):
                own.state = self._start(coefficients)
            step, sender = groups.step[batch.groups], groups.sender[batch.groups]
            kernels.fill_moments(self._layout, own.state, self._log, step, sender, batch.matrix, batch.log_scale)
            if self._share != 1:
                np.multiply(batch.matrix, self._share, out=batch.matrix)
            log_scale = batch.log_scale + self._summands.log_factor(coefficients, step)
            return Moments(batch.groups, self._summands.moments(batch.matrix, step), log_scale)

        return Threads(self._workers if threaded else 0).stream(
            fill, _batches(groups, width, n_batches if threaded else 1)
        )

    def expected(
        self, coefficients: Floats, groups: TiedCases, log_hazard: Floats, means: Floats, pairs: Ints
    ) -> Expected:
        """Do what ``SweptMoments.expected`` does."""
        layout, width, summands = self._layout, self._width, self._summands
        n_nodes, slots = layout.line_offsets.shape[1] - 1, pair_code(*layout.ends)
        place = np.searchsorted(pairs, slots).clip(max=pairs.size - 1)
        row = np.where(pairs[place] == slots, place, -1)
        others = np.setdiff1d(np.arange(pairs.size), row[row >= 0], assume_unique=True)
        ends = np.hstack([layout.ends, split_code(pairs[others])])
        offsets, lines = map(np.stack, zip(*(group_by(end, n_nodes) for end in ends), strict=True))
        sums = Sums(
            node=np.zeros((n_nodes, layout.bounds[kernels.PAIR])),
            live=np.zeros((2, n_nodes), bool),
            weight=np.zeros((2, n_nodes)),
            cell=np.zeros((ends.shape[1], 1 + width - layout.bounds[kernels.PAIR])),
            closed=np.zeros(ends.shape[1], bool),
            sides=np.zeros((2, width)),
            running=np.zeros((3, groups.step.size + 1, width)),
            settled=np.zeros((2, n_nodes), np.int32),
            pair_settled=np.zeros(ends.shape[1], np.int32),
            of_nodes=np.zeros((2, n_nodes, width)),
            of_pairs=np.zeros((pairs.size, width)),
        )
        sums.cell[:, 0], watched = 1, Watched(ends, offsets, lines, np.r_[row, others])
        hazard = self._share * np.exp(log_hazard + summands.log_factor(coefficients, groups.step))
        fill_sums(
            layout.bounds, summands.coefficients(coefficients), self._log, watched, sums,
            groups.step, groups.sender, hazard, summands.means(means, groups.step),
        )  # fmt: skip
        if groups.sender[0] >= 0:
            sums.of_nodes[kernels.SENDER] = 0
        return Expected(*map(summands.totals, (*sums.of_nodes, sums.of_pairs)))

    def _start(self, coefficients: Floats) -> kernels.PassState:
        layout, width = self._layout, self._width
        n_nodes, n_slots = layout.line_offsets.shape[1] - 1, layout.ends.shape[1]
        state = kernels.PassState(
            coefficients=self._summands.coefficients(coefficients),
            taken=np.zeros(1, np.int64),
            node=np.zeros((n_nodes, layout.bounds[kernels.PAIR])),
            live=np.zeros((2, n_nodes), bool),
            weight=np.zeros((2, n_nodes)),
            shift=np.zeros(2),
            cell=np.zeros((2, n_slots, 1 + width - layout.bounds[kernels.PAIR])),
            closed=np.zeros(n_slots, bool),
            filled=np.zeros((2, n_nodes), np.int32),
            moments=np.zeros((3, width, width)),
            peak=np.zeros(3),
            line=np.zeros((width, width)),
            gathered=np.ones((width + 2, np.diff(layout.line_offsets).max() | 1)),
            vector=np.ones(width),
        )
        state.cell[:, :, 0] = 1
        return state


class SummedOverTypes:
    """Carries the members of each type by themselves, and adds up their sums."""

    method = CarriedMoments.method

    def __init__(self, parts: list[CarriedMoments]) -> None:
        self._parts = parts
        self.cells, self.jump_cells = sum(part.cells for part in parts), sum(part.jump_cells for part in parts)
        for part in parts:  # so that all cut the same batches
            part.cells, part.jump_cells = self.cells / len(parts), self.jump_cells / len(parts)

    def __call__(self, coefficients: Floats, groups: TiedCases) -> Iterator[Moments]:
        for batches in zip(*(part(coefficients, groups) for part in self._parts), strict=True):
            top = np.max([batch.log_scale for batch in batches], axis=0)
            shares = (np.exp(np.where(own.log_scale == top, 0, own.log_scale - top)) for own in batches)
            matrices = [own.matrix * share[:, None, None] for own, share in zip(batches, shares, strict=True)]
            yield Moments(batches[0].groups, np.sum(matrices, axis=0), top)

    def expected(
        self, coefficients: Floats, groups: TiedCases, log_hazard: Floats, means: Floats, pairs: Ints
    ) -> Expected:
        """Do what ``SweptMoments.expected`` does."""
        found = [part.expected(coefficients, groups, log_hazard, means, pairs) for part in self._parts]
        return Expected._make(np.sum(own, axis=0) for own in zip(*found, strict=True))


def carried_moments(
    risk: RiskSet, terms: Mapping[str, Term], design: LinearDesign, groups: TiedCases, origin: Floats
) -> CarriedMoments | SummedOverTypes:
    """Carry the sums over all types of member, or raise ``TooManyChanges``."""
    parts = [
        CarriedMoments(risk, {name: term.of_type(number) for name, term in terms.items()}, design, groups, origin)
        for number in risk.types.tolist()
    ]
    return parts[0] if len(parts) == 1 else SummedOverTypes(parts)


def _arrange(log: ChangeLog, bounds: np.ndarray) -> kernels.SlotLayout:
    ends = log.slot_ends
    offsets, orders = map(np.stack, zip(*(group_by(end, log.n_nodes) for end in ends), strict=True))
    place, line_columns = np.empty_like(orders), np.zeros((2, bounds[-1]), np.int64)
    for side in range(2):
        place[side, orders[side]] = np.arange(ends.shape[1])
        columns = np.r_[0, bounds[1 - side] : bounds[2 - side], bounds[2] : bounds[3]]
        line_columns[side, : columns.size] = columns
    partner = np.stack([ends[1 - side][orders[side]] for side in range(2)])
    return kernels.SlotLayout(bounds, line_columns, offsets, partner, place, ends)
