"""Passes over all events with a given table, on the CPU. ``likelihood_torch`` does the same on a GPU."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from itertools import count
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from remscale.features.arrays import Floats
from remscale.model import contrast_kernels, table_kernels
from remscale.model.design import Design
from remscale.model.encoding import Chunk, Encoder
from remscale.model.passes import spread_groups
from remscale.pipeline.execution import in_threads
from remscale.pipeline.progress import progress

Result = TypeVar("Result")
Weights = NDArray[np.uint8]  # how many times each cluster counts

_UNWEIGHTED = np.zeros(0)
_ONE_ROW = np.zeros(0, np.int32)
_LONG_PASS_EVENTS = 2_000_000
_BUFFER_BYTES = 2**27
_MOST_CONTRASTS = 12  # for one member, however rare its values
_CONTRASTS = 2


class Contrasts(NamedTuple):
    """Weighted pairs of members, whose outer products sum to the information."""

    cells: NDArray[np.uint16]  # (curves + surfaces, 2, contrasts): a cell beside each value
    gaps: Floats  # (linear cells, contrasts)
    weight: Floats


def probabilities(design: Design, chunk: Chunk, table: Floats, weight: Floats = _UNWEIGHTED) -> tuple[float, Floats]:
    """Give the log-likelihood, and the probability of each member with shape (members, events)."""
    score = chunk.offset.copy() if len(chunk.offset) else np.zeros(chunk.positions.shape[1:])
    if len(chunk.linear):
        score += np.tensordot(table[design.first_linear :], chunk.linear, 1)
    if len(chunk.positions):
        table_kernels.gather(chunk.positions, design.n_curves, table, score)
    return table_kernels.softmax(score, weight), score


def add_to_cells(design: Design, chunk: Chunk, amount: Floats, out: Floats, row: Any = _ONE_ROW) -> None:
    """Add each member's ``amount`` to its cells, in the row of ``out`` that belongs to its event."""
    if len(chunk.positions):
        table_kernels.scatter(chunk.positions, design.n_curves, amount, row, out)
    for cell, column in enumerate(chunk.linear, design.first_linear):
        if row.size:
            np.add.at(out[:, cell], row, (column * amount).sum(0))
        else:
            out[0, cell] += np.vdot(column, amount)


def residuals(design: Design, chunk: Chunk, table: Floats, weights: Weights | None) -> tuple[float, Floats]:
    """Give the log-likelihood, and each member's outcome less its probability, both weighted."""
    weight = _UNWEIGHTED if weights is None else weights[chunk.cluster].astype(np.float64)
    value, residual = probabilities(design, chunk, table, weight)
    residual *= -weight if weight.size else -1.0
    residual[0] += weight if weight.size else 1.0
    return value, residual


def chunk_gradient(design: Design, chunk: Chunk, table: Floats, weights: Weights | None) -> tuple[float, Floats]:
    """Give the log-likelihood of some events, and its gradient in the table."""
    value, residual = residuals(design, chunk, table, weights)
    gradient = np.zeros((1, design.size))
    add_to_cells(design, chunk, residual, gradient)
    return value, gradient[0]


def chunk_contrasts(
    design: Design, chunk: Chunk, table: Floats, rarity: Floats, weight: Any, rng: np.random.Generator
) -> Contrasts:
    """Draw contrasts: for each member, about its information times the ``rarity`` of its rarest cell."""
    _, p = probabilities(design, chunk, table)
    members, events = p.shape
    cells = np.empty((design.n_curves + design.n_surfaces, members, events), np.uint16)
    table_kernels.round_to_cells(chunk.positions, design.n_curves, cells)
    rarest: Floats = np.zeros(p.shape)
    for term, term_cells in zip((*design.of("curve"), *design.of("surface")), cells, strict=True):
        contrast_kernels.raise_to_rarest(term_cells, rarity[design.cells[term.label]], rarest)
    for column, own in zip(chunk.linear, rarity[design.first_linear :], strict=True):
        np.maximum(rarest, own * np.square(column - column[0]), out=rarest)
    n_pairs, variance = members * (members - 1) // 2, p * (1 - p)
    if n_pairs > _MOST_CONTRASTS:
        np.minimum(rarest, _MOST_CONTRASTS / (variance + 1e-200), out=rarest)
    wanted = weight * np.einsum("me,me->e", variance, rarest)
    counts = np.minimum(wanted + rng.random(events), n_pairs).astype(np.int64)
    if n_pairs > 1:
        counts[wanted > n_pairs - 1] = n_pairs
    # An event that gives all its pairs is weighted by the inverse of the chance that it does.
    whole: Any = weight / np.clip(wanted, 1e-300, 1)
    total = int(counts.sum())
    pairs, drawn = np.empty((2, total), np.int64), np.empty(total)
    contrast_kernels.draw_contrasts(p, rarest, whole, counts, rng.random((2, total)), pairs, drawn)
    linear = chunk.linear.reshape(-1, members * events)
    gaps = linear.take(pairs[0], axis=1) - linear.take(pairs[1], axis=1)
    return Contrasts(cells.reshape(-1, members * events).take(pairs, axis=1), gaps, drawn)


def join_contrasts(parts: Iterable[Contrasts]) -> Contrasts:
    return Contrasts(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))


