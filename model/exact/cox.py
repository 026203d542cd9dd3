"""Cox's model on the whole risk set: linear effects, by Newton's method."""

from contextlib import suppress

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.data_specs.model import Model
from remscale.data_specs.summaries import INTERCEPT, Coefficient, CoxSummary
from remscale.features.arrays import Floats, Ints
from remscale.features.terms.attributes import node_groups
from remscale.model.exact.fitted import CoxFit
from remscale.model.exact.likelihoods import Point, likelihood_at
from remscale.model.exact.middle import exact_middle
from remscale.model.exact.moments import Expected
from remscale.model.exact.problem import ExactProblem, TooLarge
from remscale.model.groupings import Groupings, Identities, choose_groupings, few_groups_note
from remscale.model.newton import Derivatives, Maximum, maximise
from remscale.model.variance import Variance

_REACH = 4.0  # the furthest that one step may move the cases' scores, as a root mean square
_SETTLED = 0.02  # standard errors: doubling the points of the timing likelihood's integral moves no estimate further
_MOST_POINTS = 64
_ROUGH = "Rates move between events, and their integral had not settled at the most points that could be afforded."


def _maximise(problem: ExactProblem, start: Floats | None = None) -> tuple[Maximum, Point, Point]:
    """Give the maximum, and the points at zero and at the last pass."""
    names = problem.design.names
    null = best = likelihood_at(problem, at := np.zeros(len(names)))
    last = null

    def evaluate(coefficients: Floats) -> Derivatives:
        nonlocal at, best, last
        # Heavy tails send early steps far astray. Refusing those outright saves a pass for each halving.
        from_pilot = start is not None and np.array_equal(coefficients, start)
        if not from_pilot and np.mean((best.residuals @ (coefficients - at)) ** 2) > _REACH**2:
            return -np.inf, np.zeros(len(names)), null.information
        last = likelihood_at(problem, coefficients) if coefficients.any() else null
        if np.isfinite(last.log_likelihood) and last.log_likelihood > best.log_likelihood:
            at, best = coefficients, last
        return last.log_likelihood, last.residuals.sum(axis=0), last.information

    return maximise(evaluate, names, optional=problem.design.optional_names, start=start), null, last


def fit_cox(problem: ExactProblem, settings: Model) -> CoxFit:
    """Maximise the likelihood of the events' order, or of their timing."""
    names, start, groupings = problem.design.names, None, _groupings(problem, settings)
    if pilot := problem.pilot():
        with suppress(InputError):  # a share of the events may not determine what all of them do
            rough = _maximise(pilot)[0]
            start = np.where(rough.unbounded, 0.0, rough.estimate)
    fit, null, last = _maximise(problem, start)
    moved = np.inf if problem.points > 1 else 0.0
    with suppress(TooLarge):
        while moved > _SETTLED and problem.points < _MOST_POINTS:
            problem, before = problem.finer(), fit.estimate
            fit, null, last = _maximise(problem, np.where(fit.unbounded, 0.0, before))
            finite = fit.kept & ~fit.unbounded
            moved = (abs(fit.estimate - before)[finite] / np.sqrt(fit.covariance.diagonal()[finite])).max(initial=0)
    # The step that was too small to be worth a pass still matters to the digits of a coefficient near zero.
    step = fit.covariance @ last.residuals.sum(axis=0)
    estimate, variance = fit.estimate + step, _variance(problem, groupings, fit, last)
    intercept: dict[str, Coefficient] = {}
    if problem.exposure:
        level = last.log_hazard[0] - np.log(problem.exposure.lengths[0]) - last.means[0] @ step
        intercept[INTERCEPT] = variance.coefficient(level - estimate @ problem.origin, 0)
        variance = variance.part(slice(1, None))
    values = problem.columns + problem.origin
    occurs = values.any(axis=0) | (np.diag(null.information) > 0)
    absent = [repr(name) for name, seen in zip(names, occurs, strict=True) if not seen]
    report = CoxSummary(
        kind="cox",
        **problem.counts(),
        log_likelihood=fit.log_likelihood,
        null_log_likelihood=null.log_likelihood,
        likelihood=settings.likelihood,
        ties=settings.ties,
        period=problem.exposure and problem.exposure[:2],
        coefficients=intercept
        | {names[j]: variance.coefficient(estimate[j], j) for j in np.flatnonzero(fit.kept & ~fit.unbounded).tolist()},
        missing={
            own.label: {"cases": float(values[:, rows.stop - 1].mean())}
            for own, rows in zip(problem.design.products, problem.design.rows, strict=True)
            if own.may_be_missing and occurs[rows.stop - 1]
        },
        notes=problem.notes()
        + ([_ROUGH] if moved > _SETTLED else [])
        + few_groups_note(groupings)
        + [note for note in fit.notes if not note.startswith(tuple(absent))],
        iterations=len(fit.trace) - 1,
        clustered_by=groupings.label if groupings else "none",
        cluster_freedom=variance.freedom,
    )
    return CoxFit(
        problem.design,
        report,
        estimate=estimate,
        covariance=fit.covariance,
        centre=(values - null.residuals).mean(axis=0),
        spread=np.sqrt(np.diag(null.information) / len(values)),
        extent=np.array([values.min(axis=0), values.max(axis=0)]),
        clustered=np.zeros((0, 0)) if variance.clustered is None else variance.clustered,
    )


def _variance(problem: ExactProblem, groupings: Groupings | None, fit: Maximum, at: Point) -> Variance:
    """Give that of the coefficients, after the intercept if there is one."""
    model, residuals = fit.covariance, at.residuals
    if problem.exposure:  # about the columns' means, the intercept is independent of the rest
        model, residuals = np.pad(model, (1, 0)), np.c_[np.ones(len(residuals)), residuals]
        model[0, 0] = 1 / len(residuals)

    def expected(pairs: Ints) -> Expected:
        sums = problem.moments.expected(fit.estimate, problem.groups, at.log_hazard, at.means, pairs)
        return Expected._make(np.c_[own[:, 0], own] for own in sums) if problem.exposure else sums

    variance = Variance(model)
    if groupings:
        middle = exact_middle(problem, groupings, residuals, expected, model, at.spared)
        if not np.isfinite(middle).all():
            raise InputError(
                'Some rates are too large for clustered errors. Wrap terms in log1p(), or set cluster = "none".'
            )
        variance = Variance.sandwich(model, middle, groupings.freedom)
    if not problem.exposure:
        return variance
    to_zero = np.eye(len(model))
    to_zero[0, 1:] = -(at.means[0] + problem.origin)
    return variance.of_combinations(to_zero)


def _groupings(problem: ExactProblem, settings: Model) -> Groupings | None:
    if settings.groupings == ("none",):
        return None
    history, cases = problem.risk.history, problem.cases
    groups = {name: node_groups(history, name) for name in settings.cluster_attributes}
    identities = Identities(cases.sender, cases.receiver - (not problem.risk.has_receivers), cases.cluster)
    return choose_groupings(
        settings.groupings, identities, groups, reversible=history.facts.reversible, directed=history.facts.directed
    )
