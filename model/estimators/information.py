"""The information matrix in a basis, from weighted pairs."""

import numpy as np

from remscale.features.arrays import Floats
from remscale.model.design.cells import CURVE_CELLS
from remscale.model.design.effects import Linear
from remscale.model.design.table import Design
from remscale.model.estimators.basis import Basis
from remscale.model.likelihood import pair_kernels
from remscale.model.likelihood.sets import MemberPairs
from remscale.pipeline.runtime.executor import Threads

# Pairs drawn for each cell of a curve. A breakpoint spans several cells, so it is good to some 3%.
_DRAWS = 400
_FEW_TERMS = 8  # past this, each term has many of the others' pairs besides its own


def information_matrix(basis: Basis, pairs: MemberPairs, workers: int) -> Floats:
    """Assemble the matrix. Values are rounded to knots here, though never in the gradient."""
    design, weight = basis.design, pairs.weight
    own = {part.effect.label: (part.matrix, span) for part, span in zip(basis.parts, basis.spans, strict=True)}
    tables = [own[effect.label] for effect in design.tabulated]
    linear = np.array([i for t in design.linear for i in range(basis.size)[own[t.label][1]]], np.intp)
    information = np.zeros((basis.size, basis.size))

    def fill(one: int) -> None:
        left, rows = tables[one]
        room = np.empty(len(left) * max(len(matrix) for matrix, _ in tables))
        for (right, columns), other in zip(tables[one:], pairs.cells[one:], strict=True):
            cells = room[: len(left) * len(right)].reshape(len(left), -1)
            cells[:] = 0
            pair_kernels.cross_cells(pairs.cells[one], other, weight, cells)
            information[rows, columns] = left.T @ cells @ right
            information[columns, rows] = information[rows, columns].T

    list(Threads(workers if len(weight) * len(tables) > 50_000 else 0).stream(fill, range(len(tables))))
    if len(linear):
        # A linear effect's basis selects among its cells.
        kept = np.concatenate([own[effect.label][0].any(1) for effect in design.linear])
        gaps = pairs.gaps if kept.all() else pairs.gaps[kept]
        information[np.ix_(linear, linear)] = (gaps * weight) @ gaps.T
        for cells, (matrix, span) in zip(pairs.cells, tables, strict=True):
            crossed = np.zeros((len(matrix), len(linear)))
            pair_kernels.cross_linear(cells, gaps, weight, crossed)
            information[span, linear] = matrix.T @ crossed
            information[linear, span] = information[span, linear].T
    return information


def cell_information(design: Design, pairs: MemberPairs) -> Floats:
    """Give the diagonal of the information in the table itself."""
    diagonal = np.zeros(design.size)
    for effect, cells in zip(design.tabulated, pairs.cells, strict=True):
        pair_kernels.add_diagonal(cells, pairs.weight, diagonal[design.cells_of(effect)])
    diagonal[design.first_linear :] = pairs.gaps**2 @ pairs.weight
    return diagonal


def sampling_rates(design: Design, diagonal: Floats) -> Floats:
    """Give the pairs to draw for each unit of information, so that every term gets about as many."""
    sampling_rate = _DRAWS * min(1, _FEW_TERMS / len(design.effects)) / (np.maximum(diagonal, 0) + 1e-200)
    for effect in design.effects:
        cells = design.cells_of(effect)
        used = 2 if isinstance(effect, Linear) else max(2, int(np.count_nonzero(diagonal[cells] > 1e-6)))
        sampling_rate[cells] *= CURVE_CELLS / used
    return np.minimum(sampling_rate, 1e200)
