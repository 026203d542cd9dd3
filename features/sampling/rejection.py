"""Fill sampled sets without replacement, by rejection.

Each event has its own endless sequence of draws, keyed by its identity. Its controls are the first that are accepted
and not yet members, so they do not depend on how events are batched.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from remscale.features.arrays import Flags, Floats, Ints, Nodes, Values, ranges
from remscale.features.candidates import Candidates
from remscale.features.draws import CONTROLS, uniform
from remscale.features.hyperedges import Hyperedges
from remscale.features.risk_sets.cases import Cases
from remscale.pipeline.runtime.compiled import kernel

BATCH_MEMBERS = 2**17  # 1 MB an array, so that those of one batch stay in the processor's cache
_ROUND_DRAWS = 2**20  # at most, in one round: some 50 MB of arrays

# From ``uniforms`` and each draw's case: the pairs, and which of them are accepted.
Draw = Callable[[Callable[[int], Floats], Candidates], tuple[Candidates, Flags]]


class Members(NamedTuple):
    """Sampled sets as (events, members). Member 0 is the case, and so is any padding."""

    sender: Nodes
    receiver: Nodes  # while they are drawn without replacement, plus the type times the number of nodes
    n_members: Ints
    risk_set_size: Ints
    offset: Values | None  # minus the log of each member's chance to be drawn, up to a constant; None: zero

    @classmethod
    def of_cases(cls, cases: Cases, width: int, risk_set_size: Ints, n_nodes: int) -> "Members":
        """Start sets with room for ``width`` members, each holding its case alone."""
        typed: Nodes = cases.receiver + cases.type.astype(np.int32) * n_nodes
        sender, receiver = (np.repeat(ends, width).reshape(-1, width) for ends in (cases.sender, typed))
        return cls(sender, receiver, np.ones_like(risk_set_size), risk_set_size, None)


class SetBatch(NamedTuple):
    """Consecutive sampled sets, with each column's values as (events, members)."""

    members: Members
    columns: dict[str, Values]
    sets: Hyperedges | None = None  # the members, event by event, if they are hyperevents


@kernel
def _admit(
    row: Ints, sender: Nodes, receiver: Nodes, allowed: Flags,
    wanted: Ints, n_members: Ints, senders: Nodes, receivers: Nodes,
) -> None:  # fmt: skip
    for i in range(row.size):
        event = row[i]
        if allowed[i] and n_members[event] < wanted[event]:
            copies = 0
            for j in range(n_members[event]):
                copies += (senders[event, j] == sender[i]) & (receivers[event, j] == receiver[i])
            if not copies:
                senders[event, n_members[event]] = sender[i]
                receivers[event, n_members[event]] = receiver[i]
                n_members[event] += 1


def add_controls(members: Members, cases: Cases, wanted: Ints, draw: Draw, seed: int, first_draw: int = 0) -> None:
    """Draw until event i has ``wanted[i]`` members, from its draw numbered ``first_draw`` on."""
    used = np.full(wanted.size, first_draw)
    short, draws_per_place = np.flatnonzero(members.n_members < wanted), 1
    while short.size:
        n_draws = (wanted[short] - members.n_members[short]) * draws_per_place
        if n_draws.max() == 1:
            row, counter = short, used[short]
        else:
            row, counter = ranges(used[short], n_draws)
            row = short[row]
        used[short] += n_draws
        drawn, accepted = draw(partial(_uniforms, seed, cases.event[row], counter), cases.candidates.take(row))
        _admit(row, drawn.sender, drawn.receiver, accepted, wanted, members.n_members, members.sender, members.receiver)
        short = short[members.n_members[short] < wanted[short]]
        # Events that are still short have few acceptable pairs, so each round draws more for them.
        open_places = int((wanted[short] - members.n_members[short]).sum())
        draws_per_place = max(1, min(4 * draws_per_place, _ROUND_DRAWS // max(open_places, 1)))


def _uniforms(seed: int, event: Ints, counter: Ints, which: int) -> Floats:
    """Give the first or the second random number of each draw."""
    return uniform(seed, CONTROLS, event, 2 * counter + which)
