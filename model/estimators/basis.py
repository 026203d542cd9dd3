"""Bases that fill an effect's cells, arranged so that every penalty is diagonal.

A curve is a cubic spline: a slope, plus the double integral of linear B-splines, whose coefficients are the
second derivative at their breakpoints. A surface is the tensor product of two such bases. Every column has
mean zero over the controls.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from remscale.features.arrays import Floats
from remscale.model.design.cells import CURVE_KNOTS
from remscale.model.design.effects import Curve, Effect, Surface, Tabulated
from remscale.model.design.knots import Axis
from remscale.model.design.table import Design

# The least prior precision of a level or slope: enough only to keep one that separates finite.
LEVEL_PRECISION = 0.01
# That of a smooth effect's root mean square over its knots. It keeps finite a tail that only cases reach.
_SIZE_PRECISION = 0.04
_SURFACE_BREAKPOINTS = 7  # with the slope, 8 columns a side and 64 for a surface


@dataclass(frozen=True, eq=False)
class EffectBasis:
    """One effect's basis. Its penalty is ``fixed + shapes @ strengths``, for strengths chosen from the data."""

    effect: Effect
    matrix: Floats  # (cells, coefficients)
    fixed: Floats  # (coefficients,)
    shapes: Floats  # (coefficients, strengths)
    names: dict[int, str] = field(default_factory=dict)  # coefficients that the data alone must determine
    breakpoints: Floats = field(default_factory=lambda: np.zeros(0))  # places of the first, curvature, coefficients

    def keeping(self, columns: list[int]) -> "EffectBasis":
        """Give the basis of some of the columns."""
        names = {new: self.names[old] for new, old in enumerate(columns) if old in self.names}
        return replace(
            self, matrix=self.matrix[:, columns], fixed=self.fixed[columns], shapes=self.shapes[columns], names=names
        )

    @cached_property
    def ridge(self) -> Floats | float:
        """A further, faint penalty on the size of a smooth effect."""
        if not (isinstance(self.effect, Tabulated) and self.effect.is_smooth):
            return 0.0
        grid = self.matrix[self.effect.grid_cells()]
        return grid.T @ grid * (_SIZE_PRECISION / len(grid))


@dataclass(frozen=True, eq=False)
class Basis:
    """A part for each effect. The table is ``offset`` plus each part times its coefficients."""

    design: Design
    parts: tuple[EffectBasis, ...]
    offset: Floats | float = 0.0

    @cached_property
    def spans(self) -> list[slice]:
        ends = np.cumsum([0, *(part.matrix.shape[1] for part in self.parts)]).tolist()
        return [slice(*ends[k : k + 2]) for k in range(len(self.parts))]

    @property
    def size(self) -> int:
        return sum(part.matrix.shape[1] for part in self.parts)

    def keeping(self, wanted: Callable[[EffectBasis, int], bool]) -> "Basis":
        """Give the basis of the columns that ``wanted(part, column)`` accepts."""
        return replace(
            self,
            parts=tuple(part.keeping([k for k in range(len(part.fixed)) if wanted(part, k)]) for part in self.parts),
        )

    def table(self, coefficients: Floats) -> Floats:
        """Map coefficients, along the last axis, to cells."""
        table = np.empty((*coefficients.shape[:-1], self.design.size))
        for part, span in zip(self.parts, self.spans, strict=True):
            table[..., self.design.cells_of(part.effect)] = coefficients[..., span] @ part.matrix.T
        return table + self.offset

    def pull_back(self, gradient: Floats) -> Floats:
        """Map a gradient in the cells, along the last axis, to one in the coefficients."""
        return np.concatenate(
            [gradient[..., self.design.cells_of(part.effect)] @ part.matrix for part in self.parts], axis=-1
        )

    def project(self, table: Floats, totals: Floats) -> Floats:
        """Find the coefficients nearest to ``table``, but for a constant in each curve or surface."""
        coefficients = []
        for part in self.parts:
            effect, cells = part.effect, self.design.cells_of(part.effect)
            target, root = (table - self.offset)[cells], np.ones(effect.n_cells)
            if isinstance(effect, Tabulated):
                used = np.abs(part.matrix).sum(1) > 0
                root = np.sqrt(totals[cells] / totals[cells].sum() + 1e-3 / effect.n_cells) * used
                target = target - effect.grid_weights(totals[cells]) @ target[effect.grid_cells()]
            scaled = part.matrix * root[:, None]
            gram = scaled.T @ scaled
            gram[np.diag_indices_from(gram)] = np.diag(gram) * (1 + 1e-9) + 1e-300
            coefficients.append(np.linalg.solve(gram, scaled.T @ (target * root)))
        return np.concatenate(coefficients)


