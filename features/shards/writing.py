"""Draw the controls of a shard, compute all statistics, and write it."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from remscale.features.arrays import Floats, Nodes, Values, run_starts
from remscale.features.candidates import Candidates
from remscale.features.risk_sets.cases import select_cases
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.sampling.proposals import proposal_for
from remscale.features.sampling.rejection import Members
from remscale.features.shards.plan import ShardPlan
from remscale.features.terms import build_terms, columns_of
from remscale.pipeline.storage.shards import SampledSets, write_shard

_BATCH_MEMBERS = 2**17  # 1 MB an array, so that those of one batch stay in the processor's cache
_CACHED_NODES = 2**19  # 4 MB an array: with fewer nodes, random reads hit the cache


class ShardWriter:
    """A proposal and a set of terms, which move forward through the events together. One thread uses it."""

    def __init__(self, risk: RiskSet, statistics: Sequence[str]) -> None:
        self._risk, self._proposal = risk, proposal_for(risk)
        self._terms = build_terms(statistics, risk.history)
        self.position = (0, 0)  # the partition and the row that it has reached

    def write(self, plan: ShardPlan, path: Path) -> dict[str, Any]:
        """Write a shard, which is an empty file if no event is modelled, and return the ``info`` of its part."""
        self.position = plan.rows.partition, plan.rows.stop
        cases = select_cases(self._risk, plan.chunk, plan.rows)
        n_events = cases.time.size
        if not n_events:
            path.touch()
            return {"events": 0}
        drawn: dict[str, Values] = {}
        values: dict[str, Values] = {}
        step = max(1, _BATCH_MEMBERS // (self._risk.sample.controls + 1))
        for first in range(0, n_events, step):
            rows = slice(first, first + step)
            members = self._proposal.draw(cases.take(rows))
            _put(drawn, members._asdict().items(), rows, n_events)
            _put(values, self._columns(members, cases.time[rows]), rows, n_events)
        sets = SampledSets(
            event=cases.event,
            time=cases.time,
            cluster=cases.cluster,
            risk_set_size=drawn["risk_set_size"],
            n_members=drawn["n_members"].astype(np.int16),
            sender=drawn["sender"][:1] if self._risk.fixed_sender else drawn["sender"],
            receiver=drawn["receiver"],
            offset=drawn.get("offset"),
            values=values,
        )
        return write_shard(path, sets)

    def _columns(self, members: Members, time: Floats) -> Iterator[tuple[str, Values]]:
        """Give each column's name, and its values as (events, members)."""
        width = members.sender.shape[1]
        sender, receiver, time = members.sender.ravel(), members.receiver.ravel(), np.repeat(time, width)
        order, back = _local_order(receiver, time, self._risk.history.n_nodes)
        candidates = Candidates(sender[order], receiver[order], time)
        for statistic, built in self._terms.items():
            values = built.values(*candidates)[back].reshape(-1, width, len(built.elements) or 1)
            for element, column in enumerate(columns_of(statistic, built)):
                yield column.name, values[:, :, element]


def _put(arrays: dict[str, Values], batches: Iterable[tuple[str, Values | None]], rows: slice, n_events: int) -> None:
    """Copy batches, which have events first, into ``rows`` of arrays that have them last."""
    for name, batch in batches:
        if batch is not None:
            if name not in arrays:
                arrays[name] = np.empty((*batch.shape[1:], n_events), batch.dtype)
            arrays[name][..., rows] = batch.T


def _local_order(receiver: Nodes, time: Floats, n_nodes: int) -> tuple[Any, Any]:
    """Order the members of each time roughly by receiver, and give the way back.

    Node arrays too large for the processor's cache are then read in one sweep, which is several times as fast.
    """
    run = np.cumsum(run_starts(time), dtype=np.int32) - 1
    if n_nodes < _CACHED_NODES or run[-1] >= 64:
        return slice(None), slice(None)
    # The key has 16 bits, for which NumPy sorts by radix: the time, and then the top of the receiver's number.
    bits = 16 - int(run[-1]).bit_length()
    key = run << bits | receiver >> max(0, n_nodes.bit_length() - bits)
    order = np.argsort(key.astype(np.uint16), kind="stable")
    back = np.empty_like(order)
    back[order] = np.arange(order.size)
    return order, back
