"""The simple ways to rank candidates that a model has to beat."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from remscale.features.arrays import Floats, Values
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.terms import Term
from remscale.model.linear_design import LinearDesign
from remscale.model.ranking.ranks import Scorer
from remscale.pipeline.storage.shards import Shards

SEEN_BEFORE = "seen before"
_LOGISTIC_CELLS = 10**7  # in the table that the regression is given: 80 MB


def degree_terms(risk: RiskSet, options: str = "") -> list[str]:
    """List the logged degrees that tell the members of these risk sets apart."""
    if risk.unordered:
        return [f"sum(log1p(degree{options}))"]
    differs = {"receiver_indegree": risk.has_receivers, "sender_outdegree": not risk.fixed_sender}
    return [f"log1p({degree}{options})" for degree in differs if differs[degree]]


def count_baselines(risk: RiskSet, window: float) -> dict[str, Scorer]:
    """Rank by degree, by degree within ``window``, and, where pairs repeat, by whether the pair has fired."""
    statistics = {
        "preferential attachment": degree_terms(risk),
        "recent popularity": degree_terms(risk, f"(window={window!r})"),
    }
    if risk.pairs_repeat and risk.has_receivers:
        statistics[SEEN_BEFORE] = ["any(inertia)"]
    return {name: Scorer(tuple(own), _add_up) for name, own in statistics.items()}


def _add_up(values: dict[str, Values], time: Any) -> Floats:
    return np.sum(list(values.values()), axis=0)


def logistic_baseline(shards: Shards, entries: Sequence[str], terms: Mapping[str, Term], additive: bool) -> Scorer:
    """Tell cases from controls by one logistic regression, which ignores the risk set that each came from."""
    from sklearn.linear_model import LogisticRegression

    design, names = LinearDesign.of(entries, terms), [column.name for column in shards.columns]
    stride = -(-shards.n_events * shards.members * len(design.names) // _LOGISTIC_CELLS)
    columns, labels = [], []
    for group in shards.groups[:: min(stride, max(1, len(shards.groups) // 50))]:
        arrays = shards.read(group, ["time", "n_members", *names])
        events = np.arange(0, group.n_events, max(1, stride // max(1, len(shards.groups) // 50)))
        member, event = np.nonzero(np.arange(shards.members)[:, None] < arrays["n_members"][events])
        values = {name: arrays[name][member, events[event]] for name in names}
        columns.append(design.matrix_of(values, arrays["time"][events[event]]).T)
        labels.append(member == 0)
    x = np.concatenate(columns)
    scale = np.where(x.std(axis=0) > 0, x.std(axis=0), 1)
    fit = LogisticRegression(alpha=1e-4, solver="newton-cholesky").fit(
        (x - x.mean(axis=0)) / scale, np.concatenate(labels)
    )
    slopes = fit.coef_[0] / scale
    return Scorer(tuple(terms), lambda values, time: slopes @ design.matrix_of(values, time), additive)
