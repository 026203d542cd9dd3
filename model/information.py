"""The information matrix in a basis, from weighted contrasts."""

import numpy as np

from remscale.features.arrays import Floats
from remscale.model import contrast_kernels
from remscale.model.basis import Basis
from remscale.model.design import CURVE_CELLS, Design
from remscale.model.likelihood import Contrasts
from remscale.pipeline.execution import in_threads

# Contrasts drawn for each cell of a curve. A breakpoint spans several cells, so it is good to some 3%.
_DRAWS = 400
_FEW_TERMS = 8  # past this, each term has many of the others' contrasts besides its own


def information_matrix(basis: Basis, contrasts: Contrasts, workers: int) -> Floats:
    """Assemble the matrix. Values are rounded to knots here, though never in the gradient."""
    design, weight = basis.design, contrasts.weight
    own = {block.term.label: (block.matrix, span) for block, span in zip(basis.blocks, basis.spans, strict=True)}
    tables = [own[term.label] for term in (*design.of("curve"), *design.of("surface"))]
    linear = np.array([i for t in design.of("linear") for i in range(basis.size)[own[t.label][1]]], np.intp)
    information = np.zeros((basis.size, basis.size))

    def fill(one: int) -> None:
        left, rows = tables[one]
        room = np.empty(len(left) * max(len(matrix) for matrix, _ in tables))
        for (right, columns), other in zip(tables[one:], contrasts.cells[one:], strict=True):
            cells = room[: len(left) * len(right)].reshape(len(left), -1)
            cells[:] = 0
            contrast_kernels.cross_cells(contrasts.cells[one], other, weight, cells)
            information[rows, columns] = left.T @ cells @ right
            information[columns, rows] = information[rows, columns].T

    list(in_threads(fill, range(len(tables)), workers if len(weight) * len(tables) > 50_000 else 0))
    if len(linear):
        # A linear term's block selects among its cells.
        kept = np.concatenate([own[term.label][0].any(1) for term in design.of("linear")])
        gaps = contrasts.gaps if kept.all() else contrasts.gaps[kept]
        information[np.ix_(linear, linear)] = (gaps * weight) @ gaps.T
        for cells, (matrix, span) in zip(contrasts.cells, tables, strict=True):
            crossed = np.zeros((len(matrix), len(linear)))
            contrast_kernels.cross_linear(cells, gaps, weight, crossed)
            information[span, linear] = matrix.T @ crossed
            information[linear, span] = information[span, linear].T
    return information


def cell_information(design: Design, contrasts: Contrasts) -> Floats:
    """Give the diagonal of the information in the table itself."""
    diagonal = np.zeros(design.size)
    for term, cells in zip((*design.of("curve"), *design.of("surface")), contrasts.cells, strict=True):
        contrast_kernels.add_diagonal(cells, contrasts.weight, diagonal[design.cells[term.label]])
    diagonal[design.first_linear :] = contrasts.gaps**2 @ contrasts.weight
    return diagonal


def rarity_of(design: Design, diagonal: Floats) -> Floats:
    """Give the contrasts to draw for each unit of information, so that every term gets about as many."""
    rarity = _DRAWS * min(1, _FEW_TERMS / len(design.terms)) / (np.maximum(diagonal, 0) + 1e-200)
    for term in design.terms:
        cells = design.cells[term.label]
        used = 2 if term.form == "linear" else max(2, int(np.count_nonzero(diagonal[cells] > 1e-6)))
        rarity[cells] *= CURVE_CELLS / used
    return np.minimum(rarity, 1e200)
