"""Tests of an exact fit, from the running total of observed less expected statistics (Lin, Wei and Ying 1993)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.data_specs.formula import parse_call
from remscale.data_specs.model import Model
from remscale.data_specs.settings.sample import Sample
from remscale.data_specs.summaries import INTERCEPT
from remscale.features.arrays import Floats, run_starts
from remscale.features.history.history import History
from remscale.features.risk_sets.kinds import RiskSet
from remscale.model.checks.hazard import BaselineHazard
from remscale.model.exact.fitted import CoxFit
from remscale.model.exact.likelihoods import Point, likelihood_at
from remscale.model.exact.problem import ExactProblem
from remscale.model.exact.summands import shifted_moments
from remscale.model.newton import invert
from remscale.model.ranking.baselines import degree_terms

CONSTANT, LEFT_OUT = "its effect is constant in time", "it is rightly left out"
ALL_TERMS = "(all terms)"
_BINS = 50  # of time, with equal numbers of events
_DRAWS = 1999
_EXPLAINED = 1e-8  # of a statistic's variance: if the model's terms leave less, there is nothing to test


class ScoreTest(NamedTuple):
    term: str
    hypothesis: str
    statistic: float  # the largest running total of any of its columns, over that column's standard deviation in all
    p: float


def usual_outside(risk: RiskSet) -> list[str]:
    """List the counts that can matter in this kind of network."""
    facts = risk.history.facts
    wanted = {"inertia": risk.pairs_repeat, "reciprocity": facts.reversible and facts.directed}
    of_pairs = [f"log1p({name})" for name, suits in wanted.items() if suits and risk.has_receivers]
    return [*degree_terms(risk)[::-1], *of_pairs]


class ExactChecks:
    """A Cox fit on its own data, beside some statistics from ``outside`` it."""

    def __init__(self, fit: CoxFit, history: History, sample: Sample, model: Model, outside: Sequence[str]) -> None:
        inside = [product.label for product in fit.design.products]
        spellings = {parse_call(label).canonical for label in inside}
        entries = [*inside, *(entry for entry in outside if parse_call(entry).canonical not in spellings)]
        self._fit, self._problem = fit, ExactProblem(history, sample, entries, replace(model, ties="breslow"))
        self.clock, names = history.facts.clock, self._problem.design.names
        if names[: fit.estimate.size] != fit.design.names or len(self._problem.columns) != fit.report.events_modelled:
            raise InputError("The study's data has changed since this fit. Fit again.")
        self._coefficients = np.pad(fit.estimate, (0, len(names) - fit.estimate.size))
        self._point: Point = likelihood_at(self._problem, self._coefficients)

    def baseline_hazard(self) -> BaselineHazard:
        """Give Breslow's estimate or, for the timing likelihood, the fitted constant's integral."""
        problem, groups = self._problem, self._problem.groups
        rises = np.bincount(groups.step, np.exp(self._point.log_hazard - self._coefficients @ problem.origin))
        times = problem.exposure.start + np.cumsum(problem.exposure.lengths) if problem.exposure else groups.times
        return BaselineHazard(times, np.cumsum(rises), self.clock.dated)

    def tests(self) -> list[ScoreTest]:
        """Compare each running total with draws of what it would be if the model were true."""
        design, is_timed = self._problem.design, self._problem.exposure is not None
        scores, information = self._by_bin()
        fitted = np.flatnonzero([is_timed, *(name in self._fit.slopes for name in design.names)])
        running = np.cumsum(information[:, :, fitted], axis=0)
        pull = running @ invert(running[-1][fitted])  # of the estimates' errors on each running total

        def largest(increments: Floats) -> Floats:
            totals = np.cumsum(increments, axis=0)  # (bins, columns, draws)
            return abs(totals - pull @ totals[-1][fitted]).max(axis=0) / scale[:, None]

        variance = information.sum(axis=0).diagonal()
        scale, left = np.sqrt(variance.clip(1e-300)), variance - (pull[-1] * running[-1]).sum(axis=1)
        sizes, vectors = np.linalg.eigh(information / np.outer(scale, scale))
        roots = scale[:, None] * vectors * np.sqrt(sizes.clip(0))[:, None]
        noise = np.random.default_rng(0).standard_normal((*scores.shape, _DRAWS))
        observed, drawn = largest(scores[:, :, None])[:, 0], largest(roots @ noise)

        def test(term: str, hypothesis: str, columns: Sequence[int]) -> list[ScoreTest]:
            if not len(columns) or (hypothesis == CONSTANT and len(scores) < 2):
                return []
            statistic = float(observed[columns].max())
            beyond = np.count_nonzero(drawn[columns].max(axis=0) >= statistic)
            return [ScoreTest(term, hypothesis, statistic, (1 + beyond) / (1 + _DRAWS))]

        found = test(INTERCEPT, CONSTANT, [0] * is_timed)
        for number, (product, rows) in enumerate(zip(design.products, design.rows, strict=True)):
            columns = range(rows.start + 1, rows.stop + 1)
            if number < len(self._fit.design.products):
                found += test(product.label, CONSTANT, [j for j in columns if j in fitted])
            else:
                found += test(product.label, LEFT_OUT, [j for j in columns if left[j] > _EXPLAINED * variance[j]])
        return found + test(ALL_TERMS, CONSTANT, fitted.tolist())

    def _by_bin(self) -> tuple[Floats, Floats]:
        """Sum the scores and the information, with the constant as a first column. No time is split."""
        problem, point, groups = self._problem, self._point, self._problem.groups
        before = groups.offsets[np.searchsorted(groups.step, groups.step)]
        bins = np.cumsum(run_starts(np.minimum(before * _BINS // groups.offsets[-1], _BINS - 1))) - 1
        width = 1 + self._coefficients.size
        scores, information = np.zeros((bins[-1] + 1, width)), np.zeros((bins[-1] + 1, width, width))
        np.add.at(
            scores, np.repeat(bins, np.diff(groups.offsets)), np.c_[np.ones(len(point.residuals)), point.residuals]
        )
        for own, matrix, log_scale in problem.moments(self._coefficients, groups):
            weight = np.exp(np.where(groups.size[own] > 0, log_scale + point.log_hazard[own], -np.inf))
            np.add.at(information, bins[own], shifted_moments(matrix, -point.means[own]) * weight[:, None, None])
        varies = np.r_[True, point.information.diagonal() > 0]
        return (scores - information[:, 0]) * varies, information * np.outer(varies, varies)
