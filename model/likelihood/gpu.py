"""The likelihood in PyTorch, for a GPU. It also runs on the CPU, where tests hold it to the Numba kernels.

A pass joins row groups from the whole period into slabs, which are large enough to keep a GPU busy.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from remscale.features.arrays import Floats
from remscale.model.data import devices
from remscale.model.data.cache import ShardCache
from remscale.model.data.encoding import EncodedSets, KnotPositions
from remscale.model.design.cells import CURVE_CELLS, SURFACE_SIDE
from remscale.model.design.table import Design
from remscale.model.likelihood.cpu import Likelihood
from remscale.model.likelihood.sets import MemberPairs, Weights, draw_member_pairs, join_pairs
from remscale.model.passes import spread_groups
from remscale.pipeline.runtime.executor import Threads

_LANES = 512  # copies of the gradient, so that a GPU's atomic additions seldom meet


class Interpolation:
    """Where the members of a chunk fall in the table. Index arrays have shape (terms, members, events)."""

    def __init__(self, design: Design, sets: EncodedSets) -> None:
        self.design, self.sets = design, sets
        positions = sets.positions.int() & 0xFFFF  # held as int16, since uint16 has few operations
        knot, share = positions >> 8, (positions & 255).float() / 256
        curves = design.n_curves
        number = torch.arange(len(positions), device=knot.device, dtype=torch.int32)[:, None, None]
        below = knot[:curves] + number[:curves] * CURVE_CELLS
        # Each corner is an index, how far it is shifted, and its weight.
        self.corners = [(below, 0, 1 - share[:curves]), (below, 1, share[:curves])]
        if design.n_surfaces:
            down, across = share[curves::2], share[curves + 1 :: 2]
            corner = knot[curves::2] * SURFACE_SIDE + knot[curves + 1 :: 2]
            corner += design.first_surface + number[: design.n_surfaces] * SURFACE_SIDE**2
            self.corners += [
                (corner, row * SURFACE_SIDE + column, row_weight * column_weight)
                for row, row_weight in enumerate((1 - down, down))
                for column, column_weight in enumerate((1 - across, across))
            ]

    def log_probabilities(self, table: Tensor) -> Tensor:
        sets = self.sets
        score = torch.tensordot(table[self.design.first_linear :], sets.linear, 1)
        if len(sets.offset):
            score += sets.offset
        for index, shift, weight in self.corners:
            score += (table[shift:].index_select(0, index.ravel()).view(index.shape) * weight).sum(0)
        top = score.amax(0)
        return score - top - (score - top).exp().sum(0).log()

    def residuals(self, table: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor]:
        """Give the log-likelihood, and each member's outcome less its probability, both weighted."""
        log_p = self.log_probabilities(table)
        residual = -log_p.exp()
        residual[0] += 1
        if weights is None:
            return log_p[0].sum(), residual
        weight = weights[self.sets.cluster]
        return (log_p[0] * weight).sum(), residual * weight

    def add(self, amount: Tensor, row: Tensor, out: Tensor) -> None:
        """Add each member's ``amount`` to its cells, in the row of ``out`` that belongs to its event."""
        flat, first = out.view(-1), row * self.design.size
        for index, shift, weight in self.corners:
            flat[shift:].index_add_(0, (index + first).ravel(), (amount * weight).ravel())
        if len(self.sets.linear):
            out[:, self.design.first_linear :].index_add_(0, row, (self.sets.linear * amount).sum(1).T)

    def total(self, amount: Tensor) -> Tensor:
        """Sum ``amount`` by cell."""
        lanes = _LANES if amount.is_cuda else 1
        out = amount.new_zeros((lanes, self.design.size))
        self.add(amount, torch.arange(amount.shape[1], device=amount.device, dtype=torch.int32) % lanes, out)
        return out.sum(0)

    def highest_rate(self, sampling_rate: Tensor) -> Tensor:
        """Give no less than the rate that ``draw_member_pairs`` finds for each member."""
        linear = self.sets.linear
        gaps = (linear - linear[:, :1]) ** 2 * sampling_rate[self.design.first_linear :, None, None]
        near = [
            sampling_rate[shift:].index_select(0, index.ravel()).view(index.shape) * (weight > 0)
            for index, shift, weight in self.corners
        ]
        return torch.stack([part.amax(0) for part in (gaps, *near) if len(part)]).amax(0)