def spline_basis(design: Design, totals: Floats, n_events: int) -> Basis:
    """Build every effect's basis. Smoothness is left to the penalty, so there are more breakpoints than it needs."""
    # The best dimension for a twice differentiable curve grows as n^(1/5). Many curves get fewer, since the cost of a
    # Newton step is cubic in their total.
    n_breakpoints = int(np.clip(6 * n_events**0.2 * min(1, (8 / max(design.n_curves, 1)) ** 0.5), 20, 96))
    return Basis(
        design, tuple(effect_basis(effect, totals[design.cells_of(effect)], n_breakpoints) for effect in design.effects)
    )


def effect_basis(effect: Effect, totals: Floats, n_breakpoints: int) -> EffectBasis:
    """Build the basis of one effect, whose cells have these ``totals``. One that is not smooth has no spline in it."""
    if isinstance(effect, Curve):
        return _curve_basis(effect, effect.grid_weights(totals), n_breakpoints)
    if isinstance(effect, Surface):
        return _surface_basis(effect, effect.grid_weights(totals).reshape(effect.shape))
    names = effect.product.names
    fixed = np.where(np.isin(names, effect.product.optional_names), LEVEL_PRECISION, 0.0)
    return EffectBasis(effect, np.eye(len(fixed)), fixed, np.zeros((len(fixed), 0)), dict(enumerate(names)))


def second_differences(places: Floats) -> tuple[Floats, Floats]:
    """Give the matrix from values to second derivatives at inner knots, and the length of each."""
    slopes = np.diff(np.eye(len(places)), axis=0) / np.diff(places)[:, None]
    lengths = (places[2:] - places[:-2]) / 2
    return np.diff(slopes, axis=0) / lengths[:, None], lengths


def trend_of(effect: Effect, weights: Floats) -> Floats:
    """Give the straight line over a curve's knots, with mean zero and unit variance over the controls."""
    line = effect.axes[0].places - weights @ effect.axes[0].places
    return line / np.sqrt(weights @ line**2 + 1e-6)


def without_trend(values: Floats, places: Floats, weights: Floats) -> Floats:
    """Remove the weighted mean and slope from each column of ``values``."""
    line = places - weights @ places
    values = values - weights @ values
    return values - np.outer(line, (weights * line) @ values / max(float(weights @ line**2), 1e-300))


def diagonalise(matrix: Floats, penalty: Floats, metric: Floats) -> tuple[Floats, Floats]:
    """Rotate a basis to be orthonormal under ``metric`` (one weight a row), with a diagonal penalty."""
    _, lengths, rotation = np.linalg.svd(matrix * np.sqrt(metric)[:, None], full_matrices=False)
    kept = lengths > 1e-9 * lengths.max(initial=0)
    change = rotation[kept].T / lengths[kept]
    strengths, turn = np.linalg.eigh(change.T @ penalty @ change)
    return matrix @ change @ turn, np.maximum(strengths, 0)


