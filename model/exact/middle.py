"""The middle of the sandwich for Cox's model: Lin and Wei's, in several ways at once.

A group's score is that of its cases, less what the model expects of its members. Among many nodes, only the pairs that
have a modelled event in either direction are followed singly. The rest each have a score of next to nothing.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from remscale.features.arrays import Floats, Ints, distinct, pair_code, split_code
from remscale.model.exact.moments import Expected
from remscale.model.exact.problem import ExactProblem
from remscale.model.groupings import ORDERED_PAIR, Groupings, Identities

_ALL_PAIRS = 2**16  # up to so many, every pair is followed


def exact_middle(
    problem: ExactProblem,
    groupings: Groupings,
    residuals: Floats,
    expected: Callable[[Ints], Expected],
    inverse: Floats,
    spared: Floats | float = 0.0,
) -> Floats:
    """Sum the squares of the groups' scores. ``residuals`` and ``spared`` are those of a ``Point``."""
    cases, n_nodes = groupings.cases._replace(receiver=problem.cases.receiver), problem.risk.history.n_nodes
    nodes, codes = np.arange(n_nodes), pair_code(cases.sender, cases.receiver)
    has_all = n_nodes**2 <= _ALL_PAIRS
    if has_all:
        pairs = pair_code(nodes[:, None], nodes).ravel()
    else:
        pairs = distinct(np.r_[codes, pair_code(cases.receiver, cases.sender)] if groupings.reversible else codes)
    expected_once = cache(lambda: expected(pairs))
    middle = np.zeros((residuals.shape[1],) * 2) if groupings.names else residuals.T @ residuals
    for atoms, multiple in groupings.intersections.items():
        sides = {name.partition(".")[0] for name in atoms}
        if "cluster" in sides or (sides == {"sender"} and problem.risk.fixed_sender):
            # Such a group holds whole risk sets, over which the model expects nothing.
            keys, owed, scores = groupings.keys(atoms, cases), np.zeros((0, 1 + residuals.shape[1])), residuals
        else:
            scores = residuals + spared
            if sides in ({"sender"}, {"receiver"}):
                members = Identities(nodes, nodes, nodes)
                owed = expected_once().of_senders if "sender" in sides else expected_once().of_receivers
            elif sides == {"node"}:
                members, owed = Identities(nodes, nodes, nodes), np.vstack(expected_once()[:2])
            else:
                # Without all pairs, the finest group stands in for coarser ones. It subtracts less, which is safe.
                atoms = atoms if has_all or atoms == {"pair"} else ORDERED_PAIR
                members, owed = Identities(*split_code(pairs), pairs), expected_once().of_pairs
            keys = np.r_[groupings.keys(atoms, cases).ravel(), groupings.keys(atoms, members).ravel()]
        if "node" in atoms:
            scores = np.vstack([scores, scores])
        groups, group = np.unique(keys.ravel(), return_inverse=True)
        observed, owed = (
            np.column_stack([np.bincount(own, column, groups.size) for column in rows.T]).astype(float)
            for own, rows in ((group[: len(scores)], scores), (group[len(scores) :], owed))
        )
        if not problem.exposure:  # the number of events is then given
            owed[:, 0] *= 1 - owed[:, 0] / len(residuals)
        middle += multiple * groupings.square(observed - owed[:, 1:], owed, inverse)
    return middle
