"""The rates of a fit's members, in a history that grows.

A small risk set is scored whole. A large one is stood for by a pool from the pilot's mixture, each candidate weighted
by its rate over its chance, so the cost does not grow with the number of pairs.
"""

from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from remscale.data_specs.errors import Unidentified
from remscale.data_specs.formula import statistics_of
from remscale.data_specs.manifests import Sampling
from remscale.data_specs.model import EXACT_KINDS, Model
from remscale.features.arrays import Floats, Nodes, Values
from remscale.features.candidates import Candidates
from remscale.features.history.growing import GrowingHistory
from remscale.features.opening import risk_set_of
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.sampling.design import UNIFORM, SamplingDesign
from remscale.features.sampling.mixture import Freeze, Mixture
from remscale.features.terms.columns import TermColumns
from remscale.model.fit import Fit
from remscale.model.pilot.rounds import Pilot
from remscale.model.pilot.sizes import FEWEST_CANDIDATES, find_horizon
from remscale.model.ranking.prediction import scorer_of

MOST_WHOLE = 4096  # members: so many cost no more than a pool
_POOL, _POOL_PER_EVENT = 1024, 32
_SHORTEST_BLOCK, _LONGEST_BLOCK = 16, 512  # events between two freezes, unless the pilot's blocks are longer


class Simulated(NamedTuple):
    """A fit, with the risk set of its own data and the way in which its pools are drawn. No fit: all rates are 1."""

    fit: Fit | None
    risk: RiskSet
    statistics: tuple[str, ...] = ()
    design: SamplingDesign = SamplingDesign(sampling=Sampling(proposal="uniform", controls=1, shares={UNIFORM: 1.0}))

    @classmethod
    def of(cls, fit: Fit, risk: RiskSet, settings: Model) -> "Simulated":
        found = cls(fit, risk, statistics_of(settings.terms))
        if risk.most_members > MOST_WHOLE:
            quick = copy(risk)
            quick.sample = replace(risk.sample, controls=None, candidates=FEWEST_CANDIDATES)
            form = Model(kind="linear" if settings.kind in EXACT_KINDS else settings.kind, terms=settings.terms)
            with suppress(Unidentified):
                return found._replace(design=Pilot(quick, form, *find_horizon(quick)).run())
        return found


class Rated(NamedTuple):
    """Members at one time. The sum of their rates estimates that of their risk set."""

    sender: Nodes
    receiver: Nodes
    type: Values
    log_rate: Floats


class Rates:
    """One thread uses it, with times that never go back."""

    def __init__(self, model: Simulated, history: GrowingHistory, rng: np.random.Generator) -> None:
        self._model, self._history, self._rng = model, history, rng
        self.risk = risk_set_of(copy(history), model.risk.sample)
        self.columns = TermColumns(model.statistics, self.risk.history)
        self._score = model.fit and scorer_of(model.fit, self.columns.terms).score
        self._is_whole = model.risk.most_members <= MOST_WHOLE
        self._mixture: Mixture | None = None
        self._thaws_at = 0

    def at(self, case: Candidates, n_events: int = 1) -> Rated:
        """Rate the risk set that this one case would have, finely enough to draw so many events from it."""
        members, types, log_weight = self._list(case) if self._is_whole else self._pool(case, n_events)
        if self._score and members.time.size:
            score = self._score(self.columns.at(members, types=types), members.time)
            if self._model.fit and self._model.fit.kind == "aalen":
                with np.errstate(divide="ignore"):
                    score = np.log(score.clip(0)) if (score > 0).any() else np.zeros(score.size)
            log_weight = log_weight + score
        return Rated(members.sender, members.receiver, types, log_weight)

    def _list(self, case: Candidates) -> tuple[Candidates, Values, Floats]:
        risk, time = self.risk, float(case.time[0])
        ends = risk.senders_at(time, int(case.sender[0]) if risk.fixed_sender else -1), risk.receivers_at(time)
        senders, receivers = (
            nodes[strata.number(nodes) == strata.number(own)]
            for nodes, strata, own in zip(ends, risk.strata, (case.sender, case.receiver), strict=True)
        )
        pairs = Candidates(
            senders.repeat(receivers.size),
            np.tile(receivers, senders.size),
            np.full(senders.size * receivers.size, time),
        )
        rows = np.flatnonzero(risk.contains(pairs))
        return (
            pairs.take(np.tile(rows, risk.types.size)),
            risk.types.repeat(rows.size),
            np.zeros(rows.size * risk.types.size),
        )

    def _pool(self, case: Candidates, n_events: int) -> tuple[Candidates, Values, Floats]:
        size, design, count = max(_POOL, _POOL_PER_EVENT * n_events), self._model.design, self._history.events.size
        if self.risk.sizes(case)[0] <= 0:
            return case.take(np.zeros(0, np.intp)), np.zeros(0, np.int8), np.zeros(0)
        if self._mixture is None or count >= self._thaws_at:
            longest = max(design.sampling.block_events, _LONGEST_BLOCK)
            self._thaws_at = count + int(np.clip(count // 4, _SHORTEST_BLOCK, longest)) if count else 1
            shares = design.sampling.shares if count else {UNIFORM: 1.0}
            self._mixture = Mixture(Freeze(self.risk, self.columns, design, float(case.time[0])), shares)
        pool, cases = np.full(size, self._rng.integers(2**63)), case.take(np.zeros(size, np.intp))
        drawn, types, at_risk = self._mixture.draw(0, pool, np.arange(size), cases)
        members = drawn.take(at_risk)
        log_chance = self._mixture.log_chance(self._mixture.chances(members)) if at_risk.any() else np.zeros(0)
        return members, types[at_risk], -log_chance - np.log(size)
