"""Where DREAM's networks are run, and which cells of the table their outputs fill."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from remscale.features.arrays import Floats
from remscale.model.design import Design, Term
from remscale.model.dream.networks import Networks


class NetworkTable:
    """Fills the table from networks. Cells that no network fills keep their values in ``rest``."""

    def __init__(self, design: Design, layers: tuple[int, ...], seed: int, rest: Floats, device: str = "cpu") -> None:
        self.terms = [term for term in design.terms if term.has_network]
        self.networks = Networks(len(self.terms), layers, seed, device)
        self.n_points = max(len(term.network_points()) for term in self.terms)
        self.n_cells = max(len(term.grid_cells()) for term in self.terms)
        inputs = np.zeros((len(self.terms), self.n_points, 2))
        cells = np.full((len(self.terms), self.n_cells), design.size)  # padding goes to a spare cell
        for number, term in enumerate(self.terms):
            mesh = np.meshgrid(*(2 * axis.places - 1 for axis in term.axes), indexing="ij")
            points = np.column_stack([part.ravel() for part in mesh])[term.network_points()]
            inputs[number, : len(points), : len(mesh)] = points
            cells[number, : mesh[0].size] = design.cells[term.label].start + term.grid_cells()
        self.inputs = torch.tensor(inputs, dtype=torch.float32, device=device)
        self.cells = torch.tensor(cells.ravel(), device=device)
        self.rest = torch.tensor(np.r_[rest, 0], device=device)

    def table(self, values: Tensor) -> Tensor:
        """Place the effects on their grids, of shape (networks, cells), in the table."""
        return self.rest.index_put((self.cells,), values.ravel().double())[:-1]

    def pull_back(self, gradient: Tensor) -> Tensor:
        """The transpose of ``table``."""
        return torch.nn.functional.pad(gradient, (0, 1))[self.cells].view(-1, self.n_cells).float()

    def thinned(self, count: int) -> tuple[Tensor, Tensor]:
        """Give the inputs at up to ``count`` knots of a curve, and matrices that interpolate the rest."""
        kept, spreads = zip(*(_thin(term, count) for term in self.terms), strict=True)
        inputs = self.inputs.cpu().numpy()
        return self.stack([own[rows] for own, rows in zip(inputs, kept, strict=True)]), self.stack(list(spreads))

    def stack(self, matrices: list[Floats]) -> Tensor:
        """Pad one matrix for each network to the same shape."""
        padded = np.zeros((len(matrices), *np.max([matrix.shape for matrix in matrices], axis=0)), np.float32)
        for out, matrix in zip(padded, matrices, strict=True):
            out[: len(matrix), : matrix.shape[1]] = matrix
        return torch.from_numpy(padded).to(self.inputs.device)


def _thin(term: Term, count: int) -> tuple[NDArray[np.intp], Floats]:
    points = np.arange(len(term.network_points()))
    if term.form == "surface" or len(points) <= count:
        return points, np.eye(len(points))
    places = term.axes[0].places
    kept = np.unique(np.rint(np.interp(np.linspace(0, 1, count), places, points)).astype(np.intp))
    return kept, np.column_stack([np.interp(places, places[kept], unit) for unit in np.eye(len(kept))])
