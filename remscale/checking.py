"""Checks of a fit against its own data, in the user's ids and times."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from remscale.data_specs.clock import Clock
from remscale.data_specs.errors import InputError
from remscale.features.arrays import Floats
from remscale.model.checks.score_tests import ExactChecks, ScoreTest, usual_outside
from remscale.model.exact.fitted import CoxFit
from remscale.model.fit import Fit
from remscale.model.ranking.residuals import modelled_events, rank_modelled
from remscale.predicting import open_risk_set
from remscale.stages.workspace import Workspace


def residuals(fit: Fit, workspace: Workspace) -> pd.DataFrame:
    """See ``Result.residuals``."""
    context, risk = open_risk_set(workspace)
    (cases, size), ids = modelled_events(risk), context.store.nodes("id")
    rank, log_likelihood = rank_modelled(fit, risk, context.statistics, cases)
    ends = {end: ids.take(getattr(cases, end)).to_pandas() for end in ("sender", "receiver")}
    measures = {"risk_set_size": size, "rank": rank, "deviance": -2 * log_likelihood}
    return pd.DataFrame({"time": _as_given(context.store.clock, cases.time), **ends, **measures})


def score_tests(fit: Fit, workspace: Workspace, outside: Sequence[str] | None) -> pd.DataFrame:
    """See ``Result.check``."""
    return pd.DataFrame(_checks(fit, workspace, outside).tests(), columns=ScoreTest._fields)


def baseline_hazard(fit: Fit, workspace: Workspace) -> pd.DataFrame:
    """See ``Result.baseline``."""
    if workspace.settings.sample.match:
        raise InputError("With `match`, each stratum has a baseline of its own. Remove that to get one.")
    hazard, clock = _checks(fit, workspace, ()).baseline_hazard(), open_risk_set(workspace)[0].store.clock
    return pd.DataFrame({"time": _as_given(clock, hazard.time), "cumulative": hazard.cumulative})


def _checks(fit: Fit, workspace: Workspace, outside: Sequence[str] | None) -> ExactChecks:
    if not isinstance(fit, CoxFit):
        raise InputError('This is for kind = "cox". The checks of a sampled fit are in its report.')
    context, risk = open_risk_set(workspace)
    outside = usual_outside(risk.history, risk.sample) if outside is None else outside
    likelihood: Any = fit.report.likelihood
    model = replace(context.model, likelihood=likelihood)
    return ExactChecks(fit, risk.history, risk.sample, model, [outside] if isinstance(outside, str) else outside)


def _as_given(clock: Clock, times: Floats) -> Any:
    if clock.dated:
        return pd.DatetimeIndex((times * 86400e6).round().astype("datetime64[us]"), tz="UTC").tz_convert(clock.zone)
    return times.round().astype("int64") + clock.origin if clock.origin else times
