"""The events that are modelled. All others only build history."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from remscale.data_specs.errors import InputError
from remscale.features.arrays import Flags, Floats, Ints, Nodes, Values
from remscale.features.candidates import Candidates
from remscale.features.draws import event_ids
from remscale.features.history.events import EventLog, Rows
from remscale.features.risk_sets.kinds import HyperRiskSet, RiskSet

NOTHING_MODELLED = (
    "No event is modelled: all {:,} only build history. Check start, end, classes, sender_classes, categories, "
    "sender_share, receiver_share, max_size, exclude and match under [sample]."
)


class Cases(NamedTuple):
    """Modelled events, in the order of the store."""

    event: Ints
    time: Floats
    sender: Nodes
    receiver: Nodes
    cluster: Ints
    type: Values  # a position in the network's types; 0 if it has none

    @property
    def candidates(self) -> Candidates:
        return Candidates(self.sender, self.receiver, self.time)

    @classmethod
    def join(cls, pieces: Iterable["Cases"]) -> "Cases":
        return cls._make(map(np.concatenate, zip(*pieces, strict=True)))

    def take(self, rows: Flags | Ints | slice) -> "Cases":
        return Cases._make(column[rows] for column in self)


def select_cases(risk: RiskSet, chunk: Rows, rows: Rows | None = None) -> Cases:
    """Pick the modelled events of a chunk, or of some of its ``rows``."""
    return locate_cases(risk, chunk, rows or chunk)[0]


def locate_cases(risk: RiskSet, chunk: Rows, rows: Rows) -> tuple[Cases, Flags]:
    """Pick the modelled events among ``rows``, and mark which they are."""
    history, nodes = risk.history, risk.nodes
    part = slice(rows.first - chunk.first, rows.stop - chunk.first)
    events, key = history.events.read(chunk), history.node_array("key")
    time, sender, receiver = events.time[part], events.sender[part], events.receiver[part]
    has_clusters = "cluster" in history.facts.event_columns
    cluster = history.events.column(rows, "cluster") if has_clusters else None
    keep = (risk.start <= time) & (time <= risk.end)
    if isinstance(risk, HyperRiskSet):
        event, at_risk = risk.space.identify(rows)
        keep &= at_risk
        cluster = None if cluster is None else pc.coalesce(cluster, pa.array(~key[sender]))
    else:
        repeats = _repeats_before(history.events, chunk, part.start) if risk.pairs_repeat else 0
        event = event_ids(key, sender, receiver, time, repeats)
        if not nodes.all_eligible:
            keep &= nodes.sends[sender] & nodes.receives[receiver]
        if history.facts.entry_inferred:
            keep &= nodes.is_present(sender, time) & nodes.is_present(receiver, time)
    if categories := risk.sample.categories:
        history.keep(("categories", *categories), lambda: history.require_categories(categories, "[sample] categories"))
        keep &= pc.is_in(history.events.column(rows, "category"), pa.array(categories)).to_numpy()
    if risk.exclusion:
        keep[keep] = ~risk.exclusion.holds(sender[keep], receiver[keep])
    types = np.zeros(time.size, np.int8)
    if names := history.facts.types:
        types[:] = pc.index_in(history.events.column(rows, "category"), pa.array(names))
    receiver = receiver if risk.has_receivers else np.zeros_like(receiver)
    cases = Cases(event, time, sender, receiver, key[sender] if cluster is None else cluster.to_numpy(), types)
    return cases if keep.all() else cases.take(keep), keep


def iter_cases(risk: RiskSet) -> Iterator[Cases]:
    """Go through the modelled events in bounded pieces, none of them empty."""
    found = False
    for chunk in risk.history.events.between(risk.start, risk.end):
        cases = select_cases(risk, chunk)
        if cases.time.size:
            found = True
            yield cases
    if not found:
        raise InputError(NOTHING_MODELLED.format(risk.history.events.count))


def all_cases(risk: RiskSet, most: float, refusal: InputError) -> Cases:
    """Give all modelled events at once, or raise the ``refusal`` as soon as they are over ``most``."""
    pieces: list[Cases] = []
    for piece in iter_cases(risk):
        pieces.append(piece)
        if sum(own.time.size for own in pieces) > most:
            raise refusal
    return Cases.join(pieces)


def _repeats_before(log: EventLog, chunk: Rows, row: int) -> int:
    """Count the events before a row of a chunk that have its time, sender and receiver."""
    number, repeats = log.chunks.index(chunk), 0
    wanted = [column[row] for column in log.read(chunk)[:3]]
    while row or log.chunks[number].first:  # no time is split between partitions
        if not row:
            number -= 1
            row = log.chunks[number].stop - log.chunks[number].first
        columns: tuple[Values, ...] = log.read(log.chunks[number])[:3]
        same = np.all([column[:row] == value for column, value in zip(columns, wanted, strict=True)], axis=0)
        repeats, row = repeats + int(same.sum()), 0
        if not same.all():
            break
    return repeats
