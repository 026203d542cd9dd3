"""The likelihood in PyTorch, for a GPU. It also runs on the CPU, where tests hold it to the Numba kernels.

Row groups from the whole period are joined into slabs, shuffled on the device and kept there while they fit.
The rest are read and copied by another thread, ahead of their use.
"""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from remscale.features.arrays import Floats
from remscale.model.design import CURVE_CELLS, SURFACE_SIDE, Design
from remscale.model.encoding import Chunk, Encoder
from remscale.model.likelihood import Contrasts, Likelihood, Result, Weights, chunk_contrasts, join_contrasts
from remscale.model.passes import spread_groups
from remscale.pipeline.execution import in_threads

_SLAB_VALUES = 2**25
_LANES = 512  # copies of the gradient, so that a GPU's atomic additions seldom meet
_SHUFFLE, _ORDER = 5, 6


class Cells:
    """Where the members of a chunk fall in the table. Index arrays have shape (terms, members, events)."""

    def __init__(self, design: Design, chunk: Chunk) -> None:
        self.design, self.chunk = design, chunk
        positions = chunk.positions.int() & 0xFFFF  # held as int16, since uint16 has few operations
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
        chunk = self.chunk
        score = torch.tensordot(table[self.design.first_linear :], chunk.linear, 1)
        if len(chunk.offset):
            score += chunk.offset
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
        weight = weights[self.chunk.cluster]
        return (log_p[0] * weight).sum(), residual * weight

    def add(self, amount: Tensor, row: Tensor, out: Tensor) -> None:
        """Add each member's ``amount`` to its cells, in the row of ``out`` that belongs to its event."""
        flat, first = out.view(-1), row * self.design.size
        for index, shift, weight in self.corners:
            flat[shift:].index_add_(0, (index + first).ravel(), (amount * weight).ravel())
        if len(self.chunk.linear):
            out[:, self.design.first_linear :].index_add_(0, row, (self.chunk.linear * amount).sum(1).T)

    def total(self, amount: Tensor) -> Tensor:
        """Sum ``amount`` by cell."""
        lanes = _LANES if amount.is_cuda else 1
        out = amount.new_zeros((lanes, self.design.size))
        self.add(amount, torch.arange(amount.shape[1], device=amount.device, dtype=torch.int32) % lanes, out)
        return out.sum(0)

    def rarest(self, rarity: Tensor) -> Tensor:
        """Give no less than the rarity that ``chunk_contrasts`` finds for each member."""
        linear = self.chunk.linear
        gaps = (linear - linear[:, :1]) ** 2 * rarity[self.design.first_linear :, None, None]
        near = [
            rarity[shift:].index_select(0, index.ravel()).view(index.shape) * (weight > 0)
            for index, shift, weight in self.corners
        ]
        return torch.stack([part.amax(0) for part in (gaps, *near) if len(part)]).amax(0)


