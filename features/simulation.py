"""Draw an event stream from known effects, through the same terms that the models use."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from remscale.data_specs.errors import InputError
from remscale.data_specs.tables import ATTRIBUTE, canonical
from remscale.features.arrays import Floats, just_after
from remscale.features.history import Events, History
from remscale.features.terms import Term, build_term, check_terms
from remscale.pipeline.clock import Clock
from remscale.pipeline.network import Network, Partition

Coefficient = float | Callable[[float], float]

MAX_SIMULATED_NODES = 1000
_MAX_EVENTS = 200_000
_TICKS = 1000


class _Roster(Network):
    """Nodes held in memory, all present from time 0, in place of a store."""

    def __init__(self, nodes: pa.Table, kind: str) -> None:
        self.kind, self.clock, self.two_mode, self.entry_inferred = kind, Clock(), False, False
        self.spelt, self.faults = [], {}
        self.attributes = [canonical(name) for name in nodes.column_names[2:]]
        self.event_columns, self.n_nodes, self.n_events = [], nodes.num_rows, 0
        self._nodes = nodes.rename_columns(["id", "time", *(ATTRIBUTE + name for name in self.attributes)])

    def side_table(self, name: str) -> None:
        return None

    def _read(self, table: str, columns: list[str], **options: Any) -> pa.Table:
        if columns[0] not in self._nodes.column_names:
            raise InputError(f"simulated nodes have no {columns[0]}. Use an attribute.")
        return self._nodes.select(columns)


class _Draft(History):
    """The events drawn so far."""

    def __init__(self, roster: _Roster, events: Events, earlier: "_Draft | None") -> None:
        roster.n_events = events.time.size
        roster.partitions = (Partition(-np.inf, np.inf, roster.n_events, roster.n_nodes, "", {}),)
        super().__init__(roster, resources=earlier.resources if earlier else None)
        self.read = lambda rows: events  # type: ignore[assignment]
        if earlier:
            self._kept = {key: kept for key, kept in earlier._kept.items() if key != "index"}


def simulate(
    effects: Mapping[str, Coefficient],
    *,
    n_nodes: int,
    n_events: int | None = None,
    end: float = np.inf,
    baseline: Coefficient = 1.0,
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
    roster, rng = _Roster(nodes, network), np.random.default_rng(seed)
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

    count, time, draft = 0, 0.0, None
    while count != n_events and time < end and at_risk.any():
        if draft is None or draft.network.n_events < count:
            draft = _Draft(roster, Events(times[:count], ends[0, :count], ends[1, :count], np.empty(0)), draft)
            terms = [_numeric(statistic, build_term(statistic, draft)) for statistic in effects]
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
            times[count], ends[:, count], at_risk[pair] = time, pairs[:, pair], network == "repeated"
            count += 1
    events = {"sender": ids[ends[0, :count]], "receiver": ids[ends[1, :count]], "time": times[:count]}
    return pa.table(events), nodes


def _at(coefficient: Coefficient, time: float) -> float:
    return coefficient(time) if callable(coefficient) else coefficient


def _numeric(statistic: str, term: Term) -> Term:
    if term.levels is not None:
        raise InputError(f"Term {statistic!r} is categorical. Simulate with a 0/1 attribute, or with same().")
    return term
