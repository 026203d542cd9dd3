"""Add the node effects to a fit that was made without them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.data_specs.model import Model
from remscale.data_specs.summaries import NodeTermSummary
from remscale.features.arrays import Flags, Floats, Nodes, Values
from remscale.model.data.encoding import EncodedSets
from remscale.model.estimators.estimate import Estimate, Quadratic
from remscale.model.estimators.information import sampling_rates
from remscale.model.likelihood.problem import SampledProblem
from remscale.model.likelihood.sets import probabilities
from remscale.model.newton import invert, unidentified
from remscale.model.node_effect import UNBOUNDED, NodeEffect
from remscale.model.nodes import kernels
from remscale.model.nodes.cache import LevelColumns, NodeCache
from remscale.model.nodes.information import MOST_DENSE, dense_hessian, estimated_profile
from remscale.model.nodes.joint import Joint
from remscale.model.nodes.simulated import Simulator
from remscale.model.nodes.variances import match_moments, maximise_laplace, precision_of
from remscale.model.variance import quadratic_form

_EXACT, _QUICK_MEMBERS = 1e-13, 2**21  # the tolerance where passes are quick
_FINE, _FINE_PER_LEVEL = 0.01, 1e-6  # otherwise the larger of these
_MORE_PAIRS = 20  # than a spline's Newton step draws; they are thinned if that is too many
_FEW_EVENTS = 20  # for each level, below which fixed effects bias the other estimates


def add_node_effects(
    problem: SampledProblem, cache: NodeCache, settings: Model, first: Estimate, cell_information: Floats
) -> Estimate:
    """Go on from the ``first`` estimate, and leave the effects in the cache. ``cell_information`` is a rough guess."""
    maximum, factors, seed = first.maximum, cache.factors, settings.seed
    assert maximum
    census = _take_census(cache, problem, first.table)
    start, is_held = _starting_effects(census, factors)
    is_dense = np.count_nonzero(~is_held) <= MOST_DENSE
    if settings.variances != "corrected" and not is_dense:
        raise InputError(
            f'[model] variances = "{settings.variances}" takes at most {MOST_DENSE:,} levels. Remove the key.'
        )
    at = np.r_[maximum.coefficients, start]
    joint, criterion = Joint(cache.levelled, maximum.basis, maximum.penalty, maximum.information, at, is_held), None
    if settings.variances == "corrected":
        variances = match_moments(joint, factors, lambda: Simulator(cache, joint.table, problem.design, census, seed))
    else:
        variances, criterion = maximise_laplace(joint, factors, restricted=settings.variances == "reml")
    events, census = census[:, 0].astype(np.int32), census[:0].copy()
    precision = precision_of([factor.span for factor in factors], variances)
    is_quick = is_dense and cache.shards.n_events * cache.shards.members <= _QUICK_MEMBERS
    joint.maximise(precision, _EXACT if is_quick else max(_FINE, _FINE_PER_LEVEL * precision.size))
    joint.forget()
    squared_errors = 1 / (joint.point.information + precision + 1e-300)
    if is_dense:
        hessian = dense_hessian(joint)
        given_nodes, (information, explained, own) = hessian.of_coefficients, hessian.profile(precision, factors)
        _refuse_absorbed(maximum, information)
        squared_errors[hessian.free] = own + quadratic_form(explained, invert(information + maximum.penalty))
    else:
        rates = _MORE_PAIRS * sampling_rates(problem.design, cell_information)
        given_nodes, information = estimated_profile(joint, precision, factors, rates, seed)
        _refuse_absorbed(maximum, information)
    cache.effects, error = joint.effects, np.where(is_held, np.nan, np.sqrt(squared_errors)).astype(np.float32)
    effects = tuple(_effect_of(factor, joint.effects, error, events) for factor in factors)
    used = np.where(is_held, 0, 1 - precision * squared_errors)
    summaries = {
        own.label: _summarise(own, variance, float(used[factor.span].sum()) - factor.term.is_fixed)
        for own, variance, factor in zip(effects, variances, factors, strict=True)
    }
    value = joint.point.log_likelihood
    return replace(
        first,
        table=joint.table,
        log_likelihood=value,
        trace=first.trace + tuple(joint.trace),
        maximum=replace(
            maximum,
            coefficients=joint.coefficients.copy(),
            log_likelihood=value,
            information=information,
            given_nodes=given_nodes,
        ),
        notes=first.notes + tuple(_notes(summaries, cache)),
        node_effects=effects,
        node_terms=summaries,
        criterion=criterion,
    )


def _take_census(cache: NodeCache, problem: SampledProblem, table: Floats) -> Floats:
    """Give the rows of ``add_census``."""

    def task(pieces: Iterator[tuple[EncodedSets, Nodes]]) -> Floats:
        out = np.zeros((cache.levelled.n_levels, 4))
        for sets, levels in pieces:
            kernels.add_census(levels, probabilities(problem.design, sets, table)[1], out)
        return out

    return sum(cache.levelled.in_lanes(task), np.zeros(()))


def _starting_effects(census: Floats, factors: Sequence[LevelColumns]) -> tuple[Floats, Flags]:
    """Give the effects to start from, and mark those that stay: zero with no data, and infinite fixed ones."""
    wins, loses = census[:, 1] > 0, census[:, 2] > 0
    start, is_held = np.zeros(len(census)), ~(wins | loses)
    for factor in factors:
        span = factor.span
        if is_held[span].all():
            raise unidentified(factor.term.label, "is constant within every risk set")
        if factor.term.is_fixed:
            start[span], is_held[span] = UNBOUNDED * (1.0 * wins[span] - loses[span]), ~(wins & loses)[span]
            if is_held[span].all():
                raise unidentified(factor.term.label, "separates the cases from the controls")
    return start, is_held


def _refuse_absorbed(maximum: Quadratic, information: Floats) -> None:
    """Refuse a slope or a level that fixed effects determine, as those of senders do any attribute of theirs."""
    basis = maximum.basis
    named = {
        span.start + column: name
        for part, span in zip(basis.parts, basis.spans, strict=True)
        for column, name in part.names.items()
    }
    for place, name in named.items():
        if information[place, place] == 0 and maximum.information[place, place] > 1e-6:
            raise unidentified(name, "is determined by the fixed effects")


def _effect_of(factor: LevelColumns, effects: Floats, error: Values, events: Nodes) -> NodeEffect:
    estimate, is_free = effects[factor.span].copy(), ~np.isnan(error[factor.span])
    if factor.term.is_fixed:
        estimate[is_free] -= estimate[is_free].mean()

    def by_number(values: Values, absent: float) -> Values:
        out = np.full(factor.occurs.size, absent, values.dtype)
        out[factor.occurs] = values
        return out

    arrays = by_number(estimate, 0), by_number(error[factor.span], np.nan), by_number(events[factor.span], 0)
    return NodeEffect(factor.term.label, factor.columns, factor.names, *arrays)


def _summarise(effect: NodeEffect, variance: float, df: float) -> NodeTermSummary:
    is_infinite = abs(effect.estimate) == UNBOUNDED
    levels = int(np.count_nonzero(~np.isnan(effect.error) | is_infinite))
    if variance == np.inf:
        return NodeTermSummary(levels=levels, df=df, infinite=int(is_infinite.sum()))
    return NodeTermSummary(levels=levels, df=df, variance=variance)


def _notes(summaries: dict[str, NodeTermSummary], cache: NodeCache) -> Iterator[str]:
    sampling = cache.shards.manifest.sampling
    for label, own in summaries.items():
        if own.infinite:
            yield f"{own.infinite:,} levels of {label!r} were only cases, or only controls, and have infinite effects."
        is_sampled = sampling is None or sampling.proposal != "whole"
        if own.variance is None and is_sampled and cache.shards.n_events < _FEW_EVENTS * own.levels:
            yield f"{label!r} has few events for each level, which biases the other effects. Prefer random()."