class Likelihood:
    """The sampled partial likelihood as a function of the table."""

    device = "cpu"

    def __init__(self, encoder: Encoder, seed: int) -> None:
        self.encoder, self.design, self.seed = encoder, encoder.design, seed
        self.parts = [[number] for number in range(len(encoder.shards.groups))]  # the row groups of each task
        self.weights: Weights | None = None

    @property
    def n_events(self) -> int:
        groups = self.encoder.shards.groups
        return sum(groups[number].n_events for part in self.parts for number in part)

    def weighted(self, weights: Weights) -> Self:
        """Give the likelihood of a resample, or of a fold."""
        other = copy(self)
        other.weights = weights
        return other

    def pilot(self) -> Self | None:
        """Give the likelihood of a small share of the events, from the whole period, if there are many."""
        if self.n_events < 4 * _LONG_PASS_EVENTS:
            return None
        other = copy(self)
        size = max(1, len(self.parts) * _LONG_PASS_EVENTS // self.n_events)
        other.parts = [self.parts[number] for number in spread_groups(len(self.parts), size, self.seed, 0)[0]]
        return other

    def each(self, label: str, task: Callable[[Chunk, int], Result]) -> Iterator[Result]:
        """Yield ``task(chunk, number)`` for every part."""

        def run(part: list[int]) -> Result:
            return task(self.encoder.read(part[0]), part[0])

        return self._watch(label, in_threads(run, self.parts, self.encoder.workers))

    def _watch(self, label: str, results: Iterator[Result]) -> Iterator[Result]:
        if self.n_events < _LONG_PASS_EVENTS:
            yield from results
            return
        with progress(label, len(self.parts)) as advance:
            for result in results:
                advance(1)
                yield result

    def control_totals(self) -> Floats:
        """Sum each cell's weight over the controls: a count for a knot, and a total for a linear column."""

        def task(chunk: Chunk, _: int) -> Floats:
            amount = np.isfinite(chunk.offset) * 1.0 if len(chunk.offset) else np.ones(chunk.positions.shape[1:])
            amount[0] = 0
            add_to_cells(self.design, chunk, amount, totals := np.zeros((1, self.design.size)))
            return totals[0]

        return sum(self.each("Loading", task), self.encoder.shift_totals)

    def gradient(self, table: Floats) -> tuple[float, Floats]:
        """Give the log-likelihood and its gradient."""
        values, gradients = self.gradients(table[None], None if self.weights is None else self.weights[None])
        return float(values[0]), gradients[0]

    def gradients(self, tables: Floats, weights: Weights | None) -> tuple[Floats, Floats]:
        """Do the same for several tables in one pass, each with its own row of ``weights``."""

        def task(chunk: Chunk, _: int) -> Floats:
            out = np.empty((len(tables), 1 + self.design.size))
            for row, table in enumerate(tables):
                own = None if weights is None else weights[row]
                out[row, 0], out[row, 1:] = chunk_gradient(self.design, chunk, table, own)
            return out

        total = sum(self.each("Fitting", task), np.zeros((len(tables), 1 + self.design.size)))
        return total[:, 0], total[:, 1:]

    def contrasts(self, table: Floats, rarity: Floats) -> Contrasts:
        """Draw contrasts from all events."""
        return join_contrasts(self.each("Fitting", lambda chunk, number: self._draw(chunk, number, table, rarity)))

    def _draw(self, chunk: Chunk, number: int, table: Floats, rarity: Floats) -> Contrasts:
        weight = 1.0 if self.weights is None else self.weights[chunk.cluster].astype(np.float64)
        return chunk_contrasts(self.design, chunk, table, rarity, weight, self._generator(number))

    def _generator(self, number: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(_CONTRASTS, number)))

    def cluster_scores(self, table: Floats, n_rows: int) -> Floats:
        """Sum the gradient by cluster, with shape (n_rows, cells). Clusters past ``n_rows`` share rows."""
        lanes = min(self.encoder.workers, 4, len(self.parts))

        def lane(first: int) -> Floats:
            out = np.zeros((n_rows, self.design.size))
            for (number,) in self.parts[first::lanes]:
                chunk = self.encoder.read(number)
                residual = residuals(self.design, chunk, table, self.weights)[1]
                add_to_cells(self.design, chunk, residual, out, chunk.cluster % np.int32(n_rows))
            return out

        total, *others = in_threads(lane, range(lanes), lanes)
        for other in others:
            total += other
        return total

    def batches(self, size: int, skip: int) -> Iterator[Chunk]:
        """Yield shuffled batches without end, leaving out the first ``skip``."""
        from remscale.model.dataset import ShardDataset

        dataset = ShardDataset(
            self.encoder.shards,
            buffer_groups=int(np.clip(_BUFFER_BYTES // self.encoder.group_bytes, 1, 32)),
            batch_size=size,
            seed=self.seed,
            threads=self.encoder.workers if self.n_events > _LONG_PASS_EVENTS else 0,
            read=lambda number: self.encoder.read(number)._asdict(),
        )
        for epoch in count():
            yield from (Chunk(**arrays) for arrays in dataset.batches(epoch, skip=skip))
            skip = max(0, skip - sum(map(dataset.count_batches, dataset.buffers(epoch))))

    def batch_gradient(self, batch: Chunk, table: Any) -> tuple[Any, Any]:
        """Give the log-likelihood of a batch and its gradient, as tensors, for a ``table`` that is one."""
        value, gradient = chunk_gradient(self.design, batch, table.double().numpy(), self.weights)
        return table.new_tensor(value), table.new_tensor(gradient)
