"""Draw the controls of a shard, compute all statistics, and write it."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from remscale.data_specs.formula import GROUP
from remscale.data_specs.manifests import Sampling
from remscale.features.arrays import Values
from remscale.features.draws import REFERENCE, uniform
from remscale.features.hyperedges import NodeSets
from remscale.features.risk_sets.cases import Cases, locate_cases, select_cases
from remscale.features.risk_sets.groups import EventGroups
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.sampling.design import SamplingDesign
from remscale.features.sampling.over_time import Waits
from remscale.features.sampling.proposals import Proposal, proposal_for
from remscale.features.sampling.rejection import SetBatch
from remscale.features.shards.plan import ShardPlan
from remscale.features.shards.points import PointWriter
from remscale.pipeline.storage.folder import Folder
from remscale.pipeline.storage.shards import LISTS, SampledSets, write_shard


class ShardWriter:
    """Proposals with their terms, which move forward through the events together. One thread uses it."""

    def __init__(
        self, risk: RiskSet, statistics: Sequence[str], design: SamplingDesign, groups: EventGroups | None
    ) -> None:
        self._groups = groups
        self._risk, self._statistics, self._sampling = risk, statistics, design.sampling
        self._proposal = proposal_for(risk, statistics, design)
        self.position = (0, 0)  # the partition and the row that it has reached

    def write(self, plan: ShardPlan, folder: Folder) -> None:
        """Write a shard and its reference, if it has one. Each is an empty file if it holds no event."""
        self.position = plan.rows.partition, plan.rows.stop
        cases, modelled = locate_cases(self._risk, plan.chunk, plan.rows)
        group = self._groups.of(cases, plan.rows, modelled) if self._groups else None
        folder.write(plan.name, partial(self._write, self._proposal, cases, group))
        if plan.reference:
            chosen = uniform(self._risk.sample.seed, REFERENCE, cases.event) < self._sampling.reference_share
            group = None if group is None else group[chosen]
            folder.write(plan.reference, partial(self._write, self._uniform, cases.take(chosen), group))
        pa.default_memory_pool().release_unused()

    @cached_property
    def _uniform(self) -> Proposal:
        uniformly = Sampling(proposal="uniform", controls=self._sampling.reference_controls)
        return proposal_for(self._risk, self._statistics, SamplingDesign(sampling=uniformly))

    def _write(self, proposal: Proposal, cases: Cases, group: Values | None, path: Path) -> dict[str, Any]:
        if not cases.time.size:
            path.touch()
            return {"events": 0}
        sets = join_batches(cases, proposal.draw(cases), self._risk)
        if group is not None:
            sets.values[GROUP] = np.tile(group.astype(np.float32), (len(sets.receiver), 1))
        return write_shard(path, sets)


class TimedWriter:
    """The same for the timing likelihood, whose parts become shards once all are written."""

    def __init__(self, risk: RiskSet, statistics: Sequence[str], design: SamplingDesign) -> None:
        self._risk, self._share = risk, design.sampling.reference_share
        self._writers = [PointWriter(risk, statistics, own) for own in (design, design.for_reference)]
        self.position = (0, 0)

    def write(self, plan: ShardPlan, folder: Folder) -> None:
        assert plan.since is not None and plan.reference
        self.position = plan.rows.partition, plan.rows.stop
        waits = Waits.of(select_cases(self._risk, plan.chunk, plan.rows), plan.since, plan.until)
        chosen = uniform(self._risk.sample.seed, REFERENCE, waits.cases.event) < self._share
        folder.write(plan.name, partial(self._writers[0].write, waits))
        folder.write(plan.reference, partial(self._writers[1].write, waits.take(chosen)))


def join_batches(cases: Cases, batches: Iterable[SetBatch], risk: RiskSet) -> SampledSets:
    """Put the batches of some cases, which have events first, in arrays that have them last."""
    drawn: dict[str, Values] = {}
    values: dict[str, Values] = {}
    lists: dict[str, list[NodeSets]] = {}
    rows = slice(0, 0)
    for members, columns, sets in batches:
        for side, (offsets, nodes) in zip(LISTS, sets[:2], strict=True) if sets else ():
            lists.setdefault(side, []).append(NodeSets(offsets[:: members.sender.shape[1]], nodes))
        rows = slice(rows.stop, rows.stop + len(members.n_members))
        for arrays, own in ((drawn, members._asdict()), (values, columns)):
            for name, batch in own.items():
                if batch is not None:
                    if name not in arrays:
                        arrays[name] = np.empty((*batch.shape[1:], cases.time.size), batch.dtype)
                    arrays[name][..., rows] = batch.T
    return SampledSets(
        event=cases.event,
        time=cases.time,
        cluster=cases.cluster,
        risk_set_size=drawn["risk_set_size"],
        n_members=drawn["n_members"].astype(np.int16 if len(drawn["receiver"]) < 2**15 else np.int32),
        sender=drawn["sender"][:1] if risk.fixed_sender else drawn["sender"],
        receiver=drawn["receiver"] if risk.has_receivers else np.full_like(drawn["receiver"], -1),
        offset=drawn.get("offset"),
        values=values,
        lists={side: pa.LargeListArray.from_arrays(*NodeSets.join(pieces)) for side, pieces in lists.items()},
    )
