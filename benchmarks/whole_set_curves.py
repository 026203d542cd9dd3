"""A smooth fit to every member of every risk set, by brute force, with a sampled fit's basis and penalty."""

from collections.abc import Callable

import numpy as np
from numba import njit

from remscale.features.candidates import Candidates
from remscale.features.history.history import History
from remscale.features.opening import risk_set_of
from remscale.features.risk_sets.cases import Cases, iter_cases
from remscale.features.terms import build_terms
from remscale.model.design.cells import CURVE_KNOTS
from remscale.model.design.effects import Effect
from remscale.model.design.table import Design
from remscale.model.estimators.spline import fit_spline
from remscale.model.newton import solve
from remscale.model.sampled import load_problem
from remscale.pipeline.resources import Resources
from remscale.result import Result
from remscale.stages.context import Context

Gradient = Callable[[np.ndarray], np.ndarray]  # of the whole-set log-likelihood, in the table


def whole_set_curves(result: Result) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Give each effect's value at every case, and the cases' statistics, by label."""
    context = result.study.run("features")
    problem = load_problem(context.shards, context.model, Resources())
    solution, design = fit_spline(problem)[0], problem.design
    gradient = (_of_citations if context.store.manifest.network == "citation" else _of_messages)(context, design)
    basis, coefficients = solution.basis, solution.coefficients
    # The sampled information only steers the steps. Where they end depends on the exact gradient alone.
    for _ in range(60):
        ascent = basis.pull_back(gradient(basis.table(coefficients))) - solution.penalty @ coefficients
        step = solve(solution.information + solution.penalty, ascent)
        coefficients = coefficients + 0.7 * step
        if step @ ascent < 0.02:
            break
    else:
        raise RuntimeError("The whole-set fit did not converge.")
    shards, table = context.shards, basis.table(coefficients)
    cases = {
        name: np.concatenate([shards.read_cases(group, name) for group in shards.groups]) * 1.0
        for name in design.inputs
    }
    return {e.label: e.evaluate(table[design.cells_of(e)], cases) for e in design.effects}, cases


def _spread(design: Design, effect: Effect, values: np.ndarray, amounts: np.ndarray, out: np.ndarray) -> None:
    """Add amounts at some values to the cells that those values read."""
    below, share = effect.axes[0].locate(values)
    below = design.cells_of(effect).start + np.where(np.isnan(values), CURVE_KNOTS, below)
    out += np.bincount(below, amounts * (1 - share), out.size) + np.bincount(below + 1, amounts * share, out.size)


def _of_citations(context: Context, design: Design) -> Gradient:
    risk = risk_set_of(History.of(context.store, context.vectors), context.settings.sample)
    terms, cases, sets = build_terms(design.inputs, risk.history), Cases.join(iter_cases(risk)), []
    for time, sender in dict.fromkeys(zip(cases.time, cases.sender, strict=True)):
        receivers = risk.receivers_at(time)
        pairs = Candidates(np.full_like(receivers, sender), receivers, np.full(receivers.size, time))
        cited = np.isin(receivers, cases.receiver[(cases.time == time) & (cases.sender == sender)])
        sets.append(({name: term.values(*pairs).astype(float) for name, term in terms.items()}, cited))

    def gradient(table: np.ndarray) -> np.ndarray:
        out = np.zeros(design.size)
        for values, cited in sets:
            rate = np.exp(design.score(table, values))
            for effect in design.effects:
                _spread(design, effect, values[effect.label], cited - cited.sum() * rate / rate.sum(), out)
        return out

    return gradient


def _of_messages(context: Context, design: Design) -> Gradient:
    """The effects are those of two degrees, inertia, reciprocity and transitivity, in that order."""
    events = History.of(context.store).events.read_all()
    counts = np.arange(events.time.size + 1.0)

    def gradient(table: np.ndarray) -> np.ndarray:
        rates = np.exp([e.evaluate(table[design.cells_of(e)], {e.label: counts}) for e in design.effects])
        residuals, out = _count_residuals(*events[:3], context.store.n_nodes, rates), np.zeros(design.size)
        for effect, own in zip(design.effects, residuals, strict=True):
            _spread(design, effect, counts, own, out)
        return out

    return gradient


@njit
def _count_residuals(
    time: np.ndarray, sender: np.ndarray, receiver: np.ndarray, n: int, rates: np.ndarray
) -> np.ndarray:
    """Give, for each term and each count, the events observed less those expected."""
    sent, paths, past = np.zeros((n, n), np.int32), np.zeros((n, n), np.int32), 0
    out, received = np.zeros_like(rates), np.zeros((n, n), np.int32)
    for event in range(time.size):
        while time[past] < time[event]:
            s, r = sender[past], receiver[past]
            paths[s] += sent[r] > sent[s, r]
            paths[:, r] += sent[:, s] > sent[s, r]
            sent[s, r] += 1
            received[r, s] += 1
            past += 1
        outdegree, indegree, expected = sent.sum(axis=1), received.sum(axis=1), np.zeros_like(rates)
        for s in range(n):
            for r in range(n):
                x = (outdegree[s], indegree[r], np.int64(sent[s, r]), np.int64(received[s, r]), np.int64(paths[s, r]))
                rate = rates[0, x[0]] * rates[1, x[1]] * rates[2, x[2]] * rates[3, x[3]] * rates[4, x[4]]
                for k in range(5 if s != r else 0):
                    expected[k, x[k]] += rate
                    if s == sender[event] and r == receiver[event]:
                        out[k, x[k]] += 1
        out -= expected / expected[0].sum()
    return out
