"""What each kind of fit reports. As JSON, these are the keys of ``remscale summary --json`` and of a model file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from remscale.data_specs.clock import Clock
from remscale.data_specs.records import Record

INTERCEPT = "intercept"
Z95 = 1.959963984540054  # standard errors on either side of a 95% interval


def quantile_95(freedom: float | None) -> float:
    """Give the standard errors on either side of a 95% interval: Student's, or with no ``freedom`` the normal's."""
    if freedom is None:
        return Z95
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 0.975))


def wald_test(estimate: float, error: float, freedom: float | None) -> dict[str, float]:
    """Give ``z``, the two-sided ``p``, and the ``lower`` and ``upper`` ends of the 95% interval.

    >>> round(wald_test(2.0, 1.0, None)["p"], 4), round(wald_test(2.0, 1.0, 10)["p"], 4)
    (0.0455, 0.0734)
    """
    z, margin = estimate / error, quantile_95(freedom) * error
    if freedom is None:
        p = math.erfc(abs(z) / math.sqrt(2))
    else:
        from scipy.special import stdtr

        p = float(2 * stdtr(freedom, -abs(z)))
    return {"z": z, "p": p, "lower": estimate - margin, "upper": estimate + margin}


def period_note(clock: Clock, period: Sequence[float], member: str = "pair") -> str:
    """Say what the intercept of the timing likelihood means."""
    return (
        f"The period of observation is from {clock.spell(period[0])} to {clock.spell(period[1])}. The intercept is "
        f"the log rate of a {member}, with time in {clock.unit or 'the unit of the data'}."
    )


@dataclass(frozen=True, slots=True)
class Coefficient:
    """All are None if it has no finite estimate."""

    estimate: float | None = None
    se: float | None = None  # model-based
    cluster_se: float | None = None


@dataclass(frozen=True, slots=True)
class Equality:
    """A Wald test that all groups have the same effect."""

    statistic: float
    df: int
    p: float


@dataclass(frozen=True, kw_only=True)
class NodeTermSummary:
    """The effects of one ``random`` or ``fixed`` term."""

    levels: int  # that were in any set
    df: float  # the effective number of effects
    variance: float | None = None  # None for fixed effects
    infinite: int | None = None  # None for random effects


@dataclass(frozen=True, kw_only=True)
class FitSummary(Record):
    """What every fit reports."""

    kind: str
    events_modelled: int
    log_likelihood: float | None
    coefficients: dict[str, Coefficient]
    notes: list[str]
    time_origin: float | None = None  # from which time counts in a product
    clustered_by: str = "none"  # the groupings that `cluster_se`, tests and bands allow for; "event": each by itself
    cluster_freedom: float | None = None  # the degrees of freedom of Student's distribution, where that is used
    likelihood: str = "order"
    period: tuple[float, ...] | None = None  # of observation, for the timing likelihood


@dataclass(frozen=True, kw_only=True)
class Convergence:
    """How a sampled fit was reached."""

    converged: bool  # False: the networks fall short of the splines' likelihood by more than chance
    passes: int  # of Newton's method, over all events
    adam_steps: int
    log_likelihoods: list[float]  # after each pass
    device: str
    solver: str | None = None  # DREAM's
    shortfall: float | None = None  # DREAM: the splines' log-likelihood less its own, where they were fitted


@dataclass(frozen=True, kw_only=True)
class SampledSummary(FitSummary):
    """A fit to sampled risk sets."""

    importance: dict[str, float]  # by effect: its standard deviation over the risk sets
    degrees_of_freedom: dict[str, float]
    missing: dict[str, dict[str, float]]  # by statistic: the share among "cases" and among "controls"
    trendless: list[str]  # the curves that are held to no linear trend
    bands: str
    architecture: list[int] | None  # None if there is no neural network
    convergence: Convergence
    sampling: dict[str, Any] | None = None  # its "proposal", "controls" and "candidates"; None for prepared rows
    gap: dict[str, float] | None = None  # by effect: how far sampling is estimated to move it; None if that is unknown
    by: str | None = None
    groups: dict[str, int] | None = None  # events, by group
    equality: dict[str, Equality] | None = None  # by term
    node_effects: dict[str, NodeTermSummary] | None = None
    criterion: float | None = None  # ML's or REML's, where that chose the variances


@dataclass(frozen=True, kw_only=True)
class ExactSummary(FitSummary):
    """A fit to whole risk sets."""

    history_only: int
    largest_risk_set: int
    method: str  # "cached" or "sweep"

    def to_json(self) -> dict[str, Any]:
        """Leave out ``cluster_se`` where there is none."""
        content = super().to_json()
        for row in content["coefficients"].values():
            if row["cluster_se"] is None:
                del row["cluster_se"]
        return content


@dataclass(frozen=True, kw_only=True)
class CoxSummary(ExactSummary):
    """Cox's model."""

    null_log_likelihood: float
    missing: dict[str, dict[str, float]]  # by effect: the share among "cases"
    iterations: int
    ties: str = "breslow"


@dataclass(frozen=True, kw_only=True)
class AalenSummary(ExactSummary):
    """Aalen's model. Its coefficients are the cumulative ones at the last event."""

    times_skipped: int
    bandwidth: float
    dated: bool


@dataclass(frozen=True, kw_only=True)
class Accounts(Record):
    """What became of the input rows. A field is None where the fit's source does not say, as shards do not."""

    nodes: int | None = None
    history_only: int | None = None
    set_aside: dict[str, int] | None = None  # by reason
    nodes_set_aside: dict[str, int] | None = None
    data_notes: list[str] | None = None

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in super().to_json().items() if value is not None}
