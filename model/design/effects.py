"""The ways in which inputs add to the score: linear effects, curves and surfaces."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from remscale.data_specs.formula import GROUP, IN_GROUP
from remscale.features.arrays import Flags, Floats, Values
from remscale.model.design.cells import CURVE_CELLS, CURVE_KNOTS, SURFACE_SIDE
from remscale.model.design.knots import Axis
from remscale.model.linear_design import Product

Inputs = Mapping[str, Values]  # by column name; the arrays have one shape, and NaN is missing


class Group(NamedTuple):
    """One level of the column ``GROUP``."""

    code: float
    name: str


@dataclass(frozen=True, eq=False)
class Effect(ABC):
    """One additive part of the score, whose values are ``n_cells`` consecutive cells of the table."""

    form: ClassVar[str]  # its name in a model file

    label: str
    axes: tuple[Axis, ...]
    has_missing: bool = False  # a level of its own; a surface has none, and is zero where an input is missing
    trendless: bool = False  # held to no linear trend, which another effect carries
    group: Group | None = None  # the events in whose risk sets it acts; None: all

    @property
    @abstractmethod
    def n_cells(self) -> int: ...

    def evaluate(self, cells: Floats, values: Inputs) -> Floats:
        """Compute the effect from its cells, without rounding positions. It is zero in any other group."""
        outside, found = self.outside(values), self._evaluate(cells, values)
        return found if outside is None else np.where(outside, 0.0, found)

    @abstractmethod
    def _evaluate(self, cells: Floats, values: Inputs) -> Floats: ...

    def outside(self, values: Inputs) -> Flags | None:
        """Mark the values that are of other groups. None: they are not told apart."""
        return values[GROUP] != self.group.code if self.group and GROUP in values else None

    def among(self, values: Inputs) -> Inputs:
        """Keep, of one-dimensional ``values``, those of its group."""
        outside = self.outside(values)
        return values if outside is None else {name: x[~outside] for name, x in values.items()}

    @property
    def suffix(self) -> str:
        return IN_GROUP + self.group.name if self.group else ""

    @property
    def term(self) -> str:
        """The label that it shares with the same effect in other groups."""
        return self.label.removesuffix(self.suffix)

    @abstractmethod
    def readout(self, totals: Floats, n_controls: int) -> Floats:
        """Give the matrix from the cells to the centred values on ``grid``, and then at "missing" if it has that.

        ``totals`` is each cell's weight among the controls, over which the values have mean zero.
        """

    @abstractmethod
    def coefficients(self, cells: Floats) -> dict[str, float]:
        """Read off, by name, whatever of the effect is a plain number."""

    @cached_property
    def product(self) -> Product:
        """The effect as a linear one, which names its coefficients."""
        return Product(self.label, tuple(axis.factor for axis in self.axes), self.has_missing, self.suffix)

    @property
    def is_smooth(self) -> bool:
        """Whether a spline or a neural network fills it. Levels, and curves on two knots, are plain coefficients."""
        return False

    @property
    def has_levels(self) -> bool:
        return any(axis.levels is not None for axis in self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.knots) for axis in self.axes)

    def grid(self) -> dict[str, Floats]:
        """List every combination of knots, the last input varying fastest."""
        mesh = np.meshgrid(*(axis.knots for axis in self.axes), indexing="ij")
        return {axis.name: values.ravel() for axis, values in zip(self.axes, mesh, strict=True)}

    def is_missing(self, values: Inputs) -> Flags:
        return reduce(np.logical_or, (np.isnan(values[axis.name]) for axis in self.axes))

    def count_by_knot(self, values: Inputs) -> NDArray[np.intp]:
        """Count the values that are nearest to each point of the grid. Missing ones are left out."""
        values = self.among(values)
        known = ~self.is_missing(values)
        located = [axis.locate(values[axis.name][known]) for axis in self.axes]
        nearest = np.ravel_multi_index([below + (share > 0.5) for below, share in located], self.shape)
        return np.bincount(nearest, minlength=int(np.prod(self.shape)))

    def to_json(self) -> dict[str, Any]:
        plain = {"label": self.label, "form": self.form, "has_missing": self.has_missing, "trendless": self.trendless}
        return plain | {"axes": [axis.to_json() for axis in self.axes], "group": self.group}

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Effect":
        forms: dict[str, Callable[..., Effect]] = {kind.form: kind for kind in (Linear, Curve, Surface)}
        axes = tuple(map(Axis.from_json, saved["axes"]))
        group = Group(*saved["group"]) if saved.get("group") else None
        return forms[saved["form"]](saved["label"], axes, saved["has_missing"], saved["trendless"], group)


class Linear(Effect):
    """A cell for each coefficient of its product."""

    form = "linear"

    @property
    def n_cells(self) -> int:
        return len(self.product.names)

    def columns(self, values: Inputs) -> Floats:
        """Give what each cell multiplies, along a new first axis. A missing value gives zero."""
        columns = self.product.columns({axis.name: values[axis.name].reshape(1, -1) for axis in self.axes})
        if not self.has_missing:
            columns[np.isnan(columns)] = 0
        if (outside := self.outside(values)) is not None:
            columns[:, outside.ravel()] = 0
        return columns.reshape(self.n_cells, *values[self.axes[0].name].shape)

    def _evaluate(self, cells: Floats, values: Inputs) -> Floats:
        return np.einsum("k,k...->...", cells, self.columns(values))

    def readout(self, totals: Floats, n_controls: int) -> Floats:
        rows = self.columns(self.grid()).T
        if not self.has_missing:
            return rows - totals / n_controls
        mean = np.r_[totals[:-1] / max(n_controls - totals[-1], 1), 0]
        return np.vstack([rows, np.eye(self.n_cells)[-1]]) - mean

    def coefficients(self, cells: Floats) -> dict[str, float]:
        return dict(zip(self.product.names, cells.tolist(), strict=True))


class Tabulated(Effect):
    """A cell for each point of the grid. Between points the effect is linear, and beyond them it is flat."""

    @abstractmethod
    def grid_cells(self) -> NDArray[np.intp]:
        """Give the cell of each point of ``grid``."""

    @property
    def is_smooth(self) -> bool:
        return any(axis.levels is None and len(axis.knots) > 2 for axis in self.axes)

    def grid_weights(self, totals: Floats) -> Floats:
        """Give each point's share of the controls that are not missing, from each cell's ``totals``."""
        counts = np.maximum(totals[self.grid_cells()], 0) + 1e-12
        return counts / counts.sum()

    def readout(self, totals: Floats, n_controls: int) -> Floats:
        cells, mean = self.grid_cells(), np.zeros(self.n_cells)
        mean[cells] = totals[cells] / max(totals[cells].sum(), 1e-12)
        return np.eye(self.n_cells)[np.r_[cells, CURVE_KNOTS] if self.has_missing else cells] - mean


class Curve(Tabulated):
    """A function of one input. A categorical input has a knot for each level."""

    form = "curve"
    n_cells = CURVE_CELLS

    def grid_cells(self) -> NDArray[np.intp]:
        return np.arange(self.shape[0])

    def _evaluate(self, cells: Floats, values: Inputs) -> Floats:
        (axis,) = self.axes
        return axis.interpolate(values[axis.name], cells[: len(axis.knots)], cells[CURVE_KNOTS])

    def coefficients(self, cells: Floats) -> dict[str, float]:
        """A level is measured from the reference, and "missing" from the mean."""
        (axis,), found = self.axes, {}
        if axis.levels is not None:
            found = dict(zip(self.product.names, (cells[axis.others] - cells[axis.reference]).tolist(), strict=False))
        elif len(axis.knots) == 2:
            found[self.label] = float((cells[1] - cells[0]) / np.ptp(axis.knots))
        if self.has_missing:
            found[self.product.missing_name] = float(cells[CURVE_KNOTS])
        return found


class Surface(Tabulated):
    """A function of two inputs, centred along both so that it leaves their main effects to their curves."""

    form = "surface"
    n_cells = SURFACE_SIDE**2

    def grid_cells(self) -> NDArray[np.intp]:
        return np.add.outer(np.arange(self.shape[0]) * SURFACE_SIDE, np.arange(self.shape[1])).ravel()

    def _evaluate(self, cells: Floats, values: Inputs) -> Floats:
        (row, down), (column, across) = (axis.locate(values[axis.name]) for axis in self.axes)
        corner = row * SURFACE_SIDE + column
        near, far = (cells[c] * (1 - across) + cells[c + 1] * across for c in (corner, corner + SURFACE_SIDE))
        return np.where(self.is_missing(values), 0.0, near * (1 - down) + far * down)

    def coefficients(self, cells: Floats) -> dict[str, float]:
        return {}


@dataclass(frozen=True, eq=False)
class BandedEffect:
    """An effect's estimate at each row of its ``readout``. The band is NaN if none was asked for."""

    estimate: Floats
    lower: Floats
    upper: Floats
    density: Floats  # share of the controls at each point

    def supported(self, effect: Effect) -> slice:
        """Locate the points of the grid that are shown: for a group's curve, the range of that group's values."""
        size = int(np.prod(effect.shape))
        seen = np.flatnonzero(self.density[:size])
        is_curve = len(effect.axes) == 1 and not effect.has_levels
        return slice(seen[0], seen[-1] + 1) if effect.group and is_curve and seen.size else slice(0, size)
