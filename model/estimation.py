"""The point fit of each sampled model, which bands and cross-validation repeat on weighted clusters."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from remscale.data_specs.model import Model
from remscale.features.arrays import Floats
from remscale.model.archive import State
from remscale.model.basis import Basis, Block
from remscale.model.likelihood import Likelihood
from remscale.model.linear import fit_linear
from remscale.model.newton import invert
from remscale.model.penalised import Solution
from remscale.model.planning import Plan
from remscale.model.smoothing import band_penalty, join_penalties
from remscale.model.spline import fit_spline


@dataclass(frozen=True, eq=False)
class Quadratic:
    """A penalised maximum and its curvature, which is all that bands need."""

    basis: Basis
    coefficients: Floats
    information: Floats
    penalty: Floats
    band_penalty: Floats  # no stronger than `penalty`: the prior under which smoothing bias is allowed for
    dispersion: Floats  # for each coefficient: its penalty over its prior precision


@dataclass(frozen=True, eq=False)
class Estimate:
    """A table, and how it was reached."""

    table: Floats
    log_likelihood: float
    maximum: Quadratic  # for DREAM, of the splines with the same penalty
    trace: tuple[float, ...]
    notes: tuple[str, ...]
    unbounded: frozenset[str] = frozenset()  # coefficients with no finite estimate
    losses: Floats = field(default_factory=lambda: np.zeros(0))
    weights: NDArray[np.float32] = field(default_factory=lambda: np.zeros(0, np.float32))


def estimate(
    likelihood: Likelihood,
    plan: Plan,
    totals: Floats,
    settings: Model,
    *,
    start: Floats | None = None,
    weights: NDArray[np.float32] | None = None,
    resume: State | None = None,
    save: Callable[[State], None] | None = None,
) -> Estimate:
    """Fit from the table ``start`` and the network ``weights``, or from a state that ``save`` was given."""
    if not plan.design.first_linear:
        return _linear_estimate(likelihood, start)
    spline, notes = fit_spline(likelihood, plan, totals, resume["table"] if resume else start)
    if settings.kind == "spline" or not any(term.has_network for term in plan.design.terms):
        return Estimate(spline.table, spline.log_likelihood, _quadratic(spline), spline.trace, tuple(notes))

    from remscale.model.dream.training import fit_dream

    def save_with_table(state: State) -> None:
        if save:
            save(state | {"table": spline.table})

    if not resume:
        save_with_table({})
    dream = fit_dream(
        likelihood,
        spline,
        totals,
        settings,
        weights=weights,
        resume=resume if resume and "step" in resume else None,
        save=save and save_with_table,
    )
    end = dream.solution
    return Estimate(
        end.table,
        end.log_likelihood,
        _quadratic(spline),
        spline.trace + end.trace,
        tuple(notes),
        losses=dream.losses,
        weights=dream.weights,
    )


def _quadratic(spline: Solution) -> Quadratic:
    basis = spline.basis
    penalty = join_penalties(basis, spline.priors)
    prior = penalty.copy()
    for block, span, own in zip(basis.blocks, basis.spans, spline.priors, strict=True):
        prior[span, span] = band_penalty(block, own, spline.information[span, span])
    dispersion = np.repeat([own.dispersion for own in spline.priors], [len(b.fixed) for b in basis.blocks])
    return Quadratic(basis, spline.coefficients, spline.information, penalty, prior, dispersion)


def _linear_estimate(likelihood: Likelihood, start: Floats | None) -> Estimate:
    design = likelihood.design
    fit = fit_linear(likelihood, start)
    blocks = []
    for term in design.terms:
        kept = fit.kept[design.cells[term.label]]
        names = dict(enumerate(np.array(term.names)[kept].tolist()))
        blocks.append(Block(term, np.eye(len(kept))[:, kept], np.zeros(len(names)), np.zeros((len(names), 0)), names))
    information, none = invert(fit.covariance[np.ix_(fit.kept, fit.kept)]), np.zeros((fit.kept.sum(),) * 2)
    maximum = Quadratic(
        Basis(design, tuple(blocks)), fit.estimate[fit.kept], information, none, none, np.ones(len(none))
    )
    every = [name for term in design.terms for name in term.names]
    unbounded = frozenset(name for name, flag in zip(every, fit.unbounded, strict=True) if flag)
    return Estimate(fit.estimate, fit.log_likelihood, maximum, fit.trace, fit.notes, unbounded)
