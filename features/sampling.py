"""Draw controls without replacement from the true risk set.

Each event has its own endless sequence of proposals, uniform over a set that holds its risk set. Its controls
are the first that are at risk and not yet members, so they do not depend on how events are batched.
"""

from typing import NamedTuple

import numpy as np

from remscale.features.arrays import Flags, Floats, Ints, Nodes, ranges
from remscale.features.compiled import kernel
from remscale.features.draws import CONTROLS, uniform
from remscale.features.risk_sets import Cases, RiskSets
from remscale.features.spans import Picker
from remscale.features.strata import STRATA

_ROUND_PROPOSALS = 2**20


class Members(NamedTuple):
    """Sampled sets as (events, members). Member 0 is the case, and so is any padding."""

    sender: Nodes
    receiver: Nodes
    n_members: Ints
    risk_set_size: Ints
    offset: Floats | None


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


class Sampler:
    """Draws for one thread."""

    def __init__(self, risk: RiskSets) -> None:
        self._risk, design = risk, risk.sample.counter_match
        self._receivers = Picker(risk.receivers)
        self._senders = None if risk.fixed_sender else Picker(risk.senders)
        self._stratum = risk.history.keep((risk, design), lambda: STRATA[design](risk)) if design else None
        self._insiders = Picker(self._stratum.spans) if self._stratum and self._stratum.spans else None

    def draw(self, cases: Cases) -> Members:
        width, size = self._risk.sample.controls + 1, self._risk.sizes(cases.sender, cases.time)
        sender, receiver = (np.repeat(ends, width).reshape(-1, width) for ends in (cases.sender, cases.receiver))
        members, total = Members(sender, receiver, np.ones_like(size), size, None), np.minimum(size, width)
        if not self._stratum:
            self._fill(cases, members, total, inside=None)
            return members

        # Half of the members come from each stratum, whichever holds the case; one that is
        # too small leaves its places to the other (Langholz and Borgan 1995).
        n_inside = self._stratum.sizes(cases.sender, cases.time)
        m_inside = np.minimum(n_inside, np.maximum(width // 2, width - (size - n_inside)))
        case_inside = self._stratum.holds(cases.sender, cases.receiver, cases.time)
        last_inside = m_inside - case_inside
        self._fill(cases, members, last_inside + 1, inside=True)
        self._fill(cases, members, total, inside=False)
        place = np.arange(width)
        is_case = (place == 0) | (place >= total[:, None])
        inside = np.where(is_case, case_inside[:, None], place <= last_inside[:, None])
        weights = n_inside / np.maximum(m_inside, 1), (size - n_inside) / np.maximum(total - m_inside, 1)
        return members._replace(offset=np.log(np.where(inside, weights[0][:, None], weights[1][:, None])))

    def _fill(self, cases: Cases, members: Members, wanted: Ints, inside: bool | None) -> None:
        """Draw, from one stratum or from all, until event i has ``wanted[i]`` members."""
        risk, seed = self._risk, self._risk.sample.seed
        used = np.full(wanted.size, 2**50 if inside else 0)
        short, boost = np.flatnonzero(members.n_members < wanted), 1
        while short.size:
            tries = (wanted[short] - members.n_members[short]) * boost
            if tries.max() == 1:
                row, counter = short, used[short]
            else:
                row, counter = ranges(used[short], tries)
                row = short[row]
            used[short] += tries
            event, time, sender = cases.event[row], cases.time[row], cases.sender[row]
            drawn = uniform(seed, CONTROLS, event, 2 * counter)
            if inside and self._stratum and self._insiders:
                sender, receiver = self._stratum.propose(self._insiders, drawn, sender, time)
            else:
                receiver = self._receivers.pick(drawn, time)
                if self._senders:
                    sender = self._senders.pick(uniform(seed, CONTROLS, event, 2 * counter + 1), time)
            allowed = risk.allows(sender, receiver, time)
            if self._stratum:
                allowed &= self._stratum.holds(sender, receiver, time) == inside
            _admit(row, sender, receiver, allowed, wanted, members.n_members, members.sender, members.receiver)
            short = short[members.n_members[short] < wanted[short]]
            missing = int((wanted[short] - members.n_members[short]).sum())
            boost = max(1, min(4 * boost, _ROUND_PROPOSALS // max(missing, 1)))
