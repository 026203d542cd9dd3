"""What the data says about the coefficients once the node effects are unknown too.

With H the penalised information, that is H_bb - H_bu H_uu^-1 H_ub. Up to ``MOST_DENSE`` levels it is exact.
"""

import threading
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve

from remscale.features.arrays import Floats, Ints, Nodes, Values, distinct
from remscale.model.data.encoding import EncodedSets
from remscale.model.estimators.middle import cell_rows
from remscale.model.estimators.middle_kernels import fill_members
from remscale.model.likelihood.sets import choose_member_pairs, probabilities
from remscale.model.newton import invert
from remscale.model.nodes import kernels
from remscale.model.nodes.cache import LevelColumns
from remscale.model.nodes.joint import Joint, with_effects

MOST_DENSE = 2500
_BLOCK_VALUES = 2**20  # members times coefficients, at a time
_PAIR_VALUES, _MOST_PAIRS = 2**24, 2**18  # pairs times coefficients; and pairs, which give a variance to 0.3%
_FAINT = 1e-11  # of a fixed effect's information: a precision that keeps the matrix positive definite
_ABSORBED = 1e-7  # share of a coefficient's information, below which the node effects have all of it


class Hessian(NamedTuple):
    """The information of the coefficients and of the ``free`` node effects, without any penalty."""

    free: Ints
    of_coefficients: Floats
    crossed: Floats  # (free, coefficients)
    of_effects: Floats

    def penalised(self, precision: Floats, factors: Sequence[LevelColumns]) -> Floats:
        """Give H_uu. Nothing determines the mean of a term's fixed effects, so that is held at zero."""
        matrix, own = self.of_effects.copy(), self.of_effects.diagonal()
        for factor in factors:
            if factor.term.is_fixed:
                rows = slice(*np.searchsorted(self.free, (factor.span.start, factor.span.stop)))
                matrix[rows, rows] += own[rows].sum() * 1e3 / max(own[rows].size, 1) ** 2
        matrix.flat[:: len(matrix) + 1] += precision[self.free] + _FAINT * own
        return matrix

    def whole(self, joint: Joint, precision: Floats, factors: Sequence[LevelColumns]) -> Floats:
        corner = self.of_coefficients + joint.penalty
        return np.block([[corner, self.crossed.T], [self.crossed, self.penalised(precision, factors)]])

    def profile(self, precision: Floats, factors: Sequence[LevelColumns]) -> tuple[Floats, Floats, Floats]:
        """Give the information of the coefficients, H_uu^-1 H_ub, and the diagonal of H_uu^-1."""
        inverse = cho_solve(cho_factor(self.penalised(precision, factors)), np.eye(self.free.size))
        explained = inverse @ self.crossed
        return _left_of(self.of_coefficients, self.crossed.T @ explained), explained, inverse.diagonal()


def _left_of(information: Floats, explained: Floats) -> Floats:
    left = information - explained
    varies = left.diagonal() > _ABSORBED * information.diagonal()
    return (left + left.T) / 2 * np.outer(varies, varies)


