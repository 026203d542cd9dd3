"""From a store to shards: plan them, make those that are missing, and commit."""

import gc
import logging
import uuid
from collections.abc import Callable
from dataclasses import replace
from hashlib import blake2b
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from remscale.data_specs.errors import InputError
from remscale.data_specs.manifests import Column, Sampling
from remscale.data_specs.model import Model
from remscale.data_specs.settings.sample import Sample
from remscale.features.history.history import History
from remscale.features.risk_sets.cases import NOTHING_MODELLED
from remscale.features.sampling.design import SamplingDesign
from remscale.features.shards.dealing import deal
from remscale.features.shards.job import ShardJob, WorkerCache
from remscale.features.shards.plan import SHARD_CELLS, Recipes, ShardPlan, plan_shards
from remscale.features.shards.points import PointParts
from remscale.features.terms import build_terms, level_names
from remscale.features.terms.attributes import node_groups
from remscale.pipeline.resources import Resources
from remscale.pipeline.runtime.executor import Cluster, Threads
from remscale.pipeline.storage.event_store import EventStore
from remscale.pipeline.storage.folder import Folder, Part, digest
from remscale.pipeline.storage.shards import Shards, commit_shards
from remscale.pipeline.storage.tables import write_level_names

if TYPE_CHECKING:
    from remscale.features.vectors.mapped import Vectors

log = logging.getLogger(__name__)

_TASK_BYTES = 10 * SHARD_CELLS  # a shard in NumPy, narrowed, and in Arrow's buffers
_TALLY_BYTES = 24  # for each node and task: about three running totals
_FREEZE_BYTES = 64  # likewise: the weights, two or three urns, and the tallies of the reference
_LARGE_STORE = 200_000  # rows: about 30 MB. With PyTorch loaded, a search for cycles takes 0.3 s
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
    design: SamplingDesign | None = None,
    pilot: Part | None = None,
    settings: Model | None = None,
    refine: Callable[[PointParts], Part] | None = None,
) -> Shards:
    """Sample controls, compute ``statistics`` for them and for the cases, and commit the shards.

    A shard is named by all that decides its rows, so one that already exists is not made again.

    Parameters
    ----------
    design, pilot
        How controls are drawn, by default uniformly or counter-matched; and the part that holds it, if one does.
    settings
        The model, if its fit will cluster by attributes of the nodes, or compare groups of events.
    refine
        For the timing likelihood: stores the design by which the points are dealt, once all are drawn.
    """
    folder = Folder(root.absolute(), "shards")
    sample = replace(sample, plugins=tuple(Path(path).absolute() for path in sample.plugins))
    design = design or SamplingDesign.plain(sample)
    settings = settings or Model()
    token = uuid.uuid4().hex
    job = ShardJob(
        token, store, vectors, sample, tuple(statistics), design, folder, resources, settings.by, settings.breaks
    )
    grouped = {name: _write_groups(job, name) for name in settings.cluster_attributes}
    plans, columns, tallies = _write_missing(job)
    terms = build_terms({own.statistic for own in columns if own.role == "level"}, History.of(store, None, resources))
    named = write_level_names(folder, level_names(terms))
    del terms
    # A fit that follows in this process counts on the whole memory setting.
    free_histories(store, vectors)

    parts = [_require(folder, plan.name) for plan in plans]
    references = [_require(folder, plan.reference) for plan in plans if plan.reference]
    undealt, period = [], None
    if design.sampling.pace:
        undealt, period = [*parts, *references, *filter(None, [pilot])], (plans[0].since, plans[-1].until)
        points, even = PointParts(folder, parts, columns), PointParts(folder, references, columns)
        references = deal(
            even, design.for_reference, resources, label="reference", has_receivers=not sample.sender_rate
        )
        if refine and design.tables:
            design = SamplingDesign.load(folder.path((pilot := refine(points)).name))
        parts = deal(points, design, resources, label="shard", has_receivers=not sample.sender_rate)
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
        members=design.sampling.controls + 1,
        clock=store.clock,
        history_only=store.n_events - sum(part.info["events"] for part in shards),
        sampling=design.sampling,
        reference=[part.name for part in references if part.info["events"]],
        pilot=pilot and pilot.name,
        reversible=store.manifest.reversible,
        directed=store.manifest.directed,
        period=period,
        has_sets=store.manifest.is_hyper,
        by=settings.by,
        node_groups={name: part.name for name, part in grouped.items()},
        level_names={name: part.name for name, part in named.items()},
        other_parts=[
            *named.values(),
            *references,
            *undealt,
            *grouped.values(),
            *filter(None, [pilot]),
            *(part for part in parts if not part.info["events"]),
            *filter(None, map(folder.find, sorted(tallies))),
        ],
    )


def free_histories(store: EventStore, vectors: "Vectors | None") -> None:
    """Give back the memory of histories that are no longer used, which cycles keep alive, and of the vectors."""
    if store.n_events + store.n_nodes > _LARGE_STORE:
        gc.collect()
    if vectors:
        vectors.unmap()
    pa.default_memory_pool().release_unused()


def _write_groups(job: ShardJob, attribute: str) -> Part:
    groups = node_groups(History.of(job.store, None, job.resources), attribute)

    def write(path: Path) -> None:
        with path.open("wb") as file:
            np.save(file, groups)

    return job.folder.write(f"groups-{blake2b(groups.tobytes(), digest_size=16).hexdigest()}.npy", write)


def _write_missing(job: ShardJob) -> tuple[list[ShardPlan], list[Column], set[str]]:
    """Give all plans, the columns, and the saved tallies that were used."""
    cache = WorkerCache(job)
    recipes = Recipes(job.store, cache.history, job.sample, job.statistics)
    plans = plan_shards(cache.history, recipes, job.design, cache.groups, lambda: cache.risk)
    missing = [plan for plan in plans if not all(map(job.folder.find, plan.names))]
    used = _run(job, cache, missing) if missing else []
    log.info("Shards: %d reused, %d made.", len(plans) - len(missing), len(missing))
    columns = [*recipes.columns, cache.groups.column] if cache.groups else recipes.columns
    return plans, columns, {name for names in used for name in names}


def _run(job: ShardJob, cache: WorkerCache, plans: list[ShardPlan]) -> list[list[str]]:
    if job.resources.scheduler:
        # A task may have to catch up on all history before its first shard, so each gets a long run.
        cluster = Cluster(job.resources.scheduler)
        n_tasks = min(len(plans), _TASKS_PER_WORKER * cluster.count_workers())
        runs = [plans[len(plans) * i // n_tasks : len(plans) * (i + 1) // n_tasks] for i in range(n_tasks)]
        return cluster.run(job, runs, "Features")
    threads = Threads(take_workers(cache.risk.history, job.design.sampling))  # the risk set has claimed its memory
    return threads.run(cache.write, [[plan] for plan in plans], "Features")


def take_workers(history: History, sampling: Sampling) -> int:
    """Claim room for the threads that draw controls, and count them."""
    node_bytes = _TALLY_BYTES + (_FREEZE_BYTES if sampling.candidates else 0)
    return history.budget.take_workers(_TASK_BYTES + node_bytes * history.n_nodes)


def _require(folder: Folder, name: str) -> Part:
    if part := folder.find(name):
        return part
    raise InputError(f"{folder.path(name)} did not appear. Every worker must see this folder at this path.")
