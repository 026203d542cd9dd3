"""Cox's model on the whole risk set: linear effects, Breslow ties, Newton's method."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.features.arrays import Floats
from remscale.model.exact.fitted import CoxFit
from remscale.model.exact.problem import Problem
from remscale.model.newton import Derivatives, Maximum, maximise

_ROUNDING = 1e-11  # a variance below this share of the second moment is noise
_REACH = 4.0  # the furthest that one step may move the cases' scores, as a root mean square


class Point(NamedTuple):
    """The partial likelihood at one set of coefficients."""

    log_likelihood: float
    information: Floats
    residuals: Floats  # (events, columns): each case less the weighted mean of its risk set


def partial_likelihood(problem: Problem, coefficients: Floats) -> Point:
    """Make one pass over the risk sets."""
    counts = np.diff(problem.groups.offsets)
    means = np.empty((counts.size, coefficients.size))
    second, log_likelihood = np.zeros((coefficients.size,) * 2), (problem.columns @ coefficients).sum()
    with np.errstate(all="ignore"):
        for groups, matrix, log_scale in problem.moments(coefficients, problem.groups):
            total = matrix[:, 0, 0]
            log_likelihood -= counts[groups] @ (np.log(total) + log_scale)
            means[groups] = matrix[:, 0, 1:] / total[:, None]
            second += np.tensordot(counts[groups] / total, matrix, 1)[1:, 1:]
        information = second - means.T @ (means * counts[:, None])
        varies = ~(np.diag(information) <= _ROUNDING * np.diag(second))
        information *= np.outer(varies, varies)
    return Point(float(log_likelihood), information, problem.columns - np.repeat(means, counts, axis=0))


def _climb(problem: Problem, start: Floats | None = None) -> tuple[Maximum, Point, Point]:
    """Give the maximum, and the points at zero and at the last pass."""
    names = problem.coding.names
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

    return maximise(evaluate, names, optional=problem.coding.optional, start=start), null, last


def fit_cox(problem: Problem) -> CoxFit:
    names, start = problem.coding.names, None
    if pilot := problem.pilot():
        with suppress(InputError):  # a share of the events may not determine what all of them do
            rough = _climb(pilot)[0]
            start = rough.estimate * ~rough.unbounded
    fit, null, last = _climb(problem, start)
    # The step that was too small to be worth a pass still matters to the digits of a coefficient near zero.
    estimate = fit.estimate + fit.covariance @ last.residuals.sum(axis=0)
    errors = {"se": np.sqrt(np.diag(fit.covariance))}
    # Where the sender is part of the outcome, one sender's residuals do not have mean zero.
    if problem.risk.fixed_sender or "cluster" in problem.risk.history.network.event_columns:
        cluster = np.unique(problem.cases.cluster, return_inverse=True)[1]
        sums = np.stack([np.bincount(cluster, column) for column in last.residuals.T], axis=1)
        if len(sums) > 1:
            spread = ((sums @ fit.covariance) ** 2).sum(axis=0)
            errors["cluster_se"] = np.sqrt(spread * len(sums) / (len(sums) - 1))

    values = problem.columns + problem.origin
    occurs = values.any(axis=0) | (np.diag(null.information) > 0)
    absent = [repr(name) for name, seen in zip(names, occurs, strict=True) if not seen]
    report: dict[str, Any] = {
        "kind": "cox",
        **problem.counts(),
        "log_likelihood": fit.log_likelihood,
        "null_log_likelihood": null.log_likelihood,
        "coefficients": {
            names[j]: {
                "estimate": float(estimate[j]),
                **{key: float(se[j]) for key, se in errors.items()},
            }
            for j in np.flatnonzero(fit.kept & ~fit.unbounded)
        },
        "missing": {
            effect.label: {"cases": float(values[:, rows.stop - 1].mean())}
            for effect, rows in zip(problem.coding.effects, problem.coding.rows, strict=True)
            if effect.may_be_missing and occurs[rows.stop - 1]
        },
        "notes": problem.notes() + [note for note in fit.notes if not note.startswith(tuple(absent))],
        "iterations": len(fit.trace) - 1,
    }
    return CoxFit(
        problem.coding,
        report,
        estimate=estimate,
        covariance=fit.covariance,
        centre=(values - null.residuals).mean(axis=0),
        spread=np.sqrt(np.diag(null.information) / len(values)),
        extent=np.array([values.min(axis=0), values.max(axis=0)]),
    )
