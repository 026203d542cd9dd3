"""The parts of DREAM's network. Each adds to some cells of the table."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from remscale.features.arrays import Floats, Ints, Values
from remscale.model.design.cells import SURFACE_KNOTS, SURFACE_SIDE
from remscale.model.design.effects import Tabulated
from remscale.model.design.knots import Axis
from remscale.model.design.table import Design
from remscale.model.dream.perceptrons import Perceptrons

_SURFACE_POINTS = 16  # a side, at which a surface's network is run: every other knot, and a quarter of the cost


class SmoothEffects(nn.Module, ABC):
    """A perceptron for each effect, run on its knots, and the fixed linear map that centres its outputs."""

    inputs: Tensor  # (effects, points, inputs): the places of knots, on [-1, 1]
    cells: Tensor  # (effects, outputs): where in the table each goes; padding is zero, and goes to unused cells

    def __init__(self, effects: Sequence[Tabulated], layers: Sequence[int], inputs: Floats, cells: Ints) -> None:
        super().__init__()
        self.effects = effects
        self.perceptrons = Perceptrons(len(effects), inputs.shape[-1], layers)
        self.register_buffer("inputs", torch.tensor(inputs, dtype=torch.float32), persistent=False)
        self.register_buffer("cells", torch.tensor(cells), persistent=False)

    @abstractmethod
    def centre(self, outputs: Tensor) -> Tensor:
        """Map (effects, points, k) to (effects, ``cells``, k)."""

    def forward(self, dropout: float = 0.0, resolution: int | None = None) -> Tensor:
        """Give the values of ``cells``. A ``resolution`` allows running on only so many knots, and interpolating."""
        return self.centre(self.perceptrons(self.inputs, dropout))[..., 0]


class CurveNetworks(SmoothEffects):
    """Centring takes out each curve's mean over the controls and, if it is trendless, its slope."""

    patterns: Tensor  # (curves, knots, 2): a constant and a line; zero past the last knot
    loadings: Tensor  # (curves, 2, knots): how much of each pattern a curve has

    def __init__(self, design: Design, layers: Sequence[int]) -> None:
        curves = [curve for curve in design.curves if curve.is_smooth]
        inputs = stack_padded([2 * curve.axes[0].places[:, None] - 1 for curve in curves])
        cells = np.add.outer([design.cells_of(curve).start for curve in curves], np.arange(inputs.shape[1]))
        super().__init__(curves, layers, inputs, cells)
        self.register_buffer("patterns", torch.zeros(*cells.shape, 2))
        self.register_buffer("loadings", torch.zeros(len(curves), 2, cells.shape[1]))
        self._coarse: dict[tuple[int, torch.device], tuple[Tensor, Tensor]] = {}

    def set_centring(self, weights: Sequence[Floats]) -> None:
        """Centre by each curve's share of the controls at its knots."""
        patterns, loadings = [], []
        for curve, weight in zip(self.effects, weights, strict=True):
            line = curve.axes[0].places - weight @ curve.axes[0].places
            slope = weight * line / max(float(weight @ line**2), 1e-300) if curve.trendless else np.zeros(len(line))
            patterns.append(np.column_stack([np.ones(len(line)), line]))
            loadings.append(np.array([weight, slope]))
        self.patterns.copy_(torch.from_numpy(stack_padded(patterns)))
        self.loadings.copy_(torch.from_numpy(stack_padded(loadings)))

    def centre(self, outputs: Tensor) -> Tensor:
        patterns, loadings = self.patterns.to(outputs.dtype), self.loadings.to(outputs.dtype)
        return outputs * patterns[..., :1] - patterns @ (loadings @ outputs)

    def forward(self, dropout: float = 0.0, resolution: int | None = None) -> Tensor:
        if resolution is None or resolution >= self.inputs.shape[1]:
            return super().forward(dropout)
        key = resolution, self.inputs.device
        if key not in self._coarse:
            places = [curve.axes[0].places for curve in self.effects]
            kept = [own[_spread_evenly(own, resolution)] for own in places]
            inputs = stack_padded([2 * own[:, None] - 1 for own in kept])
            filling = stack_padded(list(map(interpolation_matrix, places, kept)))
            self._coarse[key] = self.inputs.new_tensor(inputs), self.inputs.new_tensor(filling)
        coarse_inputs, coarse_filling = self._coarse[key]
        return self.centre(coarse_filling @ self.perceptrons(coarse_inputs, dropout))[..., 0]


