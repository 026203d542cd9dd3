"""From a store to shards: plan them, make those that are missing, and commit."""

import gc
import logging
import uuid
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from remscale.data_specs.errors import InputError
from remscale.data_specs.manifests import Column
from remscale.data_specs.settings.sample import Sample
from remscale.features.risk_sets.cases import NOTHING_MODELLED
from remscale.features.shards.job import ShardJob, WorkerCache
from remscale.features.shards.plan import SHARD_CELLS, ShardPlan, plan_shards
from remscale.features.terms import build_terms, columns_of
from remscale.pipeline.resources import Resources
from remscale.pipeline.runtime.executor import Cluster, Threads
from remscale.pipeline.storage.event_store import EventStore
from remscale.pipeline.storage.folder import Folder, Part, digest
from remscale.pipeline.storage.shards import Shards, check_names, commit_shards

if TYPE_CHECKING:
    from remscale.features.vectors.mapped import Vectors

log = logging.getLogger(__name__)

_TASK_BYTES = 10 * SHARD_CELLS  # a shard in NumPy, narrowed, and in Arrow's buffers
_TALLY_BYTES = 24  # for each node and task: about three running totals
_TASKS_PER_WORKER = 4  # on a cluster: enough to even out the load


def build_shards(
    store: EventStore,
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
    plans, columns, tallies = _write_missing(
        ShardJob(uuid.uuid4().hex, store, vectors, sample, tuple(statistics), folder, resources)
    )
    # A fit that follows in this process counts on the whole memory setting.
    gc.collect()
    if vectors:
        vectors.unmap()
    pa.default_memory_pool().release_unused()

    parts = [_require(folder, plan.name) for plan in plans]
    shards = [part for part in parts if part.info["events"]]
    if not shards:
        raise InputError(NOTHING_MODELLED.format(store.n_events))
    if not tallies and (previous := folder.open()):
        tallies = {name for name in previous.parts if name.startswith("state-")}
    return commit_shards(
        folder,
        key or digest([plan.name for plan in plans]),
        shards,
        columns,
        members=sample.controls + 1,
        clock=store.clock,
        history_only=store.n_events - sum(part.info["events"] for part in shards),
        other_parts=[
            *(part for part in parts if not part.info["events"]),
            *filter(None, map(folder.find, sorted(tallies))),
        ],
    )


def _write_missing(job: ShardJob) -> tuple[list[ShardPlan], list[Column], set[str]]:
    """Give all plans, the columns, and the saved tallies that were used."""
    cache = WorkerCache(job)
    terms = build_terms(job.statistics, cache.history)
    columns = [column for statistic, built in terms.items() for column in columns_of(statistic, built)]
    check_names(columns)
    plans = plan_shards(job.store, cache.history, job.sample, terms, columns)
    missing = [plan for plan in plans if not job.folder.find(plan.name)]
    used = _run(job, cache, missing) if missing else []
    log.info("Shards: %d reused, %d made.", len(plans) - len(missing), len(missing))
    return plans, columns, {name for names in used for name in names}


def _run(job: ShardJob, cache: WorkerCache, plans: list[ShardPlan]) -> list[list[str]]:
    if job.resources.scheduler:
        # A task may have to catch up on all history before its first shard, so each gets a long run.
        cluster = Cluster(job.resources.scheduler)
        n_tasks = min(len(plans), _TASKS_PER_WORKER * cluster.count_workers())
        runs = [plans[len(plans) * i // n_tasks : len(plans) * (i + 1) // n_tasks] for i in range(n_tasks)]
        return cluster.run(job, runs, "Features")
    history = cache.risk.history  # the risk set may claim memory too
    threads = Threads(history.budget.take_workers(_TASK_BYTES + _TALLY_BYTES * history.n_nodes))
    return threads.run(cache.write, [[plan] for plan in plans], "Features")


def _require(folder: Folder, name: str) -> Part:
    if part := folder.find(name):
        return part
    raise InputError(f"{folder.path(name)} did not appear. Every worker must see this folder at this path.")
