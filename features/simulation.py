"""Draw an event stream from known effects, through the same terms that the models use."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from remscale.data_specs.errors import InputError
from remscale.data_specs.manifests import NetworkFacts
from remscale.features.arrays import Floats, just_after
from remscale.features.history.events import Events, EventsInMemory
from remscale.features.history.history import History
from remscale.features.history.memo import Memo
from remscale.features.history.nodes import NodesInMemory
from remscale.features.risk_sets.kinds import RISK_SETS
from remscale.features.terms import Term, build_term, check_terms
from remscale.pipeline.resources import Resources

TrueEffect = float | Callable[[float], float]

MAX_SIMULATED_NODES = 1000
_MAX_EVENTS = 200_000
_TICKS = 1000  # in the period: rates that vary with time are held for at most one


def simulate(
    effects: Mapping[str, TrueEffect],
    *,
    n_nodes: int,
    n_events: int | None = None,
    end: float = np.inf,
    baseline: TrueEffect = 1.0,
    kind: Literal["cox", "aalen"] = "cox",
    network: Literal["repeated", "first-contact"] = "repeated",
    attributes: Mapping[str, Sequence[Any]] | None = None,
    seed: int = 0,
) -> tuple[pa.Table, pa.Table]:
    """Return tables of events and of nodes, from time 0 until ``n_events`` are drawn or ``end`` is reached.

    A pair's rate is ``baseline * exp(sum of coefficient * statistic)`` for Cox, and ``baseline + that sum``,
    cut off at zero, for Aalen. A coefficient may be a function of time, which needs ``end``. A missing value
    counts as zero. Each pair is chosen by the exact rates at its time; the waiting time holds the total rate
    fixed since the last event, for at most a thousandth of ``end``.

    >>> events, nodes = simulate({"reciprocity": 0.5}, n_nodes=5, n_events=20)
    >>> events.column_names, events.num_rows
    (['sender', 'receiver', 'time'], 20)
    """
    check_terms(effects)
    if not 2 <= n_nodes <= MAX_SIMULATED_NODES:
        raise InputError(f"n_nodes = {n_nodes}: every pair is scored, so choose 2 to {MAX_SIMULATED_NODES}.")
    if end == np.inf and (n_events is None or any(map(callable, [baseline, *effects.values()]))):
        raise InputError("Give the simulation an `end`. With constant coefficients, `n_events` is enough.")
    ids = np.array([f"n{node:0{len(str(n_nodes - 1))}}" for node in range(n_nodes)])
    nodes = pa.table({"id": ids, "time": np.zeros(n_nodes), **(attributes or {})})
    roster, memo, rng = NodesInMemory(nodes), Memo(), np.random.default_rng(seed)
    facts, resources = NetworkFacts(network=network), Resources()
    pairs = np.array(np.nonzero(~np.eye(n_nodes, dtype=bool)), np.int32, order="C")
    at_risk = np.ones(pairs.shape[1], bool)
    times, ends = np.empty(_MAX_EVENTS), np.empty((2, _MAX_EVENTS), np.int32)

    def rates(terms: list[Term], time: float) -> Floats:
        total, now = np.zeros(at_risk.size), np.full(at_risk.size, time)
        for term, coefficient in zip(terms, effects.values(), strict=True):
            values = term.values(pairs[0], pairs[1], now)
            total += _at(coefficient, time) * (np.nan_to_num(values) if term.may_be_missing else values)
        with np.errstate(over="ignore"):
            rate = _at(baseline, time) * np.exp(total) if kind == "cox" else _at(baseline, time) + total
        return np.cumsum(np.where(at_risk, np.maximum(rate, 0), 0))

    count, time, history = 0, 0.0, None
    while count != n_events and time < end and at_risk.any():
        if history is None or history.events.count < count:
            so_far = Events(times[:count], ends[0, :count], ends[1, :count], np.empty(0))
            history = History(facts, EventsInMemory(so_far, n_nodes), roster, resources=resources, memo=memo)
            terms = [_numeric(statistic, build_term(statistic, history)) for statistic in effects]
        total = rates(terms, just_after(time))[-1]
        wait = rng.exponential() / total if total else np.inf
        if count == _MAX_EVENTS or not time + wait > time:
            raise InputError(
                f"The rates explode, or need over {_MAX_EVENTS:,} events, by time {time:g}. Use smaller "
                "coefficients, log1p() terms or an earlier end."
            )
        fires, time = wait < end / _TICKS, time + min(wait, end / _TICKS)
        if fires and time < end and (cumulative := rates(terms, time))[-1] > 0:
            pair = np.searchsorted(cumulative, rng.random() * cumulative[-1], "right")
            times[count], ends[:, count] = time, pairs[:, pair]
            at_risk[pair] = RISK_SETS[network].pairs_repeat
            count += 1
    events = {"sender": ids[ends[0, :count]], "receiver": ids[ends[1, :count]], "time": times[:count]}
    return pa.table(events), nodes


def _at(coefficient: TrueEffect, time: float) -> float:
    return coefficient(time) if callable(coefficient) else coefficient


def _numeric(statistic: str, term: Term) -> Term:
    if term.levels is not None:
        raise InputError(f"Term {statistic!r} is categorical. Simulate with a 0/1 attribute, or with same().")
    return term
