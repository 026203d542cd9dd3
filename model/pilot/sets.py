"""The pilot of hyperevents, whose senders and receivers each have a mixture."""

from dataclasses import replace

from remscale.features.arrays import Floats
from remscale.features.risk_sets.kinds import HyperRiskSet
from remscale.features.sampling.design import OF_SIDE, SamplingDesign
from remscale.features.sampling.set_mixture import components_of
from remscale.model.pilot.rounds import Pilot
from remscale.model.pilot.shares import best_shares
from remscale.model.pilot.sizes import first_sampling

_NODE_COST = 8  # of each of a candidate's nodes, in candidates that are pairs


class SetPilot(Pilot):
    def _first_design(self, horizon: float, n_events: int) -> SamplingDesign:
        history, sampling = self._risk.history, first_sampling(self._risk, horizon, n_events, 0)[0]
        known = history.hypergraph.time.searchsorted(horizon, "right")
        self._cost = _NODE_COST * sum(side.offsets[known] for side in history.hypergraph.edges[:2]) / known
        assert isinstance(self._risk, HyperRiskSet)
        self._sides = self._risk.space.sides
        shares = {side + OF_SIDE + name: 1.0 for side in self._sides for name in components_of(side, history.facts)}
        return SamplingDesign(sampling=replace(sampling, shares=shares, shared=False))

    def _adopt(self, design: SamplingDesign) -> None:
        self._design = design

    def _best_shares(self, chances: Floats, in_pool: Floats, *, prune: bool) -> dict[str, float]:
        sampling, found = self._design.sampling, dict[str, float]()
        for prefix in (side + OF_SIDE for side in self._sides):
            own = {name.removeprefix(prefix): x for name, x in sampling.shares.items() if name.startswith(prefix)}
            rows = [name.startswith(prefix) for name in sampling.shares]
            best = best_shares(own, chances[rows], in_pool, sampling.candidates, prune=prune)
            found |= {prefix + name: share for name, share in best.items()}
        return found
