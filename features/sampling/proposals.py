"""How controls are drawn, and with what offsets."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np

from remscale.features.arrays import Flags, Floats, Nodes
from remscale.features.candidates import Candidates
from remscale.features.risk_sets.cases import Cases
from remscale.features.risk_sets.kinds import RiskSet, UniformPairs
from remscale.features.risk_sets.spans import Picker
from remscale.features.sampling.rejection import Members, add_controls
from remscale.features.sampling.strata import STRATA, Stratum

_FIRST_INSIDE_DRAW = 2**50  # so that an event's draws for its two strata are never the same


class Proposal(Protocol):
    """Draws the controls of one thread."""

    def draw(self, cases: Cases) -> Members:
        """Give each case ``controls`` distinct other members of its risk set, or all if there are no more."""


def proposal_for(risk: RiskSet) -> Proposal:
    """Make the proposal that ``risk.sample`` asks for."""
    name = risk.sample.counter_match
    if name is None:
        return UniformProposal(risk)
    return CounterMatching(risk, risk.history.keep((risk, name), lambda: STRATA[name](risk)))


class UniformProposal:
    """Every member is as likely as any other, so there are no offsets."""

    def __init__(self, risk: RiskSet) -> None:
        self._risk, self._pairs = risk, UniformPairs(risk)

    def draw(self, cases: Cases) -> Members:
        sample = self._risk.sample
        members = Members.of_cases(cases, sample.controls + 1, self._risk.sizes(cases.sender, cases.time))
        add_controls(members, cases, np.minimum(members.risk_set_size, sample.controls + 1), self._draw, sample.seed)
        return members

    def _draw(self, uniforms: Callable[[int], Floats], sender: Nodes, time: Floats) -> tuple[Candidates, Flags]:
        drawn = self._pairs.draw(uniforms, sender, time)
        return drawn, self._risk.contains(drawn)


class CounterMatching:
    """Half of the members come from a stratum and half from the rest (Langholz and Borgan 1995).

    The case counts towards its own part, and a part that is too small leaves its places to the other. A member has
    the offset log(n / m), where m of the n in its part are in the sampled set.
    """

    def __init__(self, risk: RiskSet, stratum: Stratum) -> None:
        self._risk, self._stratum, self._pairs = risk, stratum, UniformPairs(risk)
        self._insiders = Picker(stratum.spans) if stratum.spans else None

    def draw(self, cases: Cases) -> Members:
        width, seed = self._risk.sample.controls + 1, self._risk.sample.seed
        size = self._risk.sizes(cases.sender, cases.time)
        members, n_members = Members.of_cases(cases, width, size), np.minimum(size, width)
        n_inside = self._stratum.sizes(cases.sender, cases.time)
        m_inside = np.minimum(n_inside, np.maximum(width // 2, width - (size - n_inside)))
        case_inside = self._stratum.holds(*cases.candidates)
        controls_inside = m_inside - case_inside
        add_controls(members, cases, 1 + controls_inside, partial(self._draw, True), seed, _FIRST_INSIDE_DRAW)
        add_controls(members, cases, n_members, partial(self._draw, False), seed)
        place = np.arange(width)
        is_case = (place == 0) | (place >= n_members[:, None])
        inside = np.where(is_case, case_inside[:, None], place <= controls_inside[:, None])
        weight_inside = n_inside / np.maximum(m_inside, 1)
        weight_outside = (size - n_inside) / np.maximum(n_members - m_inside, 1)
        return members._replace(offset=np.log(np.where(inside, weight_inside[:, None], weight_outside[:, None])))

    def _draw(
        self, inside: bool, uniforms: Callable[[int], Floats], sender: Nodes, time: Floats
    ) -> tuple[Candidates, Flags]:
        if inside and self._insiders:
            drawn = Candidates(*self._stratum.propose(self._insiders, uniforms(0), sender, time), time)
        else:
            drawn = self._pairs.draw(uniforms, sender, time)
        return drawn, self._risk.contains(drawn) & (self._stratum.holds(*drawn) == inside)
