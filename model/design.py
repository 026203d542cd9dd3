"""The terms of a sampled model, and the layout of the one vector, the table, that holds their values.

A curve takes ``CURVE_CELLS`` cells, one for each knot and one for a missing value. A surface takes a square
of ``SURFACE_SIDE``. A linear term takes one cell for each coefficient. Curves come first, then surfaces, then
linear terms. Splines and networks are two ways to fill the table, so they share all likelihood code.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from remscale.features.arrays import Floats
from remscale.model.knots import Axis

# After the last knot comes the cell for a missing value, and then one that interpolation reads with weight 0.
CURVE_KNOTS, CURVE_CELLS = 255, 257
SURFACE_KNOTS, SURFACE_SIDE = 32, 34

Form = Literal["curve", "surface", "linear"]
Values = Mapping[str, NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Term:
    """One additive part of the score."""

    label: str
    form: Form
    axes: tuple[Axis, ...]
    has_missing: bool = False  # a level of its own; a surface has none, and is zero where an input is missing
    trendless: bool = False  # held to no linear trend, which another term carries

    @property
    def missing_name(self) -> str:
        return f"missing({self.label})"

    @property
    def has_network(self) -> bool:
        """Whether DREAM gives it one. Levels, and curves on two knots, are plain coefficients."""
        return self.form != "linear" and any(axis.levels is None and len(axis.knots) > 2 for axis in self.axes)

    @property
    def has_levels(self) -> bool:
        return any(axis.levels is not None for axis in self.axes)

    @property
    def optional_names(self) -> list[str]:
        """Name the coefficients that are dropped, not refused, if the data cannot determine them."""
        return self.names if self.has_levels else [self.missing_name]

    @property
    def names(self) -> list[str]:
        """Name the coefficients of a linear or categorical term. The reference level has none."""
        factors = [
            [axis.name] if axis.levels is None else [f"{axis.name}[{axis.levels[k]}]" for k in axis.others]
            for axis in self.axes
        ]
        return [":".join(parts) for parts in product(*factors)] + [self.missing_name] * self.has_missing

    @property
    def n_cells(self) -> int:
        return len(self.names) if self.form == "linear" else CURVE_CELLS if self.form == "curve" else SURFACE_SIDE**2

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.knots) for axis in self.axes)

    def grid(self) -> dict[str, Floats]:
        """List every combination of knots, the last input varying fastest."""
        mesh = np.meshgrid(*(axis.knots for axis in self.axes), indexing="ij")
        return {axis.name: values.ravel() for axis, values in zip(self.axes, mesh, strict=True)}

    def grid_cells(self) -> NDArray[np.intp]:
        """Give the cell of each point of the grid of a curve or surface."""
        if self.form == "curve":
            return np.arange(self.shape[0])
        return np.add.outer(np.arange(self.shape[0]) * SURFACE_SIDE, np.arange(self.shape[1])).ravel()

    def network_points(self) -> NDArray[np.intp]:
        """Give the points of the grid at which a network is run: for a surface, about every other knot."""
        picks = [
            np.arange(size)
            if self.form == "curve" or axis.levels
            else np.linspace(0, size - 1, min(size, 16)).round().astype(np.intp)
            for axis, size in zip(self.axes, self.shape, strict=True)
        ]
        return np.ravel_multi_index(np.meshgrid(*picks, indexing="ij"), self.shape).ravel()

    def is_missing(self, values: Values) -> NDArray[np.bool_]:
        return reduce(np.logical_or, (np.isnan(values[axis.name]) for axis in self.axes))

    def columns(self, values: Values) -> list[NDArray[Any]]:
        """Give what each coefficient of a linear term multiplies. A missing value gives zero."""
        factors = [
            [axis.in_product(values[axis.name])]
            if axis.levels is None
            else [values[axis.name] == code for code in axis.knots[axis.others]]
            for axis in self.axes
        ]
        columns = [reduce(np.multiply, parts) for parts in product(*factors)]
        missing = self.is_missing(values)
        if missing.any():
            columns = [np.where(missing, 0.0, column) for column in columns]
        return columns + [missing] * self.has_missing

    def count_by_knot(self, values: Values) -> NDArray[np.intp]:
        """Count the values that are nearest to each point of the grid. Missing ones are left out."""
        known = ~self.is_missing(values)
        located = [axis.locate(values[axis.name][known]) for axis in self.axes]
        nearest = np.ravel_multi_index([below + (share > 0.5) for below, share in located], self.shape)
        return np.bincount(nearest, minlength=int(np.prod(self.shape)))

    def evaluate(self, cells: Floats, values: Values) -> Floats:
        """Compute the term from its part of the table, without rounding positions."""
        if self.form == "linear":
            return sum((cell * x for cell, x in zip(cells, self.columns(values), strict=True)), np.zeros(1))
        first = self.axes[0]
        if self.form == "curve":
            return first.interpolate(values[first.name], cells[: len(first.knots)], cells[CURVE_KNOTS])
        row, down = first.locate(values[first.name])
        column, across = self.axes[1].locate(values[self.axes[1].name])
        corner = row * SURFACE_SIDE + column
        near, far = (cells[c] * (1 - across) + cells[c + 1] * across for c in (corner, corner + SURFACE_SIDE))
        return np.where(self.is_missing(values), 0.0, near * (1 - down) + far * down)


@dataclass(frozen=True, eq=False)
class Design:
    """The terms, in the user's order."""

    terms: tuple[Term, ...]

    def of(self, form: Form) -> list[Term]:
        return [term for term in self.terms if term.form == form]

    @cached_property
    def cells(self) -> dict[str, slice]:
        """Locate each term in the table, by label."""
        found, start = {}, 0
        for term in (*self.of("curve"), *self.of("surface"), *self.of("linear")):
            found[term.label] = slice(start, start := start + term.n_cells)
        return found

    @cached_property
    def size(self) -> int:
        return sum(term.n_cells for term in self.terms)

    @cached_property
    def n_curves(self) -> int:
        return len(self.of("curve"))

    @cached_property
    def n_surfaces(self) -> int:
        return len(self.of("surface"))

    @property
    def first_surface(self) -> int:
        return self.n_curves * CURVE_CELLS

    @property
    def first_linear(self) -> int:
        return self.first_surface + self.n_surfaces * SURFACE_SIDE**2

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys(axis.name for term in self.terms for axis in term.axes))

    def score(self, table: Floats, values: Values) -> Floats:
        """Sum the terms. The arrays in ``values`` have one shape, which the result shares."""
        total = np.zeros(values[self.inputs[0]].shape)
        for term in self.terms:
            total += term.evaluate(table[self.cells[term.label]], values)
        return total
