"""Passes over all events with a given table, on the CPU. ``gpu.py`` does the same on a GPU."""

from collections.abc import Callable, Iterator
from copy import copy
from typing import Self

import numpy as np

from remscale.features.arrays import Floats
from remscale.model.data.cache import ShardCache
from remscale.model.data.encoding import EncodedSets, KnotPositions
from remscale.model.likelihood.sets import (
    MemberPairs,
    Weights,
    add_to_cells,
    draw_member_pairs,
    gradient_of,
    join_pairs,
)
from remscale.model.passes import spread_groups
from remscale.pipeline.runtime.progress import progress

_LONG_PASS_EVENTS = 2_000_000  # a pass over fewer takes about a tenth of a second
_PAIRS = 2  # the purpose of the draws of pairs


class Likelihood:
    """The sampled partial likelihood as a function of the table."""

    def __init__(self, cache: ShardCache, encoding: KnotPositions, seed: int) -> None:
        self.cache, self.design, self.clusters, self.seed = cache, encoding.design, encoding.clusters, seed
        self._shifts = encoding.shifts
        self.parts = [[number] for number in range(len(cache.sizes))]  # the row groups of each task
        self.weights: Weights | None = None

    @property
    def n_events(self) -> int:
        return sum(self.cache.sizes[number] for part in self.parts for number in part)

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

    def each[Output](self, label: str, task: Callable[[EncodedSets, int], Output]) -> Iterator[Output]:
        """Yield ``task(chunk, number)`` for every part."""

        def run(part: list[int]) -> Output:
            return task(EncodedSets(**self.cache.read(part[0])), part[0])

        return self._watch(label, self.cache.readers.stream(run, self.parts))

    def _watch[Output](self, label: str, results: Iterator[Output]) -> Iterator[Output]:
        if self.n_events < _LONG_PASS_EVENTS:
            yield from results
            return
        with progress(label, len(self.parts)) as advance:
            for result in results:
                advance(1)
                yield result

    def control_totals(self, n_controls: int) -> Floats:
        """Sum each cell's weight over the controls: a count for a knot, and a total for a linear column."""
        return self._sum_controls() + np.r_[np.zeros(self.design.first_linear), self._shifts * n_controls]

    def _sum_controls(self) -> Floats:

        def task(sets: EncodedSets, _: int) -> Floats:
            amount = np.isfinite(sets.offset) * 1.0 if len(sets.offset) else np.ones(sets.positions.shape[1:])
            amount[0] = 0
            totals = np.zeros(self.design.size)
            add_to_cells(self.design, sets, amount, totals)
            return totals

        return sum(self.each("Loading", task), np.zeros(self.design.size))

    def gradient(self, table: Floats) -> tuple[float, Floats]:
        """Give the log-likelihood and its gradient."""
        values, gradients = self.gradients(table[None], None if self.weights is None else self.weights[None])
        return float(values[0]), gradients[0]

    def gradients(self, tables: Floats, weights: Weights | None) -> tuple[Floats, Floats]:
        """Do the same for several tables in one pass, each with its own row of ``weights``."""

        def task(sets: EncodedSets, _: int) -> Floats:
            out = np.empty((len(tables), 1 + self.design.size))
            for row, table in enumerate(tables):
                own = None if weights is None else weights[row]
                out[row, 0], out[row, 1:] = gradient_of(self.design, sets, table, own)
            return out

        total = sum(self.each("Fitting", task), np.zeros((len(tables), 1 + self.design.size)))
        return total[:, 0], total[:, 1:]

    def pairs(self, table: Floats, sampling_rate: Floats) -> MemberPairs:
        """Draw pairs from all events."""
        return join_pairs(self.each("Fitting", lambda sets, number: self._draw(sets, number, table, sampling_rate)))

    def pairs_without_offsets(self, sampling_rate: Floats) -> MemberPairs:
        """Draw pairs as if all members of a set were equally likely. They show which terms vary within sets."""

        def draw(number: int) -> MemberPairs:
            sets = EncodedSets(**{name: self.cache.device.get(x) for name, x in self.cache.read(number).items()})
            even = sets._replace(offset=np.where(np.isfinite(sets.offset), 0.0, -np.inf))
            return self._draw(even, number, np.zeros(self.design.size), sampling_rate)

        return join_pairs(self.cache.readers.stream(draw, [number for part in self.parts for number in part]))

    def _draw(self, sets: EncodedSets, number: int, table: Floats, sampling_rate: Floats) -> MemberPairs:
        weight = 1.0 if self.weights is None else self.weights[sets.cluster].astype(np.float64)
        return draw_member_pairs(self.design, sets, table, sampling_rate, weight, self._generator(number))

    def _generator(self, number: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(_PAIRS, number)))
