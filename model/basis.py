"""Bases that fill a term's cells, arranged so that every penalty is diagonal.

A curve is a cubic spline: a slope, plus the double integral of linear B-splines, whose coefficients are the
second derivative at their breakpoints. A surface is the tensor product of two such bases. Every column has
mean zero over the controls.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from remscale.features.arrays import Floats
from remscale.model.design import CURVE_KNOTS, Design, Term
from remscale.model.knots import Axis

# The least prior precision of a level or slope: enough only to keep one that separates finite.
LEVEL_PRECISION = 0.01
# That of a smooth effect's root mean square over its knots. It keeps finite a tail that only cases reach.
_SIZE_PRECISION = 0.04
_SURFACE_BENDS = 7


@dataclass(frozen=True, eq=False)
class Block:
    """One term's basis. Its penalty is ``fixed + shapes @ strengths``, for strengths chosen from the data."""

    term: Term
    matrix: Floats  # (cells, coefficients)
    fixed: Floats  # (coefficients,)
    shapes: Floats  # (coefficients, strengths)
    names: dict[int, str] = field(default_factory=dict)  # coefficients that the data alone must determine
    bends: Floats = field(default_factory=lambda: np.zeros(0))  # places of the first, curvature, coefficients

    @cached_property
    def ridge(self) -> Floats | float:
        """A further, faint penalty on the size of a smooth effect."""
        if not self.term.has_network:
            return 0.0
        grid = self.matrix[self.term.grid_cells()]
        return grid.T @ grid * (_SIZE_PRECISION / len(grid))


@dataclass(frozen=True, eq=False)
class Basis:
    """A block for each term. The table is ``offset`` plus each block times its coefficients."""

    design: Design
    blocks: tuple[Block, ...]
    offset: Floats | float = 0.0

    @cached_property
    def spans(self) -> list[slice]:
        ends = np.cumsum([0, *(block.matrix.shape[1] for block in self.blocks)]).tolist()
        return [slice(*ends[k : k + 2]) for k in range(len(self.blocks))]

    @property
    def size(self) -> int:
        return self.spans[-1].stop

    def table(self, coefficients: Floats) -> Floats:
        """Map coefficients, along the last axis, to cells."""
        table = np.empty((*coefficients.shape[:-1], self.design.size))
        for block, span in zip(self.blocks, self.spans, strict=True):
            table[..., self.design.cells[block.term.label]] = coefficients[..., span] @ block.matrix.T
        return table + self.offset

    def pull_back(self, gradient: Floats) -> Floats:
        """Map a gradient in the cells, along the last axis, to one in the coefficients."""
        cells = self.design.cells
        return np.concatenate([gradient[..., cells[b.term.label]] @ b.matrix for b in self.blocks], axis=-1)

    def project(self, table: Floats, totals: Floats) -> Floats:
        """Find the coefficients nearest to ``table``, but for a constant in each curve or surface."""
        parts = []
        for block in self.blocks:
            term, cells = block.term, self.design.cells[block.term.label]
            target, root = (table - self.offset)[cells], np.ones(term.n_cells)
            if term.form != "linear":
                used = np.abs(block.matrix).sum(1) > 0
                root = np.sqrt(totals[cells] / totals[cells].sum() + 1e-3 / term.n_cells) * used
                target = target - grid_weights(term, totals[cells]) @ target[term.grid_cells()]
            scaled = block.matrix * root[:, None]
            gram = scaled.T @ scaled
            gram[np.diag_indices_from(gram)] = np.diag(gram) * (1 + 1e-9) + 1e-300
            parts.append(np.linalg.solve(gram, scaled.T @ (target * root)))
        return np.concatenate(parts)


def grid_weights(term: Term, totals: Floats) -> Floats:
    """Give each knot's share of the controls that are not missing."""
    counts = np.maximum(totals[term.grid_cells()], 0) + 1e-12
    return counts / counts.sum()


