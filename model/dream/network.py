"""DREAM as a ``torch.nn.Module``."""

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor, nn

from remscale.data_specs.formula import GROUP
from remscale.model.archive import Arrays
from remscale.model.design.cells import CURVE_KNOTS, SURFACE_SIDE
from remscale.model.design.effects import Linear
from remscale.model.design.knots import Axis
from remscale.model.design.table import Design
from remscale.model.dream.parts import CurveNetworks, PlainCoefficients, SmoothEffects, SurfaceNetworks
from remscale.model.fit import require_inputs
from remscale.model.likelihood.loss import batch_loss


class DreamNetwork(nn.Module):
    """The sum of a feed-forward network for each smooth effect, and of plain coefficients for the rest.

    The networks are run on their knots, which fills the table, and inputs are interpolated in that. So the cost of
    an event does not depend on the size of the networks. Set ``dropout`` to use it in training mode.
    """

    knots: Tensor  # (axes, knots), padded with infinity

    def __init__(self, design: Design, layers: Sequence[int], plain: PlainCoefficients) -> None:
        super().__init__()
        self.design, self.dropout, self.plain = design, 0.0, plain
        self.curves = CurveNetworks(design, layers) if any(c.is_smooth for c in design.curves) else None
        self.surfaces = SurfaceNetworks(design, layers) if any(s.is_smooth for s in design.surfaces) else None
        axes = [axis for effect in design.effects for axis in effect.axes]
        knots = [np.pad(axis.knots, (0, CURVE_KNOTS + 1 - len(axis.knots)), constant_values=np.inf) for axis in axes]
        self.register_buffer("knots", torch.tensor(np.array(knots)), persistent=False)

    @classmethod
    def from_state(cls, design: Design, layers: Sequence[int], state: Arrays) -> "DreamNetwork":
        """Undo ``state_arrays``. The network is in evaluation mode."""
        cells, columns, entries, coefficients = (
            state[f"plain.{name}"] for name in ("cells", "columns", "entries", "coefficients")
        )
        network = cls(design, layers, PlainCoefficients(cells, columns, entries, len(coefficients)))
        network.load_arrays(state)
        return network.eval()

    def state_arrays(self) -> Arrays:
        """Give a copy of the ``state_dict`` in NumPy, which is stored without a pickle."""
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}

    def load_arrays(self, state: Arrays) -> None:
        self.load_state_dict({name: torch.tensor(array) for name, array in state.items()})

    @property
    def smooth_parts(self) -> list[SmoothEffects]:
        return [part for part in (self.curves, self.surfaces) if part is not None]

    def table(self, resolution: int | None = None) -> Tensor:
        """Run the networks, and give every effect's values at its knots, laid out as ``design`` says."""
        table, dropout = self.knots.new_zeros(self.design.size), self.dropout if self.training else 0.0
        parts: list[SmoothEffects | PlainCoefficients] = [self.plain, *self.smooth_parts]
        for part in parts:
            table = table.index_add(0, part.cells.ravel(), part(dropout, resolution).ravel().to(table.dtype))
        return table

    def loss(self, batch: Mapping[str, Tensor]) -> Tensor:
        """Give minus the log-likelihood per event, for a batch of ``ShardDataset(..., design=self.design)``."""
        return batch_loss(self.design, self.table(), batch)

    def forward(self, values: Mapping[str, Tensor]) -> Tensor:
        """Sum the effects, from a tensor for each of ``design.inputs``. Their shapes are broadcast.

        Values are in natural units. NaN is missing, and so is a level that the fit has not seen. A level is given by
        its code, as the shards hold it. The result is in double precision.

        One of the dataset's batches of positions gives its ``loss`` instead, so that ``DistributedDataParallel``,
        which wraps only this method, can be used with those too.
        """
        if "positions" in values and "positions" not in self.design.inputs:
            return self.loss(values)
        given = require_inputs(self.design.inputs, values, None)  # type: ignore[arg-type]
        tensors = [
            torch.as_tensor(given[name], dtype=self.knots.dtype, device=self.knots.device)
            for name in self.design.inputs
        ]
        inputs = dict(zip(self.design.inputs, torch.broadcast_tensors(*tensors), strict=True))
        table, all_knots, terms = self.table(), iter(self.knots), []
        for effect in self.design.effects:
            axes = [_OnAxis(axis, next(all_knots), inputs[axis.name]) for axis in effect.axes]
            cells = table[self.design.cells_of(effect)]
            missing = reduce(torch.logical_or, (axis.missing for axis in axes))
            value = _linear(axes, cells) if isinstance(effect, Linear) else _interpolate(axes, cells)
            at_missing = cells[-1 if isinstance(effect, Linear) else CURVE_KNOTS] if effect.has_missing else 0.0
            value = torch.where(missing, at_missing, value)
            terms.append(torch.where(inputs[GROUP] == effect.group.code, value, 0.0) if effect.group else value)
        return reduce(torch.add, terms)


class _OnAxis:
    """The values of one input. Missing ones are marked, and replaced so that no gradient is NaN."""

    def __init__(self, axis: Axis, knots: Tensor, values: Tensor) -> None:
        self.axis, self.knots = axis, knots
        self.missing = ~torch.isin(values, knots[: len(axis.knots)]) if axis.levels else values.isnan()
        self.values = torch.where(self.missing, knots[0], values)

    def locate(self) -> tuple[Tensor, Tensor]:
        """Give the knot at or below each value, and the share of the way to the next."""
        values = self.values.clamp(self.axis.knots[0], self.axis.knots[-1]).contiguous()
        below = torch.searchsorted(self.knots, values.detach(), right=True) - 1
        low = self.knots.take(below)
        return below, (values - low) / (self.knots.take(below + 1) - low)

    def columns(self) -> Tensor:
        """Give what ``Factor.columns`` does, along a new last axis."""
        factor, values = self.axis.factor, self.values[..., None]
        if factor.levels is not None:
            return (values == values.new_tensor(factor.contrasted_codes)).to(values.dtype)
        return (values.clamp(*factor.usual) if factor.usual else values) - factor.origin


def _linear(axes: list[_OnAxis], cells: Tensor) -> Tensor:
    columns = axes[0].columns()
    if len(axes) == 2:
        columns = (columns[..., None] * axes[1].columns()[..., None, :]).flatten(-2)
    return columns @ cells[: columns.shape[-1]]


def _interpolate(axes: list[_OnAxis], cells: Tensor) -> Tensor:
    def along(below: Tensor, share: Tensor) -> Tensor:
        low, high = (cells.gather(0, knot.ravel()).view(knot.shape) for knot in (below, below + 1))
        return torch.lerp(low, high, share)

    if len(axes) == 1:
        return along(*axes[0].locate())
    (row, down), (column, across) = (axis.locate() for axis in axes)
    corner = row * SURFACE_SIDE + column
    return torch.lerp(along(corner, across), along(corner + SURFACE_SIDE, across), down)
