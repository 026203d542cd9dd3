"""Cox's model on the whole risk set: linear effects, Breslow ties, Newton's method."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.data_specs.model import Model
from remscale.data_specs.summaries import CoxSummary
from remscale.features.arrays import Floats
from remscale.features.terms.attributes import node_groups
from remscale.model.exact.fitted import CoxFit
from remscale.model.exact.middle import exact_middle
from remscale.model.exact.problem import ExactProblem
from remscale.model.groupings import Groupings, Identities, choose_groupings, few_groups_note
from remscale.model.newton import Derivatives, Maximum, maximise
from remscale.model.variance import Variance

_ROUNDING = 1e-11  # a variance below this share of the second moment is noise
_REACH = 4.0  # the furthest that one step may move the cases' scores, as a root mean square


class Point(NamedTuple):
    """The partial likelihood at one set of coefficients."""

    log_likelihood: float
    information: Floats
    residuals: Floats  # (events, columns): each case less the weighted mean of its risk set
    means: Floats  # (groups, columns)
    log_hazard: Floats  # of each group: its events over the total rate of its risk set


def partial_likelihood(problem: ExactProblem, coefficients: Floats) -> Point:
    """Make one pass over the risk sets."""
    counts = np.diff(problem.groups.offsets)
    means, log_hazard = np.empty((counts.size, coefficients.size)), np.empty(counts.size)
    second, log_likelihood = np.zeros((coefficients.size,) * 2), (problem.columns @ coefficients).sum()
    with np.errstate(all="ignore"):
        for groups, matrix, log_scale in problem.moments(coefficients, problem.groups):
            total = matrix[:, 0, 0]
            log_likelihood -= counts[groups] @ (np.log(total) + log_scale)
            log_hazard[groups] = np.log(counts[groups] / total) - log_scale
            means[groups] = matrix[:, 0, 1:] / total[:, None]
            second += np.tensordot(counts[groups] / total, matrix, 1)[1:, 1:]
        information = second - means.T @ (means * counts[:, None])
        varies = ~(np.diag(information) <= _ROUNDING * np.diag(second))
        information *= np.outer(varies, varies)
    return Point(
        float(log_likelihood), information, problem.columns - np.repeat(means, counts, axis=0), means, log_hazard
    )


def _maximise(problem: ExactProblem, start: Floats | None = None) -> tuple[Maximum, Point, Point]:
    """Give the maximum, and the points at zero and at the last pass."""
    names = problem.design.names
    null = best = partial_likelihood(problem, at := np.zeros(len(names)))
    last = null

    def evaluate(coefficients: Floats) -> Derivatives:
        nonlocal at, best, last
        # Heavy tails send early steps far astray. Refusing those outright saves a pass for each halving.
        from_pilot = start is not None and np.array_equal(coefficients, start)
        if not from_pilot and np.mean((best.residuals @ (coefficients - at)) ** 2) > _REACH**2:
            return -np.inf, np.zeros(len(names)), null.information
        last = partial_likelihood(problem, coefficients) if coefficients.any() else null
        if np.isfinite(last.log_likelihood) and last.log_likelihood > best.log_likelihood:
            at, best = coefficients, last
        return last.log_likelihood, last.residuals.sum(axis=0), last.information

    return maximise(evaluate, names, optional=problem.design.optional_names, start=start), null, last


def fit_cox(problem: ExactProblem, settings: Model) -> CoxFit:
    """Maximise the product over events of exp(b'x of the case) / sum over its risk set of exp(b'x)."""
    names, start, groupings = problem.design.names, None, _groupings(problem, settings)
    if pilot := problem.pilot():
        with suppress(InputError):  # a share of the events may not determine what all of them do
            rough = _maximise(pilot)[0]
            start = np.where(rough.unbounded, 0.0, rough.estimate)
    fit, null, last = _maximise(problem, start)
    # The step that was too small to be worth a pass still matters to the digits of a coefficient near zero.
    estimate = fit.estimate + fit.covariance @ last.residuals.sum(axis=0)
    variance = Variance(fit.covariance)
    if groupings:
        expected = partial(problem.moments.expected, fit.estimate, problem.groups, last.log_hazard, last.means)
        middle = exact_middle(problem, groupings, last.residuals, expected, fit.covariance)
        if not np.isfinite(middle).all():
            raise InputError(
                'Some rates are too large for clustered errors. Wrap terms in log1p(), or set cluster = "none".'
            )
        variance = Variance.sandwich(fit.covariance, middle, groupings.freedom)
    values = problem.columns + problem.origin
    occurs = values.any(axis=0) | (np.diag(null.information) > 0)
    absent = [repr(name) for name, seen in zip(names, occurs, strict=True) if not seen]
    report = CoxSummary(
        kind="cox",
        **problem.counts(),
        log_likelihood=fit.log_likelihood,
        null_log_likelihood=null.log_likelihood,
        coefficients={
            names[j]: variance.coefficient(estimate[j], j) for j in np.flatnonzero(fit.kept & ~fit.unbounded).tolist()
        },
        missing={
            own.label: {"cases": float(values[:, rows.stop - 1].mean())}
            for own, rows in zip(problem.design.products, problem.design.rows, strict=True)
            if own.may_be_missing and occurs[rows.stop - 1]
        },
        notes=problem.notes()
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


def _groupings(problem: ExactProblem, settings: Model) -> Groupings | None:
    if settings.groupings == ("none",):
        return None
    history, cases = problem.risk.history, problem.cases
    groups = {name: node_groups(history, name) for name in settings.cluster_attributes}
    identities = Identities(cases.sender, cases.receiver, cases.cluster)
    return choose_groupings(settings.groupings, identities, groups, reversible=history.facts.reversible)