class SurfaceNetworks(SmoothEffects):
    """Each side has a matrix from its points to its centred knots, which keeps a surface apart from main effects."""

    rows: Tensor  # (surfaces, knots, points)
    columns: Tensor

    def __init__(self, design: Design, layers: Sequence[int]) -> None:
        surfaces = [surface for surface in design.surfaces if surface.is_smooth]
        down, across = (
            stack_padded([2 * s.axes[side].places[surface_points(s.axes[side])] - 1 for s in surfaces])
            for side in (0, 1)
        )
        inputs = np.stack(np.broadcast_arrays(down[:, :, None], across[:, None, :]), -1).reshape(len(surfaces), -1, 2)
        square = np.add.outer(np.arange(SURFACE_KNOTS) * SURFACE_SIDE, np.arange(SURFACE_KNOTS)).ravel()
        super().__init__(surfaces, layers, inputs, np.add.outer([design.cells_of(s).start for s in surfaces], square))
        self.register_buffer("rows", torch.zeros(len(surfaces), SURFACE_KNOTS, down.shape[1]))
        self.register_buffer("columns", torch.zeros(len(surfaces), SURFACE_KNOTS, across.shape[1]))

    def set_centring(self, matrices: Sequence[Sequence[Floats]]) -> None:
        """Take, for each surface and side, the matrix from its ``surface_points`` to its knots."""
        for number, sides in enumerate(matrices):
            for buffer, matrix in zip((self.rows, self.columns), sides, strict=True):
                buffer[number, : len(matrix), : matrix.shape[1]] = torch.from_numpy(matrix)

    def centre(self, outputs: Tensor) -> Tensor:
        count, n_down, n_across = len(outputs), self.rows.shape[2], self.columns.shape[2]
        by_row = (self.rows.to(outputs.dtype) @ outputs.reshape(count, n_down, -1)).view(
            count, SURFACE_KNOTS, n_across, -1
        )
        return (self.columns[:, None].to(outputs.dtype) @ by_row).reshape(count, SURFACE_KNOTS**2, -1)


class PlainCoefficients(nn.Module):
    """Linear effects, levels and missing values, as a sparse matrix times ``coefficients``.

    Each coefficient is scaled to have an effect of about its own size, so that one learning rate suits them all.
    """

    cells: Tensor  # this and the next two list the entries of the matrix
    columns: Tensor
    entries: Tensor

    def __init__(self, cells: Ints, columns: Ints, entries: Floats, n_coefficients: int) -> None:
        super().__init__()
        self.coefficients = nn.Parameter(torch.zeros(n_coefficients, dtype=torch.float64))
        for name, array in (("cells", cells), ("columns", columns), ("entries", entries)):
            self.register_buffer(name, torch.tensor(array))

    def forward(self, dropout: float = 0.0, resolution: int | None = None) -> Tensor:
        """Give what each entry adds to its cell."""
        return self.entries * self.coefficients[self.columns]


def surface_points(axis: Axis) -> NDArray[np.intp]:
    """Choose the knots of one side at which a surface's network is run."""
    size = len(axis.knots)
    return np.linspace(0, size - 1, size if axis.levels else min(size, _SURFACE_POINTS)).round().astype(np.intp)


def interpolation_matrix(places: Floats, known: Floats) -> Floats:
    """Give the matrix from values at the ``known`` places to their linear interpolation at all ``places``."""
    return np.column_stack([np.interp(places, known, unit) for unit in np.eye(len(known))])


def stack_padded(arrays: Sequence[Values]) -> Values:
    """Stack arrays that differ in shape, padding each with zeros."""
    padded = np.zeros((len(arrays), *np.max([array.shape for array in arrays], axis=0)), arrays[0].dtype)
    for out, array in zip(padded, arrays, strict=True):
        out[tuple(map(slice, array.shape))] = array
    return padded


def _spread_evenly(places: Floats, count: int) -> NDArray[np.intp]:
    knots = np.arange(len(places))
    if len(places) <= count:
        return knots
    return np.unique(np.rint(np.interp(np.linspace(0, 1, count), places, knots)).astype(np.intp))
