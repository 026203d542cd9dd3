"""Several fits of the same events, side by side."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import chi2, f

from remscale.data_specs.errors import InputError
from remscale.data_specs.formula import parse_call
from remscale.data_specs.summaries import SampledSummary
from remscale.model.exact.fitted import CoxFit
from remscale.model.ranking.residuals import modelled_events, rank_modelled
from remscale.output.tables import TextTable, as_html, as_text, table_of
from remscale.predicting import open_risk_set
from remscale.result import Result

_NESTING_SLACK = 1e-6  # of a log-likelihood, for rounding


@dataclass(frozen=True, repr=False)
class Comparison:
    """Two tables, which print together."""

    fits: pd.DataFrame  # by model: kind, events, df, log_likelihood, deviance, aic, bic, against, lr, lr_df, p
    coefficients: pd.DataFrame  # `model`, and then the columns of ``Result.coefficients``

    def _tables(self) -> list[TextTable]:
        estimates: dict[str, dict[str, str]] = {}
        for row in self.coefficients.dropna(subset="estimate").to_dict("records"):
            error = np.nanmax([row["se"], row.get("cluster_se") or 0])
            estimates.setdefault(row["term"], {})[row["model"]] = f"{row['estimate']:.4g} ({error:.2g})"
        measures = {name: column.dropna().to_dict() for name, column in self.fits.items() if column.notna().any()}
        tables = [table_of("Coefficients (standard errors)", "term", estimates), table_of("Fit", "", measures)]
        return [table for table in tables if table.rows]

    def __repr__(self) -> str:
        return "\n\n".join(map(as_text, self._tables()))

    def _repr_html_(self) -> str:
        return "".join(map(as_html, self._tables()))


def compare(results: Mapping[str, Result] | Sequence[Result]) -> Comparison:
    """Set fits of the same events and risk sets side by side, named by the mapping's keys or else numbered.

    Every log-likelihood is on whole risk sets, whatever controls a fit had. An exact fit is tested against the
    largest earlier one that it holds.
    """
    named = dict(results) if isinstance(results, Mapping) else {str(k): own for k, own in enumerate(results, 1)}
    if len(named) < 2:
        raise InputError("Give two or more fits, as a list or by name.")
    rows: dict[str, dict[str, object]] = {}
    first, shared = next(iter(named)), dict[str, object]()
    for name, result in named.items():
        log_likelihood, basis = _on_whole_sets(name, result)
        shared = shared or basis
        for what in (what for what in basis if basis[what] != shared[what]):
            raise InputError(f"The fits {first!r} and {name!r} differ in {what}, so they cannot be compared.")
        n_events, df = result.model.report.events_modelled, _degrees_of_freedom(result)
        rows[name] = {
            "kind": result.model.kind,
            "events": n_events,
            "df": df,
            "log_likelihood": log_likelihood,
            "deviance": -2 * log_likelihood,
            "aic": 2 * df - 2 * log_likelihood,
            "bic": math.log(n_events) * df - 2 * log_likelihood,
        } | _test(result, {earlier: named[earlier] for earlier in rows})
    columns = [*rows[first], "against", "lr", "lr_df", "p"]
    estimates = pd.concat({name: result.coefficients() for name, result in named.items()}, names=["model"])
    fits = pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("model")
    return Comparison(fits, estimates.reset_index("model").reset_index(drop=True))


def _on_whole_sets(name: str, result: Result) -> tuple[float, dict[str, object]]:
    """Give a fit's log-likelihood, and all that another fit must share for theirs to be compared."""
    fit = result.model
    if fit.report.log_likelihood is None:
        raise InputError(f"The fit {name!r} is Aalen's, which has no likelihood. Compare it by `evaluate`.")
    if fit.report.period and not isinstance(fit, CoxFit):
        raise InputError(f'The timing likelihood of {name!r} is known only from a sample. Use kind = "cox" to compare.')
    context, risk = open_risk_set(result.workspace)
    cases, size = modelled_events(risk)
    if cases.time.size != fit.report.events_modelled:
        raise InputError(f"The data of {name!r} has changed since it was fitted. Fit again.")
    exact = fit.report if isinstance(fit, CoxFit) else None
    basis: dict[str, object] = {
        "their modelled events": np.sort(cases.event).tobytes(),
        "their risk sets": size[np.argsort(cases.event)].tobytes(),
        "`likelihood`": fit.report.likelihood,
        "`ties`": exact.ties if exact else "breslow",
        "their period of observation": fit.report.period,
    }
    if exact:
        return fit.report.log_likelihood, basis
    return float(rank_modelled(fit, risk, context.statistics, cases).log_likelihood.sum()), basis


def _degrees_of_freedom(result: Result) -> float:
    report = result.model.report
    df: float = sum(row.estimate is not None for row in report.coefficients.values())
    if not isinstance(report, SampledSummary):
        return df
    if report.kind in ("spline", "dream"):
        df = sum(report.degrees_of_freedom.values()) or math.nan
    return df + sum(own.df for own in (report.node_effects or {}).values())


def _test(result: Result, earlier: Mapping[str, Result]) -> dict[str, object]:
    """Test by the likelihood ratio, scaled as Rao and Scott do for the variance that clustering adds."""
    if not isinstance(fit := result.model, CoxFit):
        return {}
    own = _spellings(fit)
    held = {
        name: other.model
        for name, other in earlier.items()
        if isinstance(other.model, CoxFit) and _spellings(other.model).keys() < own.keys()
    }
    if not held:
        return {}
    against = max(held, key=lambda name: len(held[name].slopes))
    ratio = 2 * ((fit.report.log_likelihood or 0) - (held[against].report.log_likelihood or 0))
    if ratio < -_NESTING_SLACK:  # terms of one name had other values
        return {}
    added = [fit.design.names.index(own[name]) for name in own.keys() - _spellings(held[against]).keys()]
    variance = fit.variance.of_combinations(np.eye(fit.estimate.size)[sorted(added)])
    p = chi2.sf(ratio, len(added))
    if variance.clustered is not None:
        inflation = np.linalg.eigvals(np.linalg.solve(variance.model, variance.clustered)).real.clip(1)
        p = f.sf(ratio / inflation.sum(), inflation.sum() ** 2 / (inflation @ inflation), variance.freedom)
    return {"against": against, "lr": max(ratio, 0.0), "lr_df": len(added), "p": float(p)}


def _spellings(fit: CoxFit) -> dict[str, str]:
    return {parse_call(name).canonical: name for name in fit.slopes}