def spline_basis(design: Design, totals: Floats, n_events: int) -> Basis:
    """Build the blocks. Breakpoints multiply with the data, and smoothness is left to the penalty."""
    n_bends = int(np.clip(6 * n_events**0.2 * min(1, (8 / max(design.n_curves, 1)) ** 0.5), 20, 96))
    blocks = []
    for term in design.terms:
        own = totals[design.cells[term.label]]
        if term.form == "linear":
            fixed = np.where(np.isin(term.names, term.optional_names), LEVEL_PRECISION, 0.0)
            blocks.append(
                Block(term, np.eye(len(fixed)), fixed, np.zeros((len(fixed), 0)), dict(enumerate(term.names)))
            )
        elif term.form == "curve":
            blocks.append(_curve_block(term, grid_weights(term, own), n_bends))
        else:
            blocks.append(_surface_block(term, grid_weights(term, own).reshape(term.shape)))
    return Basis(design, tuple(blocks))


def second_differences(places: Floats) -> tuple[Floats, Floats]:
    """Give the matrix from values to second derivatives at inner knots, and the length of each."""
    slopes = np.diff(np.eye(len(places)), axis=0) / np.diff(places)[:, None]
    lengths = (places[2:] - places[:-2]) / 2
    return np.diff(slopes, axis=0) / lengths[:, None], lengths


def trend_of(term: Term, weights: Floats) -> Floats:
    """Give the straight line over a curve's knots, with mean zero and unit variance over the controls."""
    line = term.axes[0].places - weights @ term.axes[0].places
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


def _bend_columns(axis: Axis, weights: Floats, count: int) -> tuple[Floats, Floats, Floats]:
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


def _curve_block(term: Term, weights: Floats, n_bends: int) -> Block:
    (axis,) = term.axes
    if axis.levels is not None:
        columns, bends = (np.eye(len(weights)) - weights)[:, axis.others], np.zeros(0)
        shapes, names = np.zeros((columns.shape[1], 0)), dict(enumerate(term.names[: columns.shape[1]]))
    else:
        columns, lengths, bends = _bend_columns(axis, weights, n_bends)
        shapes, names = lengths[:, None][:, : len(bends)], {}
        if len(weights) > 1 and not term.trendless:
            columns = np.column_stack([columns, trend_of(term, weights)])
            # A curve's slope has a penalty of its own, so that it can vanish. A lone slope is a plain coefficient.
            shapes = np.pad(shapes, ((0, 1), (0, int(term.has_network))))
            shapes[-1, -1:] = 1
            names[len(bends)] = term.label
    matrix = np.zeros((term.n_cells, columns.shape[1] + term.has_missing))
    matrix[: len(columns), : columns.shape[1]] = columns
    if term.has_missing:
        matrix[CURVE_KNOTS, -1] = 1
        shapes = np.pad(shapes, ((0, 1), (0, 0)))
        names[matrix.shape[1] - 1] = term.missing_name
    fixed = np.where(np.arange(len(shapes)) < len(bends), 0.0, LEVEL_PRECISION)
    return Block(term, matrix, fixed, shapes, names, bends)


def _margin(axis: Axis, weights: Floats) -> tuple[Floats, Floats]:
    metric = (weights + 1 / len(weights)) / 2
    if axis.levels is not None:
        return diagonalise(np.eye(len(weights))[:, 1:] - weights[1:], np.zeros((len(weights) - 1,) * 2), metric)
    columns, lengths, _ = _bend_columns(axis, weights, _SURFACE_BENDS)
    line = axis.places - weights @ axis.places
    columns, roughness = diagonalise(np.column_stack([columns, line]), np.diag([*lengths, 0]), metric)
    roughness[0] = 0
    return columns, roughness


def _surface_block(term: Term, weights: Floats) -> Block:
    (rows, row_roughness), (columns, column_roughness) = (
        _margin(axis, weights.sum(1 - k)) for k, axis in enumerate(term.axes)
    )
    matrix = np.zeros((term.n_cells, rows.shape[1] * columns.shape[1]))
    matrix[term.grid_cells()] = np.kron(rows, columns)
    down, across = np.repeat(row_roughness, columns.shape[1]), np.tile(column_roughness, rows.shape[1])
    shapes = np.column_stack([down, across, down + across == 0])
    return Block(term, matrix, np.full(len(shapes), LEVEL_PRECISION), shapes[:, shapes.any(0)])