class TorchLikelihood(Likelihood):
    """``Likelihood``, on ``device``. Events may take ``room_bytes`` there: by default, most of its memory."""

    def __init__(self, encoder: Encoder, seed: int, device: str, room_bytes: int | None = None) -> None:
        super().__init__(encoder, seed)
        self.device = device
        groups, design = encoder.shards.groups, self.design
        width = encoder.shards.members * (design.n_curves + 2 * design.n_surfaces + design.size - design.first_linear)
        size = max(1, _SLAB_VALUES // (width * max(group.n_events for group in groups)))
        self.parts = spread_groups(len(groups), size, seed, 0)
        if room_bytes is None:
            room_bytes = torch.cuda.mem_get_info()[0] * 9 // 10 - 100 * _SLAB_VALUES
        # Weighted copies and the pilot share these.
        self._slabs: dict[int, Chunk] = {}
        self._room = [room_bytes]
        self._host_room, encoder.room_bytes = encoder.room_bytes, 0
        self._copier = torch.cuda.Stream() if device == "cuda" else None

    def _slab(self, part: list[int]) -> Chunk:
        if (slab := self._slabs.get(part[0])) is not None:
            return slab
        chunks = list(in_threads(self.encoder.read, part, self.encoder.workers))
        if any(len(chunk.offset) for chunk in chunks):
            chunks = [
                chunk if len(chunk.offset) else chunk._replace(offset=np.zeros(chunk.positions.shape[1:]))
                for chunk in chunks
            ]
        # Copying on a stream of its own overlaps the work on the slab before.
        with torch.cuda.stream(self._copier) if self._copier else nullcontext():
            fields = zip(*(chunk._replace(positions=chunk.positions.view(np.int16)) for chunk in chunks), strict=True)
            joined = [torch.cat([torch.from_numpy(array).to(self.device) for array in field], -1) for field in fields]
            order = torch.randperm(
                len(joined[-1]), generator=self._torch_generator(_SHUFFLE, part[0]), device=self.device
            )
            slab = Chunk(*(tensor[..., order].contiguous() for tensor in joined))
        if self._copier:
            self._copier.synchronize()
            for tensor in slab:
                tensor.record_stream(torch.cuda.default_stream())
        if (size := sum(tensor.nbytes for tensor in slab)) <= self._room[0]:
            self._slabs[part[0]] = slab
            self._room[0] -= size
        elif self._host_room:
            self.encoder.room_bytes, self._host_room = self._host_room, 0
        return slab

    def _prefetched(self, parts: list[list[int]]) -> Iterator[Chunk]:
        return in_threads(self._slab, parts, 0 if all(part[0] in self._slabs for part in parts) else 1)

    def _torch_generator(self, *key: int) -> torch.Generator:
        return torch.Generator(self.device).manual_seed(
            int(np.random.SeedSequence(self.seed, spawn_key=key).generate_state(1)[0])
        )

    def _tensor(self, array: Any) -> Any:
        return None if array is None else torch.as_tensor(array, device=self.device)

    def _each(self, label: str, task: Callable[[Cells, int], Result]) -> list[Result]:
        slabs = zip(self._prefetched(self.parts), self.parts, strict=True)
        return list(self._watch(label, (task(Cells(self.design, slab), part[0]) for slab, part in slabs)))

    def control_totals(self) -> Floats:
        def task(cells: Cells, _: int) -> Tensor:
            chunk = cells.chunk
            amount = (
                chunk.offset.isfinite().double()
                if len(chunk.offset)
                else chunk.offset.new_ones(chunk.positions.shape[1:])
            )
            amount[0] = 0
            return cells.total(amount)

        return torch.stack(self._each("Loading", task)).sum(0).cpu().numpy() + self.encoder.shift_totals

    def gradients(self, tables: Floats, weights: Weights | None) -> tuple[Floats, Floats]:
        own_tables, own_weights = self._tensor(tables), self._tensor(weights)
        total = own_tables.new_zeros((len(tables), 1 + self.design.size))

        def task(cells: Cells, _: int) -> None:
            for row, table in enumerate(own_tables):
                value, residual = cells.residuals(table, None if own_weights is None else own_weights[row])
                total[row, 0] += value
                total[row, 1:] += cells.total(residual)

        self._each("Fitting", task)
        result = total.cpu().numpy()
        return result[:, 0], result[:, 1:]

    def contrasts(self, table: Floats, rarity: Floats) -> Contrasts:
        """Thin the events on the device, and draw from those that are left, reweighted, on the host."""
        own_table, own_rarity, weights = self._tensor(table), self._tensor(rarity), self._tensor(self.weights)

        def thin(cells: Cells, number: int) -> tuple[Chunk, Floats, int]:
            p = cells.log_probabilities(own_table).exp()
            weight = 1.0 if weights is None else weights[cells.chunk.cluster].double()
            chance = (weight * (p * (1 - p) * cells.rarest(own_rarity)).sum(0)).clamp(max=1)
            kept = torch.bernoulli(chance, generator=self._torch_generator(number)).nonzero()[:, 0]
            chunk = Chunk(*(tensor[..., kept].contiguous().cpu().numpy() for tensor in cells.chunk))
            return (
                chunk._replace(positions=chunk.positions.view(np.uint16)),
                (weight / chance)[kept].cpu().numpy(),
                number,
            )

        def draw(thinned: tuple[Chunk, Floats, int]) -> Contrasts:
            chunk, weight, number = thinned
            return chunk_contrasts(self.design, chunk, table, rarity, weight, self._generator(number))

        return join_contrasts(in_threads(draw, self._each("Fitting", thin), self.encoder.workers))

    def cluster_scores(self, table: Floats, n_rows: int) -> Floats:
        own_table, weights = self._tensor(table), self._tensor(self.weights)
        out = own_table.new_zeros((n_rows, self.design.size))
        self._each(
            "Bands",
            lambda cells, _: cells.add(cells.residuals(own_table, weights)[1], cells.chunk.cluster % n_rows, out),
        )
        return out.cpu().numpy()

    def batches(self, size: int, skip: int) -> Iterator[Chunk]:
        self._batch_weights = self._tensor(self.weights)

        def endless() -> Iterator[Chunk]:
            for epoch in count():
                rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(_ORDER, epoch)))
                for slab in self._prefetched([self.parts[number] for number in rng.permutation(len(self.parts))]):
                    n_batches = -(-len(slab.cluster) // size)
                    batches = list(zip(*(tensor.tensor_split(n_batches, -1) for tensor in slab), strict=True))
                    yield from (Chunk(*batches[number]) for number in rng.permutation(n_batches))

        return islice(endless(), skip, None)

    def batch_gradient(self, batch: Chunk, table: Tensor) -> tuple[Tensor, Tensor]:
        cells = Cells(self.design, batch)
        value, residual = cells.residuals(table, self._batch_weights)
        return value, cells.total(residual)
