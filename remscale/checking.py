"""Checks of a fit against its own data, in the user's ids and times."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from remscale.data_specs.errors import InputError
from remscale.features.calendar import as_given
from remscale.model.checks.bridges import bridge_tests
from remscale.model.checks.score_tests import ExactChecks, ScoreTest, usual_outside
from remscale.model.exact.fitted import CoxFit
from remscale.model.fit import Fit
from remscale.model.ranking.residuals import modelled_events, rank_modelled
from remscale.model.sampled_fit import SampledFit
from remscale.predicting import open_risk_set
from remscale.stages.building import FEATURES
from remscale.stages.workspace import Workspace


def residuals(fit: Fit, workspace: Workspace) -> pd.DataFrame:
    """See ``Result.residuals``."""
    context, risk = open_risk_set(workspace)
    (cases, size), ids = modelled_events(risk), context.store.nodes("id")
    rank, log_likelihood = rank_modelled(fit, risk, context.statistics, cases)
    ends = {end: ids.take(getattr(cases, end)).to_pandas() for end in ("sender", "receiver")[: 1 + risk.has_receivers]}
    if types := risk.history.facts.types:
        ends["type"] = pd.Series(types).take(cases.type).to_numpy()
    measures = {"risk_set_size": size, "rank": rank, "deviance": -2 * log_likelihood}
    return pd.DataFrame({"time": as_given(context.store.clock, cases.time), **ends, **measures})


def score_tests(fit: Fit, workspace: Workspace, outside: Sequence[str] | None) -> pd.DataFrame:
    """See ``Result.check``."""
    if not isinstance(fit, SampledFit):
        return pd.DataFrame(_checks(fit, workspace, outside).tests(), columns=ScoreTest._fields)
    if fit.kind == "cox":
        raise InputError('With hyperevents or node effects, these tests need kind = "linear".')
    if outside:
        raise InputError('Terms outside a model are tested only with kind = "cox". Add them to this one instead.')
    shards = workspace.current(FEATURES.name).shards
    if shards.n_events != fit.report.events_modelled:
        raise InputError("The study's data has changed since this fit. Fit again.")
    return pd.DataFrame(bridge_tests(fit, shards), columns=ScoreTest._fields)


def baseline_hazard(fit: Fit, workspace: Workspace) -> pd.DataFrame:
    """See ``Result.baseline``."""
    if not workspace.settings.has_one_baseline:
        raise InputError("Each stratum or sequence has a baseline of its own. Fit one of them alone.")
    checks = _checks(fit, workspace, ())
    hazard = checks.baseline_hazard()
    return pd.DataFrame({"time": as_given(checks.clock, hazard.time), "cumulative": hazard.cumulative})


def _checks(fit: Fit, workspace: Workspace, outside: Sequence[str] | None) -> ExactChecks:
    if not isinstance(fit, CoxFit):
        raise InputError('This is for kind = "cox" without node effects. A sampled fit has its baseline in its report.')
    context, risk = open_risk_set(workspace)
    outside = usual_outside(risk) if outside is None else outside
    likelihood: Any = fit.report.likelihood
    model = replace(context.model, likelihood=likelihood)
    return ExactChecks(fit, risk.history, risk.sample, model, [outside] if isinstance(outside, str) else outside)
