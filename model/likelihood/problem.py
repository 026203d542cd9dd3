"""All that an estimator is given."""

from dataclasses import dataclass, replace

import numpy as np

from remscale.features.arrays import Flags, Floats
from remscale.model.design.effects import Effect, Tabulated
from remscale.model.design.planning import Plan
from remscale.model.design.survey import Survey
from remscale.model.design.table import Design
from remscale.model.groupings import Groupings
from remscale.model.likelihood.cpu import Likelihood
from remscale.model.likelihood.sets import Weights


@dataclass(frozen=True, eq=False)
class SampledProblem:
    """Shards that were surveyed and encoded, and are in memory or on the device as far as they fit."""

    plan: Plan
    likelihood: Likelihood
    totals: Floats  # each cell's weight among uniform controls
    reached: Flags  # the cells of curves and surfaces in which a control of the shards lies
    groupings: Groupings | None  # None: the model's own variance is used

    @property
    def design(self) -> Design:
        return self.plan.design

    @property
    def survey(self) -> Survey:
        return self.plan.survey

    def totals_of(self, effect: Effect) -> Floats:
        return self.totals[self.design.cells_of(effect)]

    def centring_of(self, effect: Effect) -> Floats:
        """Give the totals over which an effect is centred. Groups share them, so that their effects can be overlaid.

        For curves and surfaces they lie where all groups have controls, and no group's band is widened by a guess.
        """
        totals = np.array([self.totals_of(own) for own in self.design.by_term()[effect.term]])
        if not (effect.group and isinstance(effect, Tabulated)):
            return totals.sum(axis=0)
        shares, common = np.array([effect.grid_weights(own) for own in totals]), np.zeros(effect.n_cells)
        common[effect.grid_cells()] = shares.min(axis=0) + 1e-9 * shares.mean(axis=0)
        return common

    def weighted(self, weights: Weights) -> "SampledProblem":
        """Give the problem of a resample, or of a fold. Its knots and its centring stay those of all events."""
        return replace(self, likelihood=self.likelihood.weighted(weights))