class TorchLikelihood(Likelihood):
    """``Likelihood``, on the cache's device."""

    def __init__(self, cache: ShardCache, encoding: KnotPositions, seed: int) -> None:
        super().__init__(cache, encoding, seed)
        self.device, design = cache.device.name, self.design
        width = cache.shards.members * (design.n_curves + 2 * design.n_surfaces + design.size - design.first_linear)
        size = max(1, devices.SLAB_VALUES // (width * cache.shards.largest_group))
        self.parts = spread_groups(len(cache.sizes), size, seed, 0)

    def _torch_generator(self, *key: int) -> torch.Generator:
        return torch.Generator(self.device).manual_seed(
            int(np.random.SeedSequence(self.seed, spawn_key=key).generate_state(1)[0])
        )

    def _tensor(self, array: Any) -> Any:
        return None if array is None else torch.as_tensor(array, device=self.device)

    def _each[Output](self, label: str, task: Callable[[Interpolation, int], Output]) -> list[Output]:
        # Another thread reads and copies the next slab during the work on this one.
        joined = Threads(1).stream(lambda part: EncodedSets(**self.cache.join(part, self.cache.readers)), self.parts)
        slabs = zip(joined, self.parts, strict=True)
        return list(self._watch(label, (task(Interpolation(self.design, slab), part[0]) for slab, part in slabs)))

    def _sum_controls(self) -> Floats:
        def task(cells: Interpolation, _: int) -> Tensor:
            sets = cells.sets
            amount = (
                sets.offset.isfinite().double() if len(sets.offset) else sets.offset.new_ones(sets.positions.shape[1:])
            )
            amount[0] = 0
            return cells.total(amount)

        return torch.stack(self._each("Loading", task)).sum(0).cpu().numpy()

    def gradients(self, tables: Floats, weights: Weights | None) -> tuple[Floats, Floats]:
        own_tables, own_weights = self._tensor(tables), self._tensor(weights)
        total = own_tables.new_zeros((len(tables), 1 + self.design.size))

        def task(cells: Interpolation, _: int) -> None:
            for row, table in enumerate(own_tables):
                value, residual = cells.residuals(table, None if own_weights is None else own_weights[row])
                total[row, 0] += value
                total[row, 1:] += cells.total(residual)

        self._each("Fitting", task)
        result = total.cpu().numpy()
        return result[:, 0], result[:, 1:]

    def pairs(self, table: Floats, sampling_rate: Floats) -> MemberPairs:
        """Thin the events on the device, and draw from those that are left, reweighted, on the host."""
        own_table, own_rarity, weights = self._tensor(table), self._tensor(sampling_rate), self._tensor(self.weights)

        def thin(cells: Interpolation, number: int) -> tuple[EncodedSets, Floats, int]:
            p = cells.log_probabilities(own_table).exp()
            weight = 1.0 if weights is None else weights[cells.sets.cluster].double()
            chance = (weight * (p * (1 - p) * cells.highest_rate(own_rarity)).sum(0)).clamp(max=1)
            kept = torch.bernoulli(chance, generator=self._torch_generator(number)).nonzero()[:, 0]
            sets = EncodedSets(*(self.cache.device.get(tensor[..., kept]) for tensor in cells.sets))
            return sets, (weight / chance)[kept].cpu().numpy(), number

        def draw(thinned: tuple[EncodedSets, Floats, int]) -> MemberPairs:
            sets, weight, number = thinned
            return draw_member_pairs(self.design, sets, table, sampling_rate, weight, self._generator(number))

        return join_pairs(self.cache.readers.stream(draw, self._each("Fitting", thin)))
