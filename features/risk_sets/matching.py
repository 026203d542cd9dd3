"""``[sample] match``: the strata to which risk sets are restricted."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.data_specs.formula import matched_on
from remscale.features.arrays import Flags, Nodes
from remscale.features.calendar import years_of
from remscale.features.history.history import History
from remscale.features.terms.attributes import NodeAttribute, joint_codes, number_values


class Strata(NamedTuple):
    """The stratum of each node as one end of a pair, or -1 if it has none. Without ``codes`` there is one for all."""

    codes: Nodes | None = None
    n_strata: int = 1

    @classmethod
    def of(cls, history: History, match: Sequence[str], side: str) -> "Strata":
        """Divide the nodes by those entries of ``match`` that are about this ``side``, and by their sequences."""
        names = [name for own, name in map(matched_on, match) if own == side]
        sequences = [] if history.sequences is None else [history.sequences]
        if not (names or sequences):
            return cls()
        try:
            codes = history.keep(
                ("strata", *names), lambda: joint_codes([*sequences, *(_codes(history, name) for name in names)])
            )
        except InputError as error:
            raise InputError(f"[sample] match: {error}") from None
        return cls(codes, int(codes.max()) + 1)

    def key(self, node: Nodes) -> Nodes | None:
        """Give these nodes' strata, as ``Spans`` takes them."""
        return None if self.codes is None else self.codes[node]

    def number(self, node: Nodes) -> Nodes:
        """Give the same as numbers, which are 0 if there is one stratum."""
        return np.zeros_like(node) if self.codes is None else self.codes[node]

    def agree(self, one: Nodes, other: Nodes) -> Flags | bool:
        return True if self.codes is None else self.codes[one] == self.codes[other]

    def placed(self, nodes: Flags) -> Flags:
        """Keep those of the marked nodes that have a stratum."""
        return nodes if self.codes is None else nodes & (self.codes >= 0)


def _codes(history: History, name: str) -> Nodes:
    if name == "year" and name not in history.nodes.attributes:
        codes = number_values(years_of(history.facts.clock, history.entry))
    elif name == "class" and name not in history.nodes.attributes:
        codes = history.nodes.sets("classes").firsts()
    else:
        attribute = NodeAttribute.of(history, name, as_codes=True)
        if attribute.node.size:
            raise InputError(f"{name!r} changes in time, and a stratum cannot.")
        codes = number_values(attribute.initial)
    if codes.max() < 0:
        raise InputError(f"no node has a {name}. Remove it.")
    return codes
