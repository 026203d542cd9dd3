"""Divide the nodes into cells of similar vectors, by spherical k-means in two levels.

Two levels of k cost a node 2k products, where one level would cost k * k. Centres are int8 and sums are exact, so that
machines agree on the cells.
"""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from remscale.features.arrays import Nodes
from remscale.features.vectors.mapped import quantise
from remscale.pipeline.runtime.executor import Threads

if TYPE_CHECKING:
    from remscale.features.vectors.mapped import Vectors

_ITERATIONS = 8
_NODES_AT_ONCE = 2**16


def divide_into_cells(vectors: "Vectors", workers: int, sample: Nodes, k: int) -> Nodes:
    """Give each node one of k * k cells, fitted to a shuffled ``sample``. Those with no vector get cell k * k."""
    raw = vectors.raw(sample)
    known = ~np.isnan(raw[:, 0])
    sample, codes = sample[known], quantise(raw[known])
    centres = np.zeros((1 + k, k, vectors.width), np.int8)
    branch = _fit_centres(vectors, sample, codes, centres[:1])
    for parent in range(k):
        _fit_centres(vectors, sample[branch == parent], codes[branch == parent], centres[1 + parent : 2 + parent])

    def place(first: int) -> Nodes:
        return vectors.nearest(np.arange(first, min(first + _NODES_AT_ONCE, vectors.n_nodes)), centres)

    cells = np.concatenate(list(Threads(workers).stream(place, range(0, vectors.n_nodes, _NODES_AT_ONCE))))
    return np.where(cells < 0, np.int32(k * k), cells)


def _fit_centres(vectors: "Vectors", nodes: Nodes, codes: NDArray[np.int8], centres: NDArray[np.int8]) -> Nodes:
    """Fill ``centres``, of shape (1, k, width), by Lloyd's iteration, and give each node's nearest."""
    k = centres.shape[1]
    centres[0, : len(codes)] = codes[:k]
    for _ in range(_ITERATIONS):
        members = np.arange(k)[:, None] == vectors.nearest(nodes, centres)
        centres[0] = quantise(members.astype(np.float32) @ codes.astype(np.float32))
    return vectors.nearest(nodes, centres)
