"""Aalen's additive model on the whole risk set: a least-squares step at each event time."""

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.data_specs.summaries import AalenSummary, Coefficient
from remscale.features.arrays import Flags, Floats, run_starts
from remscale.model.exact.fitted import BASELINE, AalenFit
from remscale.model.exact.problem import ExactProblem
from remscale.model.newton import screen_terms

_RANK = 1e-10  # a pivot below this share of its column's largest sum of squares so far is rounding noise
_INDEPENDENT = "Errors and bands take events as independent. Where they share nodes or pairs, both are too narrow."
_BANDWIDTH_SHARE = 0.1  # of the modelled period


def fit_aalen(problem: ExactProblem, bandwidth: float | None) -> AalenFit:
    """Add (W'W)^-1 W' dN at each event time, where W is the risk set's design matrix and dN marks its cases."""
    groups, names = problem.groups, problem.design.names
    kept, notes = _screen(problem) if problem.design.optional_names else (np.ones(len(names), bool), [])
    used = np.r_[0, 1 + np.flatnonzero(kept)]
    rows = np.c_[np.ones(len(problem.columns)), problem.columns][:, used]
    step_of_event = np.repeat(groups.step, np.diff(groups.offsets))
    increments, variances = np.full((2, groups.times.size, used.size), np.nan)
    largest = np.zeros((1, used.size))
    for batch, matrix, _ in problem.moments(np.zeros(len(names)), groups):
        first = np.flatnonzero(run_starts(groups.step[batch]))
        gram = np.add.reduceat(matrix, first) if first.size < len(matrix) else matrix
        gram = gram[:, used[:, None], used]
        largest = np.maximum.accumulate(np.r_[largest[-1:], np.einsum("tii->ti", gram)])[1:]
        events = slice(groups.offsets[batch.start], groups.offsets[batch.stop])
        step = step_of_event[events] - groups.step[batch.start]
        parts = _solve(gram, largest, step, rows[events])
        parts[:, 0] -= parts[:, 1:] @ problem.origin[kept]
        steps, starts = groups.step[batch][first], np.flatnonzero(run_starts(step))
        increments[steps], variances[steps] = (
            np.add.reduceat(parts, starts),
            np.add.reduceat(parts**2, starts),
        )

    skipped = int(np.isnan(increments[:, 0]).sum())
    if skipped == groups.times.size:
        _screen(problem)
        raise InputError(
            "At no event time do the terms have full rank over the risk set, so Aalen's model cannot be "
            "estimated. Remove a term, or model a later period."
        )
    if skipped:
        notes.append(
            f"{skipped:,} of {groups.times.size:,} event times were skipped, because the terms did not have "
            "full rank over the risk set."
        )
    labels = [BASELINE, *(names[j] for j in np.flatnonzero(kept))]
    final = zip(labels, np.nansum(increments, axis=0), np.sqrt(np.nansum(variances, axis=0)), strict=True)
    report = AalenSummary(
        kind="aalen",
        **problem.counts(),
        log_likelihood=None,
        coefficients={name: Coefficient(float(b), float(se)) for name, b, se in final},
        times_skipped=skipped,
        bandwidth=bandwidth or _BANDWIDTH_SHARE * float(np.ptp(groups.times)) or 1.0,
        dated=problem.risk.history.facts.clock.dated,
        notes=[*problem.notes(), *notes, _INDEPENDENT],
    )
    return AalenFit(problem.design, report, times=groups.times, increments=increments, variances=variances)


def _solve(gram: Floats, largest: Floats, step: np.ndarray, rows: Floats) -> Floats:
    """Solve ``gram[step[i]] x = rows[i]`` by elimination, for all at once; NaN where the rank is not full."""
    work, x = np.ascontiguousarray(gram.transpose(1, 2, 0)), rows.T.copy()
    for j in range(len(work)):
        work[j, j] = np.where(work[j, j] > _RANK * largest[:, j], work[j, j], np.nan)
        multipliers = work[j + 1 :, j] / work[j, j]
        work[j + 1 :, j + 1 :] -= multipliers[:, None] * work[j, j + 1 :]
        x[j + 1 :] -= multipliers[:, step] * x[j]
    for j in reversed(range(len(work))):
        x[j] = (x[j] - (work[j, j + 1 :][:, step] * x[j + 1 :]).sum(axis=0)) / work[j, j, step]
    return x.T


def _screen(problem: ExactProblem) -> tuple[Flags, list[str]]:
    """Drop the optional columns that no time determines, and refuse any other."""
    design, size = problem.design, len(problem.design.names)
    second, spread = np.zeros((2, size, size))
    for batch, matrix, _ in problem.moments(np.zeros(size), problem.groups):
        gram = np.add.reduceat(matrix, np.flatnonzero(run_starts(problem.groups.step[batch])))
        second += gram[:, 1:, 1:].sum(axis=0)
        spread += gram[:, 0, 1:].T @ (gram[:, 0, 1:] / gram[:, :1, 0])
    varies = np.diag(second - spread) > _RANK * np.diag(second)
    kept, notes = screen_terms((second - spread) * np.outer(varies, varies), design.names, design.optional_names)
    occurs = varies | (problem.columns + problem.origin).any(axis=0)
    absent = tuple(repr(name) for name, seen in zip(design.names, occurs, strict=True) if not seen)
    return kept, [note for note in notes if not note.startswith(absent)]
