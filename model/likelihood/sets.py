"""The likelihood of some encoded sets, and its derivatives in the table, in NumPy and Numba.

log L = sum over events of (score of the case - log sum over members of exp(score)), with the offset in the score
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from remscale.features.arrays import Floats
from remscale.model.data.encoding import EncodedSets
from remscale.model.design import table_kernels
from remscale.model.design.table import Design
from remscale.model.likelihood import pair_kernels

Weights = NDArray[np.uint8]  # how many times each cluster counts
_UNWEIGHTED = np.zeros(0)
_MOST_PAIRS = 12  # for one member, however rare its values


class MemberPairs(NamedTuple):
    """Weighted pairs of members, whose outer products sum to the information."""

    cells: NDArray[np.uint16]  # (curves + surfaces, 2, pairs): a cell beside each value
    gaps: Floats  # (linear cells, pairs)
    weight: Floats


def probabilities(
    design: Design, sets: EncodedSets, table: Floats, weight: Floats = _UNWEIGHTED
) -> tuple[float, Floats]:
    """Give the log-likelihood, and the probability of each member with shape (members, events)."""
    score = sets.offset.astype(np.float64) if len(sets.offset) else np.zeros(sets.positions.shape[1:])
    if len(sets.linear):
        score += np.tensordot(table[design.first_linear :], sets.linear, 1)
    if len(sets.positions):
        table_kernels.gather(sets.positions, design.n_curves, table, score)
    return table_kernels.softmax(score, weight), score


def add_to_cells(design: Design, sets: EncodedSets, amount: Floats, out: Floats) -> None:
    """Add each member's ``amount`` to its cells."""
    if len(sets.positions):
        table_kernels.scatter(sets.positions, design.n_curves, amount, out)
    for cell, column in enumerate(sets.linear, design.first_linear):
        out[cell] += np.vdot(column, amount)


def residuals(design: Design, sets: EncodedSets, table: Floats, weights: Weights | None) -> tuple[float, Floats]:
    """Give the log-likelihood, and each member's outcome less its probability, both weighted."""
    weight = _UNWEIGHTED if weights is None else weights[sets.cluster].astype(np.float64)
    value, residual = probabilities(design, sets, table, weight)
    residual *= -weight if weight.size else -1.0
    residual[0] += weight if weight.size else 1.0
    return value, residual


def gradient_of(design: Design, sets: EncodedSets, table: Floats, weights: Weights | None) -> tuple[float, Floats]:
    """Give the log-likelihood of some events, and its gradient in the table."""
    value, residual = residuals(design, sets, table, weights)
    gradient = np.zeros(design.size)
    add_to_cells(design, sets, residual, gradient)
    return value, gradient


def draw_member_pairs(
    design: Design, sets: EncodedSets, table: Floats, sampling_rate: Floats, weight: Any, rng: np.random.Generator
) -> MemberPairs:
    """Draw pairs: for each member, about its information times the highest ``sampling_rate`` among its cells."""
    return choose_member_pairs(design, sets, table, sampling_rate, weight, rng)[0]


def choose_member_pairs(
    design: Design, sets: EncodedSets, table: Floats, sampling_rate: Floats, weight: Any, rng: np.random.Generator
) -> tuple[MemberPairs, NDArray[np.int64]]:
    """Do the same, and give each pair's two places in a flat (members, events) array as well."""
    _, p = probabilities(design, sets, table)
    members, events = p.shape
    cells = np.empty((design.n_curves + design.n_surfaces, members, events), np.uint16)
    table_kernels.round_to_cells(sets.positions, design.n_curves, cells)
    highest_rate: Floats = np.zeros(p.shape)
    for effect, own_cells in zip(design.tabulated, cells, strict=True):
        pair_kernels.raise_to_cell_rates(own_cells, sampling_rate[design.cells_of(effect)], highest_rate)
    for column, own in zip(sets.linear, sampling_rate[design.first_linear :], strict=True):
        np.maximum(highest_rate, own * np.square(column - column[0]), out=highest_rate)
    n_pairs, variance = members * (members - 1) // 2, p * (1 - p)
    if n_pairs > _MOST_PAIRS:
        np.minimum(highest_rate, _MOST_PAIRS / (variance + 1e-200), out=highest_rate)
    wanted = weight * np.einsum("me,me->e", variance, highest_rate)
    counts = np.minimum(wanted + rng.random(events), n_pairs).astype(np.int64)
    if n_pairs > 1:
        counts[wanted > n_pairs - 1] = n_pairs
    # An event that gives all its pairs is weighted by the inverse of the chance that it does.
    whole: Any = weight / np.clip(wanted, 1e-300, 1)
    total = int(counts.sum())
    pairs, drawn = np.empty((2, total), np.int64), np.empty(total)
    pair_kernels.draw_pairs(p, highest_rate, whole, counts, rng.random((2, total)), pairs, drawn)
    linear = sets.linear.reshape(-1, members * events)
    gaps = linear.take(pairs[0], axis=1) - linear.take(pairs[1], axis=1)
    return MemberPairs(cells.reshape(-1, members * events).take(pairs, axis=1), gaps, drawn), pairs


def join_pairs(parts: Iterable[MemberPairs]) -> MemberPairs:
    return MemberPairs(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))
