"""How controls are drawn, and with what offsets."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Protocol

import numpy as np

from remscale.features.arrays import Flags, Floats, ranges
from remscale.features.candidates import Candidates
from remscale.features.risk_sets.cases import Cases
from remscale.features.risk_sets.kinds import HyperRiskSet, RiskSet, UniformPairs
from remscale.features.risk_sets.spans import Picker
from remscale.features.sampling.design import SamplingDesign
from remscale.features.sampling.rejection import BATCH_MEMBERS, Members, SetBatch, add_controls
from remscale.features.sampling.strata import STRATA, Stratum
from remscale.features.terms.columns import TermColumns

if TYPE_CHECKING:
    from remscale.features.sampling.from_model import PoolProposal

_FIRST_INSIDE_DRAW = 2**50  # so that an event's draws for its two strata are never the same


class Proposal(Protocol):
    """Draws the controls of one thread, and evaluates the statistics of all members."""

    def draw(self, cases: Cases) -> Iterator[SetBatch]:
        """Give the sampled sets of the cases, in their order."""


def proposal_for(risk: RiskSet, statistics: Sequence[str], design: SamplingDesign) -> Proposal:
    """Make the proposal that ``design`` asks for."""
    columns, controls, name = TermColumns(statistics, risk.history), design.sampling.controls, risk.sample.counter_match
    if design.sampling.proposal == "model":
        return pool_proposal(risk, columns, design)
    if isinstance(risk, HyperRiskSet):
        from remscale.features.sampling.set_proposals import UniformSets

        return UniformSets(risk, columns, controls)
    if design.sampling.proposal == "counter-matched" and name:
        return CounterMatching(risk, columns, controls, risk.history.keep((risk, name), lambda: STRATA[name](risk)))
    return (WholeRiskSet if design.sampling.proposal == "whole" else UniformProposal)(risk, columns, controls)


def pool_proposal(risk: RiskSet, columns: TermColumns, design: SamplingDesign) -> "PoolProposal":
    """Make the proposal ``"model"``."""
    from remscale.features.sampling.from_model import ModelProposal

    if isinstance(risk, HyperRiskSet):
        from remscale.features.sampling.set_proposals import SetsFromModel

        return SetsFromModel(risk, columns, design)
    return ModelProposal(risk, columns, design)


class _WithoutReplacement(ABC):
    """Gives each case ``controls`` distinct other members of its risk set, or all if there are no more."""

    def __init__(self, risk: RiskSet, columns: TermColumns, controls: int) -> None:
        self._risk, self._columns, self._width, self._pairs = risk, columns, 1 + controls, UniformPairs(risk)
        self._n_nodes = risk.history.n_nodes

    @abstractmethod
    def choose(self, cases: Cases) -> Members: ...

    def draw(self, cases: Cases) -> Iterator[SetBatch]:
        step = max(1, BATCH_MEMBERS // self._width)
        for first in range(0, cases.time.size, step):
            piece = cases.take(slice(first, first + step))
            members = self.choose(piece)
            types = None
            if self._risk.history.facts.types:
                types, members.receiver[:] = np.divmod(members.receiver, self._n_nodes)
            flat = Candidates(members.sender.ravel(), members.receiver.ravel(), np.repeat(piece.time, self._width))
            columns = self._columns.at(flat, types=None if types is None else types.ravel())
            yield SetBatch(members, {name: x.reshape(-1, self._width) for name, x in columns.items()})

    def _draw_any(self, uniforms: Callable[[int], Floats], cases: Candidates) -> tuple[Candidates, Flags]:
        """Draw a member's pair and type uniformly, and tell whether it is at risk."""
        types = self._risk.types
        if not self._risk.history.facts.types:
            drawn = self._pairs.draw(uniforms, cases)
            return drawn, self._risk.contains(drawn)
        place, rest = np.divmod(uniforms(0) * types.size, 1)
        drawn = self._pairs.draw(lambda which: uniforms(1) if which else rest, cases)
        typed = drawn.receiver + types[place.astype(np.intp)] * np.int32(self._n_nodes)
        return drawn._replace(receiver=typed), self._risk.contains(drawn)


class WholeRiskSet(_WithoutReplacement):
    """Every member, for risk sets that ``controls`` can hold."""

    def choose(self, cases: Cases) -> Members:
        risk, size = self._risk, self._risk.sizes(cases.candidates)
        n_receivers = risk.receivers.count(cases.time, risk.strata[1].key(cases.receiver)) * risk.types.size
        n_senders = np.ones_like(size)
        if not risk.fixed_sender:
            n_senders = risk.senders.count(cases.time, risk.strata[0].key(cases.sender))
        case, number = ranges(np.zeros_like(size), n_senders * n_receivers)
        row, column = np.divmod(number, n_receivers[case])
        middles = (column + 0.5) / n_receivers[case], (row + 0.5) / n_senders[case]
        pairs, kept = self._draw_any(middles.__getitem__, cases.candidates.take(case))
        members, places = (
            Members.of_cases(cases, self._width, size, self._n_nodes),
            ranges(np.ones_like(size), size - 1),
        )
        kept &= (pairs.sender != members.sender[case, 0]) | (pairs.receiver != members.receiver[case, 0])
        members.sender[places], members.receiver[places] = pairs.sender[kept], pairs.receiver[kept]
        return members._replace(n_members=size)


class UniformProposal(_WithoutReplacement):
    """Every member is as likely as any other, so there are no offsets."""

    def choose(self, cases: Cases) -> Members:
        members = Members.of_cases(cases, self._width, self._risk.sizes(cases.candidates), self._n_nodes)
        wanted = np.minimum(members.risk_set_size, self._width)
        add_controls(members, cases, wanted, self._draw_any, self._risk.sample.seed)
        return members


class CounterMatching(_WithoutReplacement):
    """Half of the members come from a stratum and half from the rest (Langholz and Borgan 1995).

    The case counts towards its own part, and a part that is too small leaves its places to the other. A member has
    the offset log(n / m), where m of the n in its part are in the sampled set.
    """

    def __init__(self, risk: RiskSet, columns: TermColumns, controls: int, stratum: Stratum) -> None:
        super().__init__(risk, columns, controls)
        self._stratum = stratum
        self._insiders = Picker(stratum.spans) if stratum.spans else None

    def choose(self, cases: Cases) -> Members:
        width, seed = self._width, self._risk.sample.seed
        size = self._risk.sizes(cases.candidates)
        members, n_members = Members.of_cases(cases, width, size, self._n_nodes), np.minimum(size, width)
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

    def _draw(self, inside: bool, uniforms: Callable[[int], Floats], cases: Candidates) -> tuple[Candidates, Flags]:
        if inside and self._insiders:
            drawn = Candidates(
                *self._stratum.propose(self._insiders, uniforms(0), cases.sender, cases.time), cases.time
            )
        else:
            drawn = self._pairs.draw(uniforms, cases)
        return drawn, self._risk.contains(drawn) & (self._stratum.holds(*drawn) == inside)