def _curvature_columns(axis: Axis, weights: Floats, count: int) -> tuple[Floats, Floats, Floats]:
    """Give the curvature columns, free of mean and slope, with the length and the place of each."""
    places, inner = axis.places, axis.places[1:-1]
    if not len(inner):
        return np.zeros((len(places), 0)), inner, inner
    breaks = inner
    if len(inner) > count:
        # Half by length and half by data, so that neither a long tail nor a dense middle goes short.
        share = (places + np.cumsum(np.minimum(weights, 0.02)) / np.minimum(weights, 0.02).sum())[1:-1]
        breaks = inner[
            np.unique(
                np.rint(np.interp(np.linspace(share[0], share[-1], count), share, np.arange(len(inner)))).astype(int)
            )
        ]
    lengths = (places[2:] - places[:-2]) / 2
    hats = np.column_stack([np.interp(inner, breaks, unit) for unit in np.eye(len(breaks))]) * lengths[:, None]
    columns = np.maximum(places[:, None] - inner, 0) @ hats
    return without_trend(columns, places, weights), hats.sum(0), breaks


def _curve_basis(effect: Curve, weights: Floats, n_breakpoints: int) -> EffectBasis:
    (axis,) = effect.axes
    if axis.levels is not None:
        columns, breakpoints = (np.eye(len(weights)) - weights)[:, axis.others], np.zeros(0)
        shapes, names = np.zeros((columns.shape[1], 0)), dict(enumerate(effect.product.names[: columns.shape[1]]))
    else:
        columns, lengths, breakpoints = _curvature_columns(axis, weights, n_breakpoints)
        shapes, names = lengths[:, None][:, : len(breakpoints)], {}
        if len(weights) > 1 and not effect.trendless:
            columns = np.column_stack([columns, trend_of(effect, weights)])
            # A curve's slope has a penalty of its own, so that it can vanish. A lone slope is a plain coefficient.
            shapes = np.pad(shapes, ((0, 1), (0, int(effect.is_smooth))))
            shapes[-1, -1:] = 1
            names[len(breakpoints)] = effect.label
    matrix = np.zeros((effect.n_cells, columns.shape[1] + effect.has_missing))
    matrix[: len(columns), : columns.shape[1]] = columns
    if effect.has_missing:
        matrix[CURVE_KNOTS, -1] = 1
        shapes = np.pad(shapes, ((0, 1), (0, 0)))
        names[matrix.shape[1] - 1] = effect.product.missing_name
    fixed = np.where(np.arange(len(shapes)) < len(breakpoints), 0.0, LEVEL_PRECISION)
    return EffectBasis(effect, matrix, fixed, shapes, names, breakpoints)


def margin_basis(axis: Axis, weights: Floats) -> tuple[Floats, Floats]:
    """Give one side of a surface its centred columns, and the roughness of each."""
    metric = (weights + 1 / len(weights)) / 2
    if axis.levels is not None:
        return diagonalise(np.eye(len(weights))[:, 1:] - weights[1:], np.zeros((len(weights) - 1,) * 2), metric)
    columns, lengths, _ = _curvature_columns(axis, weights, _SURFACE_BREAKPOINTS)
    line = axis.places - weights @ axis.places
    columns, roughness = diagonalise(np.column_stack([columns, line]), np.diag([*lengths, 0]), metric)
    roughness[0] = 0
    return columns, roughness


def _surface_basis(effect: Surface, weights: Floats) -> EffectBasis:
    (rows, row_roughness), (columns, column_roughness) = (
        margin_basis(axis, weights.sum(1 - k)) for k, axis in enumerate(effect.axes)
    )
    matrix = np.zeros((effect.n_cells, rows.shape[1] * columns.shape[1]))
    matrix[effect.grid_cells()] = np.kron(rows, columns)
    down, across = np.repeat(row_roughness, columns.shape[1]), np.tile(column_roughness, rows.shape[1])
    shapes = np.column_stack([down, across, down + across == 0])
    return EffectBasis(effect, matrix, np.full(len(shapes), LEVEL_PRECISION), shapes[:, shapes.any(0)])
