"""The groupings by which a fit is clustered. Two members may be correlated if they share a group in any of them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.features.arrays import Floats, Ints, Nodes, Values
from remscale.model.variance import quadratic_form

Atoms = frozenset[str]  # groupings taken together: members share a group if they do in each
ORDERED_PAIR: Atoms = frozenset({"sender", "receiver"})
_MOST_LEVERAGE = 0.75  # a group that a term fits by itself has no residual left to enlarge
_FEWEST_GROUPS = 10  # by default, so few nodes are not taken for a sample of nodes


class Identities(NamedTuple):
    """Node numbers, -1 where unknown, and the ids of the events' clusters. The shapes broadcast."""

    sender: Values
    receiver: Values
    cluster: Values


@dataclass(frozen=True, eq=False)
class Groupings:
    """With no ``names``, each event is a group of its own."""

    names: tuple[str, ...]
    cases: Identities  # all, or a sample
    node_groups: Mapping[str, Nodes]  # by attribute
    reversible: bool  # otherwise a pair has one direction
    is_plain: bool = False

    @property
    def label(self) -> str:
        return ", ".join(self.names) or "event"

    @cached_property
    def intersections(self) -> dict[Atoms, int]:
        """Give the multiple of each intersection that counts any two correlated members once (inclusion-exclusion)."""
        multiples: Counter[Atoms] = Counter()
        for size in range(1, len(self.names) + 1):
            for names in combinations(self.names, size):
                atoms, sign = self._simplest(set(names)), (-1) ** (size + 1)
                multiples[atoms] += sign
                if "node" in atoms:  # two members of one pair meet in both of its nodes
                    multiples[self._simplest({*atoms, "pair"})] -= sign
        return {atoms: multiple for atoms, multiple in multiples.items() if multiple}

    def _simplest(self, names: set[str]) -> Atoms:
        if names & {"pair", *ORDERED_PAIR}:
            names = names - {"node"}
        if "pair" in names and (names & ORDERED_PAIR or not self.reversible):
            names = names - {"pair"} | ORDERED_PAIR
        return frozenset(name for name in names if "." not in name or name.partition(".")[0] not in names)

    def keys(self, atoms: Atoms, members: Identities) -> Ints:
        """Give each member's group a number. It is small where the numbers of the nodes are.

        By ``node`` a member is in two groups, which lie along a new first axis.
        """
        if "node" in atoms:
            return np.stack(
                np.broadcast_arrays(
                    *(self.keys(atoms - {"node"} | {end}, members) for end in sorted(ORDERED_PAIR, reverse=True))
                )
            )
        sender, receiver, _ = members
        parts = []
        for name in sorted(atoms):
            side, _, attribute = name.partition(".")
            if name == "pair":
                parts.append(_join_keys(np.minimum(sender, receiver), np.maximum(sender, receiver)))
            else:
                parts.append(
                    self.node_groups[attribute][getattr(members, side)] if attribute else getattr(members, side)
                )
        return reduce(_join_keys, parts).astype(np.int64, copy=False)

    def square(self, scores: Floats, expected: Floats, inverse: Floats) -> Floats:
        """Sum the squares of some groups' ``scores``, each enlarged for the pull that its group has on the fit.

        A row of ``expected`` has the variance of a group's number of events, and then its covariance with each score.
        With ``inverse``, the inverse information, that gives the group's leverage h. Its score is divided by 1 - h, as
        in the jackknife (MacKinnon and White's HC3). One grouping that a study names is left plain, as ``coxph`` does.
        """
        if not self.is_plain:
            # For a group of whole sets, both parts are zero but for rounding.
            leverage = quadratic_form(expected[:, 1:], inverse) / np.maximum(expected[:, 0], 1e-9)
            scores = scores / (1 - np.minimum(leverage, _MOST_LEVERAGE))[:, None]
        return scores.T @ scores

    def sizes(self, atoms: Atoms) -> Ints:
        """Count the cases in each group that has any."""
        return np.unique(self.keys(atoms, self.cases), return_counts=True)[1]

    @cached_property
    def freedom(self) -> float:
        """The degrees of freedom of the variance: one less than the fewest groups, counted as if all were equal."""
        sizes = [self.sizes(self._simplest({name})).astype(float) for name in self.names]
        return max(1.0, min((own.sum() ** 2 / (own @ own) for own in sizes), default=self.cases.cluster.size) - 1)


def _join_keys(one: Values, other: Values) -> Ints:
    """Number the pairs of numbers below n from 0 to n * n (Rosenberg and Strong). Huge ones wrap around, as hashes."""
    larger = np.maximum(one, other, dtype=np.int64)
    return larger * (larger + 1) + one - other


def choose_groupings(
    asked: tuple[str, ...],
    cases: Identities,
    node_groups: Mapping[str, Nodes],
    *,
    reversible: bool,
    directed: bool = True,
) -> Groupings:
    """Check the groupings that a study names. If it names none, take all that the data has enough groups for."""
    found = Groupings(asked, cases, node_groups, reversible, is_plain=len(asked) == 1)
    has_sender, has_receiver = bool((cases.sender >= 0).all()), bool((cases.receiver >= 0).all())
    known = {"sender": has_sender, "receiver": has_receiver, "cluster": True}
    known |= dict.fromkeys(("node", "pair"), has_sender and has_receiver)

    def count(*names: str) -> int:
        return found.sizes(frozenset(names)).size

    for name in asked:
        side, _, attribute = name.partition(".")
        if side in ORDERED_PAIR and not directed:
            raise InputError(f'[model] cluster has {name!r}, and undirected events have no {side}. Use "node".')
        if "." in name and "node" in asked:
            raise InputError(f'[model] cluster takes "node" or {name!r}, but not both. Remove one.')
        if not known[side]:
            raise InputError(f"[model] cluster has {name!r}, and some rows do not name those nodes. Remove it.")
        if attribute and attribute not in node_groups:
            raise InputError(
                f"[model] cluster has {name!r}, which these shards lack. Name it in their study, and run that."
            )
        if count(name) < 2:
            raise InputError(f"[model] cluster has {name!r}, by which all events are in one group. Remove it.")
    if asked:
        return found
    usual = ("sender", "receiver", "pair") if directed else ("node", "pair")
    names = [name for name in usual if known[name] and count(name) >= _FEWEST_GROUPS]
    if not (reversible and directed) and len(names) > 1 and "pair" in names:
        names.remove("pair")
    # Where a study has no clusters, each event's is its sender. Clusters within senders, as messages are, add nothing.
    within_senders = has_sender and count("cluster", "sender") == count("cluster")
    adds_nothing = within_senders and (bool({"sender", "node"} & set(names)) or count("cluster") == count("sender"))
    if 1 < count("cluster") < cases.cluster.size and not adds_nothing:
        names.append("cluster")
    return replace(found, names=tuple(names))


def few_groups_note(groupings: Groupings | None) -> list[str]:
    """Say if the clustered variance is rough: from under 30 groups, its standard error is over a quarter."""
    if groupings is None or groupings.freedom >= 30:
        return []
    return [f"Clustered errors rest on the equivalent of only {groupings.freedom + 1:.0f} groups, so they are rough."]
