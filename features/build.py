"""From a store to shards: plan the blocks, make those that are missing, and commit."""

import gc
import logging
import threading
import uuid
from collections import deque
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from remscale.data_specs.errors import InputError
from remscale.data_specs.sample import Sample
from remscale.data_specs.versions import STAGE_VERSIONS
from remscale.features.arrays import Floats, Nodes, Values, run_starts
from remscale.features.history import CHUNK_EVENTS, History, Rows
from remscale.features.risk_sets import NOTHING_MODELLED, RiskSets
from remscale.features.sampling import Sampler
from remscale.features.terms import Term, build_term, check_terms, columns_of, find_reads
from remscale.pipeline.execution import count_workers, run_tasks
from remscale.pipeline.folder import Folder, Part, digest
from remscale.pipeline.network import Network
from remscale.pipeline.resources import Resources
from remscale.pipeline.shards import Block, Column, Shards, check_names, commit_shards, write_shard

if TYPE_CHECKING:
    from remscale.features.vectors.mapped import Vectors

log = logging.getLogger(__name__)

_SHARD_CELLS = 2**25  # members times columns, which bounds a task's memory
_BATCH_MEMBERS = 2**17  # so that the arrays of one batch stay in the processor's cache
_CACHED_NODES = 2**19
_TASK_BYTES = 10 * _SHARD_CELLS


@dataclass(frozen=True, slots=True)
class _Plan:
    """One shard to be made."""

    name: str
    chunk: Rows
    rows: Rows


def _local_order(receiver: Nodes, time: Floats, n_nodes: int) -> tuple[Any, Any]:
    """Order the members of each time roughly by receiver, and give the way back.

    Node arrays too large for the processor's cache are then read in one sweep, which is several times as fast.
    """
    run = np.cumsum(run_starts(time), dtype=np.int32) - 1
    if n_nodes < _CACHED_NODES or run[-1] >= 64:
        return slice(None), slice(None)
    bits = 16 - int(run[-1]).bit_length()
    key = run << bits | receiver >> max(0, n_nodes.bit_length() - bits)
    order = np.argsort(key.astype(np.uint16), kind="stable")
    back = np.empty_like(order)
    back[order] = np.arange(order.size)
    return order, back


