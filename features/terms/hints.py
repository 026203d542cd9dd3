"""What a term tells the sampler about where its unusual values lie.

Hints only make controls more informative. A missing or a wrong one costs time, and never changes what is estimated.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from remscale.features.arrays import Ints, Nodes

Side = Literal["sender", "receiver"]


@dataclass(frozen=True, slots=True)
class Lately:
    """The candidate's ``scope`` was the ``side`` of a recent event."""

    scope: Side
    side: Side


@dataclass(frozen=True, slots=True)
class Repeats:
    """The pair, or its ``reverse``, has fired before."""

    reverse: bool


@dataclass(frozen=True, slots=True)
class Previous:
    """What ``hint`` says holds of the very last event."""

    hint: Lately | Repeats


@dataclass(frozen=True, slots=True)
class TwoSteps:
    """The two nodes have a common neighbour, in these directions of the pair index."""

    from_sender: int
    from_receiver: int


@dataclass(frozen=True, slots=True)
class Listed:
    """The pair is one of ``codes``."""

    codes: Ints = field(compare=False)


@dataclass(frozen=True, slots=True)
class Alike:
    """The two nodes are in one cell. ``cells()`` numbers each node's from 0."""

    name: str
    cells: Callable[[], Nodes] = field(compare=False)


@dataclass(frozen=True, slots=True)
class Near:
    """The value is much the same for all pairs between two cells.

    ``cells(sample, k)`` puts every node in one of at most k * k + 1 cells, which are fitted to the nodes in ``sample``.
    """

    name: str
    cells: Callable[[Nodes, int], Nodes] = field(compare=False)


Hint = Lately | Repeats | Previous | TwoSteps | Listed | Alike | Near
