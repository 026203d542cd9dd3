"""Cox, Aalen and ranks from the expanded table: one row for each member of each risk set."""

from itertools import groupby

import numpy as np
from scipy.special import logsumexp


def expand(stream, entries):
    """List (time, design of the risk set, rows of its cases) for each group of events with one risk set."""
    fixed = stream.kind == "citation" or stream.sample.receiver_choice
    groups = []
    for (t, _), events in groupby(stream.modelled(), lambda event: (event[0], event[1] if fixed else 0)):
        events = [event[1:] for event in events]
        members = stream.risk_set(events[0][0], t)
        design = np.array([[value(stream, entry, s, r, t) for entry in entries] for s, r in members])
        groups.append((t, design, [members.index(event) for event in events]))
    return groups


def value(stream, name, s, r, t):
    """Work out one column from its name, as the summary spells it."""
    if name.startswith("missing("):
        return float(np.isnan(raw(stream, name[8:-1], s, r, t)))
    return np.nan_to_num(raw(stream, name, s, r, t))


def raw(stream, name, s, r, t):
    if ":" in name:
        return np.prod([raw(stream, part, s, r, t) for part in name.split(":")])
    if name == "time":
        times = sorted(event[0] for event in stream.modelled())
        return t - times[len(times) // 2]
    statistic, _, level = name.rstrip("]").partition("[")
    found = stream.value(statistic, s, r, t)
    if statistic == "vector_product":
        return found[int(level[1:] or 0)]
    if statistic.endswith(".team"):
        return np.nan if found is None else float(found == level)
    return found


def cox(groups, beta):
    """Give the log partial likelihood, each event's residual, and the information."""
    log_likelihood, residuals, information = 0.0, [], 0.0
    for _, x, cases in groups:
        log_share = x @ beta - logsumexp(x @ beta)
        centred = x - np.exp(log_share) @ x
        log_likelihood += log_share[cases].sum()
        residuals += list(centred[cases])
        information += len(cases) * centred.T @ (centred * np.exp(log_share)[:, None])
    return log_likelihood, np.array(residuals), information


def aalen(groups):
    """Give the increments and their variances at each time, NaN where the rank is not full."""
    increments, variances = [], []
    for _, blocks in groupby(groups, lambda group: group[0]):
        blocks = [(np.c_[np.ones(len(x)), x], cases) for _, x, cases in blocks]
        w = np.vstack([x for x, _ in blocks])
        fired = np.vstack([x[cases] for x, cases in blocks])
        full = np.linalg.matrix_rank(w) == w.shape[1]
        parts = np.linalg.solve(w.T @ w, fired.T) if full else np.full(fired.T.shape, np.nan)
        increments.append(parts.sum(axis=1))
        variances.append((parts**2).sum(axis=1))
    return np.array(increments), np.array(variances)


def ranks(groups, beta):
    """Give each event's mid-rank and log probability."""
    found = []
    for _, x, cases in groups:
        score = x @ beta
        for case in cases:
            tied = np.isclose(score, score[case], rtol=0, atol=1e-9)
            found.append(((score[~tied] > score[case]).sum() + (tied.sum() + 1) / 2, score[case] - logsumexp(score)))
    return np.array(found).T