class _Cursor:
    """A sampler and a set of terms, which move forward through the events together."""

    def __init__(self, risk: RiskSets, statistics: tuple[str, ...]) -> None:
        self._risk, self._sampler = risk, Sampler(risk)
        self._terms = {statistic: build_term(statistic, risk.history) for statistic in statistics}
        self.position = (0, 0)

    def write(self, plan: _Plan, path: Path) -> dict[str, Any]:
        self.position = plan.rows.partition, plan.rows.stop
        cases = self._risk.cases(plan.chunk, plan.rows)
        n_events, width = cases.time.size, self._risk.sample.controls + 1
        if not n_events:
            path.touch()
            return {"events": 0}
        arrays: dict[Any, Values] = {}

        def put(name: Any, rows: slice, batch: Values) -> None:
            if name not in arrays:
                arrays[name] = np.empty((*batch.shape[1:], n_events), batch.dtype)
            arrays[name][..., rows] = batch.T

        step = max(1, _BATCH_MEMBERS // width)
        for rows in (slice(first, first + step) for first in range(0, n_events, step)):
            members = self._sampler.draw(cases.take(rows))
            for name, batch in members._asdict().items():
                if batch is not None:
                    put((name,), rows, batch)
            query = members.sender.ravel(), members.receiver.ravel(), np.repeat(cases.time[rows], width)
            order, back = _local_order(query[1], query[2], self._risk.history.n_nodes)
            query = query[0][order], query[1][order], query[2]
            for statistic, built in self._terms.items():
                values = built.values(*query)[back].reshape(-1, width, len(built.elements) or 1)
                for element, column in enumerate(columns_of(statistic, built)):
                    put(column.name, rows, values[:, :, element])
        block = Block(
            event=cases.event,
            time=cases.time,
            cluster=cases.cluster,
            risk_set_size=arrays.pop(("risk_set_size",)),
            n_members=arrays.pop(("n_members",)).astype(np.int16),
            sender=arrays.pop(("sender",))[: 1 if self._risk.fixed_sender else None],
            receiver=arrays.pop(("receiver",)),
            offset=arrays.pop(("offset",), None),
            values=arrays,
        )
        return write_shard(path, block)


class _Workshop:
    """What the tasks of one build share within one process."""

    def __init__(self, job: "_Job") -> None:
        check_terms(job.statistics, job.sample.plugins)
        self.job, self.history = job, History(job.network, job.vectors, job.resources, job.folder)
        self._idle: list[_Cursor] = []
        self._lock = threading.Lock()

    def make(self, plans: list[_Plan]) -> list[str]:
        """Write consecutive shards, and name the saved states that were read or written."""
        job, start = self.job, (plans[0].rows.partition, plans[0].rows.first)
        with self._lock:
            # The cursor nearest behind has the least history to catch up on.
            self._idle.sort(key=lambda cursor: (cursor.position <= start, cursor.position))
            idle = self._idle.pop() if self._idle else None
        risk = self.history.keep("risk", lambda: RiskSets(self.history, job.sample))
        cursor = idle or _Cursor(risk, job.statistics)
        for plan in plans:
            job.folder.write(plan.name, lambda path, plan=plan: cursor.write(plan, path))  # type: ignore[misc]
        with self._lock:
            self._idle.append(cursor)
        return list(self.history.saved_states)


_workshops: dict[str, _Workshop] = {}
_workshops_lock = threading.Lock()


@dataclass(frozen=True)
class _Job:
    """The task of one build, as it is sent to a cluster's workers. Each keeps its latest workshop."""

    token: str
    network: Network
    vectors: "Vectors | None"
    sample: Sample
    statistics: tuple[str, ...]
    folder: Folder
    resources: Resources

    def __call__(self, plans: list[_Plan]) -> list[str]:
        with _workshops_lock:
            if self.token not in _workshops:
                _workshops.clear()
                _workshops[self.token] = _Workshop(self)
            workshop = _workshops[self.token]
        return workshop.make(plans)


def build_shards(
    network: Network,
    vectors: "Vectors | None",
    sample: Sample,
    statistics: tuple[str, ...],
    root: Path,
    resources: Resources,
    *,
    key: str = "",
) -> Shards:
    """Sample controls, compute ``statistics`` for them and for the cases, and commit the shards.

    A shard is named by all that decides its rows, so one that already exists is not made again.
    """
    folder = Folder(root.absolute(), "shards")
    sample = replace(sample, plugins=tuple(Path(path).absolute() for path in sample.plugins))
    job = _Job(uuid.uuid4().hex, network, vectors, sample, tuple(statistics), folder, resources)
    workshop = _Workshop(job)
    terms = {statistic: build_term(statistic, workshop.history) for statistic in statistics}
    columns = [column for statistic, built in terms.items() for column in columns_of(statistic, built)]
    check_names(columns)
    plans = _plan(workshop.history, sample, terms, columns)
    missing = [plan for plan in plans if not folder.find(plan.name)]

    used = _run(workshop, missing)
    log.info("Shards: %d reused, %d made.", len(plans) - len(missing), len(missing))
    # A fit that follows in this process counts on the whole memory setting.
    del workshop, terms
    gc.collect()
    if vectors:
        vectors.unmap()
    pa.default_memory_pool().release_unused()

    parts = [_require(folder, plan.name) for plan in plans]
    shards = [part for part in parts if part.info["events"]]
    if not shards:
        raise InputError(NOTHING_MODELLED.format(network.n_events))
    states = {name for names in used for name in names}
    if not states and (previous := folder.open()):
        states = {name for name in previous.parts if name.startswith("state-")}
    return commit_shards(
        folder,
        key or digest([plan.name for plan in plans]),
        shards,
        columns,
        members=sample.controls + 1,
        clock=network.clock,
        history_only=network.n_events - sum(part.info["events"] for part in shards),
        other_parts=[
            *(part for part in parts if not part.info["events"]),
            *filter(None, map(folder.find, sorted(states))),
        ],
    )


def _run(workshop: _Workshop, plans: list[_Plan]) -> list[list[str]]:
    resources = workshop.job.resources
    if resources.scheduler and plans:
        # A task may have to catch up on all history before its first shard, so each gets a long run.
        n_tasks = min(len(plans), 4 * count_workers(resources))
        runs = [plans[len(plans) * i // n_tasks : len(plans) * (i + 1) // n_tasks] for i in range(n_tasks)]
        return run_tasks(workshop.job, runs, resources, "Features")
    # Dask starts tasks in an order of its own. Taking the earliest plan instead means no cursor goes back.
    waiting = deque(plans)
    resources = replace(resources, workers=_affordable_workers(workshop.history, resources))
    return run_tasks(lambda _: workshop.make([waiting.popleft()]), plans, resources, "Features")


def _plan(history: History, sample: Sample, terms: dict[str, Term], columns: list[Column]) -> list[_Plan]:
    network = history.network
    start, end = network.period(sample)
    reads = find_reads(list(terms), sample.plugins, network, history.vectors)
    settings = digest(
        STAGE_VERSIONS["features"],
        [network.kind, network.dated, network.two_mode, network.entry_inferred, network.event_columns],
        replace(sample, start=None, end=None, plugins=()),
        [(column.name, column.levels is None) for column in columns],
        reads.digest,
    )
    inputs = [digests for built in terms.values() if (digests := built.digests())]
    if reads.vectors and history.vectors:
        inputs.append(history.vectors.digests)
    most = min(CHUNK_EVENTS, max(1, _SHARD_CELLS // ((sample.controls + 1) * (len(columns) + 4))))
    plans = []
    for chunk in history.between(start, end):
        partition = network.partitions[chunk.partition]
        recipe = [settings, partition.digest, partition.n_events, [own[chunk.partition] for own in inputs]]
        recipe += [start if start > partition.start else None, end if end < partition.stop else None]
        for rows in chunk.split(most):
            plans.append(_Plan(f"shard-{digest(recipe, rows.first, rows.stop)}.parquet", chunk, rows))
    return plans


def _affordable_workers(history: History, resources: Resources) -> int:
    """Leave room for the mapped vectors and the shared node arrays, then for each task and its tallies."""
    width = history.vectors.width if history.vectors else 0
    spare = resources.memory_bytes - history.n_nodes * (width + 100)
    return max(1, min(resources.workers, spare // (_TASK_BYTES + 24 * history.n_nodes)))


def _require(folder: Folder, name: str) -> Part:
    if part := folder.find(name):
        return part
    raise InputError(f"{folder.path(name)} did not appear. Every worker must see this folder at this path.")