class _Members:
    """The members' values of the basis' columns, at a search's present point."""

    def __init__(self, joint: Joint) -> None:
        self._joint, self._table, self._rows = joint, joint.table, cell_rows(joint.basis, np.float64)

    def values(self, sets: EncodedSets, member: Ints, event: Ints) -> Floats:
        out = np.empty((member.size, self._joint.size))
        fill_members(self._rows, sets.positions, self._joint.basis.design.n_curves, sets.linear, member, event, out)
        return out

    def blocks(self, sets: EncodedSets, levels: Nodes, slot: Nodes) -> Iterator[tuple[Floats, Floats, Nodes]]:
        """Go through the sets that have a level with a ``slot``.

        Give their members' probabilities, their columns less the set's mean, and their slots, each flat by set.
        """
        joint, slots = self._joint, slot[levels]
        chance = probabilities(joint.basis.design, with_effects(sets, levels, joint.effects), self._table)[1]
        wanted, width = np.flatnonzero((slots >= 0).any(axis=(0, 1))), len(chance)
        step = max(1, _BLOCK_VALUES // (width * (joint.size + 4)))
        for first in range(0, wanted.size, step):
            events = wanted[first : first + step]
            x = self.values(sets, np.tile(np.arange(width), events.size), events.repeat(width))
            x, p = x.reshape(events.size, width, -1), np.ascontiguousarray(chance[:, events].T)
            x -= p[:, None] @ x
            yield p, x.reshape(p.size, -1), slots[:, :, events].transpose(0, 2, 1).reshape(len(levels), -1)


def _slots_of(levels: Ints, n_levels: int) -> Nodes:
    slot = np.full(n_levels, -1, np.int32)
    slot[levels] = np.arange(levels.size)
    return slot


def dense_hessian(joint: Joint) -> Hessian:
    free, members = np.flatnonzero(~joint.is_held), _Members(joint)
    slot, size = _slots_of(free, joint.effects.size), free.size

    def task(pieces: Iterator[tuple[EncodedSets, Nodes]]) -> tuple[Floats, Floats, Floats]:
        corner, crossed = np.zeros((joint.size,) * 2), np.zeros((size, joint.size))
        square = np.zeros((size + 1) ** 2)  # the last row and column take the effects that are held
        for p, x, slots in (block for piece in pieces for block in members.blocks(*piece, slot)):
            weighted, places = x * p.reshape(-1, 1), np.where(slots < 0, size, slots)
            corner += weighted.T @ x
            for own, place in zip(slots, places, strict=True):
                kernels.add_rows(own, weighted, crossed)
                for other in places:
                    np.add.at(square, place * (size + 1) + other, p.ravel())
            owner = np.tile(np.arange(len(p)).repeat(p.shape[1]), len(slots))
            mass = sparse.csr_array((np.tile(p.ravel(), len(slots)), (owner, places.ravel())), (len(p), size + 1))
            outer = (mass.T @ mass).tocoo()
            square[outer.row.astype(np.int64) * (size + 1) + outer.col] -= outer.data
        return corner, crossed, square.reshape(size + 1, -1)[:size, :size]

    return Hessian(free, *(reduce(np.add, parts) for parts in zip(*joint.sets.in_lanes(task), strict=True)))


def estimated_profile(
    joint: Joint, precision: Floats, factors: Sequence[LevelColumns], rates: Floats, seed: int
) -> tuple[Floats, Floats]:
    """Estimate the information of the coefficients for known node effects, and for unknown ones.

    The second is the least, over all W, of the information in x - W[level] plus the penalty on W. The search is
    among the multiples of W = H_ub over the diagonal of H_uu, and the sums are over weighted pairs of members, drawn
    at the ``rates`` of the cells. Only those pairs' levels need a row of W.
    """
    members, diagonal = _Members(joint), joint.point.information
    gaps, weight, levels = _draw_pairs(joint, members, rates, seed)
    wanted = distinct(levels.ravel())
    wanted = wanted[~joint.is_held[wanted]]
    slot, lock = _slots_of(wanted, diagonal.size), threading.Lock()
    explained = np.zeros((wanted.size + 1, joint.size), np.float32)  # the last row stays zero

    def task(pieces: Iterator[tuple[EncodedSets, Nodes]]) -> None:
        for p, x, slots in (block for piece in pieces for block in members.blocks(*piece, slot)):
            x *= p.reshape(-1, 1)
            with lock:
                for own in slots:
                    kernels.add_rows(own, x, explained)

    joint.sets.in_lanes(task)
    explained[:-1] /= (diagonal[wanted] + precision[wanted] + 1e-300)[:, None]
    size = joint.size
    squares = np.zeros(((1 + len(factors)) * size,) * 2)
    for first in range(0, weight.size, step := _BLOCK_VALUES // len(squares)):
        rows, columns = slice(first, first + step), [gaps[first : first + step]]
        for k, factor in enumerate(factors, 1):
            own = levels[factor.ends, :, rows]
            found, block = explained[slot[own]].astype(np.float64), slice(k * size, (k + 1) * size)
            columns.append((found[:, 0] - found[:, 1]).sum(axis=0))
            # The pairs in which a level differs add up to its information, and so can share out its penalty.
            share = (own[:, :1] != own[:, 1:]) * weight[rows] * precision[own] / (diagonal[own] + 1e-300)
            found = found.reshape(-1, size)
            squares[block, block] += (found.T * share.ravel()) @ found
        joined = np.hstack(columns)
        squares += (joined.T * weight[rows]) @ joined
    corner, crossed, rest = squares[:size, :size], squares[size:, :size], squares[size:, size:]
    return corner, _left_of(corner, crossed.T @ invert(rest + np.diag(1e-6 * rest.diagonal())) @ crossed)


def _draw_pairs(joint: Joint, members: _Members, rates: Floats, seed: int) -> tuple[Values, Floats, Nodes]:
    """Give the differences of pairs of members, their weights, and their levels as (ends, 2, pairs)."""
    design, table, n_parts = joint.basis.design, joint.table, joint.sets.n_parts
    most = max(1, min(_MOST_PAIRS, _PAIR_VALUES // joint.size) // n_parts)

    def task(pieces: Iterator[tuple[EncodedSets, Nodes]]) -> list[tuple[Values, Floats, Nodes]]:
        found = []
        for sets, levels in pieces:
            rng = np.random.default_rng([seed, int(levels[:, 0].sum())])
            pairs, flat = choose_member_pairs(design, with_effects(sets, levels, joint.effects), table, rates, 1.0, rng)
            kept = rng.permutation(pairs.weight.size)[:most]
            member, event = np.divmod(flat[:, kept], levels.shape[2])
            gaps = members.values(sets, member[0], event[0]) - members.values(sets, member[1], event[1])
            weight = pairs.weight[kept] * pairs.weight.size / max(kept.size, 1)
            found.append((gaps.astype(np.float32), weight, levels[:, member, event]))
        return found

    gaps, weight, levels = zip(*(own for lane in joint.sets.in_lanes(task) for own in lane), strict=True)
    return np.concatenate(gaps), np.concatenate(weight), np.concatenate(levels, axis=-1)
