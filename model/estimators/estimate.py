"""What every estimator returns."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from remscale.data_specs.summaries import NodeTermSummary
from remscale.features.arrays import Floats
from remscale.model.archive import Arrays
from remscale.model.estimators.basis import Basis
from remscale.model.estimators.penalised import Solution
from remscale.model.estimators.smoothing import band_penalty
from remscale.model.newton import invert
from remscale.model.node_effect import NodeEffect


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The maximum of the linear effects or of the penalised splines, with its curvature. Bands come from it."""

    basis: Basis
    coefficients: Floats
    log_likelihood: float
    information: Floats
    penalty: Floats
    band_penalty: Floats  # no stronger than `penalty`: the prior under which smoothing bias is allowed for
    dispersion: Floats  # for each coefficient: its penalty over its prior precision
    given_nodes: Floats | None = None  # with node effects: the information, were those known

    @classmethod
    def of(cls, splines: Solution) -> "Quadratic":
        basis, prior = splines.basis, splines.penalty.copy()
        for part, span, own in zip(basis.parts, basis.spans, splines.priors, strict=True):
            prior[span, span] = band_penalty(part, own, splines.information[span, span], splines.coefficients[span])
        dispersion = np.concatenate([np.full(len(own.penalty), own.dispersion * own.relief) for own in splines.priors])
        return cls(
            basis, splines.coefficients, splines.log_likelihood, splines.information, splines.penalty, prior, dispersion
        )

    @cached_property
    def degrees_of_freedom(self) -> dict[str, float]:
        """By effect: its part of the trace of (information + penalty)^-1 information."""
        diagonal = (invert(self.information + self.penalty) * self.information).sum(1)
        return {
            part.effect.label: float(diagonal[span].sum())
            for part, span in zip(self.basis.parts, self.basis.spans, strict=True)
        }


@dataclass(frozen=True, eq=False)
class Estimate:
    """A table, and how it was reached."""

    table: Floats
    log_likelihood: float
    trace: tuple[float, ...]  # the log-likelihood after each pass over all events
    maximum: Quadratic | None = None  # for DREAM it is the splines', which the Adam solver does without
    notes: tuple[str, ...] = ()
    unbounded: frozenset[str] = frozenset()  # coefficients with no finite estimate
    losses: Floats = field(default_factory=lambda: np.zeros(0))  # DREAM: of each Adam step, per event
    network: Arrays = field(default_factory=dict)  # DREAM: the `state_dict` that gives the table
    node_effects: tuple[NodeEffect, ...] = ()
    node_terms: dict[str, NodeTermSummary] | None = None
    criterion: float | None = None  # that chose their variances
