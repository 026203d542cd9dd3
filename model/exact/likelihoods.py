"""The likelihoods of Cox's rate on whole risk sets: of the order of the events, and of their timing."""

from typing import NamedTuple

import numpy as np

from remscale.features.arrays import Floats
from remscale.model.exact.problem import ExactProblem

_ROUNDING = 1e-11  # a variance below this share of the second moment is noise


class Point(NamedTuple):
    """A likelihood at one set of coefficients. In a group, a member x is expected exp(b'x + log_hazard) times."""

    log_likelihood: float
    information: Floats
    residuals: Floats  # (events, columns): each case less the mean that was expected. They sum to the gradient
    means: Floats  # (groups, columns)
    log_hazard: Floats  # by group
    spared: Floats | float = 0.0  # (events, columns): what Efron's rule takes off the score expected of each case


def likelihood_at(problem: ExactProblem, coefficients: Floats) -> Point:
    """Make one pass over the risk sets, for the problem's own likelihood."""
    with np.errstate(all="ignore"):
        return (_timing_likelihood if problem.exposure else _partial_likelihood)(problem, coefficients)


def _variance(second: Floats, squared_means: Floats) -> Floats:
    information = second - squared_means
    varies = ~(np.diag(information) <= _ROUNDING * np.diag(second))
    return information * np.outer(varies, varies)


def _partial_likelihood(problem: ExactProblem, coefficients: Floats) -> Point:
    """Give the product over events of exp(b'x of the case) / the sum over its risk set of exp(b'x)."""
    counts = np.diff(problem.groups.offsets)
    means, log_total = np.empty((counts.size, coefficients.size)), np.empty(counts.size)
    second = np.zeros((coefficients.size,) * 2)
    for groups, matrix, log_scale in problem.moments(coefficients, problem.groups):
        total = matrix[:, 0, 0]
        log_total[groups], means[groups] = np.log(total) + log_scale, matrix[:, 0, 1:] / total[:, None]
        hazard = counts[groups]
        if problem.ties == "efron":
            hazard = _Efron(problem, coefficients, groups, log_total[groups]).hazard
        second += np.tensordot(hazard / total, matrix, 1)[1:, 1:]
    log_likelihood = float((problem.columns @ coefficients).sum() - counts @ log_total)
    if problem.ties == "efron":
        return _Efron(problem, coefficients, slice(0, counts.size), log_total).point(log_likelihood, second, means)
    information = _variance(second, means.T @ (means * counts[:, None]))
    residuals = problem.columns - np.repeat(means, counts, axis=0)
    return Point(log_likelihood, information, residuals, means, np.log(counts) - log_total)


class _Efron:
    """Of d tied events, the j-th meets its risk set with j / d of each of the d cases gone."""

    def __init__(self, problem: ExactProblem, coefficients: Floats, groups: slice, log_total: Floats) -> None:
        offsets = problem.groups.offsets[groups.start : groups.stop + 1]
        self._x, self._counts = problem.columns[offsets[0] : offsets[-1]], np.diff(offsets)
        self._first, self._log_total = offsets[:-1] - offsets[0], log_total
        self._group = group = np.repeat(np.arange(self._counts.size), self._counts)
        self._gone = (np.arange(group.size) - self._first[group]) / self._counts[group]
        self._share = np.exp(self._x @ coefficients - log_total[group])  # of each case, in the total rate
        self._left = 1 - self._gone * self._sum(self._share)[group]
        self.hazard = self._sum(1 / self._left)  # in place of d

    def _sum(self, by_event: Floats) -> Floats:
        return np.add.reduceat(by_event, self._first)

    def point(self, breslow: float, second: Floats, whole_means: Floats) -> Point:
        """Correct Breslow's log-likelihood, and the risk sets' means and second moments, the last times ``hazard``."""
        x, group, share, gone, left = (
            self._x,
            self._group,
            self._share[:, None],
            self._gone[:, None],
            self._left[:, None],
        )
        means = (whole_means[group] - gone * self._sum(share * x)[group]) / left
        lost = share * self._sum(gone / left)[group]
        return Point(
            float(breslow - np.log(left).sum()),
            _variance(second - x.T @ (lost * x), means.T @ means),
            x - (self._sum(means) / self._counts[:, None])[group],
            self._sum(means / left) / self.hazard[:, None],
            np.log(self.hazard) - self._log_total,
            lost * x - share * self._sum(gone * means / left)[group],
        )


def _timing_likelihood(problem: ExactProblem, coefficients: Floats) -> Point:
    """Give the sum over events of a + b'x, less the integral of the total of exp(a + b'x), at the best intercept a.

    With that intercept, it is as if all events shared one risk set, which is the whole period's.
    """
    assert problem.exposure
    n_events, log_lengths = len(problem.columns), np.log(problem.exposure.lengths)
    pooled, scale = np.zeros((coefficients.size + 1,) * 2), -1e300
    for groups, matrix, log_scale in problem.moments(coefficients, problem.groups):
        log_weight = np.where(problem.groups.size[groups] > 0, log_scale + log_lengths[groups], -np.inf)
        top = max(scale, log_weight.max())
        pooled, scale = pooled * np.exp(scale - top) + np.tensordot(np.exp(log_weight - top), matrix, 1), top
    intercept, mean = np.log(n_events / pooled[0, 0]) - scale, pooled[0, 1:] / pooled[0, 0]
    return Point(
        float((problem.columns @ coefficients).sum() + n_events * (intercept - 1)),
        n_events * _variance(pooled[1:, 1:] / pooled[0, 0], np.outer(mean, mean)),
        problem.columns - mean,
        np.broadcast_to(mean, (log_lengths.size, mean.size)),
        intercept + log_lengths,
    )
