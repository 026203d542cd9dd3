"""The middle of the sandwich for sampled sets, whose members are correlated whether they meet as cases or as controls.

With p the fitted probabilities in a set and x measured from its mean under them, a group's score in the set is

    L = x of the case                          if the case is in the group,
    L = -sum of p x / (1 - sum of p)           over the group's members otherwise.

That is the group against the rest of the set. The division matters where sets are small, since a node's own effect
then also moves the mean. A grouping adds the products of L over different sets: the squares of its groups' totals,
less the squares of each L. The middle is the sum of those, and of the squares of the sets' own scores.
"""

import operator
from functools import reduce

import numpy as np

from remscale.features.arrays import Floats
from remscale.model.data.encoding import EncodedSets
from remscale.model.estimators.basis import Basis
from remscale.model.estimators.middle_kernels import N_HUB_FLAGS, CellRows, add_scores, flag_hubs
from remscale.model.groupings import ORDERED_PAIR, Groupings, Identities
from remscale.model.likelihood.cpu import Likelihood
from remscale.model.likelihood.sets import probabilities
from remscale.pipeline.runtime.executor import Threads

# Totals and sketches take this many numbers, 64 MB. Groups that do not fit share rows under random signs, which leaves
# the estimate unbiased; the fewest rows still measure a variance to 2%.
_CELLS, _FEWEST_ROWS = 2**23, 4096
_EXACT_SQUARES = 16  # coefficients, up to which an outer product costs no more than a row of a sketch
FULL_WORK = 2**31  # members times coefficients: a few seconds. Beyond it, a share of the groups is visited
_HUB_CASES = 3  # in the survey's sample
_MOST_LANES = 4  # threads that each hold their own totals


def sampled_middle(
    likelihood: Likelihood, groupings: Groupings, basis: Basis, table: Floats, inverse: Floats, work: int = FULL_WORK
) -> Floats:
    """Estimate the variance of the score in the basis' coefficients, at ``table``. ``inverse`` is A^-1."""
    cache, design, size = likelihood.cache, likelihood.design, basis.size
    dtype = np.float64 if size <= _EXACT_SQUARES else np.float32  # a sketch has far more noise than rounding adds
    multiples, rows = groupings.intersections, cell_rows(basis, dtype)
    n_members = cache.shards.n_events * cache.shards.members
    share = min(1.0, work / (n_members * size))
    n_rows = max(
        size + 1, min(max(_FEWEST_ROWS, _CELLS // (size * (3 * len(multiples) + 1))), max(4 * n_members, 2**16))
    )
    ranked = likelihood.clusters.known is not None  # ranks are small, so each gets a row of its own
    cases = groupings.cases
    cases = cases._replace(cluster=likelihood.clusters.number(cases.cluster)) if ranked else cases
    hubs = np.zeros((len(multiples), N_HUB_FLAGS), bool)
    for flags, atoms in zip(hubs, multiples, strict=True):
        found, counts = np.unique(groupings.keys(atoms, cases), return_counts=True)
        flag_hubs(found[counts >= _HUB_CASES], flags)
    named = {name.partition(".")[0] for atoms in multiples for name in atoms}
    fields = ["event", "cluster", *(sorted(ORDERED_PAIR) if named & {"node", "pair"} else sorted(named & ORDERED_PAIR))]
    n_keys = np.array([1 + ("node" in atoms) for atoms in multiples], np.int64)
    lanes = min(cache.readers.workers, _MOST_LANES, len(cache.sizes))

    def lane(first: int) -> tuple[Floats, ...]:
        totals = np.zeros((len(multiples), n_rows, size), dtype)
        squares = np.zeros((len(multiples) + 1, size if size <= _EXACT_SQUARES else n_rows, size), dtype)
        expected = np.zeros((len(multiples), n_rows, 1 + size), dtype)
        for number in range(first, len(cache.sizes), lanes):
            sets = EncodedSets(**{name: cache.device.get(array) for name, array in cache.read(number).items()})
            ids = cache.shards.read(cache.shards.groups[number], fields)
            cluster = sets.cluster if ranked else ids["cluster"]
            members = Identities(ids.get("sender", cluster), ids.get("receiver", cluster), cluster)
            chance = probabilities(design, sets, table)[1]
            keys = np.empty((len(multiples), n_keys.max(initial=1), *chance.shape), np.int64)
            for own, atoms in zip(keys, multiples, strict=True):
                own[:] = groupings.keys(
                    atoms, Identities._make(np.broadcast_arrays(*members, chance)[:3]) if "node" in atoms else members
                )
            weight = np.ones(cluster.size) if likelihood.weights is None else likelihood.weights[sets.cluster] * 1.0
            add_scores(
                rows, sets.positions, design.n_curves, sets.linear, chance, weight,
                ids["event"], keys, n_keys, hubs, share, totals, squares, expected,
            )  # fmt: skip
        return totals.astype(float), squares.astype(float), expected.astype(float)

    totals, squares, expected = (
        reduce(operator.iadd, parts) for parts in zip(*Threads(lanes).stream(lane, range(lanes)), strict=True)
    )
    *within, middle = (own if size <= _EXACT_SQUARES else own.T @ own for own in squares)
    for multiple, total, own, counts in zip(multiples.values(), totals, within, expected, strict=True):
        middle = middle + multiple * (groupings.square(total, counts, inverse) - own)
    return middle


def cell_rows(basis: Basis, dtype: type) -> CellRows:
    """Arrange a basis for the kernels."""
    design = basis.design
    first, size, pieces = np.zeros(design.size, np.int64), np.zeros(design.size, np.int64), {}
    for part, span in zip(basis.parts, basis.spans, strict=True):
        for cell, row in enumerate(part.matrix, design.cells_of(part.effect).start):
            if (used := np.flatnonzero(row)).size:
                pieces[cell] = row[used[0] : used[-1] + 1]
                first[cell], size[cell] = span.start + used[0], pieces[cell].size
    values: Floats = np.zeros((design.size, size.max()), dtype)
    for cell, piece in pieces.items():
        values[cell, : piece.size] = piece
    return CellRows(values, first, size)
